//! The growing Bloom filter: a stack of layers, of which the newest takes the adds.
//!
//! The layers' shares sum to at most `prob`, and no layer takes a key that would lift its rate
//! above its share. That holds the ceiling whatever the keys are.

pub(crate) mod algebra;
pub(crate) mod block;
pub(crate) mod deniable;
mod geometry;
mod layer;
mod plan;
mod sizing;

use serde::{Deserialize, Serialize};

use self::block::{BLOCK_KEYS, KeyBlock};
#[cfg(feature = "formats")]
pub(crate) use self::geometry::Geometry;
pub(crate) use self::layer::{Layer, LayerMetadata};
pub(crate) use self::plan::{BloomPlan, StackSettings};
pub(crate) use self::sizing::prob_of_shape;
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::{next_capacity, next_share};
use crate::structure::{Context, Event, Outcome, Structure};
use crate::{Budget, Change, Digest, MAX_CAPACITY, Refusal, ReplayError, Settings, Summary};

/// Far more layers than any memory holds, since each is at least twice the last.
const MAX_LAYERS: usize = 1024;

pub(crate) struct Bloom {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BloomMetadata {
    pub layers: Vec<LayerMetadata>,
}

impl Bloom {
    pub fn new(
        plan: &BloomPlan,
        stack: &StackSettings,
        budget: &Budget,
    ) -> Result<Self, ReplayError> {
        let mut bloom = Self { layers: Vec::new() };
        bloom.push(plan, stack, budget)?;
        Ok(bloom)
    }

    /// Makes a layer, if the filter's file would be valid with it.
    pub fn push(
        &mut self,
        plan: &BloomPlan,
        stack: &StackSettings,
        budget: &Budget,
    ) -> Result<(), ReplayError> {
        let mut metadata = self.metadata();
        metadata.layers.push(plan.empty_layer());
        metadata.line_counts(stack).map_err(ReplayError::Diverged)?;
        let layer = Layer::new(plan.empty_layer(), budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }

    /// Sizes the layer after the newest.
    pub fn next_plan(&self, stack: &StackSettings) -> Result<BloomPlan, Refusal> {
        let share = next_share(stack.prob, self.layers.iter().map(|layer| layer.metadata.share));
        if stack.growth == 0 || share <= 0.0 || self.layers.len() == MAX_LAYERS {
            return Err(Refusal::Full);
        }
        let capacity = next_capacity(self.newest().metadata.capacity, stack.growth);
        Ok(BloomPlan::sized(stack.layout, capacity, share))
    }

    /// Adds a digest that the filter lacks, or returns false if the newest layer has no room.
    #[inline(always)]
    pub fn insert(&mut self, digest: Digest, context: &Context) -> bool {
        let fits = self.newest().has_room_for(digest) || context.may_overfill();
        if fits {
            let newest = self.layers.len() - 1;
            self.layers[newest].insert(context.cpu, digest);
        }
        fits
    }

    /// Adds a block's digests for as long as the newest layer has room for any key. Notes which of
    /// them were already present, and returns how many it handled.
    fn add_while_room(&mut self, block: &mut KeyBlock, was_present: &mut [bool]) -> usize {
        let Some((newest, closed)) = self.layers.split_last_mut() else { return 0 };
        block.check_layers(&mut closed.iter().rev(), was_present);
        Cpu::run(
            #[inline(always)]
            |cpu| newest.insert_while_room(cpu, block.digests(), was_present),
        )
    }

    #[inline(always)]
    fn newest(&self) -> &Layer {
        &self.layers[self.layers.len() - 1]
    }

    pub fn metadata(&self) -> BloomMetadata {
        BloomMetadata { layers: self.layers.iter().map(|layer| layer.metadata).collect() }
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }
}

/// The summary of any set of layers.
pub(crate) fn summarize<'a>(layers: impl Iterator<Item = &'a Layer>) -> Summary {
    let mut summary = Summary::default();
    let (mut ones, mut bits) = (0, 0);
    for layer in layers {
        summary.size += layer.metadata.size;
        summary.capacity += layer.metadata.capacity;
        summary.bytes += layer.lines.size_bytes();
        summary.layers += 1;
        // The layers' false positives are not independent, but the sum of their rates is a bound.
        summary.rate = (summary.rate + layer.rate()).min(1.0);
        ones += layer.ones;
        bits += layer.metadata.geometry.bits;
    }
    Summary { fill: ones as f64 / bits.max(1) as f64, ..summary }
}

impl Structure for Bloom {
    type Plan = BloomPlan;

