//! A checkpoint: snapshots of every changed filter and a new catalogue, after which the log before
//! it is removed. Everything here blocks.
//!
//! A filter may be impossible to snapshot for now, as when it no longer fits in the memory budget.
//! Its row in the catalogue then says where its records are, and the log files with those stay.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use maybed_types::escape_name;
use parking_lot::Mutex;

use crate::error::Error;
use crate::namespace::{Blocked, Entry, Pin, Work};
use crate::paging::{BATCH_FILES, POLL_INTERVAL, Pager, file_bytes};
use crate::record::FilterId;
use crate::storage::catalogue::CatalogueWriter;
use crate::storage::disk;
use crate::storage::log::segment;
use crate::storage::snapshot_file;

/// Filters that are paged in only to be snapshotted take about this much memory at a time.
const PAGED_IN_BYTES: u64 = 64 << 20;
/// About what a filter takes in the catalogue.
const ROW_BYTES: u64 = 256;

/// Each file takes about 0.1 ms, so more would hold up a stop. The log has their keys.
const MAX_FILES_AT_STOP: usize = 4 * BATCH_FILES;

/// Writes a namespace's checkpoints, one at a time.
pub struct Checkpoints {
    pager: Arc<Pager>,
    /// Held through a checkpoint.
    leftovers: Mutex<Leftovers>,
    status: Mutex<CheckpointStatus>,
    is_stopping: AtomicBool,
}

/// What a start or a checkpoint leaves for the next checkpoint.
pub(crate) struct Leftovers {
    /// Files that no filter owns. They go once a catalogue without them is surely durable.
    pub orphans: Vec<FilterId>,
    /// The directory needs a checkpoint even if nothing has been logged.
    pub needs_checkpoint: bool,
}

/// How far a checkpoint has come.
#[derive(PartialEq, Eq)]
enum Progress {
    /// It is left to the next start.
    Left,
    /// It has a catalogue, whose rows need some of the log before it.
    Catalogued,
    /// All of that log has been removed.
    Trimmed,
}

/// Filters that are in memory only to be snapshotted.
#[derive(Default)]
struct PagedIn {
    pins: Vec<Pin>,
    bytes: u64,
}

/// How checkpoints have gone.
#[derive(Clone, Copy, Default)]
pub struct CheckpointStatus {
    /// When one last succeeded.
    pub succeeded_at_ms: Option<u64>,
    /// Whether the last one failed.
    pub last_failed: bool,
    /// How many have failed.
    pub failures: u64,
    /// The catalogue's position.
    log_start: u64,
    pub(crate) catalogue_bytes: u64,
}

impl Checkpoints {
    pub(crate) fn new(pager: Arc<Pager>, log_start: u64, leftovers: Leftovers) -> Self {
        let status = CheckpointStatus { log_start, ..CheckpointStatus::default() };
        Self {
            pager,
            leftovers: leftovers.into(),
            status: status.into(),
            is_stopping: false.into(),
        }
    }

    /// How they have gone. This does not block.
    pub fn status(&self) -> CheckpointStatus {
        *self.status.lock()
    }

    /// Takes over how another engine's checkpoints of the same directory have gone.
    pub(crate) fn inherit_status(&self, earlier: &Self) {
        let (earlier, mut status) = (earlier.status(), self.status.lock());
        (status.succeeded_at_ms, status.failures) = (earlier.succeeded_at_ms, earlier.failures);
    }

    /// How much of the log a restart would have to read. This does not block.
    pub fn log_bytes(&self) -> u64 {
        let log_start = self.status().log_start;
        self.pager.namespace.journal.end() - log_start
    }

    /// Takes a checkpoint, unless nothing has changed since the last one.
    pub fn write(&self) -> Result<(), Error> {
        let is_taken = self.write_unless_left()?;
        is_taken.then_some(()).ok_or_else(|| Error::snapshot_failed("the server is stopping"))
    }

    /// The checkpoint of a stop. It may be left to the next start, since the log has the keys.
    pub fn write_at_stop(&self) -> Result<(), Error> {
        let sync = || self.pager.snapshots.log.sync_with_marker().map_err(Error::snapshot_failed);
        // The checkpoint may fail before it syncs the log. If this fails, it may yet make room.
        let _ = sync();
        if self.write_unless_left()? { Ok(()) } else { sync() }
    }

