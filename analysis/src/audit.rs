//! Whether a filter gives away a group of related keys, though no single Yes proves anything.

use crate::chance::binomial_tail;
use crate::error::{Error, check_probability};
use crate::{Filter, HitCounts, SATURATED_RATE};

/// The probability with which a group is hidden at its deniable rate.
pub const DENIABLE_SHARE: f64 = 0.9;
/// Deniable rates are given in thousandths.
const RATE_STEPS: f64 = 1000.0;

/// What anyone who can check keys can conclude about a group of keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Audit {
    /// The average number of hits if the filter held none of the keys.
    pub expected_by_chance: f64,
    /// The probability of at least the observed hits if it held none.
    pub p_value: f64,
    /// Whether `p_value` is at or under the significance level.
    pub exposed: bool,
    /// An estimate of how many of the keys the filter holds.
    pub held: f64,
    /// The rate from which added noise hides the group in at least [`DENIABLE_SHARE`] of its
    /// draws. `None` if only a saturated filter would hide it.
    pub deniable_rate: Option<f64>,
}

/// Tests `hits` Yes answers among `key_count` distinct keys.
///
/// A group of which the filter holds nothing is called exposed with probability `significance`
/// at most.
pub fn audit(
    filter: &Filter,
    key_count: u64,
    hits: u64,
    significance: f64,
) -> Result<Audit, Error> {
    check_probability("the significance level", significance)?;
    if key_count == 0 {
        return Err(Error::NoKeys);
    }
    let rate = filter.rate();
    HitCounts { checks: key_count, hits, rate }.check()?;
    let p_value = binomial_tail(key_count, hits, rate);
    let exposed = p_value <= significance;

    let is_deniable_at = |&raised: &f64| {
        // Noise turns each remaining No into a Yes with the same probability.
        let noise = (raised - rate) / (1.0 - rate);
        let spare_hits = least_exposing_hits(key_count, raised, significance).saturating_sub(hits);
        binomial_tail(key_count - hits, spare_hits, noise) <= 1.0 - DENIABLE_SHARE
    };
    // Hits are whole numbers, so the test is not monotonic in the rate. Walk down to the first
    // failure instead of bisecting.
    let steps = (1..(SATURATED_RATE * RATE_STEPS) as u32).rev();
    let raised = steps.map(|step| f64::from(step) / RATE_STEPS).take_while(|&raised| raised > rate);
    Ok(Audit {
        expected_by_chance: key_count as f64 * rate,
        p_value,
        exposed,
        held: key_count as f64 * filter.held_share(hits as f64 / key_count as f64),
        deniable_rate: if exposed { raised.take_while(is_deniable_at).last() } else { Some(rate) },
    })
}

/// One more than `key_count` if even a Yes for every key would be plausible.
fn least_exposing_hits(key_count: u64, rate: f64, significance: f64) -> u64 {
    let (mut low, mut high) = (0, key_count.saturating_add(1));
    while low < high {
        let middle = low.midpoint(high);
        if binomial_tail(key_count, middle, rate) <= significance {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}
