//! Writing filters' files, and removing those of dropped filters. Everything here blocks.
//!
//! The order is: write aside, sync the file, sync the log through the file's position, rename,
//! sync the folder. So a file in its place is whole, and never ahead of the durable log.

use std::io::{self, Write};
use std::sync::Arc;

use maybed_protocol::escape_name;

use super::entry::{Body, Presence, State};
use super::{Entry, Store};
use crate::storage::disk;
use crate::storage::record::Saved;
use crate::storage::snapshot_file::{self, Note};

/// How many files share their syncs.
pub const BATCH_FILES: usize = 1024;
/// Up to this many files are cheaper to sync singly than with the whole file system.
const FEW_FILES: usize = 8;
/// A large file is synced as it goes: a sync of the log may have to wait for all that is unsynced,
/// and the kernel keeps the core while it submits that.
const SYNC_STEP_BYTES: usize = 2 << 20;

/// A file that has been written aside.
struct Draft<'a> {
    entry: &'a Entry,
    note: Note,
}

impl Store {
    /// Writes the files of those filters that have changed, are in memory and are not claimed.
    pub(super) fn snapshot(&self, entries: &[Arc<Entry>]) -> io::Result<()> {
        let changed: Vec<&Entry> =
            entries.iter().map(|e| &**e).filter(|e| e.state.read().needs_snapshot()).collect();
        changed.chunks(BATCH_FILES).try_for_each(|batch| {
            let _files = self.files.lock();
            self.snapshot_batch(batch).inspect_err(|_| {
                for entry in batch {
                    disk::discard(&*self.disk, &aside_path(entry));
                    entry.state.write().snapshot_failed = true;
                }
            })
        })
    }

    fn snapshot_batch(&self, batch: &[&Entry]) -> io::Result<()> {
        let sync_singly = batch.len() <= FEW_FILES;
        let mut piece = Vec::new();
        let mut drafts = Vec::new();
        for entry in batch {
            drafts.extend(self.write_aside(entry, sync_singly, &mut piece)?);
        }
        let Some(log_end) = drafts.last().map(|draft| draft.note.log_end) else { return Ok(()) };
        let asides: Vec<String> = drafts.iter().map(|draft| aside_path(draft.entry)).collect();
        if !sync_singly {
            self.disk.sync_files(&asides)?;
        }
        self.log.sync_through(log_end)?;
        for (draft, aside) in drafts.iter().zip(&asides) {
            self.disk.rename(aside, &snapshot_file::path(draft.entry.id))?;
        }
        self.disk.sync_folder(snapshot_file::FOLDER)?;
        let at_ms = self.clock.now_ms();
        for Draft { entry, note } in drafts {
            let mut state = entry.state.write();
            state.saved = Some(Saved { position: note.position, at_ms });
            state.snapshot_failed = false;
        }
        Ok(())
    }

    fn write_aside<'a>(
        &self,
        entry: &'a Entry,
        sync: bool,
        piece: &mut Vec<u8>,
    ) -> io::Result<Option<Draft<'a>>> {
        let mut state = entry.state.write();
        if !state.needs_snapshot() || state.claim.is_some() {
            return Ok(None);
        }
        let note = self.note(entry, &state);
        let Body::Loaded(filter) = &mut state.body else { return Ok(None) };
        filter.freeze(&note.encode());
        state.frozen = true;
        drop(state);
        let whole = self.write_frozen(entry, &aside_path(entry), sync, piece)?;
        Ok(whole.then_some(Draft { entry, note }))
    }

    pub(super) fn note(&self, entry: &Entry, state: &State) -> Note {
        Note {
            id: entry.id,
            position: state.keys_position,
            log_end: self.log.end(),
            name: state.listing.name.clone(),
            durability: entry.definition.durability,
        }
    }

    /// Writes a frozen filter to a file and thaws it. Returns false if it is dropped meanwhile.
    pub(super) fn write_frozen(
        &self,
        entry: &Entry,
        path: &str,
        sync: bool,
        piece: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let whole = self.copy_pieces(entry, path, sync, piece);
        let mut state = entry.state.write();
        state.frozen = false;
        if !matches!(whole, Ok(true)) {
            if let Body::Loaded(filter) = &mut state.body {
                filter.thaw();
            }
            drop(state);
            self.progress.fire();
            disk::discard(&*self.disk, path);
        }
        whole
    }

    /// Holds the filter's lock for one piece at a time.
    fn copy_pieces(
        &self,
        entry: &Entry,
        path: &str,
        sync: bool,
        piece: &mut Vec<u8>,
    ) -> io::Result<bool> {
        let mut file = self.disk.create(path)?;
        let mut unsynced_bytes = 0;
        let mut more = true;
        while more {
            piece.clear();
            let mut state = entry.state.write();
            let Body::Loaded(filter) = &mut state.body else { return Ok(false) };
            let had_copies = filter.frozen_copy_bytes() > 0;
            more = filter.read_frozen(piece);
            // A plain unlock would let this thread take the lock again ahead of waiting checks.
            parking_lot::RwLockWriteGuard::unlock_fair(state);
            if had_copies {
                self.progress.fire();
            }
            file.write_all(piece)?;
            disk::give_way();
            unsynced_bytes += piece.len();
            if unsynced_bytes >= SYNC_STEP_BYTES || sync && !more {
                file.sync()?;
                unsynced_bytes = 0;
            }
        }
        Ok(true)
    }

    /// Frees the memory of dropped filters.
    pub(super) fn free_dropped(&self) {
        let dropped = self.dropped.lock().clone();
        for entry in dropped {
            let mut state = entry.state.write();
            debug_assert!(state.presence == Presence::Dropped);
            if matches!(state.body, Body::Loaded(_)) {
                let memory = std::mem::replace(&mut state.body, Body::Unloaded(Box::default()));
                drop(state);
                drop(memory);
            }
        }
    }

    /// Removes the files of the filters whose drop is durable.
    pub fn remove_dropped(&self) {
        self.free_dropped();
        let synced = self.log.synced();
        let (due, waiting): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.dropped.lock())
            .into_iter()
            .partition(|entry| entry.state.read().position <= synced);
        self.dropped.lock().extend(waiting);
        for entry in due {
            let _files = self.files.lock();
            let path = snapshot_file::path(entry.id);
            let state = entry.state.read();
            let (damaged, name) =
                (matches!(state.body, Body::Damaged(_)), state.listing.name.clone());
            drop(state);
            let kept = snapshot_file::kept_path(entry.id);
            if damaged && self.disk.rename(&path, &kept).is_ok() {
                tracing::warn!(
                    "the damaged file of filter {} is kept as {kept}",
                    escape_name(&name)
                );
            } else {
                disk::discard(&*self.disk, &path);
            }
        }
    }
}

fn aside_path(entry: &Entry) -> String {
    disk::aside(&snapshot_file::path(entry.id))
}
