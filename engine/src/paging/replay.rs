//! Building filters from their bases and the log, several in one pass.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use maybed_filter::{Budget, Effects, FileError, FileHeader, Filter, NoMemory, ReplayError};
use maybed_types::read_pieces;

use crate::namespace::{Entry, LOST_RECORDS};
use crate::record::{Base, FilterId, Record};
use crate::storage::disk::Disk;
use crate::storage::log::cursor::{Cursor, Step};
use crate::storage::log::segment::overlap;
use crate::storage::snapshot_file::{self, SnapshotFile};

/// A key takes 16 bytes of the log, and touches two pages of 4 KiB.
const TOUCHED_BYTES_PER_LOG_BYTE: u64 = 512;

/// Where a paged-out filter's keys are.
pub struct Source {
    pub entry: Arc<Entry>,
    pub base: Base,
    pub unsaved: Vec<Range<u64>>,
    pub replays_alone: bool,
}

/// A filter on its way into memory.
pub struct Replay {
    pub source: Source,
    pub filter: Result<Box<Filter>, FileError>,
    /// The filter holds every key record that ends at or before this position.
    position: u64,
}

impl Source {
    /// Opens its file, if its base is one.
    pub fn open_file(&self, disk: &dyn Disk) -> Result<Option<SnapshotFile>, FileError> {
        let Some(snapshot) = self.base.snapshot() else { return Ok(None) };
        // `flush NAME` writes a newer file than the catalogue knows of.
        let positions =
            snapshot.position..=self.unsaved.last().map_or(snapshot.position, |r| r.end);
        SnapshotFile::open_expecting(disk, self.entry.id, &self.entry.definition, positions)
            .map(Some)
    }

    /// The filter that its key records are replayed on, and the position that this stands at.
    fn read_base(&self, disk: &dyn Disk, budget: &Budget) -> Result<(Filter, u64), FileError> {
        match (&self.base, self.open_file(disk)?) {
            (_, Some(file)) => {
                let position = file.header.position;
                Ok((file.load(budget)?, position))
            }
            (Base::Empty(layer), None) => {
                let filter =
                    Filter::with_first_layer(&self.entry.definition.settings, layer, budget);
                Ok((filter.map_err(|error| failure(error, 0))?, 0))
            }
            (Base::Chunks, None) => {
                let cursor = Cursor::new(disk, self.unsaved.clone()).map_err(FileError::Io)?;
                let mut end = 0;
                let mut chunks = read_chunks(self.entry.id, cursor, &mut end);
                let header = FileHeader::read(&mut chunks)?;
                if *header.settings() != self.entry.definition.settings {
                    return Err(lost_records());
                }
                let filter = snapshot_file::load_rest(header, &mut chunks, budget)?;
                drop(chunks);
                Ok((filter, end))
            }
            (Base::Snapshot(_) | Base::Lost, None) => Err(lost_records()),
        }
    }
}

impl Replay {
    /// Reads the filter's base.
    pub fn start(disk: &dyn Disk, source: Source, budget: &Budget) -> Self {
        let (filter, position) = match source.read_base(disk, budget) {
            Ok(base) => base,
            Err(error) => return Self::failed(source, error),
        };
        // Where the records will touch most pages, faulting each alone takes four times as long.
        let log_bytes: u64 = source.unsaved.iter().map(|range| range.end - range.start).sum();
        if log_bytes > filter.summary(0).bytes / TOUCHED_BYTES_PER_LOG_BYTE {
            std::iter::from_fn(|| filter.late_prefault_step()).for_each(|step| step.run());
        }
        Self { source, filter: Ok(Box::new(filter)), position }
    }

    pub fn failed(source: Source, error: FileError) -> Self {
        Self { source, filter: Err(error), position: 0 }
    }

    /// The ranges of the log that it has yet to be given.
    pub fn todo(&self) -> impl Iterator<Item = Range<u64>> {
        let unsaved = self.source.unsaved.iter().filter(|_| self.filter.is_ok());
        unsaved.map(|range| range.start.max(self.position)..range.end).filter(|r| !r.is_empty())
    }
}

/// Gives each filter its key records. A part of the log before `committed` that cannot be read is
/// damage. A later part may only be waiting to be written.
pub fn replay_log(disk: &dyn Disk, replays: &mut [Replay], committed: u64) {
    let outcome = replay_frames(disk, replays, committed);
    for replay in replays.iter_mut().filter(|replay| replay.todo().next().is_some()) {
        replay.filter = Err(match &outcome {
            Ok(()) => lost_records(),
            Err(error) => FileError::Io(io::Error::new(error.kind(), error.to_string())),
        });
    }
}

fn replay_frames(disk: &dyn Disk, replays: &mut [Replay], committed: u64) -> io::Result<()> {
    let mut cursor = Cursor::new(disk, replays.iter().flat_map(Replay::todo).collect())?;
    let mut by_id: HashMap<FilterId, (&mut Replay, u64), RandomState> = replays
        .iter_mut()
        .map(|replay| {
            let start = replay.position;
            (replay.source.entry.id, (replay, start))
        })
        .collect();
    let mut effects = Effects::default();
    while let Some(step) = cursor.advance()? {
        let frame = match step {
            Step::Frame(frame) => frame,
            Step::Gap(gap) if gap.end > committed => {
                return Err(io::Error::other("its last records are not in the log's file yet"));
            }
            Step::Gap(gap) => {
                for (replay, _) in by_id.values_mut() {
                    if replay.todo().any(|range| overlap(&range, &gap) > 0) {
                        replay.filter = Err(lost_records());
                    }
                }
                continue;
            }
        };
        let mut records = cursor.payload();
        while let Some((record, payload)) = Record::decode(&mut records) {
            if let Record::Keys { id, change } = record
                && let Some((replay, start)) = by_id.get_mut(&id)
                && frame.end > *start
                && replay.source.unsaved.last().is_some_and(|last| frame.end <= last.end)
                && let Ok(filter) = &mut replay.filter
            {
                replay.position = frame.end;
                if let Err(error) = change.replay(payload, filter, &mut effects) {
                    replay.filter = Err(failure(error, filter.summary(0).bytes));
                }
            }
        }
    }
    Ok(())
}

/// A shortage of memory tells all that the filter needs so far, not just the last layer.
fn failure(error: ReplayError, held_bytes: u64) -> FileError {
    match error {
        ReplayError::NoMemory(short) => FileError::NoMemory(NoMemory {
            needed_bytes: held_bytes.saturating_add(short.needed_bytes),
        }),
        error => FileError::Damaged(error.to_string()),
    }
}

fn lost_records() -> FileError {
    FileError::Damaged(LOST_RECORDS.into())
}

/// The payloads of one filter's chunk records, as one stream. It ends at a gap in the log, or at
/// the filter's first key record. The file's own checksums show whether it is whole.
///
/// `end` is set to where the last chunk that has been read ends.
fn read_chunks(id: FilterId, mut cursor: Cursor<'_>, end: &mut u64) -> impl Read {
    read_pieces(move |piece| {
        while piece.is_empty() {
            let Some(Step::Frame(frame)) = cursor.advance()? else { break };
            // A chunk has its frame to itself.
            match Record::decode(&mut cursor.payload()) {
                Some((Record::Chunk { id: of, .. }, payload)) if of == id => {
                    piece.extend_from_slice(payload);
                    *end = frame.end;
                }
                Some((Record::Keys { id: of, .. }, _)) if of == id => break,
                _ => {}
            }
        }
        Ok(())
    })
}
