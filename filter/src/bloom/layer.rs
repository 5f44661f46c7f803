//! One Bloom layer: its bits, and the running counts from which its rate follows.

use serde::{Deserialize, Serialize};

use super::geometry::{Geometry, Locator, Position};
use crate::cpu::{self, Cpu};
use crate::lines::{Line, Lines};
use crate::{Budget, Digest, Layout, NoMemory};

/// How many lines are prefetched back to back. Prefetches that miss the TLB overlap each other only
/// if they are close together, and a much longer burst would not overlap other work.
pub(super) const BURST_LINES: usize = 16;

/// The stored description of a layer. Its other counts are recomputed from the bits on loading.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LayerMetadata {
    pub geometry: Geometry,
    pub capacity: u64,
    /// Its part of the filter's `prob`.
    pub share: f64,
    pub size: u64,
}

pub(crate) struct Layer {
    pub metadata: LayerMetadata,
    pub lines: Lines,
    /// The number of set bits.
    pub(super) ones: u64,
    /// Proportional to the chance that one probe passes; see `geometry.rs`.
    weight: u128,
    /// The weight at which the rate reaches the share.
    weight_limit: u128,
}

impl Layer {
    pub(super) fn new(metadata: LayerMetadata, budget: &Budget) -> Result<Self, NoMemory> {
        let LayerMetadata { geometry, share, .. } = metadata;
        let lines = Lines::zeroed(geometry.line_count(), budget)?;
        Ok(Self { metadata, lines, ones: 0, weight: 0, weight_limit: geometry.weight_limit(share) })
    }

    pub(super) fn restore(metadata: LayerMetadata, lines: Lines) -> Self {
        let geometry = metadata.geometry;
        let (mut ones, mut weight) = (0, 0);
        Cpu::run(
            #[inline(always)]
            |_| {
                for line in lines.iter() {
                    ones += line.ones() as u64;
                    weight += u128::from(geometry.line_weight(line.ones()));
                }
            },
        );
        Self { metadata, lines, ones, weight, weight_limit: geometry.weight_limit(metadata.share) }
    }

    #[inline(always)]
    pub(super) fn view(&self) -> LayerView<'_> {
        let geometry = &self.metadata.geometry;
        let multipliers = (geometry.layout == Layout::Lines).then(|| geometry.multipliers());
        let locator = geometry.locator();
        LayerView { lines: &self.lines, locator, multipliers, probes: geometry.probes }
    }

    /// What the filter's fingerprint covers.
    #[inline(always)]
    pub(super) fn counts(&self) -> [u64; 7] {
        let LayerMetadata { geometry, capacity, share, size } = self.metadata;
        let probes = u64::from(geometry.probes) << 8 | u64::from(geometry.probe_bits);
        [geometry.bits, probes, capacity, share.to_bits(), size, self.ones, self.weight as u64]
    }

    pub fn rate(&self) -> f64 {
        self.metadata.geometry.rate(self.weight)
    }

    /// Whether one more key leaves the layer within both its capacity and its share.
    #[inline(always)]
    pub fn has_room_for(&self, digest: Digest) -> bool {
        self.has_room_for_any(self.metadata.geometry.max_key_weight())
            || self.metadata.size < self.metadata.capacity
                && self.weight_with(digest) <= self.weight_limit
    }

    #[inline(always)]
    fn has_room_for_any(&self, max_key_weight: u64) -> bool {
        self.metadata.size < self.metadata.capacity
            && self.weight + u128::from(max_key_weight) <= self.weight_limit
    }

    /// Adds the digests that are not marked `is_present`, and marks those that were here already.
    /// Stops where there might be no room, and returns how many it has dealt with.
    #[inline(always)]
    pub fn insert_while_room(
        &mut self,
        cpu: Cpu,
        digests: &[Digest],
        is_present: &mut [bool],
    ) -> usize {
        let geometry = self.metadata.geometry;
        let count = digests.len().min(self.sure_room() as usize);
        let (locator, mut added) = (geometry.locator(), Added::default());
        let burst_keys = (BURST_LINES / usize::from(geometry.probes)).max(1);
        let mut ahead = digests[..count].chunks(burst_keys);
        let bursts = ahead.clone().zip(is_present.chunks_mut(burst_keys));
        self.view().prefetch_burst(ahead.next().unwrap_or_default());
        for (burst, is_present) in bursts {
            self.view().prefetch_burst(ahead.next().unwrap_or_default());
            for (&digest, is_present) in burst.iter().zip(is_present) {
                *is_present = *is_present
                    || !added.set_probes(cpu, &geometry, locator, &mut self.lines, digest);
            }
        }
        self.count(added);
        count
    }

    #[inline(always)]
    pub fn insert(&mut self, cpu: Cpu, digest: Digest) {
        let (geometry, mut added) = (self.metadata.geometry, Added::default());
        added.set_probes(cpu, &geometry, geometry.locator(), &mut self.lines, digest);
        self.count(added);
    }

    /// How many more keys fit, whatever they are.
    #[inline(always)]
    fn sure_room(&self) -> u64 {
        let LayerMetadata { geometry, capacity, size, .. } = self.metadata;
        let weight = self.weight_limit.saturating_sub(self.weight).min(u64::MAX.into()) as u64;
        capacity.saturating_sub(size).min(weight / geometry.max_key_weight())
    }

    #[inline(always)]
    fn count(&mut self, Added { keys, ones, weight }: Added) {
        self.metadata.size += keys;
        self.ones += ones;
        self.weight += u128::from(weight);
    }

    /// The weight that [`Self::insert`] would leave.
    #[cold]
    fn weight_with(&self, digest: Digest) -> u128 {
        let geometry = &self.metadata.geometry;
        let positions =
            (0..geometry.probes).map(|probe| geometry.locator().position(digest, probe));
        let mut weight = self.weight;
        for (probe, position) in positions.clone().enumerate() {
            let mut line = self.lines[position.line];
            for earlier in
                positions.clone().take(probe).filter(|earlier| earlier.line == position.line)
            {
                set_probe(Cpu::PORTABLE, geometry, &mut line, earlier);
            }
            let (before, after) = set_probe(Cpu::PORTABLE, geometry, &mut line, position);
            weight += u128::from(geometry.line_weight(after) - geometry.line_weight(before));
        }
        weight
    }
}

