//! Where a digest's bits lie in a layer, and what the layer's contents say about its rate.
//!
//! A key makes `probes` independent probes. The chance that one probe of an absent key passes is
//! kept as a fixed-point number, the layer's *weight*: it is the weight over that of a full layer.
//! The rate is that chance to the power of `probes`. Weights are integers, so that the running sum
//! always equals a recount.

use serde::{Deserialize, Serialize};

use crate::digest::scale;
use crate::lines::LINE_BITS;
use crate::{Digest, Layout, MAX_HASHES, Shape};

/// One AVX2 instruction tests this many bits.
pub(super) const MAX_PROBE_BITS: u8 = 8;

/// Layers of equal geometry put a digest in the same places, whatever filter they belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Geometry {
    pub layout: Layout,
    /// Whole lines for [`Layout::Lines`], whole slices for [`Layout::Partitioned`].
    pub bits: u64,
    pub probes: u8,
    /// The bits that a probe tests in its line; 1 in the other layouts.
    pub probe_bits: u8,
}

/// Odd numbers without structure: the leading fraction bits of the square roots of eight primes.
const MULTIPLIERS: [u32; 8] = [
    0x6a09_e667,
    0xbb67_ae85,
    0x3c6e_f373,
    0xa54f_f53b,
    0x510e_527f,
    0x9b05_688d,
    0x1f83_d9ab,
    0x5be0_cd19,
];

/// Row `k - 1` has the first `k` multipliers and then repeats the first, so that a test of all
/// eight lanes is a test of `k` bits.
static LANES: [[u32; 8]; MAX_PROBE_BITS as usize] = {
    let mut rows = [[MULTIPLIERS[0]; 8]; MAX_PROBE_BITS as usize];
    let mut cell = 0;
    while cell < 64 {
        if cell % 8 <= cell / 8 {
            rows[cell / 8][cell % 8] = MULTIPLIERS[cell % 8];
        }
        cell += 1;
    }
    rows
};

const FULL_LINE_WEIGHT: u64 = 1 << 32;

/// Row `k - 1` has a line's weight for each number of set bits: `(ones / 512)^k`, plus 2^-32 for
/// each set bit. The second term covers a probe with the same 32-bit pattern as a stored key.
static LINE_WEIGHTS: [[u64; 513]; MAX_PROBE_BITS as usize] = {
    let mut rows = [[0; 513]; MAX_PROBE_BITS as usize];
    let mut cell = 0;
    while cell < rows.len() * 513 {
        let (k, ones) = (cell / 513 + 1, cell % 513);
        let passes = (ones as u128).pow(k as u32) * FULL_LINE_WEIGHT as u128;
        rows[k - 1][ones] = (passes >> (9 * k)) as u64 + ones as u64;
        cell += 1;
    }
    rows
};

impl Geometry {
    /// Rounds `bits` to what the layout can use.
    pub fn new(layout: Layout, bits: u64, probes: u8, probe_bits: u8) -> Self {
        let bits = match layout {
            Layout::Lines => bits.next_multiple_of(LINE_BITS),
            Layout::Standard => bits,
            Layout::Partitioned => bits - bits % u64::from(probes),
        };
        Self { layout, bits, probes, probe_bits }
    }

    /// Sets exactly `shape.hashes` bits a key, in as few probes as the layout allows.
    pub fn of_shape(layout: Layout, shape: Shape) -> Self {
        let hashes = shape.hashes as u8;
        let widest = if layout == Layout::Lines { MAX_PROBE_BITS } else { 1 };
        let probe_bits = (2..=widest).rfind(|&bits| hashes.is_multiple_of(bits)).unwrap_or(1);
        Self::new(layout, shape.bits, hashes / probe_bits, probe_bits)
    }

    pub fn is_valid(&self) -> bool {
        let (unit_bits, widest) = match self.layout {
            Layout::Lines => (LINE_BITS, MAX_PROBE_BITS),
            Layout::Standard => (1, 1),
            Layout::Partitioned => (self.probes.into(), 1),
        };
        (1..=MAX_HASHES).contains(&self.probes.into())
            && (1..=widest).contains(&self.probe_bits)
            && self.bits > 0
            && self.bits.is_multiple_of(unit_bits)
    }

    #[inline(always)]
    pub fn line_count(&self) -> u64 {
        self.bits.div_ceil(LINE_BITS)
    }

    #[inline(always)]
    pub(super) fn locator(&self) -> Locator {
        if self.layout == Layout::Partitioned {
            let slice_bits = self.bits / u64::from(self.probes);
            Locator { range_bits: slice_bits, stride_bits: slice_bits }
        } else {
            Locator { range_bits: self.bits, stride_bits: 0 }
        }
    }

