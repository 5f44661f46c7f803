//! The kinds of filter, and what callers may expect of each.

use serde::{Deserialize, Serialize};

use crate::words::words;

/// The kinds of filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

words!(Kind, "kind": Bloom = "bloom", Cuckoo = "cuckoo", Counting = "counting",
    Window = "window", Recent = "recent");

/// The two types that Redis commands tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Family {
    /// `BF.*`: the kinds without removal.
    Bloom,
    /// `CF.*`: the kinds with removal.
    Cuckoo,
}

impl Kind {
    /// Which Redis commands serve this kind.
    pub fn family(self) -> Family {
        match self {
            Self::Bloom | Self::Window | Self::Recent => Family::Bloom,
            Self::Cuckoo | Self::Counting => Family::Cuckoo,
        }
    }

    /// Whether it may forget a key that nobody removed, so that its size can fall by itself.
    pub fn forgets_keys(self) -> bool {
        match self {
            Self::Window | Self::Recent => true,
            Self::Bloom | Self::Cuckoo | Self::Counting => false,
        }
    }

    /// Whether its hash must be secret. Whoever knows the hash can make two keys with one digest,
    /// and so get a wrong Yes from a kind that promises none.
    pub fn needs_secret_hash(self) -> bool {
        match self {
            Self::Recent => true,
            Self::Bloom | Self::Cuckoo | Self::Counting | Self::Window => false,
        }
    }
}
