//! The catalogue: which filters exist, and where in the log to go on from.
//!
//! Its rows may be newer than its position. Records set absolute values, so replaying the log over
//! such rows ends in the same state.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::disk::{self, Disk};
use super::frame::{FrameReader, Payload};
use super::log::segment;
use super::{Faults, StorageError, preamble};
use crate::record::{self, FilterId, MAX_NUMBER, Row, Shard, format1};

pub const PATH: &str = "catalogue";
const MAGIC: &preamble::Magic = b"maybeCAT";

/// The logged state that belongs to no filter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Globals {
    pub next_id: FilterId,
    /// How far the wall clock is ahead of the stored times.
    pub wall_lead_ms: u64,
    /// The latest time that the engine's clock is known to have reached.
    pub time_ms: u64,
    /// A repair may have lost filters, and the operator has not accepted that yet.
    pub lost_names: bool,
    /// Where the log last orphaned leases, if they have not been forgotten since.
    pub orphaned_leases: Option<u64>,
    /// Where the log holds the chunks of filters that have not been created yet.
    pub incoming: BTreeMap<FilterId, Range<u64>>,
    pub shard: Option<Shard>,
}

/// What a frame of the catalogue holds.
#[derive(Serialize, Deserialize)]
enum Item {
    #[serde(serialize_with = "never_written")]
    Format1Row(Box<format1::Row>),
    /// Comes last, so that a file cut between rows is noticed.
    End {
        next_id: FilterId,
    },
    WallLead {
        ms: u64,
    },
    #[serde(serialize_with = "never_written")]
    Format1RowWithUnsaved((Box<format1::Row>, Vec<format1::Location>)),
    Time {
        ms: u64,
    },
    Row(Box<Row>),
    LostNames,
    Incoming {
        id: FilterId,
        range: Range<u64>,
    },
    OrphanedLeases {
        position: u64,
    },
    Shard(Box<Shard>),
}

fn never_written<T, S: serde::Serializer>(_: &T, _: S) -> Result<S::Ok, S::Error> {
    Err(serde::ser::Error::custom("format 1 is only read"))
}

/// Puts a catalogue together.
pub struct CatalogueWriter {
    bytes: Vec<u8>,
    item: Vec<u8>,
    log_position: u64,
    needed: Vec<Range<u64>>,
}

impl CatalogueWriter {
    pub fn new(log_position: u64) -> Self {
        let bytes = preamble::encode(MAGIC, log_position).to_vec();
        Self { bytes, item: Vec::new(), log_position, needed: Vec::new() }
    }

    pub fn push(&mut self, mut row: Row) {
        // Recovery finds the later records by itself.
        row.unsaved.retain(|range| range.start < self.log_position);
        row.unsaved.iter_mut().for_each(|range| range.end = range.end.min(self.log_position));
        self.needed.extend_from_slice(&row.unsaved);
        self.push_item(&Item::Row(Box::new(row)));
    }

    /// Adds the last items.
    pub fn finish(&mut self, globals: &Globals) {
        for (&id, range) in &globals.incoming {
            let range = range.start..range.end.min(self.log_position);
            if !range.is_empty() {
                // More chunks may follow, so everything from the first one on is needed.
                self.needed.push(range.start..self.log_position);
                self.push_item(&Item::Incoming { id, range });
            }
        }
        if let Some(shard) = &globals.shard {
            self.push_item(&Item::Shard(Box::new(shard.clone())));
        }
        if globals.lost_names {
            self.push_item(&Item::LostNames);
        }
        if let Some(position) = globals.orphaned_leases {
            self.push_item(&Item::OrphanedLeases { position });
        }
        self.push_item(&Item::WallLead { ms: globals.wall_lead_ms });
        self.push_item(&Item::Time { ms: globals.time_ms });
        self.push_item(&Item::End { next_id: globals.next_id });
    }

    pub fn size_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The parts of the log before its position that it refers to.
    pub fn needed_log(&self) -> &[Range<u64>] {
        &self.needed
    }