    /// A new key writes all its lines in the newest layer. In older layers it usually fails the
    /// first probe, so only that line is fetched.
    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for layer in &self.layers {
            layer.view().prefetch(digest, 0);
        }
        let newest = self.newest().view();
        for probe in 1..newest.probes {
            newest.prefetch(digest, probe);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        for layer in self.layers.iter().rev() {
            if layer.view().contains(cpu, digest) {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        if context.change == Change::Remove {
            return Err(Refusal::NoRemoval);
        }
        let is_new = !self.contains(context.cpu, digest, context.now_ms);
        if is_new && !self.insert(digest, context) {
            return Ok(None);
        }
        Ok(Some(Outcome { answer: is_new, is_effect: is_new }))
    }

    fn plan_layer(&self, context: &Context) -> Result<BloomPlan, Refusal> {
        self.next_plan(&StackSettings::of(context.settings))
    }

    fn push_layer(&mut self, plan: &BloomPlan, context: &Context) -> Result<(), ReplayError> {
        self.push(plan, &StackSettings::of(context.settings), context.budget)
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        _now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        block::check(cpu, self.layers.iter().rev(), digests, answers);
    }

    #[inline(always)]
    fn apply_each(
        &mut self,
        context: &Context,
        mut digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Event<BloomPlan>),
    ) -> Result<(), Refusal> {
        let Some(first) = digests.next() else { return Ok(()) };
        let Some(second) = digests.next().filter(|_| context.change != Change::Remove) else {
            self.prefetch(first);
            return self.apply_one(context, first, &mut report);
        };
        let mut block = KeyBlock::new([first, second]);
        while block.fill(&mut digests, self.layers.iter().nth_back(1)) {
            self.require_prefaulted(context)?;
            let mut was_present = [false; BLOCK_KEYS];
            let done = self.add_while_room(&mut block, &mut was_present);
            let (added, rest) = block.digests().split_at(done);
            for (&digest, was_present) in added.iter().zip(was_present) {
                report(Event::Key(
                    digest,
                    Outcome { answer: !was_present, is_effect: !was_present },
                ));
            }
            // The layer is nearly full, so any of the remaining keys may need a new one.
            for &digest in rest {
                self.apply_one(context, digest, &mut report)?;
            }
            block.clear();
        }
        Ok(())
    }

    fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.metadata.size).sum()
    }

    fn summary(&self, _settings: &Settings, _now_ms: u64) -> Summary {
        summarize(self.layers.iter())
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for layer in &self.layers {
            checksum.add(layer.counts());
        }
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.layers.iter().map(|layer| &layer.lines)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.layers.iter_mut().map(|layer| &mut layer.lines)
    }
}

impl BloomMetadata {
    pub fn line_counts(&self, stack: &StackSettings) -> Result<Vec<u64>, &'static str> {
        if !(1..=MAX_LAYERS).contains(&self.layers.len()) {
            return Err("it has no layers or too many");
        }
        for layer in &self.layers {
            if !layer.geometry.is_valid() || layer.geometry.layout != stack.layout {
                return Err("a layer has an impossible geometry");
            }
            // Each new key sets a bit. Bounding counts by bits also bounds the next layer's size.
            if !(1..=layer.geometry.bits.min(MAX_CAPACITY)).contains(&layer.capacity)
                || layer.size > layer.geometry.bits
            {
                return Err("a layer has more keys than bits");
            }
        }
        let spent: f64 = self.layers.iter().map(|layer| layer.share).sum();
        if !(spent <= stack.prob && self.layers.iter().all(|layer| layer.share > 0.0)) {
            return Err("its layers' shares do not fit its prob");
        }
        Ok(self.layers.iter().map(|layer| layer.geometry.line_count()).collect())
    }

    pub fn restore(self, arrays: &mut impl Iterator<Item = Lines>) -> Bloom {
        let mut layers = Vec::with_capacity(self.layers.len());
        let parts = self.layers.into_iter().zip(arrays);
        layers.extend(parts.map(|(metadata, lines)| Layer::restore(metadata, lines)));
        Bloom { layers }
    }
}
