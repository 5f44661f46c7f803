//! One layer of packed counters, and the running counts from which its rate follows.
//!
//! A probe picks a counter and an increment, uniformly. The layer's *weight* is the number of such
//! pairs that pass, so its rate is exactly `(weight / pairs)^hashes`.

use serde::{Deserialize, Serialize};

use super::counter::{Counter, INCREMENTS};
use crate::digest::scale;
use crate::lines::{LINE_BITS, Lines};
use crate::{Budget, Digest, MAX_CAPACITY, MAX_HASHES, NoMemory, Scheme, cpu, packed};

pub(super) const MAX_COUNTERS: u64 = 1 << 58;
/// New keys stop at this fraction of a layer's share. The rest is for repeats of the keys in it.
pub(super) const NEW_KEYS_FRACTION: f64 = 0.8;

/// The most keys that are checked together.
pub(super) const BLOCK_KEYS: usize = 128;
/// A counter is read this many probes after it was prefetched.
const AHEAD_PROBES: usize = 20;

/// The stored description of a layer. Its other counts are recomputed from the counters on loading.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LayerMetadata {
    pub scheme: Scheme,
    pub counters: u64,
    pub hashes: u8,
    pub capacity: u64,
    /// Its part of the filter's `prob`.
    pub share: f64,
    pub size: u64,
}

pub(super) struct Layer {
    pub metadata: LayerMetadata,
    pub lines: Lines,
    counter: &'static Counter,
    used_counters: u64,
    weight: u64,
    new_keys_weight_limit: u64,
    weight_limit: u64,
}

