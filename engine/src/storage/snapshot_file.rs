//! A filter's snapshot: the filter crate's file format, with a header of ours in its note.

use std::io::{self, BufReader, Read};
use std::ops::RangeInclusive;

use maybed_filter::{Budget, FileError, FileHeader, Filter, NoMemory};
use maybed_types::MAX_NAME_BYTES;

use super::disk::{self, Disk, File};
use crate::record::{self, Definition, Durability, FilterId, MAX_NUMBER, Name};

pub const FOLDER: &str = "filters";
const EXTENSION: &str = "mbf";

pub fn path(id: FilterId) -> String {
    disk::numbered_path(FOLDER, id, EXTENSION)
}

/// Where a damaged file is kept once its filter has been dropped.
pub fn damaged_path(id: FilterId) -> String {
    disk::numbered_path(FOLDER, id, "damaged")
}

/// The ids that have a file.
pub fn ids(disk: &dyn Disk) -> io::Result<Vec<FilterId>> {
    disk::numbered_files(disk, FOLDER, EXTENSION)
}

/// Ties a file to its filter and to the log.
#[derive(Clone, Debug)]
pub struct SnapshotHeader {
    pub id: FilterId,
    /// Where the last key record that the file holds ends.
    pub position: u64,
    /// Where the log ended when the snapshot began. Only a repair needs this and what follows.
    pub log_end: u64,
    pub name: Name,
    pub durability: Durability,
    pub loading: bool,
}

impl SnapshotHeader {
    pub fn decode(file: &FileHeader) -> Option<Self> {
        let ((id, position, log_end, name, durability), rest) =
            postcard::take_from_bytes(file.note()).ok()?;
        // Format 1 lacks the last field.
        let header = Self { id, position, log_end, name, durability, loading: rest == [1] };
        (id.max(position) <= MAX_NUMBER && header.name.len() <= MAX_NAME_BYTES).then_some(header)
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { id, position, log_end, name, durability, loading } = self;
        let mut bytes = Vec::new();
        record::encode(&(id, position, log_end, name, durability, loading), &mut bytes);
        bytes
    }
}

/// A file whose headers and length are sound.
pub struct SnapshotFile {
    pub header: SnapshotHeader,
    file_header: FileHeader,
    input: BufReader<Box<dyn File>>,
}

impl SnapshotFile {
    pub fn open(disk: &dyn Disk, id: FilterId) -> Result<Self, FileError> {
        let file = disk::if_present(disk.open(&path(id))).map_err(FileError::Io)?;
        let file = file.ok_or_else(|| damaged("the file is missing"))?;
        let size_bytes = file.size_bytes().map_err(FileError::Io)?;
        let mut input = BufReader::new(file);
        let file_header = read_header(&mut input, size_bytes)?;
        match SnapshotHeader::decode(&file_header) {
            Some(header) if header.id == id => Ok(Self { header, file_header, input }),
            _ => Err(damaged("the file belongs to another filter")),
        }
    }

    /// Opens the file only if its position is one from which the log can carry on.
    pub fn open_expecting(
        disk: &dyn Disk,
        id: FilterId,
        definition: &Definition,
        positions: RangeInclusive<u64>,
    ) -> Result<Self, FileError> {
        let file = Self::open(disk, id)?;
        if file.definition() != *definition {
            Err(damaged("the file belongs to another filter"))
        } else if file.header.position < *positions.start() {
            Err(damaged("the file is an older copy"))
        } else if file.header.position > *positions.end() {
            Err(damaged("the file is newer than the log"))
        } else {
            Ok(file)
        }
    }

    pub fn definition(&self) -> Definition {
        Definition { settings: *self.file_header.settings(), durability: self.header.durability }
    }

    pub fn load(mut self, budget: &Budget) -> Result<Filter, FileError> {
        load_rest(self.file_header, &mut self.input, budget)
    }

    pub fn verify(mut self) -> Result<(), FileError> {
        self.file_header.verify(&mut self.input)
    }
}

/// Reads a filter file of `size_bytes` into memory. A cut or padded one is refused before
/// anything is allocated for it.
pub fn read_filter(
    input: &mut impl Read,
    size_bytes: u64,
    budget: &Budget,
) -> Result<Filter, FileError> {
    load_rest(read_header(input, size_bytes)?, input, budget)
}

/// A shortage of memory tells what the whole filter needs, not just the layer that was refused.
pub fn load_rest(
    header: FileHeader,
    input: &mut impl Read,
    budget: &Budget,
) -> Result<Filter, FileError> {
    let file_bytes = header.file_bytes();
    header.load(input, budget).map_err(|error| match error {
        FileError::NoMemory(short) => {
            FileError::NoMemory(NoMemory { needed_bytes: short.needed_bytes.max(file_bytes) })
        }
        other => other,
    })
}

fn read_header(input: &mut impl Read, size_bytes: u64) -> Result<FileHeader, FileError> {
    let header = FileHeader::read(input)?;
    match header.file_bytes() {
        expected if expected == size_bytes => Ok(header),
        expected => Err(damaged(format!("the file has {size_bytes} bytes instead of {expected}"))),
    }
}

fn damaged(cause: impl Into<String>) -> FileError {
    FileError::Damaged(cause.into())
}
