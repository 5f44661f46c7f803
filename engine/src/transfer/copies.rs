//! Whole filters going out of the namespace and coming into it.
//!
//! A filter that comes in gets a new id, and its bits are made durable first: in its file on a
//! single node, and in chunk records where other nodes need them too. One record then creates it.
//! So it appears whole or not at all, and no replay ever reads another filter.

use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use maybed_filter::{FileError, Filter};

use crate::error::Error;
use crate::namespace::{
    Blocked, Body, Claim, Entry, Gate, Namespace, Prepared, State, overhead_bytes,
};
use crate::paging::{FrozenFile, Pager, Retry, file_bytes, first_header};
use crate::record::{Attributes, Base, Definition, Durability, FilterId, Record, Snapshot};
use crate::storage::disk::{self, File};
use crate::storage::snapshot_file::{self, FOLDER};
use crate::ticket::Ticket;

/// Each chunk is committed before the next is logged, so other writes wait for one at most.
const CHUNK_BYTES: usize = 1 << 20;

pub struct Copies {
    pub pager: Arc<Pager>,
    scratch_files: AtomicU64,
}

/// A filter's file as of one moment, with its times on the wall clock.
pub enum FileCopy {
    /// It has no name, or that of a snapshot, so later snapshots leave it alone.
    OnDisk(Box<dyn File>),
    /// The disk had no room for it. Writes to the filter wait if they get too far ahead.
    InMemory(FrozenFile),
}

/// A filter whose bits are durable, and which only lacks its record. Unless it is installed, its
/// bits go again.
pub struct Staged<'a> {
    copies: &'a Copies,
    prepared: Option<Prepared>,
}

impl Copies {
    pub fn new(pager: Arc<Pager>) -> Self {
        Self { pager, scratch_files: AtomicU64::new(0) }
    }

    /// The filter that has the name, unless it is loading: a copy would deny the keys that it lacks.
    pub fn find_ready(&self, name: &[u8], claim: Option<&Claim>) -> Result<Arc<Entry>, Blocked> {
        match self.pager.namespace.find(name, claim.filter(|claim| claim.has_name(name)))? {
            (entry, attributes) if self.pager.namespace.is_ready(&attributes) => Ok(entry),
            _ => Err(Error::StillLoading(name.into()).into()),
        }
    }

    /// Copies a filter's file. The caller has claimed the filter, or finds it anew after a block.
    /// Only with `may_stay_in_memory` does it work on a full disk.
    pub fn open(&self, entry: &Arc<Entry>, may_stay_in_memory: bool) -> Result<FileCopy, Blocked> {
        let shift_ms = entry.window_ms().map_or(0, |_| self.pager.namespace.clock.wall_lead_ms());
        self.open_with(entry, may_stay_in_memory, shift_ms, &mut |_| Ok(()))
    }

