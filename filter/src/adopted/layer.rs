//! One foreign layer: its bytes as bloomd or RedisBloom wrote them, and its rate.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::ForeignHash;
use crate::MAX_CAPACITY;
use crate::lines::{LINE_BITS, LINE_BYTES, Lines};

/// More hashes than even the smallest `f64` error rate needs.
const MAX_HASHES: u32 = 2048;
const MAX_BYTES: u64 = 1 << 48;
/// The rate of a RedisBloom layer this small depends on the patterns of its few keys, so it is
/// sampled.
const MAX_SAMPLED_BITS: u64 = 256;
const MAX_TRIALS: u32 = 1 << 14;
const ENOUGH_HITS: u32 = 1 << 10;

/// The shape of a layer that bloomd or RedisBloom made. Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignLayer {
    /// The length of its bits.
    pub bytes: u64,
    /// The bits among which one hash chooses: a slice in bloomd, and all in RedisBloom.
    pub modulus: u64,
    /// Bits that each key sets.
    pub hashes: u32,
    /// The keys that it was made for.
    pub capacity: u64,
    /// The keys that it holds.
    pub size: u64,
}

pub(crate) struct Layer {
    pub metadata: ForeignLayer,
    pub lines: Lines,
    pub ones: u64,
    pub rate: f64,
}

impl ForeignLayer {
    pub(super) fn check(&self, hash: ForeignHash) -> Result<(), &'static str> {
        let used_bits = self.modulus.saturating_mul(self.slices(hash));
        if !(1..=MAX_BYTES).contains(&self.bytes)
            || !(1..=MAX_HASHES).contains(&self.hashes)
            || !(1..=self.bytes * 8).contains(&used_bits)
        {
            return Err("a layer has an impossible geometry");
        }
        if self.capacity > MAX_CAPACITY || self.size > used_bits {
            return Err("a layer has more keys than bits");
        }
        Ok(())
    }

    pub(crate) fn line_count(&self) -> u64 {
        self.bytes.div_ceil(LINE_BYTES)
    }

    pub(crate) fn slices(&self, hash: ForeignHash) -> u64 {
        if hash == ForeignHash::Bloomd { self.hashes.into() } else { 1 }
    }
}

impl Layer {
    pub fn new(hash: ForeignHash, metadata: ForeignLayer, lines: Lines) -> Self {
        let mut layer = Self { metadata, lines, ones: 0, rate: 1.0 };
        let ForeignLayer { modulus, hashes, .. } = metadata;
        for slice in 0..metadata.slices(hash) {
            let ones = layer.ones_in(hash, slice * modulus..(slice + 1) * modulus);
            layer.ones += ones;
            layer.rate *= ones as f64 / modulus as f64;
        }
        layer.rate = match (hash, layer.rate) {
            (ForeignHash::Bloomd, product) => product,
            (_, fill) if fill > 0.0 && modulus <= MAX_SAMPLED_BITS => layer.sampled_rate(hash),
            (_, fill) => {
                libm::pow(fill, hashes.into()) + double_hashing_rate(hash, &metadata) * fill
            }
        };
        layer
    }

    /// Bits are numbered as in the program that made the layer.
    #[inline(always)]
    pub fn bit(&self, hash: ForeignHash, index: u64) -> bool {
        let index = if hash == ForeignHash::Bloomd { index ^ 7 } else { index };
        self.lines[(index / LINE_BITS) as usize].bit((index % LINE_BITS) as usize)
    }

    /// Estimates the rate from a fixed series of hashes, and adds three standard deviations.
    fn sampled_rate(&self, hash: ForeignHash) -> f64 {
        let shift = if hash == ForeignHash::Redis32 { 32 } else { 0 };
        // Leaving probes out can only raise the result.
        let probes = self.metadata.hashes.min(64).into();
        let (mut trials, mut hits) = (0_u32, 0_u32);
        while trials < MAX_TRIALS && hits < ENOUGH_HITS {
            let digest = xxh3_128(&trials.to_le_bytes());
            let hashes = [digest as u64 >> shift, (digest >> 64) as u64 >> shift, 0, 0];
            let is_set = |probe| self.bit(hash, hash.bit_index(&hashes, probe, &self.metadata));
            hits += u32::from((0..probes).all(is_set));
            trials += 1;
        }
        let hits = f64::from(hits);
        ((hits + 3.0 * hits.sqrt() + 3.0) / f64::from(trials)).min(1.0)
    }

    fn ones_in(&self, hash: ForeignHash, bits: Range<u64>) -> u64 {
        let whole_start = bits.start.next_multiple_of(LINE_BITS).min(bits.end);
        let whole_end = (bits.end - bits.end % LINE_BITS).max(whole_start);
        let whole =
            &self.lines[(whole_start / LINE_BITS) as usize..(whole_end / LINE_BITS) as usize];
        let edges = (bits.start..whole_start).chain(whole_end..bits.end);
        let in_edges = edges.filter(|&index| self.bit(hash, index)).count();
        (in_edges + whole.iter().map(|line| line.ones()).sum::<usize>()) as u64
    }
}

/// RedisBloom steps through a layer by the key's second hash. Some steps come back to the same few
/// bits or follow a stored key's, which adds this much, times the fill, to a layer's rate. Sums that
/// wrap at 64 bits break some of those patterns, and in a small layer one stored key can make many.
/// The factors are fitted, with a margin, to simulated layers.
fn double_hashing_rate(hash: ForeignHash, layer: &ForeignLayer) -> f64 {
    let wraps = hash == ForeignHash::Redis64 && !layer.modulus.is_power_of_two();
    let (hashes, bits) = (f64::from(layer.hashes), layer.modulus as f64);
    let factor = if wraps { (20.0 / hashes).min(2.0) } else { 4.0 };
    (factor + 64.0 * hashes / bits) / bits
}
