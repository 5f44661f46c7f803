//! The catalogue: which filters exist, and where in the log to go on from.
//!
//! Its rows may be newer than its position. Records set rows to absolute values, so replaying the
//! log over them ends in the same state.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::disk::{self, Disk, MAX_NUMBER};
use super::frame::{FrameReader, Payload};
use super::log::reader::Location;
use super::record::{self, FilterId, Row};
use super::{Faults, StorageError, preamble};

pub const PATH: &str = "catalogue";
const MAGIC: &preamble::Magic = b"maybeCAT";
/// The locations of this many records still fit in one frame with their row.
pub const MAX_KEPT_RECORDS: usize = 1 << 27;

/// The key records from before the catalogue's position that filters' files lack.
pub type Kept = BTreeMap<FilterId, Vec<Location>>;

#[derive(Serialize, Deserialize)]
enum Item {
    Row(Box<Row>),
    /// Comes last, so that a file cut between rows is noticed.
    End {
        next_id: FilterId,
    },
    /// As [`Record::WallLead`](super::record::Record::WallLead). Without one, the lead is 0.
    WallLead {
        ms: u64,
    },
    /// In one frame, so that damage cannot leave a row without the records that it needs.
    RowWithKept(Box<Row>, Vec<Location>),
    /// The time that the server's clock had reached. The next start does not go back before it.
    Reached {
        ms: u64,
    },
}

/// A catalogue being put together.
pub struct Draft {
    bytes: Vec<u8>,
    item: Vec<u8>,
}

impl Draft {
    pub fn new(log_position: u64) -> Self {
        Self { bytes: preamble::encode(MAGIC, log_position).to_vec(), item: Vec::new() }
    }

    pub fn push(&mut self, row: Row) {
        self.push_item(&Item::Row(Box::new(row)));
    }

    /// `kept` are its key records before the catalogue's position that its file lacks.
    pub fn push_with(&mut self, row: Row, kept: &[Location]) {
        if kept.is_empty() {
            self.push(row);
        } else {
            self.push_item(&Item::RowWithKept(Box::new(row), kept.to_vec()));
        }
    }

    pub fn push_clock(&mut self, wall_lead_ms: u64, reached_ms: u64) {
        if wall_lead_ms > 0 {
            self.push_item(&Item::WallLead { ms: wall_lead_ms });
        }
        self.push_item(&Item::Reached { ms: reached_ms });
    }

    /// Durably replaces the catalogue, and returns its size.
    pub fn commit(mut self, disk: &dyn Disk, next_id: FilterId) -> io::Result<u64> {
        self.push_item(&Item::End { next_id });
        disk::replace(disk, PATH, &[&self.bytes])?;
        Ok(self.bytes.len() as u64)
    }

    fn push_item(&mut self, item: &Item) {
        self.item.clear();
        record::encode(item, &mut self.item);
        Payload::new(&self.item).write(self.bytes.len() as u64, &mut self.bytes);
    }
}

/// What could be read of a catalogue.
#[derive(Default)]
pub struct Catalogue {
    pub log_position: Option<u64>,
    pub next_id: FilterId,
    pub wall_lead_ms: u64,
    pub reached_ms: u64,
    pub rows: Vec<Row>,
    pub kept: Kept,
}

/// Reads every row that is intact. `None` means that there is no file.
pub fn read(disk: &dyn Disk, faults: &mut Faults) -> Result<Option<Catalogue>, StorageError> {
    let Some(mut file) = disk::if_present(disk.open(PATH))? else { return Ok(None) };
    let size_bytes = file.size_bytes()?;
    let log_position = preamble::read(&mut file, MAGIC, PATH)?;
    if log_position.is_none() {
        faults.note(PATH, 0, "its first bytes are missing or altered");
    }
    let mut catalogue = Catalogue { log_position, ..Catalogue::default() };
    let mut frames = FrameReader::new(file, preamble::BYTES, size_bytes);
    let mut ended = false;
    while !frames.at_end() {
        let offset = frames.position();
        match frames.read()?.map(postcard::from_bytes) {
            Some(Ok(Item::Row(row))) if row.is_plausible() => catalogue.rows.push(*row),
            Some(Ok(Item::RowWithKept(row, kept)))
                if row.is_plausible() && kept.iter().all(Location::is_plausible) =>
            {
                catalogue.kept.insert(row.id, kept);
                catalogue.rows.push(*row);
            }
            Some(Ok(Item::End { next_id })) if next_id <= MAX_NUMBER => {
                catalogue.next_id = next_id;
                ended = true;
            }
            Some(Ok(Item::WallLead { ms })) => catalogue.wall_lead_ms = ms,
            Some(Ok(Item::Reached { ms })) => catalogue.reached_ms = ms,
            Some(_) => faults.note(PATH, offset, "a row makes no sense"),
            None => {
                faults.note(PATH, offset, "a row is cut short or fails its checksum");
                frames.skip_fault()?;
            }
        }
    }
    if !ended {
        faults.note(PATH, size_bytes, "its end is missing");
    }
    Ok(Some(catalogue))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::record::Record;

    /// The golden directory was written without a step of the clock and without kept records.
    #[test]
    fn the_clock_and_kept_records_keep_their_stored_forms() {
        let stored = |item| postcard::to_stdvec(&item).unwrap();
        assert_eq!(stored(Item::WallLead { ms: 300 }), [2, 0xac, 2]);
        assert_eq!(stored(Item::Reached { ms: 300 }), [4, 0xac, 2]);
        assert_eq!(postcard::to_stdvec(&Record::WallLead { ms: 300 }).unwrap(), [4, 0xac, 2]);
        let location: Location = postcard::from_bytes(&[1, 2, 3, 9]).unwrap();
        assert_eq!(
            format!("{location:?}"),
            "Location { start: 1, length: 2, checksum: 3, frame_end: 9 }"
        );
    }
}
