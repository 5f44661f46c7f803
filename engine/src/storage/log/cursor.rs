//! Reads chosen ranges of the log, as paging in a filter with unsaved records does.

use std::io::{self, Seek, SeekFrom};
use std::ops::Range;

use super::segment;
use crate::storage::disk::{self, Disk};
use crate::storage::frame::FrameReader;
use crate::storage::preamble;

/// What a cursor came to next.
pub enum Step {
    /// A sound frame. [`Cursor::payload`] has its records.
    Frame(Range<u64>),
    /// Bytes that are missing or altered.
    Gap(Range<u64>),
}

pub struct Cursor<'a> {
    disk: &'a dyn Disk,
    segments: Vec<u64>,
    /// What has not been opened yet. The next range is the last.
    ranges: Vec<Range<u64>>,
    frames: Option<FrameReader>,
}

impl<'a> Cursor<'a> {
    /// Each range must start and end between frames. They may overlap and come in any order.
    pub fn new(disk: &'a dyn Disk, mut ranges: Vec<Range<u64>>) -> io::Result<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let joins = later.start <= earlier.end;
            if joins {
                earlier.end = earlier.end.max(later.end);
            }
            joins
        });
        ranges.reverse();
        let segments = if ranges.is_empty() { Vec::new() } else { segment::starts(disk)? };
        Ok(Self { disk, segments, ranges, frames: None })
    }

    pub fn advance(&mut self) -> io::Result<Option<Step>> {
        loop {
            if let Some(frames) = self.frames.as_mut().filter(|frames| !frames.at_end()) {
                let rest = frames.position()..frames.end();
                return match step(frames) {
                    // A segment shrinks as it is removed, which is as if it had been gone before.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        self.frames = None;
                        Ok(Some(Step::Gap(rest)))
                    }
                    outcome => outcome.map(Some),
                };
            }
            let Some(range) = self.ranges.pop() else { return Ok(None) };
            if let Some(gap) = self.open(range)? {
                return Ok(Some(Step::Gap(gap)));
            }
        }
    }

    pub fn payload(&self) -> &[u8] {
        self.frames.as_ref().map_or(&[], FrameReader::payload)
    }

    /// Opens as much of the range as one file holds, and puts the rest back. Returns the start of
    /// the range instead if no file holds that.
    fn open(&mut self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let (earlier, later) =
            self.segments.split_at(self.segments.partition_point(|start| *start <= range.start));
        let mut end = later.first().map_or(range.end, |next| range.end.min(*next));
        self.frames = None;
        if let Some(&segment_start) = earlier.last()
            && let Some(mut file) = disk::if_present(self.disk.open(&segment::path(segment_start)))?
            && let file_end = segment_start + file.size_bytes()?.saturating_sub(preamble::BYTES)
            && file_end > range.start
        {
            end = end.min(file_end);
            file.seek(SeekFrom::Start(segment::offset(segment_start, range.start)))?;
            self.frames = Some(FrameReader::new(file, range.start, end));
        }
        if end < range.end {
            self.ranges.push(end..range.end);
        }
        Ok(self.frames.is_none().then_some(range.start..end))
    }
}

fn step(frames: &mut FrameReader) -> io::Result<Step> {
    let start = frames.position();
    if frames.read()?.is_some() {
        return Ok(Step::Frame(start..frames.position()));
    }
    frames.skip_fault()?;
    Ok(Step::Gap(start..frames.position()))
}