impl Layer {
    pub fn new(metadata: LayerMetadata, budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self::with_zero_counts(metadata, Lines::zeroed(metadata.line_count(), budget)?))
    }

    pub fn restore(metadata: LayerMetadata, lines: Lines) -> Self {
        let mut layer = Self::with_zero_counts(metadata, lines);
        for index in 0..metadata.counters {
            let value = layer.get(index);
            layer.used_counters += u64::from(value != 0);
            layer.weight += layer.counter.weight(value);
        }
        layer
    }

    fn with_zero_counts(metadata: LayerMetadata, lines: Lines) -> Self {
        let weight_at = |rate| {
            (libm::pow(rate, 1.0 / f64::from(metadata.hashes)) * metadata.pairs() as f64) as u64
        };
        Self {
            metadata,
            lines,
            counter: Counter::of(metadata.scheme),
            used_counters: 0,
            weight: 0,
            new_keys_weight_limit: weight_at(metadata.share * NEW_KEYS_FRACTION),
            weight_limit: weight_at(metadata.share),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, digest: Digest, max_probes: u8) {
        for (index, _) in self.probes(digest).take(max_probes.into()) {
            self.prefetch_counter(index);
        }
    }

    #[inline(always)]
    fn prefetch_counter(&self, index: u64) {
        cpu::prefetch(&self.lines, (index * u64::from(self.counter.bits) / LINE_BITS) as usize);
    }

    #[inline(always)]
    pub fn contains(&self, digest: Digest) -> bool {
        self.probes(digest)
            .all(|(index, increment_index)| self.counter.passes(self.get(index), increment_index))
    }

    /// Sets the answer of each digest that it contains. Each pass tests one probe of the keys that are
    /// still undecided, without a branch, so an absent key costs only the lines that rule it out.
    #[inline(always)]
    pub fn mark_present(&self, digests: &[Digest], answers: &mut [bool]) {
        let (mut keys, mut len) = ([0_u8; BLOCK_KEYS], 0);
        for (key, &answer) in (0..).zip(&*answers) {
            keys[len] = key;
            len += usize::from(!answer);
        }
        let mut probes = [(0, 0); BLOCK_KEYS];
        for probe in 0..self.metadata.hashes {
            for (place, &key) in probes.iter_mut().zip(&keys[..len]) {
                *place = probe_among(self.metadata.pairs(), digests[usize::from(key)], probe);
            }
            let tested = &probes[..std::mem::take(&mut len)];
            tested.iter().take(AHEAD_PROBES).for_each(|&(index, _)| self.prefetch_counter(index));
            for (place, &(index, increment_index)) in tested.iter().enumerate() {
                if let Some(&(index, _)) = tested.get(place + AHEAD_PROBES) {
                    self.prefetch_counter(index);
                }
                keys[len] = keys[place];
                len += usize::from(self.counter.passes(self.get(index), increment_index));
            }
        }
        keys[..len].iter().for_each(|&key| answers[usize::from(key)] = true);
    }

    /// An upper bound on the copies. Where all counters are saturated, that is the layer's size.
    pub fn count(&self, digest: Digest) -> u64 {
        let copies =
            |(index, increment_index)| self.counter.copies(self.get(index), increment_index);
        self.probes(digest).map(copies).fold(self.metadata.size.max(1), u64::min)
    }

    /// Whether the layer has room for a new key, whichever key it is.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.weight + u64::from(self.metadata.hashes) * INCREMENTS as u64
            <= self.new_keys_weight_limit
    }

    #[inline(always)]
    pub fn add(&mut self, digest: Digest) {
        for (index, increment_index) in self.probes(digest) {
            self.update(index, |counter, value| counter.with(value, increment_index));
        }
        self.metadata.size = self.metadata.size.saturating_add(1);
    }

    /// Adds a key, or returns false and changes nothing if the rate would pass the share.
    pub fn add_within_share(&mut self, digest: Digest) -> bool {
        let mut old_values = [0; MAX_HASHES as usize];
        for (old_value, (index, _)) in old_values.iter_mut().zip(self.probes(digest)) {
            *old_value = self.get(index);
        }
        let old_size = self.metadata.size;
        self.add(digest);
        let fits = self.weight <= self.weight_limit;
        if !fits {
            // Subtracting would not undo a saturation.
            for (old_value, (index, _)) in old_values.into_iter().zip(self.probes(digest)) {
                self.update(index, |_, _| old_value);
            }
            self.metadata.size = old_size;
        }
        fits
    }

    #[inline(always)]
    pub fn remove(&mut self, digest: Digest) {
        for (index, increment_index) in self.probes(digest) {
            self.update(index, |counter, value| counter.without(value, increment_index));
        }
        self.metadata.size = self.metadata.size.saturating_sub(1);
    }

    pub fn rate(&self) -> f64 {
        libm::pow(self.weight as f64 / self.metadata.pairs() as f64, self.metadata.hashes.into())
    }

    /// What the filter's fingerprint covers.
    #[inline(always)]
    pub fn counts(&self) -> [u64; 7] {
        let LayerMetadata { counters, hashes, capacity, share, size, .. } = self.metadata;
        [counters, hashes.into(), capacity, share.to_bits(), size, self.used_counters, self.weight]
    }

    pub fn used_counters(&self) -> u64 {
        self.used_counters
    }

    /// Each probe's counter, and the index of its increment.
    #[inline(always)]
    fn probes(&self, digest: Digest) -> impl Iterator<Item = (u64, usize)> + use<> {
        let pairs = self.metadata.pairs();
        (0..self.metadata.hashes).map(move |probe| probe_among(pairs, digest, probe))
    }

    #[inline(always)]
    pub fn get(&self, index: u64) -> u16 {
        packed::get_short(&self.lines, self.counter.bits, index)
    }

    #[inline(always)]
    fn update(&mut self, index: u64, change: impl FnOnce(&Counter, u16) -> u16) {
        let before = self.get(index);
        let after = change(self.counter, before);
        packed::flip_short(&mut self.lines, self.counter.bits, index, before ^ after);
        self.used_counters = self.used_counters + u64::from(after != 0) - u64::from(before != 0);
        self.weight = self.weight + self.counter.weight(after) - self.counter.weight(before);
    }
}

#[inline(always)]
fn probe_among(pairs: u64, digest: Digest, probe: u8) -> (u64, usize) {
    let pair = scale(digest.probe(probe.into()), pairs);
    (pair / INCREMENTS as u64, pair as usize % INCREMENTS)
}

impl LayerMetadata {
    /// Bounding the capacity by the counters also bounds the next layer's size.
    pub fn is_valid(&self) -> bool {
        self.counters <= MAX_COUNTERS
            && (1..=MAX_HASHES).contains(&self.hashes.into())
            && (1..=MAX_CAPACITY.min(self.pairs())).contains(&self.capacity)
            && self.share > 0.0
    }

    pub fn line_count(&self) -> u64 {
        packed::line_count(self.counters * u64::from(Counter::of(self.scheme).bits))
    }

    #[inline(always)]
    fn pairs(&self) -> u64 {
        self.counters * INCREMENTS as u64
    }
}
