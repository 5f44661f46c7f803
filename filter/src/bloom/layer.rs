//! One Bloom layer: its bits, and the running counts from which its rate follows.

use serde::{Deserialize, Serialize};

use super::geometry::{Geometry, Locator, Position};
use crate::cpu::{self, Cpu};
use crate::lines::{Line, Lines};
use crate::{Budget, Digest, Layout, NoMemory};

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
    pub(super) weight: u128,
    /// The weight at which the rate reaches the share.
    pub(super) weight_limit: u128,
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
    pub fn prefetch_all(&self, digest: Digest) {
        for probe in 0..self.probes {
            self.prefetch(digest, probe);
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