    #[inline(always)]
    pub fn multipliers(&self) -> &'static [u32; 8] {
        &LANES[usize::from(self.probe_bits - 1) % 8]
    }

    /// What a line with `ones` set bits adds to the layer's weight.
    #[inline(always)]
    pub fn line_weight(&self, ones: usize) -> u64 {
        match self.layout {
            Layout::Lines => LINE_WEIGHTS[usize::from(self.probe_bits - 1) % 8][ones],
            Layout::Standard | Layout::Partitioned => ones as u64,
        }
    }

    /// The most that one key can add to the weight.
    #[inline(always)]
    pub fn max_key_weight(&self) -> u64 {
        let full = LINE_BITS as usize;
        let step = self.line_weight(full) - self.line_weight(full - usize::from(self.probe_bits));
        // Rounding down may have made the last step smaller by one than an earlier one.
        u64::from(self.probes) * (step + 1)
    }

    /// For [`Layout::Partitioned`] this is an upper bound, reached when the slices are equally full.
    pub fn rate(&self, weight: u128) -> f64 {
        libm::pow((weight as f64 / self.full_weight()).min(1.0), self.probes.into())
    }

    /// The greatest weight at which the rate is within `prob`.
    pub fn weight_limit(&self, prob: f64) -> u128 {
        (self.full_weight() * self.probe_prob(prob)) as u128
    }

    /// How often one probe may pass if all of them together may pass with `prob`.
    pub fn probe_prob(&self, prob: f64) -> f64 {
        // The margin covers rounding errors, here and in the sum over layers.
        libm::pow(prob, 1.0 / f64::from(self.probes)) * (1.0 - 1e-12)
    }

    fn full_weight(&self) -> f64 {
        match self.layout {
            Layout::Lines => self.line_count() as f64 * FULL_LINE_WEIGHT as f64,
            Layout::Standard | Layout::Partitioned => self.bits as f64,
        }
    }
}

/// Computes the positions of probes, by one formula for all layouts.
#[derive(Clone, Copy)]
pub(super) struct Locator {
    range_bits: u64,
    stride_bits: u64,
}

/// Where a probe falls.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub line: usize,
    /// Picks the bits of the line in [`Layout::Lines`].
    pub pattern: u32,
    /// The bit of the line in the other layouts.
    pub bit: u32,
}

impl Locator {
    #[inline(always)]
    pub fn position(self, digest: Digest, probe: u8) -> Position {
        let value = digest.probe(probe.into());
        let index = u64::from(probe) * self.stride_bits + scale(value, self.range_bits);
        let (line, bit) = ((index / LINE_BITS) as usize, (index % LINE_BITS) as u32);
        Position { line, pattern: value as u32, bit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Hasher, cpu};

    /// Whether `counts` could come from an even spread, by chi-squared within five deviations.
    fn is_even(counts: &[u32]) -> bool {
        let cells = counts.len() as f64;
        let mean = f64::from(counts.iter().sum::<u32>()) / cells;
        let chi_squared: f64 = counts.iter().map(|&n| (f64::from(n) - mean).powi(2) / mean).sum();
        (chi_squared - cells).abs() < 5.0 * (2.0 * cells).sqrt()
    }

    #[test]
    fn positions_cover_a_huge_layer_evenly() {
        const BITS: u64 = 3 << 40;
        let hasher = Hasher::Xxh3 { seed: 0, secret: false };
        for layout in [Layout::Lines, Layout::Standard, Layout::Partitioned] {
            let geometry = Geometry::new(layout, BITS, 3, 1);
            let (mut coarse, mut fine) = ([0; 4096], [0; 4096]);
            for (key, probe) in (0..100_000_u64).flat_map(|key| [(key, 0), (key, 1), (key, 2)]) {
                let digest = hasher.digest(&key.to_le_bytes());
                let Position { line, pattern, mut bit } =
                    geometry.locator().position(digest, probe);
                if layout == Layout::Lines {
                    bit = cpu::bit_of(pattern, MULTIPLIERS[0]) as u32;
                }
                let position = line as u64 * LINE_BITS + u64::from(bit);
                coarse[(position / (BITS / 4096)) as usize] += 1;
                fine[(position % 4096) as usize] += 1;
            }
            assert!(is_even(&coarse) && is_even(&fine), "{layout:?}");
        }
    }

    #[test]
    fn halving_a_layer_joins_neighbours() {
        let hasher = Hasher::Xxh3 { seed: 0, secret: false };
        let [whole, half] = [48, 24].map(|lines| Geometry::new(Layout::Lines, lines * 512, 2, 7));
        for key in 0..=u8::MAX {
            let digest = hasher.digest(&[key]);
            let [before, after] = [whole, half].map(|each| each.locator().position(digest, 1));
            assert_eq!((after.line, after.pattern), (before.line / 2, before.pattern));
        }
    }
}
