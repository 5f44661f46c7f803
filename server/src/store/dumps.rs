//! Our own filters as the chunks of `BF.SCANDUMP`: a header, then the pieces of an export.
//! Everything here blocks.
//!
//! An iterator says all that the next call needs, so that may come on any connection.

use maybed_filter::LayerSummary;
use maybed_protocol::{Error, ErrorCode, Family, MAX_PIECE_BYTES};

use super::entry::Body;
use super::{Claim, Stop, Store, Target, errors};

/// RedisBloom refuses it, since its own headers are longer.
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

impl Store {
    /// Returns the next iterator and a chunk. The dump is of the moment of its second call.
    pub fn read_dump(&self, name: &[u8], iterator: u64) -> Result<(u64, Vec<u8>), Error> {
        let ((transfer, file_bytes), index) = match iterator {
            0 => return self.require_dumpable(name).map(|()| (AFTER_HEADER, HEADER.to_vec())),
            AFTER_HEADER => {
                self.require_dumpable(name)?;
                (self.begin_export(name)?, 0)
            }
            AFTER_LAST_PIECE => return Ok((0, Vec::new())),
            _ => {
                let export = self.find_export(|id| iterator >> FIELD_BITS == mark(id));
                (export.ok_or_else(no_such_dump)?, iterator & FIELD_MASK)
            }
        };
        let offset = index * MAX_PIECE_BYTES as u64;
        let piece = self.read_export(transfer, offset)?;
        let next = match offset + piece.len() as u64 == file_bytes {
            true => AFTER_LAST_PIECE,
            false => mark(transfer) << FIELD_BITS | (index + 1),
        };
        let label = [transfer, file_bytes, offset].map(u64::to_le_bytes);
        Ok((next, [label.as_flattened(), &piece].concat()))
    }

    /// A filter's size and layers. This one does not block.
    pub fn layers(
        &self,
        name: &[u8],
        claim: Option<&Claim>,
    ) -> Result<(u64, Vec<LayerSummary>), Stop> {
        self.read(&mut Target::new(name, Some(Family::Bloom)), claim, |entry, state| {
            let Body::Loaded(filter) = &state.body else { return Err(entry.unavailable(state)) };
            Ok((filter.summary(entry.filter_time_ms(&self.clock)).size, filter.layers()))
        })
    }

    fn require_dumpable(&self, name: &[u8]) -> Result<(), Error> {
        match self.persist(None, || self.find(name, None))? {
            (entry, _) if entry.family() != Family::Bloom => Err(errors::wrong_family(name)),
            (_, listing) if listing.loading => Err(errors::still_loading(name)),
            _ => Ok(()),
        }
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

fn mark(transfer: u64) -> u64 {
    1 << FIELD_BITS | transfer & FIELD_MASK
}

fn no_such_dump() -> Error {
    let message = "no dump has this iterator: it has ended, or was idle for a minute; start from 0";
    Error::new(ErrorCode::Conflict, message)
}
