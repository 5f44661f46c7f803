//! The source's side of a move, in rounds.
//!
//! A round compares the filters with what has been sent, and sends the difference: whole files for
//! new filters, and key records from the log for the others. Writes go on meanwhile. Once they are
//! held, a round that finds no difference proves that the destination has everything.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use maybed_types::Slots;

use crate::error::Error;
use crate::namespace::{Blocked, Entry, Gate, Namespace};
use crate::paging::{file_bytes, first_header};
use crate::record::{Attributes, Base, FilterId, Record, Row};
use crate::storage::log::cursor::{Cursor, Step};
use crate::transfer::{Copies, FileCopy};

/// A batch is closed once it has this much, and no chunk is larger.
const BATCH_BYTES: usize = 1 << 20;

/// The filters of some slots on their way out. The log is kept for it until it is dropped.
pub struct Departure {
    copies: Arc<Copies>,
    slots: Slots,
    shift_ms: i64,
    sent: HashMap<FilterId, Sent>,
    /// The key records before this position have been sent.
    log_position: u64,
    /// What is left of the round, in the order in which it goes.
    changes: Vec<Record>,
    file: Option<OpenFile>,
    new_filters: Vec<(Arc<Entry>, Attributes)>,
    log: LogWork,
}

/// What a round has to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    /// About the size of the filters that go whole.
    pub file_bytes: u64,
    /// How much of the log must be read.
    pub log_bytes: u64,
    /// The destination has the filters exactly as they are.
    pub is_empty: bool,
}

/// A filter as the destination has it.
struct Sent {
    attributes: Attributes,
    /// Where the last key record in its file ends.
    file_position: u64,
    /// Where the last one that the destination has ends.
    keys_position: u64,
}

struct OpenFile {
    entry: Arc<Entry>,
    attributes: Attributes,
    position: u64,
    unread: Contents,
}

type Contents = Box<dyn Read + Send>;

enum LogWork {
    None,
    Due,
    Until(u64),
}

impl Departure {
    pub(super) fn new(copies: Arc<Copies>, slots: Slots, shift_ms: i64) -> Self {
        let namespace = &copies.pager.namespace;
        // All is kept first, so that no checkpoint gets in between reading the end and keeping it.
        namespace.log_kept_from.store(0, SeqCst);
        let log_position = namespace.journal.end();
        let (sent, changes, file, new_filters) = Default::default();
        let log = LogWork::None;
        Self { copies, slots, shift_ms, sent, log_position, changes, file, new_filters, log }
    }

    /// Works out the next round. The last one must have been sent in full.
    pub fn begin_round(&mut self) -> Result<Round, Error> {
        let namespace = self.namespace().clone();
        if namespace.has_lost_names() {
            return Err(Error::NamesMayBeLost);
        }
        let (end, mut round) = (namespace.journal.end(), Round::default());
        let (mut kept, mut is_behind, mut is_changing) = (HashSet::new(), false, false);
        for (name, entry) in namespace.registry.in_slots(&self.slots) {
            let state = entry.state.read();
            let attributes = &state.logged.attributes;
            if state.logged.dropped || attributes.name != name {
                is_changing = true;
                continue;
            }
            // Another member may have a sound copy, which a move would throw away.
            state.require_undamaged()?;
            if attributes.rebuild.as_ref().is_some_and(|it| !self.slots.contains_name(it.partner()))
            {
                return Err(Error::InRebuild((&name).into()));
            }
            // A renamed filter goes anew, so that no two ever have one name at the destination.
            let Some(sent) = self.sent.get_mut(&entry.id).filter(|it| it.attributes.name == name)
            else {
                round.file_bytes += file_bytes(state.local.summary(0).bytes);
                self.new_filters.push((entry.clone(), attributes.clone()));
                continue;
            };
            kept.insert(entry.id);
            is_behind |= state.local.keys_position() > sent.keys_position;
            if sent.attributes != *attributes {
                sent.attributes = attributes.clone();
                let attributes = attributes.clone().shifted(self.shift_ms);
                self.changes.push(Record::SetAttributes { id: entry.id, attributes });
            }
        }
        let gone = self.sent.extract_if(|id, _| !kept.contains(id));
        self.changes.extend(gone.map(|(id, _)| Record::Drop { id }));
        if is_behind {
            (self.log, round.log_bytes) = (LogWork::Due, end - self.log_position);
        } else {
            self.log_position = end;
        }
        namespace.log_kept_from.store(self.log_position, SeqCst);
        round.is_empty =
            !is_behind && !is_changing && self.changes.is_empty() && self.new_filters.is_empty();
        Ok(round)
    }

    /// The round's next records, for [`Arrival::take`](super::Arrival::take). Empty at its end.
    pub fn next_batch(&mut self) -> Result<Vec<u8>, Error> {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES {
            if let Some(record) = self.changes.pop() {
                record.encode(&mut batch);
            } else if let Some(file) = self.file.take() {
                self.read_chunk(file, &mut batch)?;
            } else if let Some((entry, attributes)) = self.new_filters.pop() {
                self.file = self.open(entry, attributes)?;
            } else {
                // A file must be committed at the destination before keys are added to it there.
                if batch.is_empty() {
                    self.read_log(&mut batch)?;
                }
                break;
            }
        }
        Ok(batch)
    }

