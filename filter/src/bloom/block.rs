//! Checks a block of digests against tables and then layers, one probe at a time.
//!
//! If keys were checked one by one, every probe would be an unpredictable branch, and prefetching
//! would have to fetch every line that a key might need. Here each pass tests one probe of all the
//! undecided keys, without branching, and prefetches only what the next pass reads.

use super::geometry::Position;
use super::layer::{Layer, LayerView};
use crate::Digest;
use crate::cpu::Cpu;
use crate::table::{Finder, Table};

/// How many lines are prefetched back to back. Prefetches that miss the TLB overlap each other only
/// if they are close together, and the processor drops those for which it has no free buffer.
const BURST_LINES: usize = 16;
/// Large enough that a pass takes longer than a cache miss, and small enough for the L1 cache.
pub(crate) const BLOCK_KEYS: usize = 128;
/// Keys are tested in groups. About half of a group pass a probe, which gives one burst of
/// prefetches.
const GROUP_KEYS: usize = 2 * BURST_LINES;

/// A layer of this size stays in the cache, so prefetching its lines costs more than it saves.
const CACHED_BYTES: u64 = 128 << 10;

/// A set of a block's keys, as a bit mask with a word for each group. Appending to a list instead
/// would make store addresses depend on the loaded lines, and where speculative store bypass is
/// turned off, every later load would wait for those stores.
pub(super) type KeyMask = [u32; BLOCK_KEYS / GROUP_KEYS];

pub(crate) struct KeyBlock {
    digests: [Digest; BLOCK_KEYS],
    /// The position of each key's next probe, in this layer or the next.
    positions: [Position; BLOCK_KEYS],
    /// Whether the positions are those of the first layer.
    is_prefetched: bool,
    len: usize,
}

/// Appends whether each digest is in any of `tables` or `layers`, which are tried in the order given.
#[inline(always)]
pub(crate) fn check<'a>(
    cpu: Cpu,
    tables: impl Iterator<Item = &'a Table> + Clone,
    layers: impl Iterator<Item = &'a Layer> + Clone,
    mut digests: impl Iterator<Item = Digest>,
    answers: &mut Vec<bool>,
) {
    let Some(first) = digests.next() else { return };
    let Some(second) = digests.next() else {
        return answers.push(check_one(cpu, tables, layers, first));
    };
    let mut block = KeyBlock::new([first, second]);
    let first_layer = layers.clone().next();
    loop {
        let mut tables = tables.clone();
        let found = if let Some(table) = tables.next() {
            let mut finder = Finder::new(cpu, table);
            block.fill_in_bursts(
                &mut digests,
                #[inline(always)]
                |digests, _, _| finder.start(digests),
            );
            let found = finder.finish(block.digests());
            tables.fold(found, |found, table| found | table.find(cpu, block.digests()))
        } else {
            block.fill(&mut digests, first_layer);
            0
        };
        let start = answers.len();
        answers.resize(start + block.len, false);
        block.check_layers(&mut layers.clone(), bytemuck::cast(found), &mut answers[start..]);
        block.clear();
        let Some(next) = digests.next() else { return };
        (block.digests[0], block.len) = (next, 1);
    }
}

/// Fetches every line that might be needed, so that there is only one wait for memory.
#[inline(always)]
fn check_one<'a>(
    cpu: Cpu,
    tables: impl Iterator<Item = &'a Table> + Clone,
    layers: impl Iterator<Item = &'a Layer> + Clone,
    digest: Digest,
) -> bool {
    for table in tables.clone() {
        table.prefetch(digest);
    }
    for layer in layers.clone() {
        layer.view().prefetch_all(digest);
    }
    for table in tables {
        if table.contains(cpu, digest) {
            return true;
        }
    }
    for layer in layers {
        if layer.view().contains(cpu, digest) {
            return true;
        }
    }
    false
}

impl KeyBlock {
    /// A block starts with two digests. For one alone, setting it up would cost more than the check.
    #[inline(always)]
    pub fn new(first: [Digest; 2]) -> Self {
        let mut digests = [Digest::default(); BLOCK_KEYS];
        digests[..2].copy_from_slice(&first);
        Self { digests, positions: [Position::default(); BLOCK_KEYS], is_prefetched: false, len: 2 }
    }

