//! Combining layers of counters. A sum of counters is what adding both layers' keys to one of them
//! would have left, so removals work on it as on any layer.

use super::Counting;
use super::counter::{Counter, INCREMENTS};
use super::layer::{Layer, LayerMetadata, NEW_KEYS_FRACTION};
use crate::merging::{AlgebraError, Mergeable, UnionLayers, assign_shares};
use crate::{Settings, packed};

/// Builds the union of counting filters.
pub(crate) struct Merger {
    layers: UnionLayers<Layer>,
    removed: u64,
}

impl Merger {
    pub fn new(first: Counting, prob: f64) -> Self {
        Self { layers: UnionLayers::new(first.layers, prob), removed: first.removed }
    }

    pub fn add(&mut self, other: Counting) -> Result<(), AlgebraError> {
        self.removed = self.removed.saturating_add(other.removed);
        self.layers.add(other.layers)
    }

    pub fn rate(&self) -> f64 {
        self.layers.rate()
    }

    /// Every layer may take more keys, and repeats of its own, so each needs a share above its rate.
    pub fn finish(self, settings: &Settings) -> Counting {
        let mut layers = self.layers.finish(settings);
        // Growth goes on from the last layer's capacity.
        layers.sort_by_key(|layer| layer.metadata.capacity);
        let wanted = |layer: &Layer| layer.metadata.share.max(layer.rate() / NEW_KEYS_FRACTION);
        let rates_and_wanted: Vec<_> =
            layers.iter().map(|layer| (layer.rate(), wanted(layer))).collect();
        let shared = layers.into_iter().zip(assign_shares(&rates_and_wanted, settings));
        let layers = shared.map(|(layer, share)| {
            Layer::restore(LayerMetadata { share, ..layer.metadata }, layer.lines)
        });
        Counting { layers: layers.collect(), removed: self.removed }
    }
}

impl Mergeable for Layer {
    fn matches(&self, other: &Self) -> bool {
        let geometry = |each: &LayerMetadata| (each.scheme, each.counters, each.hashes);
        geometry(&self.metadata) == geometry(&other.metadata)
    }

    fn is_empty(&self) -> bool {
        self.used_counters() == 0
    }

    fn present_rate(&self) -> f64 {
        self.rate()
    }

    fn rate_with(&self, other: &Self) -> f64 {
        let LayerMetadata { scheme, counters, hashes, .. } = self.metadata;
        let counter = Counter::of(scheme);
        let sums = (0..counters).map(|index| counter.sum(self.get(index), other.get(index)));
        let weight: u64 = sums.map(|sum| counter.weight(sum)).sum();
        libm::pow(weight as f64 / (counters * INCREMENTS as u64) as f64, hashes.into())
    }

    fn combine(mut self, other: Self) -> Self {
        let (a, b) = (self.metadata, other.metadata);
        let counter = Counter::of(a.scheme);
        for index in 0..a.counters {
            let sum = counter.sum(self.get(index), other.get(index));
            packed::set(&mut self.lines, counter.bits, index, sum.into());
        }
        let metadata = LayerMetadata {
            capacity: a.capacity.max(b.capacity),
            share: a.share.max(b.share),
            size: a.size.saturating_add(b.size),
            ..a
        };
        Layer::restore(metadata, self.lines)
    }
}