    /// `None` if the filter has been dropped since the round began.
    fn open(&self, entry: Arc<Entry>, attributes: Attributes) -> Result<Option<OpenFile>, Error> {
        let shift_ms = entry.window_ms().map_or(0, |_| self.shift_ms);
        let opened = self.copies.pager.retry_blocking(None, || {
            if entry.is_dropped() {
                return Ok(None);
            }
            if let Some(small) = self.copy_if_small(&entry, shift_ms)? {
                return Ok(Some(small));
            }
            let mut position = 0;
            let copy = self.copies.open_with(&entry, false, shift_ms, &mut |state| {
                position = state.local.keys_position();
                Ok(())
            });
            let FileCopy::OnDisk(file) = copy? else { return Err(Blocked::Busy) };
            Ok(Some((position, Box::new(file) as _)))
        })?;
        Ok(opened.map(|(position, unread)| OpenFile { entry, attributes, position, unread }))
    }

    /// A small filter is copied under its lock, which costs less than a scratch file and waits for
    /// no snapshot.
    fn copy_if_small(
        &self,
        entry: &Entry,
        shift_ms: i64,
    ) -> Result<Option<(u64, Contents)>, Blocked> {
        let (namespace, mut state) = (self.namespace(), entry.state.write());
        if Gate::new(namespace, None).is_kept_out(&state) {
            return Err(Blocked::Busy);
        }
        let header = first_header(namespace, entry.id, &entry.definition, &state.logged.attributes);
        let is_small = state.local.resident_bytes() <= BATCH_BYTES as u64;
        let Some(filter) = state.local.filter_mut().filter(|_| is_small) else { return Ok(None) };
        let (mut file, shifted_ms) = (Vec::new(), filter.shift_times(shift_ms));
        let written = filter.write_to(&header.encode(), &mut file);
        filter.shift_times(-shifted_ms);
        written.map_err(Error::copy_failed)?;
        Ok(Some((state.local.keys_position(), Box::new(std::io::Cursor::new(file)))))
    }

    /// Sends the next chunk of a file, or after the last one the record that creates its filter.
    fn read_chunk(&mut self, mut file: OpenFile, batch: &mut Vec<u8>) -> Result<(), Error> {
        let (id, mut chunk) = (file.entry.id, Vec::new());
        let read = (&mut file.unread).take(BATCH_BYTES as u64).read_to_end(&mut chunk);
        let length = read.map_err(Error::copy_failed)?;
        if length > 0 {
            Record::Chunk { id, length: length as u32 }.encode(batch);
            batch.extend_from_slice(&chunk);
            self.file = Some(file);
            return Ok(());
        }
        let OpenFile { entry, attributes, position, .. } = file;
        let row = Row {
            id,
            definition: entry.definition,
            attributes: attributes.clone().shifted(self.shift_ms),
            base: Base::Chunks,
            unsaved: Vec::new(),
            summary: entry.state.read().local.summary(self.namespace().now_ms()),
        };
        Record::Create(Box::new(row)).encode(batch);
        self.sent.insert(id, Sent { attributes, file_position: position, keys_position: position });
        Ok(())
    }

    /// Sends the committed key records of the filters that the destination has.
    fn read_log(&mut self, batch: &mut Vec<u8>) -> Result<(), Error> {
        let pager = self.copies.pager.clone();
        let journal = &pager.namespace.journal;
        let end = match self.log {
            LogWork::None => return Ok(()),
            LogWork::Due => journal.reached().committed,
            LogWork::Until(end) => end,
        };
        // The group may have committed records that this node has yet to write.
        journal.commit_blocking(end).map_err(Error::copy_failed)?;
        let unsent = std::iter::once(self.log_position..end).collect();
        let mut cursor = Cursor::new(&*pager.snapshots.disk, unsent).map_err(Error::copy_failed)?;
        while batch.len() < BATCH_BYTES {
            match cursor.advance().map_err(Error::copy_failed)? {
                Some(Step::Frame(frame)) => self.take_keys(cursor.payload(), frame.end, batch),
                Some(Step::Gap(_)) => return Err(Error::copy_failed("the log has a hole")),
                None => break,
            }
        }
        self.log = if self.log_position < end { LogWork::Until(end) } else { LogWork::None };
        Ok(())
    }

    fn take_keys(&mut self, mut records: &[u8], frame_end: u64, batch: &mut Vec<u8>) {
        while let Some((record, payload)) = Record::decode(&mut records) {
            if let Record::Keys { id, .. } = &record
                && let Some(sent) = self.sent.get_mut(id)
                && frame_end > sent.file_position
            {
                sent.keys_position = frame_end;
                record.encode(batch);
                batch.extend_from_slice(payload);
            }
        }
        self.log_position = frame_end;
    }

    fn namespace(&self) -> &Arc<Namespace> {
        &self.copies.pager.namespace
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        self.namespace().log_kept_from.store(u64::MAX, SeqCst);
    }
}
