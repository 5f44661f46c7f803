//! The options of `create` and `rebuild`.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::capacity::most_keys_given;
use crate::words::words;
use crate::{Family, Kind, Layout, Scheme};

/// How to make a filter. What is left out takes the server's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The kind of filter.
    pub kind: Option<Kind>,
    /// How many keys it holds before it grows.
    pub capacity: Option<u64>,
    /// The ceiling on its false-positive rate.
    pub prob: Option<f64>,
    /// How many times larger each step of capacity is than the last, or 0 for a fixed filter.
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
    /// Allows mirrors, and gives them a lease of this length.
    pub mirror: Option<Duration>,
    /// A mark by which a change feed knows the filter that it has filled.
    pub tag: Option<NonZeroU64>,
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

/// The hash that turns keys into digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// XXH3-128, the fast one.
    Xxh3,
    /// SipHash under a secret key, for keys that an adversary chooses.
    SipHash,
}

words!(Hash, "hash": Xxh3 = "xxh3", SipHash = "siphash");

/// The seed of a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seed {
    /// A given one. Filters that share it can be merged.
    Fixed(u64),
    /// A secret one that the server draws.
    Random,
}

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncMode {
    /// Once it is on disk.
    Disk,
    /// Once the kernel has it: it survives a kill, but not a power cut.
    Os,
}

words!(SyncMode, "sync": Disk = "disk", Os = "os");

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

    /// A rebuild's options: these, and for the rest those of the live filter, which holds
    /// `live_size` keys. The capacity is the live one's if its keys fit in that, and else what a
    /// load of them would choose.
    ///
    /// Explicit bits and hashes are not inherited, since they would not fit another capacity.
    pub fn inherit(&self, live: &Options, live_size: u64) -> Options {
        let mut options = self.clone();
        options.kind = self.implied_kind().or(live.kind);
        if self.bits.is_none() {
            options.prob = self.prob.or(live.prob);
        }
        if self.in_memory.is_none() && self.sync.is_none() {
            (options.in_memory, options.sync) = (live.in_memory, live.sync);
        }
        let same_kind = options.kind == live.kind;
        let live_hash_suits = same_kind || !options.kind.is_some_and(Kind::needs_secret_hash);
        if self.hash.is_none() && self.seed.is_none() && live_hash_suits {
            (options.hash, options.seed) = (live.hash, live.seed);
        }
        if same_kind {
            options.grow = self.grow.or(live.grow.filter(|_| self.bits.is_none()));
            options.layout = self.layout.or(live.layout);
            options.scheme = self.scheme.or(live.scheme);
            options.window = self.window.or(live.window);
            options.bucket_size = self.bucket_size.or(live.bucket_size);
            options.max_iterations = self.max_iterations.or(live.max_iterations);
        }
        let keys = most_keys_given(live_size, live.prob.unwrap_or(0.0));
        let live_capacity = live.capacity.filter(|&capacity| capacity >= keys);
        options.capacity = self.capacity.or(live_capacity).or(Some(options.capacity_for(keys)));
        options
    }

    /// The kind that is named, or that another option implies.
    pub(crate) fn implied_kind(&self) -> Option<Kind> {
        self.kind.or(self.window.map(|_| Kind::Window))
    }
}
