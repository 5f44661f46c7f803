//! The growing counting Bloom filter: a stack of layers of counters.
//!
//! Each add goes wholly into one layer, and no layer takes an add that would lift its rate above
//! its share of `prob`. The rate is read off the counters, so it covers repeats, saturated counters
//! and keys that could not be removed.

pub(crate) mod algebra;
mod counter;
mod layer;
mod sizing;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::layer::{BLOCK_KEYS, Layer, LayerMetadata};
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::{first_share, next_capacity, next_share};
use crate::structure::{Context, Outcome, Structure};
use crate::{Budget, Change, Digest, Refusal, ReplayError, Scheme, Settings, Summary};

/// Far more layers than any memory holds, since each is at least twice the last.
const MAX_LAYERS: usize = 1024;
/// Most absent keys fail within this many probes.
const EARLY_PROBES: u8 = 3;
/// Fewer keys fetch all their lines at once, since a pass over them would only wait for memory.
const MIN_BLOCK_KEYS: usize = 8;

pub(crate) struct Counting {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
    removed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CountingMetadata {
    layers: Vec<LayerMetadata>,
    removed: u64,
}

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CountingPlan {
    scheme: Scheme,
    counters: u64,
    hashes: u8,
    capacity: u64,
    share: f64,
}

impl CountingPlan {
    pub fn first(scheme: Scheme, settings: &Settings) -> Self {
        Self::sized(scheme, settings.capacity, first_share(settings.prob, settings.growth))
    }

    fn sized(scheme: Scheme, capacity: u64, share: f64) -> Self {
        let (counters, hashes) = sizing::counters_and_hashes(scheme, capacity, share);
        Self { scheme, counters, hashes, capacity, share }
    }
}

impl Counting {
    pub fn new(
        plan: &CountingPlan,
        scheme: Scheme,
        prob: f64,
        budget: &Budget,
    ) -> Result<Self, ReplayError> {
        let mut counting = Self { layers: Vec::new(), removed: 0 };
        counting.push(plan, scheme, prob, budget)?;
        Ok(counting)
    }

    pub fn metadata(&self) -> CountingMetadata {
        let layers = self.layers.iter().map(|layer| layer.metadata).collect();
        CountingMetadata { layers, removed: self.removed }
    }

    /// Makes a layer, if the filter's file would be valid with it.
    fn push(
        &mut self,
        plan: &CountingPlan,
        scheme: Scheme,
        prob: f64,
        budget: &Budget,
    ) -> Result<(), ReplayError> {
        let CountingPlan { counters, hashes, capacity, share, .. } = *plan;
        let empty =
            LayerMetadata { scheme: plan.scheme, counters, hashes, capacity, share, size: 0 };
        let mut metadata = self.metadata();
        metadata.layers.push(empty);
        metadata.line_counts(scheme, prob).map_err(ReplayError::Diverged)?;
        let layer = Layer::new(empty, budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }

    fn newest(&self) -> &LayerMetadata {
        &self.layers[self.layers.len() - 1].metadata
    }

    /// Returns `None` if no layer has room.
    #[inline(always)]
    fn add(&mut self, digest: Digest, context: &Context) -> Option<Outcome> {
        let matching = self.layers.iter_mut().rev().find(|layer| layer.contains(digest));
        let is_new = matching.is_none();
        if !is_new && context.change == Change::AddNew {
            return Some(Outcome { answer: false, is_effect: false });
        }
        // A repeat joins its earlier copies if it can, since a key in two layers cannot be removed.
        if !matching.is_some_and(|layer| layer.add_within_share(digest)) {
            let index = match self.layers.iter().rposition(Layer::has_room) {
                Some(index) => index,
                None if context.may_overfill() => self.layers.len() - 1,
                None => return None,
            };
            self.layers[index].add(digest);
        }
        Some(Outcome { answer: is_new, is_effect: true })
    }

    /// Subtracting from a layer where the key is a false positive could make other keys absent. The
    /// layer that holds the key always matches, so the key is removed only if just one layer does.
    #[inline(always)]
    fn remove(&mut self, digest: Digest) -> Outcome {
        let mut matching = self.layers.iter_mut().filter(|layer| layer.contains(digest));
        let (Some(layer), None) = (matching.next(), matching.next()) else {
            return Outcome { answer: false, is_effect: false };
        };
        layer.remove(digest);
        self.removed = self.removed.saturating_add(1);
        Outcome { answer: true, is_effect: true }
    }
}

impl Structure for Counting {
    type Plan = CountingPlan;

