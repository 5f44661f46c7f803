//! Sets the bits of keys in a layer, and keeps its counts.
//!
//! Many keys are taken a burst at a time, in short passes whose steps do not wait for each other.
//! A burst's lines are prefetched while the burst before it is being set.

use std::ops::Range;

use super::geometry::{Geometry, Position};
use super::layer::Layer;
use crate::cpu::{self, Cpu, LineBits};
use crate::lines::{Line, Lines};
use crate::{Digest, Layout, MAX_HASHES};

/// Half of these have been prefetched already, while their keys were being hashed.
const BURST_PROBES: usize = 32;
/// A burst has at least one key.
const MAX_PROBES: usize = MAX_HASHES as usize;

/// A line's ones before and after a probe's bits were set. In the layouts whose weight is the number
/// of set bits, only the difference is right.
type Ones = [u32; 2];

/// The probes of some keys, in order.
struct Burst {
    len: usize,
    lines: [usize; MAX_PROBES],
    /// The pattern in [`Layout::Lines`], and otherwise the bit.
    picks: [u32; MAX_PROBES],
}

/// What some keys have added to a layer's counts. Apart from the layer, they stay in registers.
#[derive(Default)]
struct Added {
    keys: u64,
    ones: u64,
    weight: u64,
}

impl Layer {
    /// Adds the digests that are not marked `is_present`, and marks those that were here already.
    /// Stops where there might be no room, and returns how many it has dealt with.
    #[inline(always)]
    pub fn insert_while_room(
        &mut self,
        cpu: Cpu,
        digests: &[Digest],
        is_present: &mut [bool],
    ) -> usize {
        let (geometry, count) =
            (self.metadata.geometry, digests.len().min(self.sure_room() as usize));
        let (probes, mut added) = (usize::from(geometry.probes), Added::default());
        let burst_keys = (BURST_PROBES / probes).max(1);
        let (mut burst, mut next) = (&mut Burst::new(), &mut Burst::new());
        let (mut bits, mut ones) = ([LineBits::default(); _], [Ones::default(); _]);
        let mut keys: Range<usize> = 0..0;
        while keys.start < count {
            let next_keys = keys.end..count.min(keys.end + burst_keys);
            next.locate(&geometry, &digests[next_keys.clone()], &is_present[next_keys.clone()]);
            next.lines[..next.len].iter().for_each(|&line| cpu::prefetch(&self.lines, line));
            burst.set(cpu, &geometry, &mut self.lines, &mut bits, &mut ones);
            let mut of_each_key = ones.chunks_exact(probes);
            for is_present in is_present[keys].iter_mut().filter(|is_present| !**is_present) {
                *is_present = !added.count_key(&geometry, of_each_key.next().unwrap_or_default());
            }
            (keys, burst, next) = (next_keys, next, burst);
        }
        self.count(added);
        count
    }

    #[inline(always)]
    pub fn insert(&mut self, cpu: Cpu, digest: Digest) {
        let (geometry, mut added) = (self.metadata.geometry, Added::default());
        for probe in 0..geometry.probes {
            let position = geometry.locator().position(digest, probe);
            let line = self.lines.line_mut(position.line);
            added.count_probe(&geometry, set_probe(cpu, &geometry, line, position));
        }
        added.keys = (added.ones > 0).into();
        self.count(added);
    }

    /// Whether one more key leaves the layer within both its capacity and its share.
    #[inline(always)]
    pub fn has_room_for(&self, digest: Digest) -> bool {
        let most_weight = self.weight + u128::from(self.metadata.geometry.max_key_weight());
        self.metadata.size < self.metadata.capacity
            && (most_weight <= self.weight_limit || self.weight_with(digest) <= self.weight_limit)
    }

    /// How many more keys fit, whatever they are.
    #[inline(always)]
    fn sure_room(&self) -> u64 {
        let weight = self.weight_limit.saturating_sub(self.weight).min(u64::MAX.into()) as u64;
        let by_weight = weight / self.metadata.geometry.max_key_weight();
        self.metadata.capacity.saturating_sub(self.metadata.size).min(by_weight)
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
        let (geometry, mut added) = (&self.metadata.geometry, Added::default());
        let positions =
            (0..geometry.probes).map(|probe| geometry.locator().position(digest, probe));
        for (probe, position) in positions.clone().enumerate() {
            let mut line = self.lines[position.line];
            for earlier in positions.clone().take(probe).filter(|it| it.line == position.line) {
                set_probe(Cpu::PORTABLE, geometry, &mut line, earlier);
            }
            added.count_probe(geometry, set_probe(Cpu::PORTABLE, geometry, &mut line, position));
        }
        self.weight + u128::from(added.weight)
    }
}

impl Burst {
    #[inline(always)]
    fn new() -> Self {
        Self { len: 0, lines: [0; _], picks: [0; _] }
    }

    #[inline(always)]
    fn locate(&mut self, geometry: &Geometry, digests: &[Digest], is_present: &[bool]) {
        let (locator, mut len) = (geometry.locator(), 0);
        for (&digest, _) in digests.iter().zip(is_present).filter(|(_, is_present)| !**is_present) {
            for probe in 0..geometry.probes {
                let Position { line, pattern, bit } = locator.position(digest, probe);
                let pick = if geometry.layout == Layout::Lines { pattern } else { bit };
                (self.lines[len % MAX_PROBES], self.picks[len % MAX_PROBES]) = (line, pick);
                len += 1;
            }
        }
        self.len = len;
    }

    /// [`set_probe`] for each probe. `bits` is scratch space.
    #[inline(always)]
    fn set(
        &self,
        cpu: Cpu,
        geometry: &Geometry,
        lines: &mut Lines,
        bits: &mut [LineBits; MAX_PROBES],
        ones: &mut [Ones; MAX_PROBES],
    ) {
        let (indexes, picks) = (&self.lines[..self.len], &self.picks[..self.len]);
        if geometry.layout != Layout::Lines {
            return lines
                .write_each(indexes, |probe, line| ones[probe] = set_bit(line, picks[probe]));
        }
        for (bits, &pattern) in bits.iter_mut().zip(picks) {
            // The compiler would otherwise work on eight probes at once, and transpose the results.
            *bits = LineBits::new(std::hint::black_box(pattern), geometry.multipliers());
        }
        lines.write_each(
            indexes,
            #[inline(always)]
            |probe, line| ones[probe] = cpu.set_bits(line, &bits[probe]),
        );
    }
}

impl Added {
    /// Counts one key by its probes. Returns whether any of its bits was clear.
    #[inline(always)]
    fn count_key(&mut self, geometry: &Geometry, probes: &[Ones]) -> bool {
        let ones_before = self.ones;
        for &ones in probes {
            self.count_probe(geometry, ones);
        }
        self.keys += u64::from(self.ones > ones_before);
        self.ones > ones_before
    }

    #[inline(always)]
    fn count_probe(&mut self, geometry: &Geometry, [before, after]: Ones) {
        self.ones += u64::from(after - before);
        self.weight += geometry.line_weight(after as usize) - geometry.line_weight(before as usize);
    }
}

#[inline(always)]
fn set_probe(cpu: Cpu, geometry: &Geometry, line: &mut Line, position: Position) -> Ones {
    match geometry.layout {
        Layout::Lines => {
            cpu.set_bits(line, &LineBits::new(position.pattern, geometry.multipliers()))
        }
        Layout::Standard | Layout::Partitioned => set_bit(line, position.bit),
    }
}

#[inline(always)]
fn set_bit(line: &mut Line, bit: u32) -> Ones {
    [0, line.set_bit(bit as usize).into()]
}
