//! What simulated callers ask for.

use fastrand::Rng;
use maybed_filter::{Defaults, Settings};
use maybed_types::{Keys, OptionError, Span};

use crate::{Definition, Durability, NewFilter, Status};

/// Enough that a snapshot of all takes the path for many files.
pub const NAMES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
/// Most operations use these first few, so that they meet. The next one is kept for rebuilds.
pub const BUSY_NAMES: usize = 3;
const DISTINCT_KEYS: u8 = 60;
pub const WINDOW_MS: u64 = 1000;
/// Leaves room for most merges and folds.
pub const MERGED_PROB: f64 = 1e-6;

pub type FilterName = &'static str;

#[derive(Clone, Debug)]
pub enum Operation {
    Create(FilterName, NewFilter),
    Add(FilterName, KeyList),
    Remove(FilterName, KeyList),
    Drop(FilterName),
    Clear(FilterName),
    Rename(FilterName, FilterName),
    Expire(FilterName, u64),
    Persist(FilterName),
    Ready(FilterName),
    Unready(FilterName),
    SetLease(FilterName, Option<u16>),
    Rebuild(FilterName, FilterName, NewFilter),
    Promote {
        next: FilterName,
        force: bool,
    },
    Reset(FilterName),
    /// Into the first, with this prob.
    Merge(FilterName, FilterName, Option<f64>),
    Shrink(FilterName, Option<f64>),
    /// An export of the second, imported over the first.
    Copy(FilterName, FilterName),
}

impl Operation {
    pub fn random_add(rng: &mut Rng, name: FilterName) -> Self {
        Self::Add(name, KeyList::new((0..rng.usize(1..12)).map(|_| rng.u8(..DISTINCT_KEYS))))
    }

    pub fn names(&self) -> Vec<FilterName> {
        match *self {
            Self::Create(name, _)
            | Self::Add(name, _)
            | Self::Remove(name, _)
            | Self::Drop(name)
            | Self::Clear(name)
            | Self::Expire(name, _)
            | Self::Persist(name)
            | Self::Ready(name)
            | Self::Unready(name)
            | Self::SetLease(name, _)
            | Self::Promote { next: name, .. }
            | Self::Reset(name)
            | Self::Shrink(name, _) => vec![name],
            Self::Rename(first, second)
            | Self::Rebuild(first, second, _)
            | Self::Merge(first, second, _)
            | Self::Copy(first, second) => vec![first, second],
        }
    }
}

/// A filter with the options of `create` that shape it.
pub fn filter(options: &str) -> NewFilter {
    let defaults = Defaults { capacity: 100, prob: 1e-8 };
    let settings = Settings::from_options(&options.parse().unwrap(), defaults, |secret| {
        secret.fill(7);
        Ok::<_, OptionError>(())
    });
    let definition = Definition { settings: settings.unwrap(), durability: Durability::Disk };
    NewFilter { definition, expires_at_ms: None, status: Status::Ready, lease_ms: None, tag: None }
}

/// Small, so that it grows. Each prob is its own, which tells filters apart after a restart.
pub fn random_filter(rng: &mut Rng) -> NewFilter {
    let window = format!("kind=window window={WINDOW_MS}ms");
    let kinds =
        ["kind=bloom", "layout=standard", "kind=cuckoo", "kind=counting", &window, "kind=recent"];
    let (kind, capacity) = (kinds[rng.usize(..kinds.len())], rng.u64(4..30));
    let mut new = filter(&format!("{kind} capacity={capacity} prob={}", 1e-8 * (1.0 + rng.f64())));
    new.definition.durability = match rng.u8(..10) {
        0 => Durability::Memory,
        1 | 2 => Durability::Os,
        _ => Durability::Disk,
    };
    if rng.u8(..10) == 0 {
        new.status = Status::Loading;
    }
    new
}

/// Keys of one length.
#[derive(Clone, Debug)]
pub struct KeyList {
    pub bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl KeyList {
    /// Keys of one byte each.
    pub fn new(keys: impl IntoIterator<Item = u8>) -> Self {
        Self::cut(keys.into_iter().collect(), 1)
    }

    /// The numbers' little-endian bytes.
    pub fn numbers(numbers: impl IntoIterator<Item = u32>) -> Self {
        Self::cut(numbers.into_iter().flat_map(u32::to_le_bytes).collect(), 4)
    }

    pub fn as_keys(&self) -> Keys<'_> {
        Keys::new(&self.bytes, &self.spans)
    }

    fn cut(bytes: Vec<u8>, length: u32) -> Self {
        let starts = (0..bytes.len() as u32).step_by(length as usize);
        Self { bytes, spans: starts.map(|start| Span { start, end: start + length }).collect() }
    }
}
