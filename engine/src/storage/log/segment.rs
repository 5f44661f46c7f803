//! The log's files: segments, each named for the position at which it starts, and the marker that
//! says how far the log is known to be synced.

use std::io;
use std::ops::Range;

use crate::storage::disk::{self, Disk};
use crate::storage::preamble::{self, Magic};

pub const FOLDER: &str = "log";
pub const MAGIC: &Magic = b"maybeLOG";
const EXTENSION: &str = "log";

/// Kept apart from the segments, so that it also shows when the last one is cut or missing.
pub const MARKER_PATH: &str = "log/synced";
pub const MARKER_MAGIC: &Magic = b"maybeSYN";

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
/// that hold a part of the `needed` ranges.
pub fn trim(disk: &dyn Disk, position: u64, needed: &[Range<u64>]) -> io::Result<()> {
    let starts = starts(disk)?;
    for (start, end) in starts.iter().zip(starts.iter().skip(1)) {
        if *start < position && !needed.iter().any(|range| overlap(range, &(*start..*end)) > 0) {
            disk.remove_in_steps(&path(*start))?;
        }
    }
    Ok(())
}

/// How many bytes two ranges of the log have in common.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}
