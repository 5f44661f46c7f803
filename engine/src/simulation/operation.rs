//! What simulated callers ask for.

use fastrand::Rng;
use maybed_filter::{Defaults, Settings};
use maybed_types::{Family, OptionError};

use super::model::{MERGED_PROB, Model, WINDOW_MS};
use super::process::KeyList;
use crate::{Definition, Durability, NewFilter, Status};

/// Enough that a snapshot of all takes the path for many files.
pub const NAMES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
/// Most operations use these first few, so that they meet. The next one is kept for rebuilds.
pub const BUSY_NAMES: usize = 3;
const DISTINCT_KEYS: u8 = 60;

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
    /// One that keeps the caller's side of the bargain in the state `model`.
    pub fn random(rng: &mut Rng, model: &Model) -> Self {
        let [to, from] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        match rng.u8(..40) {
            0..3 => Self::Merge(to, from, Some(MERGED_PROB)),
            3 => Self::Shrink(to, Some(MERGED_PROB)),
            4 | 5 => Self::Copy(to, from),
            _ => Self::random_step(rng, model),
        }
    }

    /// One that can be part of a transaction.
    pub fn random_step(rng: &mut Rng, model: &Model) -> Self {
        let [name, other] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        let Some(filter) = model.filters.get(name).filter(|filter| !filter.cleared) else {
            return Self::Create(name, random_filter(rng));
        };
        // When a sweep drops an expired filter is up to the engine, so a rebuild never has one.
        let may_link = filter.expires_at_ms.is_none() && filter.partner.is_none();
        let next = NAMES[BUSY_NAMES];
        match rng.u8(..34) {
            0 => Self::Create(name, random_filter(rng)),
            1 => Self::Drop(name),
            2 => Self::Rename(name, other),
            3 if filter.partner.is_none() => Self::Expire(name, rng.u64(1..2 * WINDOW_MS)),
            4 => Self::Persist(name),
            5 | 6 => Self::Ready(name),
            7..=9 if may_link => Self::Rebuild(name, next, random_filter(rng)),
            7..=9 => Self::Promote { next, force: rng.bool() },
            10 => Self::Reset(name),
            11 => Self::Unready(name),
            12 | 13 => Self::Clear(name),
            14 | 15 if filter.partner.is_some() => Self::random_add(rng, next),
            16..=21 if filter.kind.family() == Family::Cuckoo && !filter.keys.is_empty() => {
                let added = filter.keys.keys().copied();
                Self::Remove(name, KeyList::new(rng.choose_multiple(added, 3)))
            }
            _ => Self::random_add(rng, name),
        }
    }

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
