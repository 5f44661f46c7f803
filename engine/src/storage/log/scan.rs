//! Reads the log from the catalogue's position to its end, as a start does, and notes any damage.

use std::io::{self, SeekFrom};
use std::ops::Range;

use super::cursor::{Cursor, Step};
use super::{Tail, segment};
use crate::storage::disk::{self, Disk, File};
use crate::storage::frame::{self, FrameReader, Payload};
use crate::storage::{Faults, StorageError, preamble};

/// Is given a frame's payload and where the frame lies. Returns whether its records make sense.
pub type Visitor<'a> = dyn FnMut(&[u8], Range<u64>) -> bool + 'a;

/// What a scan found.
#[derive(Debug, Default)]
pub struct Scan {
    pub tail: Tail,
    /// No frame was ever written at or after this position.
    pub extent: u64,
    /// Where the last fault ends. Any record before it may be missing.
    pub doubtful_until: Option<u64>,
    /// What is worth telling, but lost nothing that was acknowledged.
    pub remarks: Vec<String>,
}

impl Scan {
    /// The position after the last sound frame.
    pub fn end(&self) -> u64 {
        self.tail.synced + self.tail.frames.len() as u64
    }
}

/// Gives `visit` each sound frame from position `from` on. The log is known to have been synced
/// through `synced_at_least`.
pub fn scan(
    disk: &dyn Disk,
    from: u64,
    synced_at_least: u64,
    faults: &mut Faults,
    visit: &mut Visitor,
) -> Result<Scan, StorageError> {
    let marker = read_marker(disk)?.map(|marker| marker.max(synced_at_least));
    let mut scanner = Scanner { disk, marker, faults, visit, scan: Scan::default() };
    if marker.is_none() {
        let path = segment::MARKER_PATH;
        scanner.scan.remarks.push(format!("{path} is unreadable, so the log must be whole"));
    }
    let mut starts = segment::starts(disk)?;
    starts.retain(|start| *start >= from);
    if starts.first() != Some(&from) {
        let until = starts.first().copied().unwrap_or(u64::MAX);
        scanner.fault(from, from, until, "the file is missing");
    }
    let mut end = from;
    for (index, start) in starts.iter().enumerate() {
        end = scanner.read_segment(*start, starts.get(index + 1).copied())?;
    }
    let synced = marker.unwrap_or(synced_at_least);
    if let Some(last) = starts.last().filter(|_| end < synced) {
        scanner.fault(*last, end, synced, "the log ends before records that were synced");
    }
    let mut scan = scanner.scan;
    scan.tail.synced = end.saturating_sub(scan.tail.frames.len() as u64);
    scan.extent = scan.extent.max(end).max(synced);
    Ok(scan)
}

/// Gives `visit` each sound frame of a range that is known to be synced.
pub fn scan_range(
    disk: &dyn Disk,
    range: Range<u64>,
    faults: &mut Faults,
    visit: &mut Visitor,
) -> Result<Scan, StorageError> {
    let mut cursor = Cursor::new(disk, vec![range.clone()])?;
    while let Some(step) = cursor.advance()? {
        match step {
            Step::Frame(frame) if visit(cursor.payload(), frame.clone()) => {}
            Step::Frame(at) | Step::Gap(at) => {
                faults.note(segment::FOLDER, at.start, "a record is missing or altered");
            }
        }
    }
    Ok(Scan { tail: Tail { synced: range.end, frames: Vec::new() }, ..Scan::default() })
}

fn read_marker(disk: &dyn Disk) -> Result<Option<u64>, StorageError> {
    match disk::if_present(disk.open(segment::MARKER_PATH))? {
        Some(mut file) => preamble::read(&mut file, segment::MARKER_MAGIC, segment::MARKER_PATH),
        None => Ok(None),
    }
}

/// A file's length without the zeros at its end. It leaves the file at its start.
fn unpadded_bytes(file: &mut dyn File) -> io::Result<u64> {
    let (mut end, mut buffer) = (file.size_bytes()?, [0; 4096]);
    while end > 0 {
        let piece = &mut buffer[..end.min(4096) as usize];
        end = file.seek(SeekFrom::Start(end - piece.len() as u64))?;
        file.read_exact(piece)?;
        if let Some(last) = piece.iter().rposition(|byte| *byte != 0) {
            end += last as u64 + 1;
            break;
        }
    }
    file.rewind()?;
    Ok(end)
}

struct Scanner<'a, 'b> {
    disk: &'a dyn Disk,
    marker: Option<u64>,
    faults: &'a mut Faults,
    visit: &'a mut Visitor<'b>,
    scan: Scan,
}

impl Scanner<'_, '_> {
    /// Returns the position at which the segment's frames end.
    fn read_segment(&mut self, start: u64, next: Option<u64>) -> Result<u64, StorageError> {
        let path = segment::path(start);
        let mut file = self.disk.open(&path)?;
        let file_end = start + file.size_bytes()?.saturating_sub(preamble::BYTES);
        // No frame starts at or after this. Zeros in place of synced frames make the log too short.
        let limit = match next {
            Some(next) => next.min(file_end),
            None => start + unpadded_bytes(&mut *file)?.saturating_sub(preamble::BYTES),
        };
        if preamble::read(&mut file, segment::MAGIC, &path)? != Some(start) {
            self.faults.note(&path, 0, "its first bytes are missing or altered");
            self.scan.doubtful_until = self.scan.doubtful_until.max(Some(start));
        }
        // Only the last segment can hold frames that were never synced.
        let unsynced_from = self.marker.filter(|_| next.is_none()).unwrap_or(u64::MAX);
        let mut frames = FrameReader::new(file, start, file_end.min(next.unwrap_or(u64::MAX)));
        let mut end = start;
        while end < limit {
            let position = end;
            match frames.read()? {
                Some(payload) => {
                    if position >= unsynced_from {
                        Payload::new(payload).write(position, &mut self.scan.tail.frames);
                    }
                    end = position + frame::HEADER_BYTES + payload.len() as u64;
                    if !(self.visit)(payload, position..end) {
                        self.fault(start, position, end, "a record makes no sense");
                    }
                }
                None if position >= unsynced_from => {
                    let offset = segment::offset(start, position);
                    self.scan.remarks.push(format!(
                        "{path} has a torn end at offset {offset}, which was never synced and \
                         is cut off"
                    ));
                    break;
                }
                None => {
                    frames.skip_fault()?;
                    end = frames.position().min(limit);
                    let cause = "a record is cut short or fails its checksum";
                    self.fault(start, position, end, cause);
                }
            }
        }
        if let Some(next) = next.filter(|next| file_end < *next) {
            self.fault(start, file_end, next, "it ends before the next file begins");
        }
        // Without the marker, only the file's length tells padding from frames that were zeroed.
        let padded_bytes = segment::offset(start, end).next_multiple_of(self.disk.padding_bytes());
        let is_padded = file_end <= end || segment::offset(start, file_end) == padded_bytes;
        if next.is_none() && self.marker.is_none() && !is_padded {
            self.fault(start, end, file_end, "it ends in zeros that are not padding");
            self.scan.extent = self.scan.extent.max(file_end);
        }
        self.scan.extent = self.scan.extent.max(limit);
        Ok(end)
    }

    fn fault(&mut self, segment_start: u64, position: u64, until: u64, cause: &'static str) {
        let offset = segment::offset(segment_start, position);
        self.faults.note(&segment::path(segment_start), offset, cause);
        self.scan.doubtful_until = self.scan.doubtful_until.max(Some(until));
    }
}
