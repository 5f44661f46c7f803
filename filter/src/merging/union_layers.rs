//! Which layers of a union are combined, and which are stacked.
//!
//! To stack two layers is to keep both, which adds their rates. To combine them is to OR their bits
//! or add their counters, which saves memory but usually gives a far higher rate, and cannot be
//! undone. So while filters are being added, layers are combined only where the rate stays
//! negligible. At the end, more are combined for as long as the result stays within `prob`.

use super::{AlgebraError, ceiling, refused};
use crate::Settings;

/// The most layers that a union stacks. A check of an absent key reads each of them.
pub const MAX_STACKED_LAYERS: usize = 64;
/// A layer's rate is negligible below this fraction of `prob`.
const NEGLIGIBLE: f64 = 0.5 / MAX_STACKED_LAYERS as f64;

/// A layer that can be combined with another of the same geometry.
pub(crate) trait Mergeable: Sized {
    fn matches(&self, other: &Self) -> bool;

    fn is_empty(&self) -> bool;

    fn present_rate(&self) -> f64;

    /// The rate that [`Self::combine`] would give.
    fn rate_with(&self, other: &Self) -> f64;

    fn combine(self, other: Self) -> Self;
}

/// The layers of a union so far.
pub(crate) struct UnionLayers<L> {
    layers: Vec<L>,
    negligible_rate: f64,
}

/// An existing layer that a new one could be combined with.
struct Candidate {
    index: usize,
    combined_rate: f64,
    /// What combining adds to the sum of all rates.
    cost: f64,
}

impl<L: Mergeable> UnionLayers<L> {
    pub fn new(layers: Vec<L>, prob: f64) -> Self {
        Self { layers, negligible_rate: prob * NEGLIGIBLE }
    }

    pub fn add(&mut self, layers: Vec<L>) -> Result<(), AlgebraError> {
        for layer in layers.into_iter().filter(|layer| !layer.is_empty()) {
            let is_full = self.layers.len() >= MAX_STACKED_LAYERS;
            let candidate = self.best_candidate(&layer).filter(|candidate| {
                is_full || candidate.cost <= 0.0 || candidate.combined_rate <= self.negligible_rate
            });
            if is_full && candidate.is_none() {
                return Err(refused(format!(
                    "the result would stack more than {MAX_STACKED_LAYERS} layers; create the \
                     filters with one prob and one capacity that holds all their keys"
                )));
            }
            self.insert(layer, candidate);
        }
        Ok(())
    }

    /// An upper bound on the rate, if no more layers are combined.
    pub fn rate(&self) -> f64 {
        self.layers.iter().map(L::present_rate).sum()
    }

    pub fn finish(mut self, settings: &Settings) -> Vec<L> {
        let mut spare_rate = ceiling::spare_rate(self.rate(), settings);
        for layer in std::mem::take(&mut self.layers) {
            let candidate =
                self.best_candidate(&layer).filter(|candidate| candidate.cost <= spare_rate);
            spare_rate -= candidate.as_ref().map_or(0.0, |candidate| candidate.cost.max(0.0));
            self.insert(layer, candidate);
        }
        self.layers
    }

    fn best_candidate(&self, layer: &L) -> Option<Candidate> {
        let matching =
            self.layers.iter().enumerate().filter(|(_, existing)| existing.matches(layer));
        let candidates = matching.map(|(index, existing)| {
            let combined_rate = existing.rate_with(layer);
            let cost = combined_rate - existing.present_rate() - layer.present_rate();
            Candidate { index, combined_rate, cost }
        });
        candidates.min_by(|a, b| a.cost.total_cmp(&b.cost))
    }

    fn insert(&mut self, layer: L, candidate: Option<Candidate>) {
        match candidate {
            Some(Candidate { index, .. }) => {
                let existing = self.layers.remove(index);
                self.layers.insert(index, existing.combine(layer));
            }
            None => self.layers.push(layer),
        }
    }
}
