//! Reads the log: all of it at start-up, and one filter's records when that filter is opened.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};

use super::{Tail, segment};
use crate::storage::disk::{self, Disk, File};
use crate::storage::frame::{self, FrameReader, Payload};
use crate::storage::record::Record;
use crate::storage::{Faults, StorageError, preamble};

/// Where a record is, so that it need not be held in memory. The catalogue may store this.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Location {
    start: u64,
    length: u32,
    checksum: u32,
    /// The position after the record's frame, which is when it took effect.
    pub frame_end: u64,
}

impl Location {
    pub fn is_plausible(&self) -> bool {
        self.start < self.frame_end && self.frame_end <= disk::MAX_NUMBER
    }

    /// The start of the segment that holds it, given those of all segments in order.
    pub fn segment(&self, starts: &[u64]) -> Option<u64> {
        starts[..starts.partition_point(|start| *start <= self.start)].last().copied()
    }
}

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

/// Gives `visit` each sound record from position `from` on. The log is known to have been synced
/// through `synced_at_least`.
pub fn scan(
    disk: &dyn Disk,
    from: u64,
    synced_at_least: u64,
    faults: &mut Faults,
    visit: &mut dyn FnMut(Record, Location),
) -> Result<Scan, StorageError> {
    let mark = read_mark(disk)?.map(|mark| mark.max(synced_at_least));
    let mut scanner = Scanner { disk, mark, faults, visit, scan: Scan::default() };
    if mark.is_none() {
        let path = segment::MARK_PATH;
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
    let synced = mark.unwrap_or(synced_at_least);
    if let Some(last) = starts.last().filter(|_| end < synced) {
        scanner.fault(*last, end, synced, "the log ends before records that were synced");
    }
    let mut scan = scanner.scan;
    scan.tail.synced = end.saturating_sub(scan.tail.frames.len() as u64);
    scan.extent = scan.extent.max(end).max(synced);
    Ok(scan)
}

fn read_mark(disk: &dyn Disk) -> Result<Option<u64>, StorageError> {
    match disk::if_present(disk.open(segment::MARK_PATH))? {
        Some(mut file) => preamble::read(&mut file, segment::MARK_MAGIC, segment::MARK_PATH),
        None => Ok(None),
    }
}

struct Scanner<'a> {
    disk: &'a dyn Disk,
    mark: Option<u64>,
    faults: &'a mut Faults,
    visit: &'a mut dyn FnMut(Record, Location),
    scan: Scan,
}

impl Scanner<'_> {
    /// Returns the position at which the segment's frames end.
    fn read_segment(&mut self, start: u64, next: Option<u64>) -> Result<u64, StorageError> {
        let path = segment::path(start);
        let mut file = self.disk.open(&path)?;
        let file_end = start + file.size_bytes()?.saturating_sub(preamble::BYTES);
        self.scan.extent = self.scan.extent.max(file_end);
        if preamble::read(&mut file, segment::MAGIC, &path)? != Some(start) {
            self.faults.note(&path, 0, "its first bytes are missing or altered");
            self.scan.doubtful_until = self.scan.doubtful_until.max(Some(start));
        }
        // Only the last segment can hold frames that were never synced.
        let unsynced_from = self.mark.filter(|_| next.is_none()).unwrap_or(u64::MAX);
        let mut frames = FrameReader::new(file, start, file_end.min(next.unwrap_or(u64::MAX)));
        while !frames.at_end() {
            let position = frames.position();
            match frames.read()? {
                Some(payload) => {
                    if position >= unsynced_from {
                        Payload::new(payload).write(position, &mut self.scan.tail.frames);
                    }
                    if self.visit_frame(position, payload).is_none() {
                        self.fault(start, position, frames.position(), "a record makes no sense");
                    }
                }
                None if position >= unsynced_from => {
                    let (offset, bytes) = (segment::offset(start, position), file_end - position);
                    self.scan.remarks.push(format!(
                        "{path} has a torn end at offset {offset}: {bytes} bytes that were never \
                         synced are cut off"
                    ));
                    break;
                }
                None => {
                    frames.skip_fault()?;
                    let cause = "a record is cut short or fails its checksum";
                    self.fault(start, position, frames.position(), cause);
                }
            }
        }
        if let Some(next) = next.filter(|next| file_end < *next) {
            self.fault(start, file_end, next, "it ends before the next file begins");
        }
        Ok(frames.position())
    }

    fn visit_frame(&mut self, position: u64, payload: &[u8]) -> Option<()> {
        let frame_end = position + frame::HEADER_BYTES + payload.len() as u64;
        let mut rest = payload;
        while !rest.is_empty() {
            let before = rest;
            let (record, _) = Record::decode(&mut rest)?;
            let bytes = &before[..before.len() - rest.len()];
            let start = frame_end - before.len() as u64;
            let (length, checksum) = (bytes.len() as u32, crc32fast::hash(bytes));
            (self.visit)(record, Location { start, length, checksum, frame_end });
        }
        Some(())
    }

    fn fault(&mut self, segment_start: u64, position: u64, until: u64, cause: &'static str) {
        let offset = segment::offset(segment_start, position);
        self.faults.note(&segment::path(segment_start), offset, cause);
        self.scan.doubtful_until = self.scan.doubtful_until.max(Some(until));
    }
}

/// Fetches records that a scan located, in the order of the log.
pub struct RecordReader<'a> {
    disk: &'a dyn Disk,
    starts: Vec<u64>,
    open: Option<OpenSegment>,
    bytes: Vec<u8>,
}

struct OpenSegment {
    start: u64,
    position: u64,
    input: BufReader<Box<dyn File>>,
}

impl<'a> RecordReader<'a> {
    pub fn new(disk: &'a dyn Disk) -> io::Result<Self> {
        Ok(Self { disk, starts: segment::starts(disk)?, open: None, bytes: Vec::new() })
    }

    /// The record's bytes, or `None` if they are no longer what the scan saw.
    pub fn read(&mut self, location: Location) -> io::Result<Option<&[u8]>> {
        let Some(start) = location.segment(&self.starts) else { return Ok(None) };
        let open = match &mut self.open {
            Some(open) if open.start == start => open,
            other => {
                let mut file = self.disk.open(&segment::path(start))?;
                file.seek(SeekFrom::Start(segment::offset(start, location.start)))?;
                let input = BufReader::new(file);
                other.insert(OpenSegment { start, position: location.start, input })
            }
        };
        open.input.seek_relative(location.start.wrapping_sub(open.position).cast_signed())?;
        self.bytes.clear();
        (&mut open.input).take(location.length.into()).read_to_end(&mut self.bytes)?;
        open.position = location.start + self.bytes.len() as u64;
        Ok((crc32fast::hash(&self.bytes) == location.checksum).then_some(&self.bytes))
    }
}