    const BURST_KEYS: usize = 1;

    #[inline(always)]
    fn prefetch_shape(&self) {
        crate::prefetch(&*self.layers);
    }

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        if let Some((newest, older)) = self.layers.split_last() {
            newest.prefetch(digest, u8::MAX);
            for layer in older {
                layer.prefetch(digest, EARLY_PROBES);
            }
        }
    }

    #[inline(always)]
    fn contains(&self, _cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        self.layers.iter().rev().any(|layer| layer.contains(digest))
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        mut digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        let mut block = [Digest::default(); BLOCK_KEYS];
        loop {
            let count = block.iter_mut().zip(&mut digests).map(|(to, from)| *to = from).count();
            let (block, start) = (&block[..count], answers.len());
            if count < MIN_BLOCK_KEYS {
                block.iter().for_each(|&digest| self.prefetch(digest));
                return answers.extend(block.iter().map(|&it| self.contains(cpu, it, now_ms)));
            }
            answers.resize(start + count, false);
            for layer in self.layers.iter().rev() {
                layer.mark_present(block, &mut answers[start..]);
            }
        }
    }

    fn count(&self, digest: Digest, _now_ms: u64) -> u64 {
        self.layers.iter().map(|layer| layer.count(digest)).fold(0, u64::saturating_add)
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        Ok(match context.change {
            Change::Add | Change::AddNew => self.add(digest, context),
            Change::Remove => Some(self.remove(digest)),
        })
    }

    fn plan_layer(&self, context: &Context) -> Result<CountingPlan, Refusal> {
        let Settings { prob, growth, .. } = *context.settings;
        let share = next_share(prob, self.layers.iter().map(|layer| layer.metadata.share));
        if growth == 0 || share <= 0.0 || self.layers.len() == MAX_LAYERS {
            return Err(Refusal::Full);
        }
        let LayerMetadata { scheme, capacity, .. } = *self.newest();
        Ok(CountingPlan::sized(scheme, next_capacity(capacity, growth), share))
    }

    fn push_layer(&mut self, plan: &CountingPlan, context: &Context) -> Result<(), ReplayError> {
        self.push(plan, self.newest().scheme, context.settings.prob, context.budget)
    }

    fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.metadata.size).fold(0, u64::saturating_add)
    }

    fn summary(&self, _settings: &Settings, _now_ms: u64) -> Summary {
        let sum = |figure: fn(&Layer) -> u64| self.layers.iter().map(figure).sum::<u64>();
        Summary {
            size: self.size(),
            capacity: sum(|layer| layer.metadata.capacity),
            bytes: sum(|layer| layer.lines.size_bytes()),
            layers: self.layers.len() as u32,
            fill: sum(Layer::used_counters) as f64 / sum(|layer| layer.metadata.counters) as f64,
            rate: self.layers.iter().fold(0.0, |rate, layer| rate + (1.0 - rate) * layer.rate()),
            removed: self.removed,
            buckets: 0,
        }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for layer in &self.layers {
            checksum.add(layer.counts());
        }
        checksum.add([self.removed]);
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.layers.iter().map(|layer| &layer.lines)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.layers.iter_mut().map(|layer| &mut layer.lines)
    }
}

impl CountingMetadata {
    pub fn line_counts(&self, scheme: Scheme, prob: f64) -> Result<Vec<u64>, &'static str> {
        if !(1..=MAX_LAYERS).contains(&self.layers.len()) {
            return Err("it has no layers or too many");
        }
        if !self.layers.iter().all(|layer| layer.scheme == scheme && layer.is_valid()) {
            return Err("a layer is impossible");
        }
        if self.layers.iter().map(|layer| layer.share).sum::<f64>() > prob {
            return Err("its layers' shares do not fit its prob");
        }
        Ok(self.layers.iter().map(LayerMetadata::line_count).collect())
    }

    pub fn restore(self, arrays: &mut impl Iterator<Item = Lines>) -> Counting {
        let parts = self.layers.into_iter().zip(arrays);
        let layers = parts.map(|(metadata, lines)| Layer::restore(metadata, lines)).collect();
        Counting { layers, removed: self.removed }
    }
}