/// What some keys have added to a layer's counts. Apart from the layer, they stay in registers.
#[derive(Default)]
struct Added {
    keys: u64,
    ones: u64,
    weight: u64,
}

impl Added {
    /// Returns whether any bit was clear.
    #[inline(always)]
    fn set_probes(
        &mut self,
        cpu: Cpu,
        geometry: &Geometry,
        locator: Locator,
        lines: &mut Lines,
        digest: Digest,
    ) -> bool {
        let ones_before = self.ones;
        for probe in 0..geometry.probes {
            let position = locator.position(digest, probe);
            let (before, after) = set_probe(cpu, geometry, lines.line_mut(position.line), position);
            self.ones += (after - before) as u64;
            self.weight += geometry.line_weight(after) - geometry.line_weight(before);
        }
        self.keys += u64::from(self.ones > ones_before);
        self.ones > ones_before
    }
}

/// Sets one probe's bits in its line. Returns the line's ones before and after.
#[inline(always)]
fn set_probe(cpu: Cpu, geometry: &Geometry, line: &mut Line, position: Position) -> (usize, usize) {
    if geometry.layout == Layout::Lines {
        cpu.set_bits(line, position.pattern, geometry.multipliers())
    } else {
        // In these layouts the weight is the number of set bits, so only the difference matters.
        (0, line.set_bit(position.bit as usize).into())
    }
}

/// The fields that a check reads, copied out of a layer so that a loop can keep them in registers.
#[derive(Clone, Copy)]
pub(super) struct LayerView<'a> {
    lines: &'a [Line],
    locator: Locator,
    /// Only in [`Layout::Lines`].
    multipliers: Option<&'static [u32; 8]>,
    pub probes: u8,
}

impl LayerView<'_> {
    #[inline(always)]
    pub fn position(&self, digest: Digest, probe: u8) -> Position {
        self.locator.position(digest, probe)
    }

    #[inline(always)]
    pub fn prefetch(&self, digest: Digest, probe: u8) -> Position {
        let position = self.locator.position(digest, probe);
        cpu::prefetch(self.lines, position.line);
        position
    }

    #[inline(always)]
    pub fn prefetch_burst(&self, digests: &[Digest]) {
        for probe in 0..self.probes {
            for &digest in digests {
                self.prefetch(digest, probe);
            }
        }
    }

    #[inline(always)]
    pub fn passes(&self, cpu: Cpu, position: Position) -> bool {
        let line = &self.lines[position.line];
        match self.multipliers {
            Some(multipliers) => cpu.has_bits(line, position.pattern, multipliers),
            None => line.bit(position.bit as usize),
        }
    }

    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, digest: Digest) -> bool {
        for probe in 0..self.probes {
            if !self.passes(cpu, self.locator.position(digest, probe)) {
                return false;
            }
        }
        true
    }
}