    /// Returns false if a stop leaves the checkpoint to the next start.
    fn write_unless_left(&self) -> Result<bool, Error> {
        let mut leftovers = self.leftovers.lock();
        self.pager.namespace.log_clock_step();
        if !leftovers.needs_checkpoint && self.log_bytes() == 0 {
            return Ok(true);
        }
        // Their files are room that the snapshots may need.
        self.remove_dropped();
        let outcome = self.write_files();
        leftovers.needs_checkpoint = outcome != Ok(Progress::Trimmed);
        if outcome == Ok(Progress::Left) {
            return Ok(false);
        }
        if self.pager.namespace.journal.take_interruption() && outcome.is_err() {
            return outcome.map(|_| true);
        }
        let mut status = self.status.lock();
        match &outcome {
            Ok(_) => status.succeeded_at_ms = Some(self.pager.namespace.clock.now_ms()),
            Err(error) if !status.last_failed => tracing::error!("{error}"),
            Err(_) => {}
        }
        status.last_failed = outcome.is_err();
        status.failures += u64::from(outcome.is_err());
        drop(status);
        outcome?;
        for id in leftovers.orphans.drain(..) {
            disk::discard(&*self.pager.snapshots.disk, &snapshot_file::path(id));
        }
        self.remove_dropped();
        self.pager.snapshots.log.reserve.refill();
        Ok(true)
    }

    /// From now on, a checkpoint with very many files still to write leaves them to the next start.
    /// This does not block.
    pub(crate) fn begin_stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// Snapshots one filter. The catalogue and the log stay as they are, so that this costs the
    /// same however many filters there are.
    pub fn flush(&self, entry: &Arc<Entry>) -> Result<(), Error> {
        let journal = &self.pager.namespace.journal;
        let end = journal.end();
        journal.commit_blocking(end).map_err(Error::snapshot_failed)?;
        self.save_before(end, vec![entry.clone()], |_, error| Err(error))?;
        entry.state.read().require_undamaged()
    }

    /// Whether the last run, or this one so far, has left work for a checkpoint.
    pub(crate) fn is_needed(&self) -> bool {
        self.leftovers.lock().needs_checkpoint || self.log_bytes() > 0
    }

    /// Frees the memory and the files of dropped filters.
    pub(crate) fn remove_dropped(&self) {
        self.pager.free_dropped();
        self.pager.snapshots.remove_dropped();
    }

    fn write_files(&self) -> Result<Progress, Error> {
        let Pager { namespace, snapshots, .. } = &*self.pager;
        // What is left to the next start needs no room.
        if self.is_stopping.load(Relaxed) {
            let (end, mut entries) = (namespace.journal.end(), namespace.registry.entries());
            entries.retain(|entry| is_due_before(entry, end));
            if self.would_hold_up_stop(&entries) {
                return Ok(Progress::Left);
            }
        }
        self.require_room().map_err(Error::snapshot_failed)?;
        let cut = namespace.journal.roll().map_err(Error::snapshot_failed)?;
        namespace.registry.checkpoint_position.store(cut, Relaxed);
        // A follower may not have applied the last frame before the cut yet.
        drop(namespace.applying.lock());
        let (entries, mut globals) = namespace.registry.entries_and_globals();
        let is_saved = self.save_before(cut, entries.clone(), |entry, error| {
            let mut state = entry.state.write();
            if !std::mem::replace(&mut state.local.snapshot_failed, true) {
                let name = escape_name(&state.logged.attributes.name);
                tracing::warn!(
                    "filter {name} cannot be opened, so its records stay in the log: {error}"
                );
            }
            Ok(())
        })?;
        if !is_saved {
            return Ok(Progress::Left);
        }

        let mut catalogue = CatalogueWriter::new(cut);
        globals.time_ms = globals.time_ms.max(namespace.now_ms());
        for entry in entries {
            // A claimed filter may show changes that are not in the journal.
            let state = loop {
                match entry.state.read() {
                    state if state.local.claim.is_none() => break state,
                    state => drop(state),
                }
                std::thread::sleep(POLL_INTERVAL);
            };
            if !state.logged.dropped {
                catalogue.push(entry.row(&state, globals.time_ms));
            }
        }
        catalogue.finish(&globals);
        let commit = || {
            // The rows may show records from after the cut, which a crash must not take back.
            namespace.journal.commit_blocking(namespace.journal.end())?;
            catalogue.write(&*snapshots.disk)?;
            let mut status = self.status.lock();
            (status.log_start, status.catalogue_bytes) = (cut, catalogue.size_bytes());
            drop(status);
            let mut needed = catalogue.needed_log().to_vec();
            needed.push(namespace.journal.kept_from()..cut);
            needed.push(namespace.log_kept_from.load(SeqCst)..cut);
            segment::trim(&*snapshots.disk, cut, &needed)
        };
        commit().map_err(Error::snapshot_failed)?;
        Ok(if catalogue.needed_log().is_empty() { Progress::Trimmed } else { Progress::Catalogued })
    }

