//! Writing filters' files, and removing those of dropped filters.
//!
//! The order is: write a temporary file, sync it, wait for the journal to commit its records,
//! rename it, sync the folder. So a file in its place is whole, and holds only committed state.

use std::io::{self, Write};
use std::sync::Arc;

use bytesize::ByteSize;
use maybed_types::escape_name;
use parking_lot::{Mutex, MutexGuard};

use super::frozen::FrozenFile;
use crate::namespace::{Body, Entry, Namespace};
use crate::record::Snapshot;
use crate::storage::disk::{self, Disk, File, SyncBatch};
use crate::storage::log::Log;
use crate::storage::snapshot_file::{self, FOLDER, SnapshotHeader};

/// How many files share their syncs.
pub const BATCH_FILES: usize = 1024;
/// A large file is synced as it goes: a sync of the log may have to wait for all that is unsynced,
/// and the kernel keeps the core while it submits that.
const SYNC_STEP_BYTES: usize = 2 << 20;
/// What a file takes of the disk besides a filter's bits: its header, and the rest of its last block.
const FILE_OVERHEAD_BYTES: u64 = 6 << 10;

pub struct Snapshots {
    pub disk: Arc<dyn Disk>,
    pub log: Arc<Log>,
    namespace: Arc<Namespace>,
    /// Held while filters' files are written or removed. Its holder never waits for a claim.
    files: Mutex<()>,
}

impl Snapshots {
    pub fn new(namespace: Arc<Namespace>, disk: Arc<dyn Disk>, log: Arc<Log>) -> Self {
        Self { disk, log, namespace, files: Mutex::default() }
    }

