//! Reading a file that may be damaged or forged.

use std::io::{self, Read};

use super::{
    CRC_BYTES, FORMAT_VERSION, FileError, Header, MAGIC, MAX_HEADER_BYTES, MAX_NOTE_BYTES,
    PREAMBLE_BYTES, continue_crc,
};
use crate::lines::{LINE_BYTES, Lines, REGION_LINES};
use crate::{Budget, Filter, Settings};

const REGION_BYTES: u64 = REGION_LINES as u64 * LINE_BYTES;

/// The validated start of a filter file.
#[derive(Debug)]
pub struct FileHeader {
    header: Header,
    pub(super) line_counts: Vec<u64>,
    file_bytes: u64,
    position: ReadPosition,
}

/// How far the file has been read.
#[derive(Debug, Default)]
struct ReadPosition {
    offset: u64,
    crc: u32,
}

impl FileHeader {
    /// Reads the header, and not a byte more.
    pub fn read(input: &mut impl Read) -> Result<FileHeader, FileError> {
        let mut position = ReadPosition::default();
        let mut preamble = [0; PREAMBLE_BYTES];
        position.read_data(input, &mut preamble)?;
        let [_, _, version, length] = bytemuck::cast::<_, [u32; 4]>(preamble).map(u32::from_le);
        if !preamble.starts_with(&MAGIC) || version == 0 {
            return Err(damaged("it does not start as a filter file does"));
        }
        if version > FORMAT_VERSION {
            return Err(FileError::NewerVersion { found: version, supported: FORMAT_VERSION });
        }
        if length > MAX_HEADER_BYTES {
            return Err(damaged(format!("its header claims to be {length} bytes long")));
        }
        let mut encoded = vec![0; length as usize];
        position.read_checked(input, &mut encoded)?;

        let header = Header::decode(version, &encoded)
            .ok_or_else(|| damaged("its header cannot be decoded"))?;
        if header.note.len() > MAX_NOTE_BYTES {
            return Err(damaged("its note is too long"));
        }
        header.settings.check_ranges().map_err(|error| damaged(error.to_string()))?;
        let line_counts = header.metadata.line_counts(&header.settings).map_err(damaged)?;
        let file_bytes = file_bytes(position.offset, &line_counts)
            .ok_or_else(|| damaged("its header claims more bytes than a file can have"))?;
        Ok(Self { header, line_counts, file_bytes, position })
    }

    /// The filter's settings.
    pub fn settings(&self) -> &Settings {
        &self.header.settings
    }

    /// The writer's annotation.
    pub fn note(&self) -> &[u8] {
        &self.header.note
    }

    /// The exact length of the whole file, header included.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// Reads the rest of the file, up to the end of `input`. Memory is touched only as bytes arrive.
    pub fn load(mut self, input: &mut impl Read, budget: &Budget) -> Result<Filter, FileError> {
        let mut arrays = Vec::new();
        for line_count in self.line_counts {
            let mut array = Lines::zeroed(line_count, budget)?;
            for region in array.fill().chunks_mut(REGION_LINES) {
                self.position.read_checked(input, bytemuck::cast_slice_mut(region))?;
            }
            arrays.push(array);
        }
        self.position.expect_end(input)?;
        let Header { settings, metadata, .. } = self.header;
        let body = metadata.restore(&settings, arrays).map_err(damaged)?;
        Ok(Filter::from_body(settings, body, budget.clone()))
    }

    /// Checks the rest of the file against its checksums, holding one region at a time.
    pub fn verify(mut self, input: &mut impl Read) -> Result<(), FileError> {
        let mut region = Vec::new();
        for line_count in self.line_counts {
            let mut left_bytes = line_count * LINE_BYTES;
            while left_bytes > 0 {
                region.resize(left_bytes.min(REGION_BYTES) as usize, 0);
                self.position.read_checked(input, &mut region)?;
                left_bytes -= region.len() as u64;
            }
        }
        self.position.expect_end(input)
    }
}

impl ReadPosition {
    /// Fills `data`, and compares the CRC that follows it.
    fn read_checked(&mut self, input: &mut impl Read, data: &mut [u8]) -> Result<(), FileError> {
        let start = self.offset;
        self.read_data(input, data)?;
        let mut stored = [0; CRC_BYTES as usize];
        self.read_exact(input, &mut stored)?;
        if u32::from_le_bytes(stored) != self.crc {
            return Err(damaged(format!("bytes {start} to {} fail their checksum", self.offset)));
        }
        Ok(())
    }

    fn read_data(&mut self, input: &mut impl Read, data: &mut [u8]) -> Result<(), FileError> {
        self.read_exact(input, data)?;
        self.crc = continue_crc(self.crc, data);
        Ok(())
    }

    fn read_exact(&mut self, input: &mut impl Read, bytes: &mut [u8]) -> Result<(), FileError> {
        let end = self.offset + bytes.len() as u64;
        input.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof if self.offset == 0 => damaged("it is empty or cut short"),
            io::ErrorKind::UnexpectedEof => damaged(format!("it is cut short before byte {end}")),
            _ => FileError::Io(error),
        })?;
        self.offset = end;
        Ok(())
    }

    fn expect_end(&self, input: &mut impl Read) -> Result<(), FileError> {
        match input.take(1).read_to_end(&mut Vec::new()).map_err(FileError::Io)? {
            0 => Ok(()),
            _ => Err(damaged(format!("more follows its end at byte {}", self.offset))),
        }
    }
}

fn file_bytes(header_bytes: u64, line_counts: &[u64]) -> Option<u64> {
    line_counts.iter().try_fold(header_bytes, |total, line_count| {
        let crc_bytes = line_count.div_ceil(REGION_LINES as u64) * CRC_BYTES;
        total.checked_add(line_count.checked_mul(LINE_BYTES)?)?.checked_add(crc_bytes)
    })
}

fn damaged(cause: impl Into<String>) -> FileError {
    FileError::Damaged(cause.into())
}
