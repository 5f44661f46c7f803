//! Our own filters as the chunks of `SCANDUMP`: a header, then the pieces of an export.
//! Everything here blocks.
//!
//! An iterator says all that the next call needs, so that may come on any connection.

use std::sync::Arc;

use maybed_engine::{Attributes, Engine, Entry, Error as EngineError};
use maybed_protocol::{Error, ErrorCode, Family, MAX_PIECE_BYTES};

use crate::errors::from_engine;

/// RedisBloom refuses it, since its own headers have other lengths.
pub const HEADER: &[u8] = b"maybed dump 1";
/// The iterator that goes with a header, here as in RedisBloom.
pub const AFTER_HEADER: u64 = 1;
const AFTER_LAST_PIECE: u64 = 2;
/// Other iterators are a 1, this many low bits of a transfer's id, and as many of a piece's index.
/// That makes 53 bits, which clients that hold numbers as floats can keep.
const FIELD_BITS: u32 = 26;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;

/// What comes before the bytes of a piece.
pub struct Label {
    /// Tells the pieces of one dump from those of another.
    pub transfer: u64,
    pub file_bytes: u64,
    pub offset: u64,
}

/// Returns the next iterator and a chunk. The dump is of the moment of its second call.
pub fn read(
    engine: &Engine,
    (name, family): (&[u8], Family),
    iterator: u64,
) -> Result<(u64, Vec<u8>), Error> {
    let ((transfer, file_bytes), index) = match iterator {
        0 => return require_ready(engine, name, family).map(|()| (AFTER_HEADER, HEADER.to_vec())),
        AFTER_HEADER => {
            require_ready(engine, name, family)?;
            (engine.transfers.begin_export(name).map_err(from_engine)?, 0)
        }
        AFTER_LAST_PIECE => return Ok((0, Vec::new())),
        _ => {
            let export = engine.transfers.find_export(|id| iterator >> FIELD_BITS == high_bits(id));
            let is_of_name = |id| engine.transfers.subject(id).is_some_and(|(of, _)| *of == *name);
            (
                export.filter(|(id, _)| is_of_name(*id)).ok_or_else(no_such_dump)?,
                iterator & FIELD_MASK,
            )
        }
    };
    let offset = index * MAX_PIECE_BYTES as u64;
    let piece = engine.transfers.read_export(transfer, offset).map_err(from_engine)?;
    let next = match offset + piece.len() as u64 == file_bytes {
        true => AFTER_LAST_PIECE,
        false => high_bits(transfer) << FIELD_BITS | (index + 1),
    };
    let label = [transfer, file_bytes, offset].map(u64::to_le_bytes);
    Ok((next, [label.as_flattened(), &piece].concat()))
}

/// The filter with this name, which must be of the family.
pub fn find(
    engine: &Engine,
    name: &[u8],
    family: Family,
) -> Result<(Arc<Entry>, Attributes), Error> {
    let found = engine.pager.retry_blocking(None, || engine.namespace.find(name, None));
    match found.map_err(from_engine)? {
        (entry, _) if entry.family() != family => {
            Err(from_engine(EngineError::WrongFamily(name.into())))
        }
        found => Ok(found),
    }
}

fn require_ready(engine: &Engine, name: &[u8], family: Family) -> Result<(), Error> {
    match engine.namespace.is_ready(&find(engine, name, family)?.1) {
        true => Ok(()),
        false => Err(from_engine(EngineError::StillLoading(name.into()))),
    }
}

impl Label {
    /// Splits a chunk into its label and its piece.
    pub fn split(chunk: &[u8]) -> Option<(Self, &[u8])> {
        let (label, piece) = chunk.split_at_checked(size_of::<[u64; 3]>())?;
        let [transfer, file_bytes, offset] =
            std::array::from_fn(|index| u64::from_le_bytes(label.as_chunks().0[index]));
        Some((Self { transfer, file_bytes, offset }, piece))
    }
}

/// The part of an iterator that stands for a transfer.
fn high_bits(transfer: u64) -> u64 {
    1 << FIELD_BITS | transfer & FIELD_MASK
}

fn no_such_dump() -> Error {
    let message = "no dump has this iterator: it has ended, or was idle for a minute; start from 0";
    Error::new(ErrorCode::Conflict, message)
}