    /// Refuses a checkpoint that the disk has no room to finish, before anything is written.
    fn require_room(&self) -> std::io::Result<()> {
        let Pager { namespace, snapshots, .. } = &*self.pager;
        let entries = namespace.registry.entries();
        let (mut largest_bytes, mut new_bytes) = (0, 0);
        for entry in &entries {
            let state = entry.state.read();
            let is_due = state.needs_snapshot() && state.local.filter().is_some();
            let bytes = if is_due { file_bytes(state.local.resident_bytes()) } else { 0 };
            match state.local.base.snapshot() {
                // The old file makes way for the next one.
                Some(_) => largest_bytes = largest_bytes.max(bytes),
                None => new_bytes += bytes,
            }
        }
        let needed_bytes =
            new_bytes + largest_bytes.max(file_bytes(ROW_BYTES * entries.len() as u64));
        // When the log has filled the disk, its reserve may be enough to get rid of it.
        let reserve = &snapshots.log.reserve;
        let lacking_bytes = needed_bytes.saturating_sub(snapshots.room_bytes()?);
        let spare_bytes = reserve.held_bytes().saturating_sub(reserve.margin_bytes());
        if reserve.is_in_use() && (1..=spare_bytes / 2).contains(&lacking_bytes) {
            reserve.release(2 * lacking_bytes);
        }
        snapshots.require_room(needed_bytes).map(drop)
    }

    /// Gets the filters' key records before `position` into their files. `cannot_page_in` decides
    /// whether to go on without a filter that cannot be paged in. Returns false if a stop ends it.
    fn save_before(
        &self,
        position: u64,
        mut entries: Vec<Arc<Entry>>,
        cannot_page_in: impl Fn(&Entry, Error) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let is_due = |entry: &Arc<Entry>| is_due_before(entry, position);
        entries.retain(is_due);
        while !entries.is_empty() {
            let mut left = Vec::new();
            for (index, batch) in entries.chunks(BATCH_FILES).enumerate() {
                if self.would_hold_up_stop(&entries[index * BATCH_FILES..]) {
                    return Ok(false);
                }
                self.pager.snapshots.write(batch).map_err(Error::snapshot_failed)?;
                let mut paged_in = PagedIn::default();
                for entry in batch.iter().filter(|entry| is_due(entry)) {
                    match self.page_in(entry, &mut paged_in)? {
                        Ok(()) => left.push(entry.clone()),
                        Err(error) => cannot_page_in(entry, error)?,
                    }
                }
                self.save_and_free(&mut paged_in)?;
            }
            entries = left.into_iter().filter(is_due).collect();
            // What is left is claimed, or another caller is paging it in.
            if !entries.is_empty() {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(true)
    }

    fn would_hold_up_stop(&self, unwritten: &[Arc<Entry>]) -> bool {
        unwritten.len() > MAX_FILES_AT_STOP && self.is_stopping.load(Relaxed)
    }

    /// Adds a filter to `paged_in`, and first saves those if they take too much memory. The outer
    /// error is a failed snapshot, and the inner one is the filter's own.
    fn page_in(
        &self,
        entry: &Arc<Entry>,
        paged_in: &mut PagedIn,
    ) -> Result<Result<(), Error>, Error> {
        let mut saving = Ok(());
        let outcome = self.pager.retry_blocking(None, || {
            let count = paged_in.pins.len();
            let outcome = self.pager.reader.page_in(entry, &mut paged_in.pins);
            for pin in &paged_in.pins[count..] {
                paged_in.bytes += pin.state.read().local.resident_bytes();
            }
            let lacks_memory = matches!(outcome, Err(Blocked::Needs(Work::MakeRoom { .. })));
            if lacks_memory
                || paged_in.pins.len() >= BATCH_FILES
                || paged_in.bytes >= PAGED_IN_BYTES
            {
                saving = self.save_and_free(paged_in);
            }
            saving.clone()?;
            outcome
        });
        saving.map(|()| outcome)
    }

    /// Snapshots filters that were paged in for that, and frees those that no caller has used since.
    fn save_and_free(&self, paged_in: &mut PagedIn) -> Result<(), Error> {
        let entries: Vec<Arc<Entry>> =
            std::mem::take(paged_in).pins.into_iter().map(|pin| (*pin).clone()).collect();
        for (index, batch) in entries.chunks(BATCH_FILES).enumerate() {
            if self.would_hold_up_stop(&entries[index * BATCH_FILES..]) {
                break;
            }
            self.pager.snapshots.write(batch).map_err(Error::snapshot_failed)?;
        }
        for entry in
            entries.iter().filter(|entry| entry.usage.used_at.ms() == 0 && !entry.is_pinned())
        {
            self.pager.free_if_saved(entry);
        }
        Ok(())
    }
}

/// Whether a checkpoint at `position` must write the filter's file.
fn is_due_before(entry: &Entry, position: u64) -> bool {
    let state = entry.state.read();
    state.has_unsaved_before(position) && !state.local.freeze().is_some_and(|f| f.is_export)
}
