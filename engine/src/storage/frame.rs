//! Checksummed frames, of which the log and the catalogue are made.
//!
//! A frame's header is checked together with the position at which it was written. So a length
//! is trusted before anything is allocated for it, a frame in the wrong place is no frame, and a
//! reader can find the next good frame after damage.

use std::io::{self, BufReader, Read};

use super::disk::File;

pub const HEADER_BYTES: u64 = 12;
const READ_BUFFER_BYTES: u64 = 256 << 10;

/// A frame's contents with their checksum, which can be computed before any lock is taken.
pub struct Payload<'a> {
    bytes: &'a [u8],
    checksum: u32,
}

impl<'a> Payload<'a> {
    /// Computes the checksum.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, checksum: crc32fast::hash(bytes) }
    }

    /// Appends the frame that belongs at `position`, and returns the position after it.
    pub fn write(&self, position: u64, out: &mut Vec<u8>) -> u64 {
        let length = u32::try_from(self.bytes.len()).expect("the request limit bounds a frame");
        out.extend_from_slice(&length.to_le_bytes());
        out.extend_from_slice(&header_checksum(position, length).to_le_bytes());
        out.extend_from_slice(&self.checksum.to_le_bytes());
        out.extend_from_slice(self.bytes);
        position + HEADER_BYTES + u64::from(length)
    }
}

struct Header {
    length: u32,
    checksum: u32,
    payload_checksum: u32,
}

impl Header {
    fn parse(bytes: &[u8; HEADER_BYTES as usize]) -> Self {
        let [length, checksum, payload_checksum] =
            std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
        Self { length, checksum, payload_checksum }
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut bytes = [0; HEADER_BYTES as usize];
        input.read_exact(&mut bytes).map(|()| Self::parse(&bytes))
    }

    fn belongs_at(&self, position: u64) -> bool {
        self.length > 0 && self.checksum == header_checksum(position, self.length)
    }

    fn matches(&self, payload: &[u8]) -> bool {
        self.payload_checksum == crc32fast::hash(payload)
    }
}

fn header_checksum(position: u64, length: u32) -> u32 {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&position.to_le_bytes());
    bytes[8..].copy_from_slice(&length.to_le_bytes());
    crc32fast::hash(&bytes)
}

/// Takes the first frame off `bytes`, which start at `position`, and returns its payload.
/// Checksums are only compared if `verifies` says so.
pub fn split<'a>(bytes: &mut &'a [u8], position: u64, verifies: bool) -> Option<&'a [u8]> {
    let (header, rest) = bytes.split_first_chunk()?;
    let header = Header::parse(header);
    let (payload, rest) =
        rest.split_at_checked(header.length as usize).filter(|_| header.length > 0)?;
    *bytes = rest;
    (!verifies || header.belongs_at(position) && header.matches(payload)).then_some(payload)
}

/// Reads frames in order.
pub struct FrameReader {
    input: BufReader<Box<dyn File>>,
    position: u64,
    end: u64,
    payload: Vec<u8>,
}

impl FrameReader {
    /// `file` is at `position`, and holds at least the bytes up to `end`.
    pub fn new(file: Box<dyn File>, position: u64, end: u64) -> Self {
        let buffer_bytes = end.saturating_sub(position).min(READ_BUFFER_BYTES);
        let input = BufReader::with_capacity(buffer_bytes as usize, file);
        Self { input, position, end, payload: Vec::new() }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn at_end(&self) -> bool {
        self.position >= self.end
    }

    /// The payload of the frame that was read last.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// Reads the frame at the present position. If there is none, the position stays.
    pub fn read(&mut self) -> io::Result<Option<&[u8]>> {
        let Some(room) = self.end.saturating_sub(self.position).checked_sub(HEADER_BYTES) else {
            return Ok(None);
        };
        let header = Header::read(&mut self.input)?;
        let mut taken = HEADER_BYTES;
        if u64::from(header.length) <= room && header.belongs_at(self.position) {
            self.payload.resize(header.length as usize, 0);
            self.input.read_exact(&mut self.payload)?;
            taken += u64::from(header.length);
            if header.matches(&self.payload) {
                self.position += taken;
                return Ok(Some(&self.payload));
            }
        }
        self.input.seek_relative(-taken.cast_signed())?;
        Ok(None)
    }

    /// Moves past a fault to the next sound header, or to the end.
    pub fn skip_fault(&mut self) -> io::Result<()> {
        let mut first = true;
        while self.end.saturating_sub(self.position) >= HEADER_BYTES {
            let header = Header::read(&mut self.input)?;
            let step = match (header.belongs_at(self.position), first) {
                (true, false) => return self.input.seek_relative(-HEADER_BYTES.cast_signed()),
                // The length is sound, so there is no need to look inside.
                (true, true) => HEADER_BYTES + u64::from(header.length),
                (false, _) => 1,
            };
            let step = step.min(self.end - self.position);
            self.input.seek_relative(step.cast_signed() - HEADER_BYTES.cast_signed())?;
            self.position += step;
            first = false;
        }
        self.position = self.end;
        Ok(())
    }
}
