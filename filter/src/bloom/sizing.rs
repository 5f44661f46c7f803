//! The smallest layer that takes its whole capacity within its share of `prob`.
//!
//! The ceiling does not depend on sizing, since a layer refuses any key that would pass its share.
//! Sizing must leave enough headroom that a layer reaches its capacity before that happens.
//!
//! All arithmetic is `libm`'s or exact in IEEE 754, so
//! equal settings give equal geometry on every platform.

use std::cell::Cell;

use super::geometry::{Geometry, MAX_PROBE_BITS};
use crate::lines::LINE_BITS;
use crate::{Layout, MAX_HASHES, MIN_PROB, Shape};

/// To reach a lower rate than this within one line costs over 5% more bits than a textbook filter,
/// so lower rates use several probes.
const MIN_LINE_PROB: f64 = 0.003;
/// Lengths are multiples of this, so that a layer can be folded in half four times.
const FOLD_FACTOR: u64 = 16;
/// Headroom, in standard deviations.
const SIGMAS: f64 = 6.0;

/// The geometry for `capacity` new keys at a rate within `prob`.
pub(super) fn geometry(layout: Layout, capacity: u64, prob: f64) -> Geometry {
    type Asked = (Layout, u64, f64);
    thread_local! {
        /// A search takes microseconds, and callers who create many filters create them alike.
        static LAST: Cell<Option<(Asked, Geometry)>> = const { Cell::new(None) };
    }
    let asked = (layout, capacity, prob);
    let known = LAST.get().filter(|(last, _)| *last == asked);
    let found = known.map_or_else(|| search(layout, capacity, prob), |(_, geometry)| geometry);
    LAST.set(Some((asked, found)));
    found
}

fn search(layout: Layout, capacity: u64, prob: f64) -> Geometry {
    let textbook_hashes = -libm::log2(prob);
    let (probes, probe_bits) = if layout == Layout::Lines {
        let probes = (libm::log(prob) / libm::log(MIN_LINE_PROB)).ceil().max(1.0);
        // Uneven line loads favour slightly fewer bits than the textbook's.
        let probe_bits = (0.96 * textbook_hashes / probes).round();
        (probes as u8, (probe_bits as u8).clamp(1, MAX_PROBE_BITS))
    } else {
        ((textbook_hashes.round() as u8).clamp(1, MAX_HASHES as u8), 1)
    };
    let with_lines = |line_count| Geometry::new(layout, line_count * LINE_BITS, probes, probe_bits);
    let line_count = smallest_passing(|line_count| fits(&with_lines(line_count), capacity, prob));
    let bits = match layout {
        Layout::Lines => {
            // A layer of up to 4 KiB can be folded less often, so that rounding adds at most a
            // quarter.
            let step = (line_count.next_power_of_two() / 8).clamp(1, FOLD_FACTOR);
            line_count.next_multiple_of(step) * LINE_BITS
        }
        Layout::Standard => line_count * LINE_BITS,
        Layout::Partitioned => {
            (line_count * LINE_BITS).next_multiple_of(FOLD_FACTOR * u64::from(probes))
        }
    };
    Geometry::new(layout, bits, probes, probe_bits)
}

/// The lowest `prob` of three significant digits within which `shape` takes `capacity` new keys.
pub(crate) fn prob_of_shape(layout: Layout, shape: Shape, capacity: u64) -> Option<f64> {
    const STEPS_PER_DECADE: u64 = 900;
    const STEPS: u64 = 12 * STEPS_PER_DECADE;
    let prob_at = |step: u64| {
        let divisor = 10u64.pow(14 - (step / STEPS_PER_DECADE) as u32);
        ((100 + step % STEPS_PER_DECADE) as f64 / divisor as f64).max(MIN_PROB)
    };
    let geometry = Geometry::of_shape(layout, shape);
    let step = smallest_passing(|n| n > STEPS || fits(&geometry, capacity, prob_at(n - 1))) - 1;
    (step < STEPS).then(|| prob_at(step))
}

/// Binary search for the smallest positive number that passes. All greater numbers must pass too.
fn smallest_passing(passes: impl Fn(u64) -> bool) -> u64 {
    const MAX: u64 = 1 << 54;
    let (mut failing, mut passing) = (0, 1);
    while passing < MAX && !passes(passing) {
        (failing, passing) = (passing, passing * 4);
    }
    while passing - failing > 1 {
        let middle = failing.midpoint(passing);
        *(if passes(middle) { &mut passing } else { &mut failing }) = middle;
    }
    passing
}

