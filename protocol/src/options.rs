//! The options of `create` and `rebuild`.

use std::time::Duration;

use crate::Family;

/// How to make a filter. What is left out takes the server's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The kind of filter.
    pub kind: Option<Kind>,
    /// How many keys it holds before it grows.
    pub capacity: Option<u64>,
    /// The ceiling on its false-positive rate.
    pub prob: Option<f64>,
    /// How many times larger each new layer is, or 0 for a fixed filter.
    pub grow: Option<u16>,
    /// Whether its keys are kept in memory only.
    pub in_memory: Option<bool>,
    /// When its writes are acknowledged.
    pub sync: Option<SyncMode>,
    /// The hash of its keys.
    pub hash: Option<Hash>,
    /// The seed of that hash.
    pub seed: Option<Seed>,
    /// How long until it is dropped.
    pub ttl: Option<Duration>,
    /// Whether checks answer Yes until it is declared ready.
    pub loading: Option<bool>,
    /// A Bloom filter's layout.
    pub layout: Option<Layout>,
    /// A fixed Bloom filter's exact size.
    pub bits: Option<u64>,
    /// How many bits such a filter sets for a key.
    pub hashes: Option<u32>,
    /// A counting filter's counters.
    pub scheme: Option<Scheme>,
    /// How long a window filter remembers a key.
    pub window: Option<Duration>,
    /// Redis's `BUCKETSIZE`, which is only reported back.
    pub bucket_size: Option<u8>,
    /// Redis's `MAXITERATIONS`, which is only reported back.
    pub max_iterations: Option<u16>,
}

impl Options {
    /// What Redis gives a filter that is created by an add.
    pub fn redis_defaults(family: Family) -> Self {
        let (kind, capacity, prob, grow) = match family {
            Family::Bloom => (Kind::Bloom, 100, Some(0.01), 2),
            Family::Cuckoo => (Kind::Cuckoo, 1024, None, 1),
        };
        Self {
            kind: Some(kind),
            capacity: Some(capacity),
            prob,
            grow: Some(grow),
            ..Self::default()
        }
    }
}

/// The kinds of filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Adds and checks.
    Bloom,
    /// Compact, with removal.
    Cuckoo,
    /// Mergeable, with removal.
    Counting,
    /// Forgets keys after a time.
    Window,
    /// May forget a key, but never invents one.
    Recent,
}

impl Kind {
    /// Which Redis commands serve this kind.
    pub fn family(self) -> Family {
        match self {
            Self::Bloom | Self::Window | Self::Recent => Family::Bloom,
            Self::Cuckoo | Self::Counting => Family::Cuckoo,
        }
    }
}

/// Where a Bloom filter puts a key's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In a few cache lines.
    Lines,
    /// Anywhere.
    Standard,
    /// One in each of several equal slices.
    Partitioned,
}

/// The counters of a counting filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// 7-bit counters with increments chosen by the hash.
    Variable,
    /// 4-bit counters.
    Plain,
    /// Pairs of a count and a sum of increments.
    Bh,
}

/// The hash that turns keys into digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// XXH3-128, the fast one.
    Xxh3,
    /// SipHash under a secret key, for keys that an adversary chooses.
    SipHash,
}

/// The seed of a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seed {
    /// A given one. Filters that share it can be merged.
    Fixed(u64),
    /// A secret one that the server draws.
    Random,
}

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMode {
    /// Once it is on disk.
    Disk,
    /// Once the kernel has it: it survives a kill, but not a power cut.
    Os,
}
