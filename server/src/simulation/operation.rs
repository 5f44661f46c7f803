//! What simulated callers ask for.

use std::time::Duration;

use fastrand::Rng;
use maybed_protocol::{Expiry, Family, FilterOp, KeyOp, Kind, Options, Request, SyncMode};

use super::model::{MERGED_PROB, Model, WINDOW_MS};
use super::process::KeyList;

/// Enough that a snapshot of all takes the path for many files.
pub const NAMES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
/// Most operations use these first few, so that they meet.
const BUSY_NAMES: usize = 3;
const DISTINCT_KEYS: u8 = 60;

pub type FilterName = &'static str;

#[derive(Clone, Debug)]
pub enum Operation {
    Create(FilterName, Options),
    Add(FilterName, KeyList),
    Remove(FilterName, KeyList),
    Drop(FilterName),
    Rename(FilterName, FilterName),
    Expire(FilterName, u64),
    Persist(FilterName),
    Ready(FilterName),
    Rebuild(FilterName, FilterName, Options),
    Promote(FilterName),
    Reset(FilterName),
    /// Into the first, from the one name in the list.
    Merge(FilterName, FilterName, KeyList),
    Shrink(FilterName),
    /// An export of the second, imported over the first.
    Copy(FilterName, FilterName),
    Transaction(Vec<Operation>),
}

impl Operation {
    /// One that keeps the caller's side of the bargain in the state `model`.
    pub fn random(rng: &mut Rng, model: &Model) -> Self {
        let [to, from] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        match rng.u8(..40) {
            0..3 => return Self::Merge(to, from, KeyList::new(from.bytes())),
            3 => return Self::Shrink(to),
            4 | 5 => return Self::Copy(to, from),
            _ => {}
        }
        if rng.u8(..8) > 0 {
            return Self::single(rng, model);
        }
        // Removals and expiry are only safe in the state that they were drawn for.
        let steps = (0..4).map(|_| Self::single(rng, model)).filter(|step| {
            !matches!(step, Self::Remove(..) | Self::Expire(..) | Self::Rebuild(..))
        });
        Self::Transaction(steps.collect())
    }

    fn single(rng: &mut Rng, model: &Model) -> Self {
        let [name, other] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        let Some(filter) = model.filters.get(name) else {
            return Self::Create(name, random_options(rng));
        };
        // When a sweep drops an expired filter is up to the server, so a rebuild never has one.
        let may_link = filter.expires_at_ms.is_none() && filter.partner.is_none();
        match rng.u8(..30) {
            0 => Self::Create(name, random_options(rng)),
            1 => Self::Drop(name),
            2 => Self::Rename(name, other),
            3 if filter.partner.is_none() => Self::Expire(name, rng.u64(1..2 * WINDOW_MS)),
            4 => Self::Persist(name),
            5 | 6 => Self::Ready(name),
            7..=9 if may_link => Self::Rebuild(name, NAMES[BUSY_NAMES], random_options(rng)),
            7..=9 => Self::Promote(NAMES[BUSY_NAMES]),
            10 => Self::Reset(name),
            11..=16 if filter.kind.family() == Family::Cuckoo && !filter.keys.is_empty() => {
                let added = filter.keys.keys().copied();
                Self::Remove(name, KeyList::new(rng.choose_multiple(added, 3)))
            }
            _ => Self::random_add(rng, name),
        }
    }

    pub fn random_add(rng: &mut Rng, name: FilterName) -> Self {
        Self::Add(name, KeyList::new((0..rng.usize(1..12)).map(|_| rng.u8(..DISTINCT_KEYS))))
    }

    pub fn request(&self) -> Request<'_> {
        match self {
            Self::Create(name, options) => Request::Create {
                name: name.as_bytes(),
                options: options.clone().into(),
                family: None,
            },
            Self::Add(name, keys) => keys.request(KeyOp::Add, name),
            Self::Remove(name, keys) => keys.request(KeyOp::Remove, name),
            Self::Drop(name) => Request::Drop { name: name.as_bytes() },
            Self::Rename(from, to) => {
                Request::Rename { from: from.as_bytes(), to: to.as_bytes(), replace: true }
            }
            Self::Expire(name, ms) => Request::Expire {
                name: name.as_bytes(),
                expiry: Expiry::InMs(ms.cast_signed()),
                conditions: Default::default(),
            },
            Self::Persist(name) => Request::Persist { name: name.as_bytes() },
            Self::Ready(name) => Request::Ready { name: name.as_bytes() },
            Self::Rebuild(live, next, options) => Request::Rebuild {
                live: live.as_bytes(),
                next: next.as_bytes(),
                options: options.clone().into(),
            },
            Self::Promote(next) => Request::Promote { next: next.as_bytes(), force: true },
            Self::Reset(name) => Request::Reset { name: name.as_bytes() },
            Self::Merge(to, _, from) => Request::FilterOp(FilterOp::Merge {
                destination: to.as_bytes(),
                sources: from.as_keys(),
                prob: Some(MERGED_PROB),
            }),
            Self::Shrink(name) => Request::FilterOp(FilterOp::Shrink {
                name: name.as_bytes(),
                prob: Some(MERGED_PROB),
            }),
            Self::Copy(_, from) => Request::FilterOp(FilterOp::Export { name: from.as_bytes() }),
            Self::Transaction(steps) => {
                Request::Transaction(steps.iter().map(Self::request).collect())
            }
        }
    }
}

/// Small, so that filters grow. Each prob is its own, which tells filters apart after a restart.
pub fn random_options(rng: &mut Rng) -> Options {
    let kinds =
        [Kind::Bloom, Kind::Bloom, Kind::Cuckoo, Kind::Counting, Kind::Window, Kind::Recent];
    let kind = kinds[rng.usize(..kinds.len())];
    let durability = rng.u8(..10);
    Options {
        kind: Some(kind),
        capacity: Some(rng.u64(4..30)),
        prob: Some(1e-8 * (1.0 + rng.f64())),
        window: (kind == Kind::Window).then_some(Duration::from_millis(WINDOW_MS)),
        in_memory: Some(durability == 0),
        sync: (durability > 0).then_some(if durability < 3 {
            SyncMode::Os
        } else {
            SyncMode::Disk
        }),
        loading: Some(rng.u8(..10) == 0),
        ..Options::default()
    }
}
