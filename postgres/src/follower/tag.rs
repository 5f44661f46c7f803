//! What a filter's tag says: whose keys it has, and from which copy of them.

use std::num::NonZeroU64;

use maybed_client::FilterInfo;
use xxhash_rust::xxh3::xxh3_64;

use super::target::number;
use crate::error::{Error, Result};

/// The rest of a tag's bits name the origin.
const COPY_BITS: u32 = 40;

/// A column of one database, whatever becomes of its definition.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    pub fn new(description: &str) -> Self {
        Self((xxh3_64(description.as_bytes()) >> COPY_BITS).max(1))
    }

    /// The tag of a filter that only holds the name. That of a whole copy is never this.
    pub fn empty_tag(self) -> NonZeroU64 {
        NonZeroU64::MIN | self.0 << COPY_BITS
    }

    /// The tag of a filter that was filled from what `signature` describes.
    pub fn tag(self, signature: &str) -> NonZeroU64 {
        self.empty_tag() | (xxh3_64(signature.as_bytes()) >> (u64::BITS - COPY_BITS)).max(2)
    }

    /// Fails if the name is another column's, or another change feed's.
    pub fn require_own(self, info: &FilterInfo) -> Result<()> {
        match last_tag(info) {
            Some(tag) if tag >> COPY_BITS != self.0 => {
                Err(Error::Foreign("has the keys of another column or database"))
            }
            _ => Ok(()),
        }
    }
}

/// The filter's tag, or the one that it has lost.
pub fn last_tag(info: &FilterInfo) -> Option<u64> {
    number(info, "tag").or(number(info, "former_tag"))
}
