//! The growing counting Bloom filter: a stack of layers of counters.
//!
//! Each add goes wholly into one layer, and no layer takes an add that would lift its rate above
//! its share of `prob`. The rate is read off the counters, so it covers repeats, saturated counters
//! and keys that had to be left in.

pub(crate) mod algebra;
mod counter;
mod layer;
mod sizing;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::layer::{Layer, LayerMetadata};
use crate::cpu::Cpu;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::shares::{first_share, next_share};
use crate::structure::{Outcome, Request, Structure};
use crate::{Budget, Change, Digest, MAX_CAPACITY, NoMemory, Refusal, Scheme, Settings, Summary};

/// Far more than doubling can reach.
const MAX_LAYERS: usize = 1024;
/// Most absent keys fail within this many probes.
const EARLY_PROBES: u8 = 3;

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

impl Counting {
    pub fn new(scheme: Scheme, settings: &Settings, budget: &Budget) -> Result<Self, NoMemory> {
        let metadata =
            sizing::layer(scheme, settings.capacity, first_share(settings.prob, settings.growth));
        Ok(Self { layers: vec![Layer::new(metadata, budget)?], removed: 0 })
    }

    #[inline(always)]
    fn add(&mut self, digest: Digest, request: &Request) -> Result<Outcome, Refusal> {
        let matching = self.layers.iter_mut().rev().find(|layer| layer.contains(digest));
        let is_new = matching.is_none();
        if !is_new && request.change == Change::AddNew {
            return Ok(Outcome { answer: false, is_effect: false });
        }
        // A repeat joins its earlier copies if it can, because a key in two layers stays for good.
        if !matching.is_some_and(|layer| layer.add_within_share(digest)) {
            let index = match self.layers.iter().rposition(Layer::has_room) {
                Some(index) => index,
                None => self.make_room(request)?,
            };
            self.layers[index].add(digest);
        }
        Ok(Outcome { answer: is_new, is_effect: true })
    }

    /// Subtracting from a layer that only seems to hold the key would cost other keys their Yes.
    /// The right layer always matches, so it is known exactly when no other does.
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

    /// The index of the layer that takes a key for which none has room.
    #[cold]
    fn make_room(&mut self, request: &Request) -> Result<usize, Refusal> {
        let Settings { prob, growth, .. } = *request.settings;
        let share = next_share(prob, self.layers.iter().map(|layer| layer.metadata.share));
        let newest = self.layers.len() - 1;
        if growth == 0 || share <= 0.0 || self.layers.len() == MAX_LAYERS {
            // An acknowledged key matters more than the rate.
            return if request.is_replay { Ok(newest) } else { Err(Refusal::Full) };
        }
        let LayerMetadata { scheme, capacity, .. } = self.layers[newest].metadata;
        let capacity = capacity.saturating_mul(growth.max(2).into()).min(MAX_CAPACITY);
        let layer = Layer::new(sizing::layer(scheme, capacity, share), request.budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(newest + 1)
    }
}

impl Structure for Counting {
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

    fn count(&self, digest: Digest, _now_ms: u64) -> u64 {
        self.layers.iter().map(|layer| layer.count(digest)).fold(0, u64::saturating_add)
    }

    #[inline(always)]
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal> {
        match request.change {
            Change::Add | Change::AddNew => self.add(digest, request),
            Change::Remove => Ok(self.remove(digest)),
        }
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

    fn metadata(&self) -> Metadata {
        let layers = self.layers.iter().map(|layer| layer.metadata).collect();
        Metadata::Counting(CountingMetadata { layers, removed: self.removed })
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
