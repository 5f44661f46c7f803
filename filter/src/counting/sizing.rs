//! The smallest layer that takes its whole capacity of different keys within its share of `prob`.
//!
//! The ceiling does not depend on sizing, since a layer refuses any key that would pass its share.
//! All arithmetic is `libm`'s or
//! exact in IEEE 754, so equal settings give equal layers on every platform.

use std::sync::OnceLock;

use super::counter::{Counter, INCREMENTS};
use super::layer::{MAX_COUNTERS, NEW_KEYS_FRACTION};
use crate::lines::LINE_BITS;
use crate::{MAX_HASHES, Scheme, packed};

/// Headroom in the number of increments, in standard deviations.
const SIGMAS: f64 = 6.0;
/// Each hash is a cache miss, so fewer hashes are chosen if they need at most this factor more
/// counters.
const SPEED_ALLOWANCE: f64 = 1.02;
/// No layer is sized for a higher mean of increments a counter.
const MAX_LOAD: f64 = 4.0;
/// A counter with this many increments is taken to pass every probe.
const CROWDED: usize = 16;

/// The chance that a probe passes, by the number of increments in its counter.
type PassChances = [f64; CROWDED];

pub(super) fn counters_and_hashes(scheme: Scheme, capacity: u64, share: f64) -> (u64, u8) {
    let (chances, rate) = (pass_chances(scheme), share * NEW_KEYS_FRACTION);
    let textbook_hashes = (-libm::log2(rate)).ceil().clamp(1.0, MAX_HASHES.into()) as u8;
    let options: Vec<_> = (1..=textbook_hashes)
        .map(|hashes| (hashes, counters_needed(chances, capacity, hashes, rate)))
        .collect();
    let fewest = options.iter().map(|&(_, counters)| counters).fold(f64::INFINITY, f64::min);
    let is_near_best = |&(_, counters): &(u8, f64)| counters <= fewest * SPEED_ALLOWANCE;
    let (hashes, counters) = options.into_iter().find(is_near_best).expect("one is the best");

    let bits = u64::from(Counter::of(scheme).bits);
    let line_count = packed::line_count((counters.ceil() as u64).min(MAX_COUNTERS) * bits);
    let counters = (line_count * LINE_BITS - packed::SPARE_BITS) / bits;
    (counters, hashes)
}

fn counters_needed(chances: &PassChances, capacity: u64, hashes: u8, rate: f64) -> f64 {
    let probe_rate = libm::pow(rate, 1.0 / f64::from(hashes));
    // Bisect the logarithm of the greatest load that passes no more probes than that.
    let (mut low, mut high) = (-64.0, libm::log2(MAX_LOAD));
    for _ in 0..20 {
        let middle = f64::midpoint(low, high);
        let fits = pass_chance(chances, libm::exp2(middle)) <= probe_rate;
        *(if fits { &mut low } else { &mut high }) = middle;
    }
    let increments = capacity as f64 * f64::from(hashes);
    // A layer takes a key only while it has room for the worst one.
    let last_key = f64::from(hashes) / probe_rate;
    (increments + SIGMAS * increments.sqrt()) / libm::exp2(low) + last_key
}

/// The chance that a probe passes a counter with a Poisson number of increments.
fn pass_chance(chances: &PassChances, load: f64) -> f64 {
    let (mut poisson, mut crowded, mut chance) = (libm::exp(-load), -libm::expm1(-load), 0.0);
    for (increments, pass) in chances.iter().enumerate().skip(1) {
        poisson *= load / increments as f64;
        chance += poisson * pass;
        crowded -= poisson;
    }
    chance + crowded.max(0.0)
}

fn pass_chances(scheme: Scheme) -> &'static PassChances {
    static BY_SCHEME: [OnceLock<PassChances>; 3] = [const { OnceLock::new() }; 3];
    BY_SCHEME[scheme as usize].get_or_init(|| {
        let counter = Counter::of(scheme);
        // The chance of each value, after one more increment each round.
        let mut values = vec![0.0; 1 << counter.bits];
        values[0] = 1.0;
        std::array::from_fn(|_| {
            let (mut next, mut pass) = (vec![0.0; values.len()], 0.0);
            for (value, chance) in (0..).zip(&values).filter(|(_, chance)| **chance > 0.0) {
                let per_increment = chance / INCREMENTS as f64;
                pass += per_increment * counter.weight(value) as f64;
                for increment_index in 0..INCREMENTS {
                    next[usize::from(counter.with(value, increment_index))] += per_increment;
                }
            }
            values = next;
            pass
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowded_counters_count_in_full() {
        // If every used counter passes, the chance is that of a counter being used.
        for load in [0.5, MAX_LOAD, CROWDED as f64] {
            let chance = pass_chance(&[1.0; CROWDED], load);
            assert!((chance - (1.0 - libm::exp(-load))).abs() < 1e-12, "{chance} at {load}");
        }
    }
}