    /// Does the same with times that are `shift_ms` later than the engine's. It calls `at_copy`
    /// under the filter's lock, at the moment that the copy is of.
    pub fn open_with(
        &self,
        entry: &Arc<Entry>,
        may_stay_in_memory: bool,
        shift_ms: i64,
        at_copy: &mut dyn FnMut(&mut State) -> Result<(), Blocked>,
    ) -> Result<FileCopy, Blocked> {
        let Pager { namespace, snapshots, .. } = &*self.pager;
        let _files = snapshots.lock();
        let mut freeze = |is_export| {
            let mut state = entry.state.write();
            if state.logged.dropped || Gate::new(namespace, None).is_kept_out(&state) {
                return Err(Blocked::Busy);
            }
            at_copy(&mut state)?;
            let has_whole_file = state.local.base.snapshot().is_some() && !state.needs_snapshot();
            match state.local.body {
                Body::PagedOut(_) if has_whole_file && shift_ms == 0 => {
                    Blocked::unless_verified(entry, &state).map(|()| None)
                }
                Body::InMemory(_) => {
                    match FrozenFile::new(namespace, entry, &mut state, shift_ms, is_export) {
                        None => {
                            Err(Error::copy_failed("another export is reading it from memory")
                                .into())
                        }
                        frozen => Ok(frozen),
                    }
                }
                Body::PagedOut(_) | Body::Damaged(_) => Err(Blocked::not_in_memory(entry, &state)),
            }
        };
        let Some(mut frozen) = freeze(false)? else {
            let file = snapshots.disk.open(&snapshot_file::path(entry.id));
            return Ok(FileCopy::OnDisk(file.map_err(Error::copy_failed)?));
        };
        let (bytes, mut position) =
            (entry.state.read().local.resident_bytes(), frozen.header.position);
        let path = self.scratch_path();
        let written = snapshots
            .require_room(file_bytes(bytes))
            .and_then(|_| snapshots.write_frozen(&mut frozen, &path, &mut Vec::new()))
            .and_then(|written| written.map(|_| snapshots.disk.open(&path)).transpose());
        disk::discard(&*snapshots.disk, &path);
        drop(frozen);
        let copy = match written {
            Ok(file) => FileCopy::OnDisk(file.ok_or(Blocked::Busy)?),
            Err(error) if !may_stay_in_memory => return Err(Error::copy_failed(error).into()),
            Err(_) => {
                let frozen = freeze(true)?.ok_or(Blocked::Busy)?;
                position = frozen.header.position;
                FileCopy::InMemory(frozen)
            }
        };
        // A copy holds only committed state. But a single node never takes a change back, and its
        // operator must be able to get the filters off a failing disk.
        match namespace.journal.commit_blocking(position) {
            Err(error) if namespace.journal.is_replicated() => {
                Err(Error::copy_failed(error).into())
            }
            _ => Ok(copy),
        }
    }

    /// A filter of the caller's own, equal to the one that `find` gives. `copy_bytes` is the size
    /// of those that the caller has already.
    pub fn duplicate(
        &self,
        claim: Option<&Claim>,
        copy_bytes: u64,
        find: impl Fn() -> Result<Arc<Entry>, Blocked>,
    ) -> Result<Filter, Error> {
        let open = || {
            let entry = find()?;
            match self.open(&entry, false)? {
                FileCopy::OnDisk(file) => Ok((file, entry.name())),
                FileCopy::InMemory(_) => Err(Blocked::Busy),
            }
        };
        // Going through a file lets the original be paged out to make room for its copy.
        let (file, name) = Retry::holding(claim, copy_bytes).run(&self.pager, open)?;
        self.read_file(file, &name, claim, copy_bytes)
    }

    /// Its memory is charged as that of a filter with this name.
    pub fn read_file(
        &self,
        file: Box<dyn File>,
        name: &[u8],
        claim: Option<&Claim>,
        copy_bytes: u64,
    ) -> Result<Filter, Error> {
        let size_bytes = file.size_bytes().map_err(Error::copy_failed)?;
        let (mut input, namespace) = (BufReader::new(file), &self.pager.namespace);
        Retry::holding(claim, copy_bytes).run(&self.pager, || {
            input.rewind().map_err(Error::copy_failed)?;
            snapshot_file::read_filter(&mut input, size_bytes, &namespace.filter_budget(name))
                .map_err(|error| match error {
                    FileError::Io(error) => Error::copy_failed(error).into(),
                    FileError::NoMemory(short) => {
                        Blocked::no_memory(short.needed_bytes, &namespace.budget_for(name))
                    }
                    error => Error::BadFile(error.to_string()).into(),
                })
        })
    }

