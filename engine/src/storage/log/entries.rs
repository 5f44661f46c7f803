//! The local log as a group's log. An *entry* is some frames, and then a frame with its id.
//!
//! Every member has each frame at the same position. A member's log may end in entries that its
//! group never commits, so it can be cut back.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use super::cursor::{Cursor, Step};
use super::reserve::Reserve;
use super::{Log, RESERVE_STEP_BYTES, SyncObserver, scan, segment};
use crate::journal::Journal;
use crate::record::Record;
use crate::storage::disk::{self, Disk};
use crate::storage::frame::{self, HEADER_BYTES, Payload};
use crate::storage::{Faults, StorageError, preamble};
use crate::ticket::Ticket;

/// What an entry takes after its frames.
pub const ENTRY_END_BYTES: u64 = HEADER_BYTES + 2 + size_of::<EntryId>() as u64;

/// Whatever the group knows an entry by.
pub type EntryId = [u8; 24];

impl Log {
    /// Opens a member's log. Also returns the entries after position `from`, each with its end.
    pub fn open_entries(
        disk: Arc<dyn Disk>,
        from: u64,
        on_sync: Option<SyncObserver>,
    ) -> Result<(Self, Vec<(EntryId, u64)>), StorageError> {
        let first = segment::starts(&*disk)?.into_iter().rfind(|start| *start <= from);
        let (mut faults, mut entries) = (Faults::default(), Vec::new());
        let mut visit = |mut records: &[u8], frame: Range<u64>| {
            if frame.start >= from
                && frame.end - frame.start == ENTRY_END_BYTES
                && let Some((Record::EntryEnd(id), _)) = Record::decode(&mut records)
            {
                entries.push((id, frame.end));
            }
            true
        };
        let scan = scan::scan(&*disk, first.unwrap_or(from), from, &mut faults, &mut visit)?;
        faults.require_none()?;
        let log = Self::new(disk.clone(), scan.tail, Reserve::open(disk)?, on_sync);
        log.flush(true)?;
        Ok((log, entries))
    }

    /// Queues an entry whose frames were made for the log's end, and returns the new end.
    pub fn append_entry(&self, frames: &[u8], id: EntryId) -> u64 {
        let mut record = Vec::new();
        Record::EntryEnd(id).encode(&mut record);
        let mut queue = self.queue.lock();
        queue.frames.extend_from_slice(frames);
        let end = Payload::new(&record).write(self.end() + frames.len() as u64, &mut queue.frames);
        self.end.store(end, Release);
        end
    }

    /// Writes a small file that the log depends on. On a full disk it may use the log's reserve.
    pub fn write_with_reserve(&self, write: impl Fn() -> io::Result<()>) -> io::Result<()> {
        match write() {
            Err(error)
                if disk::is_out_of_space(&error) && self.reserve.release(RESERVE_STEP_BYTES) =>
            {
                write()
            }
            outcome => outcome,
        }
    }

    /// Durably removes all after `position`. A crash may leave the removal unfinished. It blocks.
    pub fn truncate(&self, position: u64) -> io::Result<()> {
        self.restart(position, |disk| {
            // The marker goes first, or a crash would leave a log that ends before it.
            let marker = preamble::encode(segment::MARKER_MAGIC, position);
            disk::replace(disk, segment::MARKER_PATH, &[&marker])?;
            for start in segment::starts(disk)?.into_iter().rev().take_while(|at| *at > position) {
                disk.remove(&segment::path(start))?;
                disk.sync_folder(segment::FOLDER)?;
            }
            Ok(())
        })
    }

    /// Goes on from `position`, after `change_files` has had the log's files to itself. Nobody may
    /// append meanwhile, and after a failure the log is of no further use.
    pub(crate) fn restart(
        &self,
        position: u64,
        change_files: impl FnOnce(&dyn Disk) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut writer = self.writer.lock();
        self.flush_with(&mut writer, true)?;
        change_files(writer.disk())?;
        writer.restart(position);
        self.queue.lock().wanted = Ticket::default();
        for counter in [&self.synced, &self.written, &self.end] {
            counter.store(position, Release);
        }
        writer.write(false)
    }
}

/// Reads frames back from the log's files, as [`Log::append_entry`] takes them.
pub fn read_frames(disk: &dyn Disk, range: Range<u64>) -> io::Result<Vec<u8>> {
    let (mut cursor, mut bytes) = (Cursor::new(disk, vec![range])?, Vec::new());
    while let Some(step) = cursor.advance()? {
        match step {
            Step::Frame(frame) => Payload::new(cursor.payload()).write(frame.start, &mut bytes),
            Step::Gap(gap) => {
                return Err(io::Error::other(format!("the log is damaged at {}", gap.start)));
            }
        };
    }
    Ok(bytes)
}

/// The frames in `bytes`, which start at `position`: where each lies, and its records.
pub fn frames(mut position: u64, mut bytes: &[u8]) -> impl Iterator<Item = (Range<u64>, &[u8])> {
    std::iter::from_fn(move || {
        let (start, records) = (position, frame::split(&mut bytes, position, false)?);
        position += HEADER_BYTES + records.len() as u64;
        Some((start..position, records))
    })
}

/// Whether frames from another node may go into the log. Recovery takes any others for damage.
pub fn are_sound(mut position: u64, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        let Some(records) = frame::split(&mut bytes, position, true) else { return false };
        if !all_records(records, |record| !matches!(record, Record::EntryEnd(_))) {
            return false;
        }
        position = position.saturating_add(HEADER_BYTES + records.len() as u64);
    }
    true
}

/// Whether a frame's records can only turn a No into a Yes.
pub fn only_adds(records: &[u8]) -> bool {
    all_records(records, |record| match record {
        Record::Keys { change, .. } => change.action.only_adds(),
        other => matches!(
            other,
            Record::SetCoverage { .. } | Record::SetSummary { .. } | Record::Chunk { .. }
        ),
    })
}

fn all_records(mut records: &[u8], test: impl Fn(&Record) -> bool) -> bool {
    while !records.is_empty() {
        if !Record::decode(&mut records).is_some_and(|(record, _)| test(&record)) {
            return false;
        }
    }
    true
}