    #[inline(always)]
    pub fn digests(&self) -> &[Digest] {
        &self.digests[..self.len]
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Reads digests until the block is full, and prefetches their first probe of `first_layer`.
    /// Returns false if the block is empty.
    #[inline(always)]
    pub fn fill(
        &mut self,
        more: &mut impl Iterator<Item = Digest>,
        first_layer: Option<&Layer>,
    ) -> bool {
        let first_layer = first_layer.map(Layer::view);
        self.is_prefetched = true;
        self.fill_in_bursts(
            more,
            #[inline(always)]
            |digests, positions, start| {
                if let Some(first_layer) = first_layer {
                    for (position, &digest) in positions[start..].iter_mut().zip(&digests[start..])
                    {
                        *position = first_layer.prefetch(digest, 0);
                    }
                }
            },
        );
        self.len > 0
    }

    /// Gives `on_burst` the digests so far, their positions, and the index of the first new one.
    #[inline(always)]
    fn fill_in_bursts(
        &mut self,
        more: &mut impl Iterator<Item = Digest>,
        mut on_burst: impl FnMut(&[Digest], &mut [Position], usize),
    ) {
        let mut len = self.len;
        for start in (0..BLOCK_KEYS).step_by(BURST_LINES) {
            let end = start + BURST_LINES;
            while len < end
                && let Some(digest) = more.next()
            {
                self.digests[len] = digest;
                len += 1;
            }
            on_burst(&self.digests[..len], &mut self.positions, start);
            if len < end {
                break;
            }
        }
        self.len = len;
    }

    #[inline(always)]
    fn all_but(&self, keys: KeyMask) -> KeyMask {
        std::array::from_fn(|group| {
            !u32::MAX.unbounded_shl(self.len.saturating_sub(group * GROUP_KEYS) as u32)
                & !keys[group]
        })
    }

    /// Sets `found` to whether each digest is among `known` or in any of `layers`. If [`Self::fill`]
    /// prefetched probes, they must be those of the first of them.
    pub fn check_layers(
        &mut self,
        layers: &mut dyn Iterator<Item = &Layer>,
        known: KeyMask,
        found: &mut [bool],
    ) {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let mut pending = self.all_but(known);
                let mut next = layers.next();
                if !self.is_prefetched {
                    while let Some(layer) = next.filter(|it| it.lines.size_bytes() <= CACHED_BYTES)
                    {
                        pending = self.not_in_small_layer(cpu, layer.view(), pending);
                        next = layers.next();
                    }
                    if let Some(layer) = next {
                        self.prefetch_first_probes(layer.view(), pending);
                    }
                }
                let mut next = next.map(Layer::view);
                while let Some(layer) = next {
                    next = layers.next().map(Layer::view);
                    let passed = self.check_layer(cpu, layer, next, pending);
                    pending = std::array::from_fn(|group| pending[group] & !passed[group]);
                }
                for (found, word) in found.chunks_mut(GROUP_KEYS).zip(pending) {
                    for (index, found) in found.iter_mut().enumerate() {
                        *found = word >> index & 1 == 0;
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn not_in_small_layer(&self, cpu: Cpu, layer: LayerView, mut keys: KeyMask) -> KeyMask {
        for (word, digests) in keys.iter_mut().zip(self.digests.as_chunks::<GROUP_KEYS>().0) {
            let mut passed = 0;
            for index in ones(*word) {
                passed |= u32::from(layer.passes(cpu, layer.position(digests[index], 0))) << index;
            }
            for index in ones(passed) {
                *word &= !(u32::from(layer.contains(cpu, digests[index])) << index);
            }
        }
        keys
    }

    #[inline(always)]
    fn prefetch_first_probes(&mut self, layer: LayerView, keys: KeyMask) {
        for (group, word) in keys.into_iter().enumerate() {
            for index in ones(word).map(|index| group * GROUP_KEYS + index) {
                self.positions[index] = layer.prefetch(self.digests[index], 0);
            }
        }
    }

    /// Returns those of `keys` that are in `layer`, and prefetches the others' first probe of
    /// `next`.
    #[inline(always)]
    fn check_layer(
        &mut self,
        cpu: Cpu,
        layer: LayerView,
        next: Option<LayerView>,
        mut keys: KeyMask,
    ) -> KeyMask {
        let (digests, _) = self.digests.as_chunks::<GROUP_KEYS>();
        let (positions, _) = self.positions.as_chunks_mut::<GROUP_KEYS>();
        for probe in 0..layer.probes {
            for ((word, digests), positions) in keys.iter_mut().zip(digests).zip(&mut *positions) {
                let (tested, mut passed) = (*word, 0);
                for index in ones(tested) {
                    passed |= u32::from(layer.passes(cpu, positions[index])) << index;
                }
                *word = passed;
                if probe + 1 < layer.probes {
                    for index in ones(passed) {
                        positions[index] = layer.prefetch(digests[index], probe + 1);
                    }
                }
                if let Some(next) = next {
                    for index in ones(tested & !passed) {
                        positions[index] = next.prefetch(digests[index], 0);
                    }
                }
            }
        }
        keys
    }
}

/// The indexes of a word's set bits.
#[inline(always)]
fn ones(mut word: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = std::num::NonZero::new(word)?.trailing_zeros();
        word &= word - 1;
        Some(index as usize)
    })
}