    /// Durably replaces the catalogue.
    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        disk::replace(disk, PATH, &[&self.bytes]).map(drop)
    }

    fn push_item(&mut self, item: &Item) {
        self.item.clear();
        record::encode(item, &mut self.item);
        Payload::new(&self.item).write(self.bytes.len() as u64, &mut self.bytes);
    }
}

/// Durably replaces the catalogue.
pub fn write(
    disk: &dyn Disk,
    log_position: u64,
    rows: impl IntoIterator<Item = Row>,
    globals: &Globals,
) -> io::Result<()> {
    let mut writer = CatalogueWriter::new(log_position);
    rows.into_iter().for_each(|row| writer.push(row));
    writer.finish(globals);
    writer.write(disk)
}

/// What could be read of a catalogue.
#[derive(Default)]
pub struct Catalogue {
    pub log_position: Option<u64>,
    pub rows: Vec<Row>,
    pub globals: Globals,
    pub has_format1_rows: bool,
}

/// Reads every item that is intact. `None` means that there is no file.
pub fn read(disk: &dyn Disk, faults: &mut Faults) -> Result<Option<Catalogue>, StorageError> {
    let Some(mut file) = disk::if_present(disk.open(PATH))? else { return Ok(None) };
    let size_bytes = file.size_bytes()?;
    let log_position = preamble::read(&mut file, MAGIC, PATH)?;
    if log_position.is_none() {
        faults.note(PATH, 0, "its first bytes are missing or altered");
    }
    let segments = segment::starts(disk)?;
    let mut catalogue = Catalogue { log_position, ..Catalogue::default() };
    let mut frames = FrameReader::new(file, preamble::BYTES, size_bytes);
    let mut ended = false;
    while !frames.at_end() {
        let offset = frames.position();
        let Some(payload) = frames.read()? else {
            faults.note(PATH, offset, "a row is cut short or fails its checksum");
            frames.skip_fault()?;
            continue;
        };
        let item = postcard::from_bytes(payload).ok();
        ended |= matches!(item, Some(Item::End { .. }));
        if item.and_then(|item| catalogue.take(item, &segments)).is_none() {
            faults.note(PATH, offset, "a row makes no sense");
        }
    }
    if !ended {
        faults.note(PATH, size_bytes, "its end is missing");
    }
    Ok(Some(catalogue))
}

impl Catalogue {
    /// `None` if the item makes no sense.
    fn take(&mut self, item: Item, segments: &[u64]) -> Option<()> {
        self.has_format1_rows |=
            matches!(item, Item::Format1Row(_) | Item::Format1RowWithUnsaved(_));
        let Self { rows, globals, .. } = self;
        let mut push = |row: Row| row.is_plausible().then(|| rows.push(row));
        match item {
            Item::Row(row) => push(*row)?,
            Item::Format1Row(row) => push(row.upgrade(&[], &[])?)?,
            Item::Format1RowWithUnsaved((row, unsaved)) => push(row.upgrade(&unsaved, segments)?)?,
            Item::End { next_id } if next_id <= MAX_NUMBER => globals.next_id = next_id,
            Item::Incoming { id, range }
                if !range.is_empty() && range.end.max(id) <= MAX_NUMBER =>
            {
                globals.incoming.insert(id, range);
            }
            Item::End { .. } | Item::Incoming { .. } => return None,
            Item::WallLead { ms } => globals.wall_lead_ms = ms,
            Item::Time { ms } => globals.time_ms = ms,
            Item::OrphanedLeases { position } => globals.orphaned_leases = Some(position),
            Item::Shard(shard) => globals.shard = Some(*shard),
            Item::LostNames => globals.lost_names = true,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The golden directory has the other items.
    #[test]
    fn rare_items_keep_their_stored_forms() {
        let stored = |item| postcard::to_stdvec(&item).unwrap();
        assert_eq!(stored(Item::WallLead { ms: 300 }), [2, 0xac, 2]);
        assert_eq!(stored(Item::LostNames), [6]);
        assert_eq!(stored(Item::Incoming { id: 1, range: 2..3 }), [7, 1, 2, 3]);
        assert_eq!(stored(Item::OrphanedLeases { position: 3 }), [8, 3]);
    }
}
