//! Whole filters going out of the store and coming into it. Everything here blocks.
//!
//! A filter that comes in gets a new id and a synced file first. One record then puts it in
//! place, so it appears whole and durable or not at all, and no replay ever reads another filter.

use std::io::{self, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use maybed_filter::{FileError, FileHeader, Filter, Reservation};
use maybed_protocol::{Error, ErrorCode};

use super::entry::{Body, OVERHEAD_BYTES, Presence};
use super::{Claim, Entry, Stop, Store, errors};
use crate::storage::disk::{self, File};
use crate::storage::record::{Definition, Durability, Listing, Row, Saved};
use crate::storage::snapshot_file::{self, Note};

/// A filter that has its file but not yet its record. Unless it is installed, both go again.
pub struct Staged<'a> {
    store: &'a Store,
    entry: Option<Arc<Entry>>,
}

impl Store {
    /// A copy of the filter that has the name at the moment of copying. A loading one is refused.
    pub(super) fn open_named(
        &self,
        name: &[u8],
        claim: Option<&Claim>,
    ) -> Result<Box<dyn File>, Stop> {
        self.open_copy(&self.find_complete(name, claim)?)
    }

    /// What is made from a loading filter would say No to the keys that it still lacks.
    pub(super) fn find_complete(
        &self,
        name: &[u8],
        claim: Option<&Claim>,
    ) -> Result<Arc<Entry>, Stop> {
        let (entry, listing) =
            self.find(name, claim.filter(|claim| claim.names.contains_key(name)))?;
        if listing.loading { Err(errors::still_loading(name).into()) } else { Ok(entry) }
    }

    /// A file with the filter as it is now, and its times on the wall clock. It has no name, so
    /// later snapshots leave it alone. The caller has claimed the filter, or finds it anew after a
    /// stop.
    pub(super) fn open_copy(&self, entry: &Arc<Entry>) -> Result<Box<dyn File>, Stop> {
        let _files = self.files.lock();
        let mut state = entry.state.write();
        if state.presence == Presence::Dropped || state.blocks_checks(None) {
            return Err(Stop::Wait);
        }
        let note = self.note(entry, &state).encode();
        let lead_ms = if entry.is_window() { self.clock.wall_lead_ms() } else { 0 };
        let has_whole_file = state.saved.is_some() && !state.needs_snapshot() && lead_ms == 0;
        let file = match &mut state.body {
            Body::Unloaded(unloaded) if has_whole_file && !unloaded.verified => {
                return Err(entry.unverified(&state));
            }
            Body::Unloaded(_) if has_whole_file => {
                drop(state);
                self.disk.open(&snapshot_file::path(entry.id))
            }
            Body::Loaded(filter) => {
                let shifted_ms = filter.shift_times(lead_ms);
                filter.freeze(&note);
                filter.shift_times(-shifted_ms);
                state.frozen = true;
                drop(state);
                let path = self.scratch_path();
                let copied = self.write_frozen(entry, &path, false, &mut Vec::new());
                let file =
                    copied.and_then(|whole| whole.then(|| self.disk.open(&path)).transpose());
                disk::discard(&*self.disk, &path);
                file.transpose().ok_or(Stop::Wait)?
            }
            Body::Unloaded(_) | Body::Damaged(_) => return Err(entry.unavailable(&state)),
        };
        Ok(file.map_err(errors::copy_failed)?)
    }

    /// A filter of the caller's own, from the file that `open` gives.
    /// `copy_bytes` is the size of those that it has already.
    pub(super) fn copy(
        &self,
        claim: Option<&Claim>,
        copy_bytes: u64,
        open: impl FnMut() -> Result<Box<dyn File>, Stop>,
    ) -> Result<Filter, Error> {
        let file = self.persist_holding(claim, copy_bytes, open)?;
        self.load_file(file, claim, copy_bytes)
    }

    pub(super) fn load_file(
        &self,
        file: Box<dyn File>,
        claim: Option<&Claim>,
        copy_bytes: u64,
    ) -> Result<Filter, Error> {
        let size_bytes = file.size_bytes().map_err(errors::copy_failed)?;
        let mut input = BufReader::new(file);
        self.persist_holding(claim, copy_bytes, || {
            io::Seek::rewind(&mut input).map_err(errors::copy_failed)?;
            let loaded = FileHeader::read(&mut input).and_then(|header| {
                snapshot_file::require_length(&header, size_bytes)?;
                header.load(&mut input, &self.budget)
            });
            loaded.map_err(|error| match error {
                FileError::Io(error) => errors::copy_failed(error).into(),
                FileError::NoMemory(short) => {
                    Stop::MakeRoom { bytes: short.needed_bytes.max(size_bytes), growing: None }
                }
                error => {
                    Error::new(ErrorCode::Damaged, format!("the file is refused: {error}")).into()
                }
            })
        })
    }

    /// Gives a filter that was built outside the store, by the wall clock, its file.
    pub(super) fn stage(
        &self,
        mut filter: Filter,
        durability: Durability,
        listing: Listing,
        claim: Option<&Claim>,
    ) -> Result<Staged<'_>, Error> {
        self.require_log()?;
        let overhead = self.reserve(OVERHEAD_BYTES + listing.name.len() as u64, claim)?;
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let now_ms = self.clock.now_ms();
        filter.shift_times(-self.clock.wall_lead_ms());
        let mut saved = None;
        if durability != Durability::Memory {
            let name = listing.name.clone();
            let note = Note { id, position: 0, log_end: self.log.end(), name, durability }.encode();
            let write = |mut file: &mut dyn Write| filter.write_to(&note, &mut file);
            disk::replace_with(&*self.disk, &snapshot_file::path(id), write)
                .map_err(errors::snapshot_failed)?;
            saved = Some(Saved { position: 0, at_ms: now_ms });
        }
        let definition = Definition { settings: *filter.settings(), durability };
        let row =
            Row { id, definition, listing, saved, summary: filter.summary(now_ms), lost: false };
        let entry = Entry::new(row, Body::Loaded(Box::new(filter)), 0, Some(overhead));
        Ok(Staged { store: self, entry: Some(Arc::new(entry)) })
    }

    /// Takes part of the budget, paging filters out if need be.
    pub(super) fn reserve(&self, bytes: u64, claim: Option<&Claim>) -> Result<Reservation, Error> {
        let no_room = |_| Stop::MakeRoom { bytes, growing: None };
        self.persist(claim, || self.budget.reserve(bytes).map_err(no_room))
    }

    /// A path that no other file has, and that the next start clears away.
    pub(super) fn scratch_path(&self) -> String {
        disk::aside(&snapshot_file::path(self.next_id.fetch_add(1, Ordering::Relaxed)))
    }
}

impl Staged<'_> {
    /// Puts it in place of whatever has its name. The caller has seen to any rebuild.
    pub(super) fn install(mut self, claim: &mut Claim) -> Result<(), Error> {
        self.store.require_log()?;
        self.entry.take().into_iter().for_each(|entry| claim.install(entry));
        Ok(())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take() {
            entry.state.write().presence = Presence::Dropped;
            self.store.dropped.lock().push(entry);
        }
    }
}