fn fits(geometry: &Geometry, capacity: u64, prob: f64) -> bool {
    worst_weight(geometry, capacity) <= geometry.weight_limit(prob)
        || match geometry.layout {
            Layout::Lines => lines_fit(geometry, capacity as f64, prob),
            Layout::Standard | Layout::Partitioned => bits_fit(geometry, capacity as f64, prob),
        }
}

/// The weight if no two keys shared a bit and all crowded into the same lines. This bound is the
/// better one for a few keys, and exact for one hash.
fn worst_weight(geometry: &Geometry, capacity: u64) -> u128 {
    let ones = capacity * u64::from(geometry.probes) * u64::from(geometry.probe_bits);
    u128::from(ones / LINE_BITS) * u128::from(geometry.line_weight(LINE_BITS as usize))
        + u128::from(geometry.line_weight((ones % LINE_BITS) as usize))
}

fn lines_fit(geometry: &Geometry, capacity: f64, prob: f64) -> bool {
    let (line_count, probe_bits) = (geometry.line_count() as f64, f64::from(geometry.probe_bits));
    // False positives are not counted as new, so more than `capacity` keys may be offered.
    let offered = capacity * -libm::log1p(-prob) / prob;
    let load = offered * f64::from(geometry.probes) / line_count;
    // The mean over lines varies in two ways: a little in every line, and a lot in one.
    let typical = mean_line_rate(load * (1.0 + 0.5 / line_count.sqrt()), geometry.probe_bits);
    let crowded_load = load + SIGMAS * load.sqrt() + 10.0;
    let crowded_fill = -libm::expm1(-crowded_load * probe_bits / LINE_BITS as f64);
    let same_pattern = 2.0 * load * probe_bits / f64::from(u32::MAX);
    typical + libm::pow(crowded_fill, probe_bits) / line_count + same_pattern
        <= geometry.probe_prob(prob)
}

/// The chance that a probe passes in a line that has had a Poisson number of probes.
fn mean_line_rate(load: f64, probe_bits: u8) -> f64 {
    const SLOTS: usize = MAX_PROBE_BITS as usize + 1;
    let (k, line_bits) = (usize::from(probe_bits), LINE_BITS as f64);
    // distinct[j]: the chance that a probe's k draws are j different bits.
    let mut distinct = [0.0; SLOTS];
    distinct[1] = 1.0;
    for draws in 2..=k {
        for j in (1..=draws).rev() {
            distinct[j] = distinct[j] * (j as f64 / line_bits)
                + distinct[j - 1] * (1.0 - (j - 1) as f64 / line_bits);
        }
    }
    // clear[i]: the chance that i given bits are all clear.
    let mut clear = [0.0; SLOTS];
    for (i, chance) in clear.iter_mut().enumerate().take(k + 1) {
        let missed = (0..k).fold(1.0, |product, _| product * (1.0 - i as f64 / line_bits));
        *chance = libm::exp(-load * (1.0 - missed));
    }
    // Inclusion and exclusion: after j rounds of differences, clear[0] is the chance that j given
    // bits are all set.
    let mut rate = 0.0;
    for (j, chance) in distinct.iter().enumerate().take(k + 1).skip(1) {
        for i in 0..=k - j {
            clear[i] -= clear[i + 1];
        }
        rate += chance * clear[0];
    }
    rate
}

/// At fill f a new key sets k(1 - f)/(1 - f^k) bits on average. So m bits reach fill f after
/// (m/k)(f + f^2/2 + ... + f^k/k) new keys.
fn bits_fit(geometry: &Geometry, capacity: f64, prob: f64) -> bool {
    let (bits, max_fill) = (geometry.bits as f64, geometry.probe_prob(prob));
    let deviation_bits = max_fill * (bits / 2.0).sqrt();
    let fill = (max_fill - (SIGMAS * deviation_bits + 4.0) / bits).max(0.0);
    let (mut power, mut series) = (1.0, 0.0);
    for j in 1..=geometry.probes {
        power *= fill;
        series += power / f64::from(j);
    }
    bits / f64::from(geometry.probes) * series >= capacity
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The smallest terms show only in layers that are too large for a test to allocate.
    #[test]
    fn huge_layers_keep_their_sizes() {
        let lines = |prob| geometry(Layout::Lines, 10_000_000_000, prob).line_count();
        assert_eq!([1e-2, 1e-4, 1e-9].map(lines), [194_693_424, 387_451_984, 879_038_896]);
    }
}
