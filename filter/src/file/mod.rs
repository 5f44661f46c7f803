//! The filter file: a checksummed header, then each array in checksummed regions.
//!
//! Each region's CRC continues the one before it, starting from the header's, so regions that are
//! swapped or taken from another file fail too. docs/filter-format.md gives every byte.

#[cfg(feature = "formats")]
mod compressed;
#[cfg(feature = "formats")]
mod formats;
#[cfg(feature = "formats")]
mod json;
#[cfg(feature = "formats")]
mod json_table;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::io;

use serde::{Deserialize, Serialize};

pub use self::read::FileHeader;
#[cfg(feature = "formats")]
pub use self::{
    compressed::Compressor,
    formats::{FileFormat, PlainFile},
    json::JsonError,
};
use crate::filter::kinds::Metadata;
use crate::table::TableMetadata;
use crate::{NoMemory, Settings};

/// The newest file format that this release reads. It writes that only for a filter with a table.
pub const FORMAT_VERSION: u32 = 2;
/// The longest note that a file can carry.
pub const MAX_NOTE_BYTES: usize = 4096;

const MAGIC: [u8; 8] = *b"\x89maybed\n";
/// The magic number, the version and the header's length.
const PREAMBLE_BYTES: usize = 16;
const MAX_HEADER_BYTES: u32 = 1 << 20;
const CRC_BYTES: u64 = 4;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    settings: Settings,
    note: Vec<u8>,
    metadata: Metadata,
}

/// What version 2 appends to the header: the table, if any, of each part that may have one.
type Tables = Vec<Option<TableMetadata>>;

impl Header {
    /// The oldest version that can hold it, and its bytes in that version.
    fn encode(mut self) -> (u32, Vec<u8>) {
        let tables: Tables = self.metadata.tables_mut().into_iter().map(|table| *table).collect();
        let (version, encoded) = if tables.iter().any(Option::is_some) {
            (2, postcard::to_stdvec(&(self, tables)))
        } else {
            (1, postcard::to_stdvec(&self))
        };
        (version, encoded.expect("a header is plain data"))
    }

    fn decode(version: u32, encoded: &[u8]) -> Option<Self> {
        let (mut header, mut rest) = postcard::take_from_bytes::<Self>(encoded).ok()?;
        if version > 1 {
            let (tables, places): (Tables, _);
            ((tables, rest), places) =
                (postcard::take_from_bytes(rest).ok()?, header.metadata.tables_mut());
            if tables.len() != places.len() || tables.iter().all(Option::is_none) {
                return None;
            }
            places.into_iter().zip(tables).for_each(|(place, table)| *place = table);
        }
        rest.is_empty().then_some(header)
    }
}

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// Reading failed. The file itself may be whole.
    #[error(transparent)]
    Io(io::Error),
    /// It is empty, cut, altered, followed by other bytes or not a filter file.
    #[error("damaged filter file: {0}")]
    Damaged(String),
    /// A later release wrote it.
    #[error("the filter file has format version {found}, and this release reads up to {supported}")]
    NewerVersion {
        /// The file's version.
        found: u32,
        /// [`FORMAT_VERSION`].
        supported: u32,
    },
    /// The filter does not fit in memory.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
}

/// The CRC of everything so far, given the CRC of what came before `bytes`.
fn continue_crc(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}
