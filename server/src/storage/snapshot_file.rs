//! A filter's snapshot: the filter crate's file format, with a note of ours in its header.

use std::io::{self, BufReader};

use maybed_filter::{Budget, FileError, FileHeader, Filter, NoMemory};
use serde::{Deserialize, Serialize};

use super::disk::{self, Disk, File};
use super::record::{self, Definition, Durability, FilterId, Name};

pub const FOLDER: &str = "filters";
const EXTENSION: &str = "mbf";

pub fn path(id: FilterId) -> String {
    disk::numbered_path(FOLDER, id, EXTENSION)
}

/// Where a damaged file is kept once its filter has been dropped.
pub fn kept_path(id: FilterId) -> String {
    disk::numbered_path(FOLDER, id, "damaged")
}

/// The ids that have a file.
pub fn ids(disk: &dyn Disk) -> io::Result<Vec<FilterId>> {
    disk::numbered_files(disk, FOLDER, EXTENSION)
}

/// Ties a file to its filter and to the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub id: FilterId,
    /// Where the last key record that the file holds ends.
    pub position: u64,
    /// Where the log ended when the snapshot began. Only a repair needs this and what follows.
    pub log_end: u64,
    pub name: Name,
    pub durability: Durability,
}

impl Note {
    pub fn decode(header: &FileHeader) -> Option<Self> {
        let note: Self = postcard::from_bytes(header.note()).ok()?;
        let plausible = note.id.max(note.position) <= disk::MAX_NUMBER
            && note.name.len() <= maybed_protocol::MAX_NAME_BYTES;
        plausible.then_some(note)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        record::encode(self, &mut bytes);
        bytes
    }
}

/// A file whose header and length are sound.
pub struct SnapshotFile {
    pub note: Note,
    header: FileHeader,
    input: BufReader<Box<dyn File>>,
}

impl SnapshotFile {
    pub fn open(disk: &dyn Disk, id: FilterId) -> Result<Self, FileError> {
        let file = disk::if_present(disk.open(&path(id))).map_err(FileError::Io)?;
        let file = file.ok_or_else(|| damaged("the file is missing"))?;
        let size_bytes = file.size_bytes().map_err(FileError::Io)?;
        let mut input = BufReader::new(file);
        let header = FileHeader::read(&mut input)?;
        require_length(&header, size_bytes)?;
        match Note::decode(&header) {
            Some(note) if note.id == id => Ok(Self { note, header, input }),
            _ => Err(damaged("the file belongs to another filter")),
        }
    }

    /// Opens the file only if the log can carry on from it: it holds the key records up to
    /// `oldest`, and none after `newest`.
    pub fn open_expecting(
        disk: &dyn Disk,
        id: FilterId,
        definition: &Definition,
        (oldest, newest): (u64, u64),
    ) -> Result<Self, FileError> {
        let file = Self::open(disk, id)?;
        if file.definition() != *definition {
            Err(damaged("the file belongs to another filter"))
        } else if file.note.position < oldest {
            Err(damaged("the file is an older copy"))
        } else if file.note.position > newest {
            Err(damaged("the file is newer than the log"))
        } else {
            Ok(file)
        }
    }

    pub fn definition(&self) -> Definition {
        Definition { settings: *self.header.settings(), durability: self.note.durability }
    }

    /// A shortage of memory tells what the whole filter needs, not just the layer that was refused.
    pub fn load(mut self, budget: &Budget) -> Result<Filter, FileError> {
        let file_bytes = self.header.file_bytes();
        self.header.load(&mut self.input, budget).map_err(|error| match error {
            FileError::NoMemory(short) => {
                FileError::NoMemory(NoMemory { needed_bytes: short.needed_bytes.max(file_bytes) })
            }
            other => other,
        })
    }

    pub fn verify(mut self) -> Result<(), FileError> {
        self.header.verify(&mut self.input)
    }
}

/// Refuses a cut or padded file before anything is allocated for it.
pub fn require_length(header: &FileHeader, size_bytes: u64) -> Result<(), FileError> {
    match header.file_bytes() {
        expected if expected == size_bytes => Ok(()),
        expected => Err(damaged(format!("the file has {size_bytes} bytes instead of {expected}"))),
    }
}

fn damaged(cause: impl Into<String>) -> FileError {
    FileError::Damaged(cause.into())
}
