//! The ranges of `capacity`, `prob` and `grow`, and the capacity that suits a number of keys.

use crate::error::in_range;
use crate::{Options, SettingsError};

/// The largest capacity. Bit counts for it still fit in 64 bits.
pub const MAX_CAPACITY: u64 = 1_000_000_000_000_000;
/// The lowest `prob`.
pub const MIN_PROB: f64 = 1e-12;
/// A smaller filter would soon have to grow.
const MIN_GROWING_CAPACITY: u64 = 1000;

/// Checks the two ranges that all kinds share.
pub fn check_capacity_and_prob(capacity: u64, prob: f64) -> Result<(), SettingsError> {
    in_range("capacity", capacity, 1, MAX_CAPACITY)?;
    if !(MIN_PROB..1.0).contains(&prob) {
        return Err(SettingsError::new("prob", format!("from {MIN_PROB:e} to below 1")));
    }
    Ok(())
}

/// Refuses a `grow` of 1, since steps of one size would soon use up a filter's layers. Only Redis's
/// commands take it, and treat it as 2.
pub fn check_grow(grow: u16) -> Result<u16, SettingsError> {
    match grow {
        1 => Err(SettingsError::new("grow", "0 for a fixed filter, or from 2 to 65535")),
        _ => Ok(grow),
    }
}

impl Options {
    /// The capacity to give a filter with these options that is about to take `keys` keys. One
    /// that can grow gets a quarter more, so that the next add does not make it grow.
    pub fn capacity_for(&self, keys: u64) -> u64 {
        let is_fixed = self.bits.is_some() || self.grow == Some(0);
        let capacity = match is_fixed {
            true => keys,
            false => keys.saturating_add(keys / 4).max(MIN_GROWING_CAPACITY),
        };
        capacity.clamp(1, MAX_CAPACITY)
    }
}

/// An upper bound on the different keys that a filter of this size and `prob` was given.
///
/// A key that was a false positive when it was added is not counted in the size. The number of
/// those is at most negative binomial. The bound is its mean and six standard deviations, and a few
/// keys more for the long tail of a small mean.
pub(crate) fn most_keys_given(size: u64, prob: f64) -> u64 {
    const SIGMAS: f64 = 6.0;
    const TAIL_KEYS: f64 = 6.0;
    if size == 0 {
        return 0;
    }
    let mean = size as f64 * prob / (1.0 - prob);
    let deviation = (mean / (1.0 - prob)).sqrt();
    size.saturating_add((mean + SIGMAS * deviation + TAIL_KEYS) as u64)
}
