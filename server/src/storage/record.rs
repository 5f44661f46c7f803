//! What the log and the catalogue say about filters.
//!
//! These types are stored with postcard, so the order of their fields and variants is the format.

use std::sync::Arc;

use maybed_filter::{Change, Digest, Hasher, Kind, Layout, Settings, Summary};
use serde::{Deserialize, Serialize};

use super::disk::MAX_NUMBER;

const DIGEST_BYTES: usize = 16;

/// A filter's name: any bytes.
pub type Name = Arc<[u8]>;

/// Names a filter in records and paths. No id is used twice.
pub type FilterId = u64;

/// What never changes about a filter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub settings: Settings,
    pub durability: Durability,
}

impl Definition {
    /// Marks the filter that holds a name while `BF.LOADCHUNK` is under way.
    pub const PLACEHOLDER: Settings = Settings {
        kind: Kind::Bloom { layout: Layout::Lines, shape: None },
        capacity: 1,
        prob: 0.5,
        growth: 0,
        hasher: Hasher::Xxh3 { seed: u64::from_le_bytes(*b"loadchnk"), secret: false },
    };
}

/// When a filter's writes are acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// As the server's `sync` setting says at the time.
    ServerDefault,
    Disk,
    Os,
    /// Its keys are never saved.
    Memory,
}

/// How a filter appears to callers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub name: Name,
    pub expires_at_ms: Option<u64>,
    pub loading: bool,
    pub rebuild: Option<Rebuild>,
}

impl Listing {
    pub fn new(name: Name) -> Self {
        Self { name, expires_at_ms: None, loading: false, rebuild: None }
    }
}

/// A filter's part in a rebuild. The other filter always says the converse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rebuild {
    /// It is the live one, and its adds also go to the named filter.
    Into(Name),
    /// It will replace the named filter.
    Of(Name),
}

impl Rebuild {
    pub fn partner(&self) -> &Name {
        match self {
            Self::Into(name) | Self::Of(name) => name,
        }
    }
}

/// The last snapshot of a filter that is known to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The file holds every key record that ends at or before this log position.
    pub position: u64,
    pub at_ms: u64,
}

/// Everything about a filter but its keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: FilterId,
    pub definition: Definition,
    pub listing: Listing,
    /// `None` means that the filter starts out empty, whatever file there may be.
    pub saved: Option<Saved>,
    /// Lets `list` and `info` answer without the file.
    pub summary: Summary,
    /// Some of its records are gone, so no file can make it whole.
    pub lost: bool,
}

impl Row {
    /// A checksum shows that a row is as it was written, not that it makes sense.
    pub fn is_plausible(&self) -> bool {
        self.id <= MAX_NUMBER
            && self.saved.is_none_or(|saved| saved.position <= MAX_NUMBER)
            && self.listing.name.len() <= maybed_protocol::MAX_NAME_BYTES
            && self.definition.settings.check_ranges().is_ok()
    }
}

/// One change. The records of a frame take effect together or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Create(Box<Row>),
    Relist {
        id: FilterId,
        listing: Listing,
    },
    Drop {
        id: FilterId,
    },
    /// The digests follow it.
    Keys(KeysRecord),
    /// The wall clock has stepped, and is now this far ahead of the stored times.
    WallLead {
        ms: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeysRecord {
    pub id: FilterId,
    pub change: Change,
    pub now_ms: u64,
    /// The filter's size afterwards, so that it can be listed before it is opened.
    pub size: u64,
    pub digest_count: u32,
}

impl Record {
    pub fn encode(&self, digests: &[Digest], out: &mut Vec<u8>) {
        encode(self, out);
        let start = out.len();
        out.resize(start + digests.len() * DIGEST_BYTES, 0);
        for (bytes, digest) in out[start..].as_chunks_mut().0.iter_mut().zip(digests) {
            *bytes = digest.to_le_bytes();
        }
    }

    /// Takes one record and its digests off the front of `bytes`.
    pub fn decode<'a>(
        bytes: &mut &'a [u8],
    ) -> Option<(Self, impl Iterator<Item = Digest> + use<'a>)> {
        let (record, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
        let digest_count = match &record {
            Self::Keys(keys) => keys.digest_count as usize,
            Self::Create(row) if !row.is_plausible() => return None,
            _ => 0,
        };
        let (digests, rest) = rest.split_at_checked(digest_count.checked_mul(DIGEST_BYTES)?)?;
        *bytes = rest;
        Some((record, digests.as_chunks().0.iter().copied().map(Digest::from_le_bytes)))
    }
}

/// Appends a value in postcard's format.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always encodes into a vector");
}