    /// Keeps filters' files from being written or removed.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.files.lock()
    }

    /// Writes the files of those filters that have changed, are in memory and are not claimed.
    pub fn write(&self, entries: &[Arc<Entry>]) -> io::Result<()> {
        let sized = |entry: &Arc<Entry>| {
            let state = entry.state.read();
            let bytes = state.local.filter().filter(|_| state.needs_snapshot())?.summary(0).bytes;
            Some((entry.clone(), file_bytes(bytes)))
        };
        let changed: Vec<_> = entries.iter().filter_map(sized).collect();
        let mut rest = &changed[..];
        while let Some((_, first_bytes)) = rest.first() {
            let _files = self.lock();
            let room = self.require_room(*first_bytes).inspect_err(|_| note_failure(rest))?;
            // The old files stay until the whole batch is written, so the batch must fit beside them.
            let mut total_bytes = 0;
            let fitting = rest.iter().take(BATCH_FILES).take_while(|(_, bytes)| {
                total_bytes += bytes;
                total_bytes <= room
            });
            let batch;
            (batch, rest) = rest.split_at(fitting.count());
            self.write_batch(batch).inspect_err(|_| {
                batch
                    .iter()
                    .for_each(|(entry, _)| disk::discard(&*self.disk, &temporary_path(entry)));
                note_failure(batch);
            })?;
        }
        Ok(())
    }

    /// What new files may take of the disk, while leaving the log some room to go on.
    pub fn room_bytes(&self) -> io::Result<u64> {
        let free_bytes = disk::free_bytes(&*self.disk, FOLDER)?;
        // On a full disk the log takes only drops, and a checkpoint is the way to shorten it.
        let reserve = &self.log.reserve;
        Ok(free_bytes.saturating_sub(if reserve.is_in_use() { 0 } else { reserve.margin_bytes() }))
    }

    /// Refuses a file that would not fit, since writing it would fill the disk and make adds fail.
    /// Returns the room that there is.
    pub fn require_room(&self, bytes: u64) -> io::Result<u64> {
        let room_bytes = self.room_bytes()?;
        if bytes <= room_bytes {
            return Ok(room_bytes);
        }
        let (needed, room) = (ByteSize(bytes), ByteSize(room_bytes));
        let message =
            format!("no space is left: it needs {needed}, and the disk has {room} to spare");
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }

    /// Writes a frozen filter to a new file. Returns `None` if the filter is dropped meanwhile.
    pub fn write_frozen(
        &self,
        frozen: &mut FrozenFile,
        path: &str,
        piece: &mut Vec<u8>,
    ) -> io::Result<Option<Box<dyn File>>> {
        let mut file = self.disk.create(path)?;
        let mut unsynced_bytes = 0;
        loop {
            piece.clear();
            match frozen.read_piece(piece) {
                Ok(true) => file.write_all(piece)?,
                Ok(false) => return Ok(Some(file)),
                Err(_) => {
                    disk::discard(&*self.disk, path);
                    return Ok(None);
                }
            }
            disk::yield_core();
            unsynced_bytes += piece.len();
            if unsynced_bytes >= SYNC_STEP_BYTES {
                file.sync()?;
                unsynced_bytes = 0;
            }
        }
    }

    /// Removes the files of the filters whose drop is committed.
    pub fn remove_dropped(&self) {
        // While it waits for a listing, a writer of the table keeps new readers out too.
        if self.namespace.registry.table.read().dropped.is_empty() {
            return;
        }
        let committed = self.namespace.journal.reached().committed;
        let is_due = |entry: &mut Arc<Entry>| entry.state.read().logged.position <= committed;
        let due: Vec<_> =
            self.namespace.registry.table.write().dropped.extract_if(.., is_due).collect();
        for entry in due {
            // A start must find the drop. Otherwise the file stays, and goes as an orphan.
            let position = entry.state.read().logged.position;
            if self.namespace.journal.commit_blocking(position).is_err() {
                continue;
            }
            let _files = self.lock();
            let state = entry.state.read();
            if !state.local.may_have_file {
                continue;
            }
            let damaged_name = matches!(state.local.body, Body::Damaged(_))
                .then(|| escape_name(&state.logged.attributes.name).into_owned());
            drop(state);
            let (path, kept) =
                (snapshot_file::path(entry.id), snapshot_file::damaged_path(entry.id));
            match damaged_name.filter(|_| self.disk.rename(&path, &kept).is_ok()) {
                Some(name) => tracing::warn!("the damaged file of filter {name} is kept as {kept}"),
                None => disk::discard(&*self.disk, &path),
            }
        }
    }

    fn write_batch(&self, batch: &[(Arc<Entry>, u64)]) -> io::Result<()> {
        let syncs = SyncBatch::begin(&*self.disk, FOLDER, batch.len())?;
        let mut written: Vec<(&Entry, SnapshotHeader)> = Vec::new();
        let mut piece = Vec::new();
        for (entry, _) in batch {
            let Some(mut frozen) = self.freeze(entry) else { continue };
            if let Some(file) =
                self.write_frozen(&mut frozen, &temporary_path(entry), &mut piece)?
            {
                syncs.add(file)?;
                written.push((entry, frozen.header.clone()));
            }
        }
        let Some((_, last)) = written.last() else { return Ok(()) };
        syncs.finish()?;
        self.namespace.journal.commit_blocking(last.log_end)?;
        for (entry, _) in &written {
            self.disk.rename(&temporary_path(entry), &snapshot_file::path(entry.id))?;
        }
        self.disk.sync_folder(FOLDER)?;
        let at_ms = self.namespace.clock.now_ms();
        for (entry, header) in written {
            entry.state.write().local.set_snapshot(Snapshot { position: header.position, at_ms });
        }
        Ok(())
    }

    fn freeze(&self, entry: &Arc<Entry>) -> Option<FrozenFile> {
        let mut state = entry.state.write();
        // A claimed filter may show changes that are not in the journal.
        let is_due = state.needs_snapshot() && state.local.claim.is_none();
        state.local.may_have_file |= is_due;
        is_due.then(|| FrozenFile::new(&self.namespace, entry, &mut state, 0, false))?
    }
}

/// About what the file of a filter with this much memory takes of the disk.
pub fn file_bytes(filter_bytes: u64) -> u64 {
    filter_bytes + filter_bytes / 1024 + FILE_OVERHEAD_BYTES
}

fn note_failure(entries: &[(Arc<Entry>, u64)]) {
    entries.iter().for_each(|(entry, _)| entry.state.write().local.snapshot_failed = true);
}

fn temporary_path(entry: &Entry) -> String {
    disk::temporary_path(&snapshot_file::path(entry.id))
}
