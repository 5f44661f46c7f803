//! One Bloom layer: its bits, and a running account of its rate.

use serde::{Deserialize, Serialize};

use super::geometry::Geometry;
use crate::cpu::{self, Cpu};
use crate::lines::{LINE_BITS, Line, Lines};
use crate::{Budget, Digest, Layout, NoMemory};

/// What a file says about a layer. The rest is recounted from the bits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LayerMetadata {
    pub geometry: Geometry,
    pub capacity: u64,
    /// Its part of the filter's `prob`.
    pub share: f64,
    pub size: u64,
}

pub(crate) struct Layer {
    pub(super) metadata: LayerMetadata,
    pub(super) lines: Lines,
    pub(super) ones: u64,
    weight: u128,
    /// The weight at which the rate reaches the share.
    weight_limit: u128,
}

impl Layer {
    pub fn new(
        geometry: Geometry,
        capacity: u64,
        share: f64,
        budget: &Budget,
    ) -> Result<Self, NoMemory> {
        let lines = Lines::zeroed(geometry.line_count(), budget)?;
        let metadata = LayerMetadata { geometry, capacity, share, size: 0 };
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
    pub fn probes(&self) -> u8 {
        self.metadata.geometry.probes
    }

    pub fn rate(&self) -> f64 {
        self.metadata.geometry.rate(self.weight)
    }

    #[inline(always)]
    pub fn prefetch(&self, digest: Digest, probe: u8) {
        cpu::prefetch(&self.lines, self.line_index(digest, probe));
    }

    #[inline(always)]
    pub fn passes(&self, cpu: Cpu, digest: Digest, probe: u8) -> bool {
        let geometry = &self.metadata.geometry;
        if geometry.layout == Layout::Lines {
            let (index, pattern) = geometry.line_of(digest, probe);
            cpu.has_bits(&self.lines[index], pattern, geometry.multipliers())
        } else {
            let (index, bit) = geometry.bit_of(digest, probe);
            self.lines[index].bit(bit)
        }
    }

    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, digest: Digest) -> bool {
        for probe in 0..self.probes() {
            if !self.passes(cpu, digest, probe) {
                return false;
            }
        }
        true
    }

    /// Whether one more key leaves the layer within both its capacity and its share.
    #[inline(always)]
    pub fn has_room_for(&self, digest: Digest) -> bool {
        let geometry = &self.metadata.geometry;
        let greatest_step = u64::from(geometry.probes) * geometry.line_weight(LINE_BITS as usize);
        self.metadata.size < self.metadata.capacity
            && (self.weight + u128::from(greatest_step) <= self.weight_limit
                || self.weight_with(digest) <= self.weight_limit)
    }

    #[inline(always)]
    pub fn insert(&mut self, digest: Digest) {
        let geometry = self.metadata.geometry;
        for probe in 0..geometry.probes {
            let line = self.lines.line_mut(self.line_index(digest, probe));
            let (before, after) = set_probe(&geometry, line, digest, probe);
            self.ones += (after - before) as u64;
            self.weight += u128::from(geometry.line_weight(after) - geometry.line_weight(before));
        }
        self.metadata.size += 1;
    }

    /// The weight that [`Self::insert`] would leave.
    #[inline(always)]
    fn weight_with(&self, digest: Digest) -> u128 {
        let geometry = &self.metadata.geometry;
        let mut weight = self.weight;
        for probe in 0..geometry.probes {
            let index = self.line_index(digest, probe);
            let mut line = self.lines[index];
            for earlier in (0..probe).filter(|&earlier| self.line_index(digest, earlier) == index) {
                set_probe(geometry, &mut line, digest, earlier);
            }
            let (before, after) = set_probe(geometry, &mut line, digest, probe);
            weight += u128::from(geometry.line_weight(after) - geometry.line_weight(before));
        }
        weight
    }

    #[inline(always)]
    fn line_index(&self, digest: Digest, probe: u8) -> usize {
        let geometry = &self.metadata.geometry;
        match geometry.layout {
            Layout::Lines => geometry.line_of(digest, probe).0,
            Layout::Standard | Layout::Partitioned => geometry.bit_of(digest, probe).0,
        }
    }
}

/// Sets one probe's bits in its line. Returns the line's ones before and after.
#[inline(always)]
fn set_probe(geometry: &Geometry, line: &mut Line, digest: Digest, probe: u8) -> (usize, usize) {
    let before = line.ones();
    let mut after = before;
    if geometry.layout == Layout::Lines {
        let (_, pattern) = geometry.line_of(digest, probe);
        for &multiplier in &geometry.multipliers()[..geometry.probe_bits.into()] {
            after += usize::from(line.set_bit(cpu::bit_of(pattern, multiplier)));
        }
    } else {
        after += usize::from(line.set_bit(geometry.bit_of(digest, probe).1));
    }
    (before, after)
}