    /// Makes durable the bits of a filter that was built outside the namespace, by the wall clock.
    pub fn stage(
        &self,
        mut filter: Filter,
        durability: Durability,
        attributes: &Attributes,
        claim: Option<&Claim>,
    ) -> Result<Staged<'_>, Error> {
        let namespace = &self.pager.namespace;
        namespace.require_writable()?;
        let (name, bytes) = (&attributes.name, filter.summary(0).bytes);
        // It may have been made from filters under another quota.
        let budget = namespace.budget_for(name);
        if bytes > budget.limit() {
            return Err(Error::out_of_memory(bytes, &budget));
        }
        filter.budget().move_to(&budget);
        let reserve = || {
            budget
                .reserve(overhead_bytes(name, filter.settings()))
                .map_err(|short| Blocked::no_memory(short.needed_bytes, &budget))
        };
        let overhead = Retry::holding(claim, bytes).run(&self.pager, reserve)?;
        filter.shift_times(-namespace.clock.wall_lead_ms());
        let definition = Definition { settings: *filter.settings(), durability };
        let base = match namespace.registry.sync_policy.mode(durability) {
            None => Base::Empty(Filter::first_layer(filter.settings())),
            Some(_) if namespace.journal.is_replicated() => Base::Chunks,
            Some(_) => Base::Snapshot(Snapshot { position: 0, at_ms: namespace.clock.now_ms() }),
        };
        let id = namespace.registry.allocate_id();
        let staged = Staged {
            copies: self,
            prepared: Some(Prepared { id, definition, base, filter, overhead }),
        };
        staged
            .prepared
            .iter()
            .try_for_each(|prepared| self.store(prepared, attributes))
            .map_err(Error::snapshot_failed)?;
        Ok(staged)
    }

    /// Puts a filter in place of whatever has a name that the caller has claimed.
    pub fn replace(
        &self,
        claim: Claim,
        filter: Filter,
        durability: Durability,
        attributes: Attributes,
    ) -> Result<Ticket, Error> {
        self.stage(filter, durability, &attributes, Some(&claim))?.install(claim, attributes)
    }

    /// A path that no other file has, and that the next start clears away.
    pub fn scratch_path(&self) -> String {
        disk::temporary_path(&format!(
            "{FOLDER}/scratch-{}",
            self.scratch_files.fetch_add(1, Relaxed)
        ))
    }

    fn store(&self, prepared: &Prepared, attributes: &Attributes) -> io::Result<()> {
        let Pager { namespace, snapshots, .. } = &*self.pager;
        let Prepared { id, definition, base, filter, .. } = prepared;
        if matches!(base, Base::Empty(_)) {
            return Ok(());
        }
        snapshots.require_room(file_bytes(filter.summary(0).bytes))?;
        let header = first_header(namespace, *id, definition, attributes).encode();
        if *base == Base::Chunks {
            let mut chunks =
                BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter { namespace, id: *id });
            filter.write_to(&header, &mut chunks)?;
            return chunks.flush();
        }
        let write = |mut file: &mut dyn Write| filter.write_to(&header, &mut file);
        disk::replace_with(&*snapshots.disk, &snapshot_file::path(*id), write).map(drop)
    }
}

impl Staged<'_> {
    /// Creates it in place of whatever has its name, and ends the claim.
    pub fn install(mut self, mut claim: Claim, attributes: Attributes) -> Result<Ticket, Error> {
        self.copies.pager.namespace.require_writable()?;
        if let Some(prepared) = self.prepared.take() {
            claim.install(prepared, attributes);
        }
        Ok(claim.release())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        let Pager { namespace, snapshots, .. } = &*self.copies.pager;
        let Some(Prepared { id, base, .. }) = self.prepared.take() else { return };
        let has_chunks = namespace.registry.table.read().incoming.contains_key(&id);
        if has_chunks {
            namespace.log(Record::Drop { id }, &[]);
        } else if base.snapshot().is_some() {
            disk::discard(&*snapshots.disk, &snapshot_file::path(id));
        }
    }
}

/// Logs what is written to it as the chunks of one filter.
struct ChunkWriter<'a> {
    namespace: &'a Arc<Namespace>,
    id: FilterId,
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.namespace.require_writable().map_err(io::Error::other)?;
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let ticket =
            self.namespace.log(Record::Chunk { id: self.id, length: chunk.len() as u32 }, chunk);
        self.namespace.journal.commit_blocking(ticket.written)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
