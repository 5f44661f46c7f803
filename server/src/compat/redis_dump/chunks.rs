//! The chunks of a dump, gathered in any order until none is missing.

use std::collections::BTreeMap;
use std::io::Read;

use maybed_protocol::read_pieces;
use maybed_protocol::{Error, ErrorCode};

/// Keeping a chunk costs some memory, so past a number they must be this long on average.
const MEAN_CHUNK_BYTES: u64 = 4096;
const SHORT_CHUNKS: u64 = 4096;

pub struct Chunks {
    total_bytes: u64,
    missing_bytes: u64,
    /// None is empty, and none overlaps another.
    by_offset: BTreeMap<u64, Vec<u8>>,
}

impl Chunks {
    pub fn new(total_bytes: u64) -> Self {
        Self { total_bytes, missing_bytes: total_bytes, by_offset: BTreeMap::new() }
    }

    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub fn is_whole(&self) -> bool {
        self.missing_bytes == 0
    }

    /// An exact repeat, as from a client that tries again, changes nothing.
    pub fn insert(&mut self, offset: u64, chunk: Vec<u8>) -> Result<(), Error> {
        let end = offset.saturating_add(chunk.len() as u64);
        if offset >= self.total_bytes || chunk.is_empty() {
            return Err(refused("invalid offset - no link found"));
        }
        if end > self.total_bytes {
            return Err(refused("invalid chunk - Too big for current filter"));
        }
        match self.by_offset.range(..end).next_back() {
            Some(earlier) if earlier == (&offset, &chunk) => return Ok(()),
            Some((start, earlier)) if start + earlier.len() as u64 > offset => {
                return Err(refused("received bad data: the chunk overlaps another"));
            }
            _ => {}
        }
        if self.by_offset.len() as u64 > SHORT_CHUNKS + self.total_bytes / MEAN_CHUNK_BYTES {
            return Err(refused("received bad data: the dump is in too many chunks"));
        }
        self.missing_bytes -= chunk.len() as u64;
        self.by_offset.insert(offset, chunk);
        Ok(())
    }

    /// Reads the whole, and frees each chunk on the way.
    pub fn into_reader(mut self) -> impl Read {
        read_pieces(move |piece| {
            *piece = self.by_offset.pop_first().unwrap_or_default().1;
            Ok(())
        })
    }
}

/// Where RedisBloom has words for a cause, they come first, since callers match on them.
pub fn refused(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::BadArguments, cause)
}
