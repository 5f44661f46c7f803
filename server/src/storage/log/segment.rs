//! The log's files: segments, each named for the position at which it starts, and the mark that
//! says how far the log is known to be synced.

use std::collections::HashSet;
use std::io;

use super::reader::Location;
use crate::storage::disk::{self, Disk};
use crate::storage::preamble::{self, Magic};

pub const FOLDER: &str = "log";
pub const MAGIC: &Magic = b"maybeLOG";
const EXTENSION: &str = "log";

/// Kept apart from the segments, so that it also shows when the last one is cut or missing.
pub const MARK_PATH: &str = "log/synced";
pub const MARK_MAGIC: &Magic = b"maybeSYN";

pub fn path(start: u64) -> String {
    disk::numbered_path(FOLDER, start, EXTENSION)
}

/// Where a position lies in the file of the segment that starts at `start`.
pub fn offset(start: u64, position: u64) -> u64 {
    preamble::BYTES + position.saturating_sub(start)
}

/// The positions at which segments start, in order. A segment ends where the next one starts,
/// whatever else its file holds.
pub fn starts(disk: &dyn Disk) -> io::Result<Vec<u64>> {
    disk::numbered_files(disk, FOLDER, EXTENSION)
}

/// Removes the segments before `position`, which a durable catalogue must name, except those
/// with records that it still refers to.
pub fn trim<'a>(
    disk: &dyn Disk,
    position: u64,
    kept: impl IntoIterator<Item = &'a Location>,
) -> io::Result<()> {
    let starts = starts(disk)?;
    let spared: HashSet<u64> =
        kept.into_iter().filter_map(|record| record.segment(&starts)).collect();
    let mut old = starts.into_iter().filter(|start| *start < position && !spared.contains(start));
    old.try_for_each(|start| disk.remove(&path(start)))
}
