//! Which layers of a union are combined, and which are stacked.
//!
//! Stacking adds two rates, and combining usually gives far more than their sum. It cannot be
//! undone, so until all layers and the final `prob` are known it is done only where it costs next
//! to nothing. The rest is then combined for as long as `prob` pays for it.

use super::{AlgebraError, ceiling, refused};
use crate::Settings;

/// The most layers that a union stacks. A check of an absent key reads each of them.
pub const MAX_STACKED_LAYERS: usize = 64;
/// A layer's rate is next to nothing below this part of `prob`.
const NEGLIGIBLE: f64 = 0.5 / MAX_STACKED_LAYERS as f64;

/// A layer that can take in another of the same geometry.
pub(crate) trait Mergeable: Sized {
    fn matches(&self, other: &Self) -> bool;

    fn is_empty(&self) -> bool;

    fn present_rate(&self) -> f64;

    /// The rate that [`Self::combine`] would give.
    fn rate_with(&self, other: &Self) -> f64;

    fn combine(self, other: Self) -> Self;
}

/// The layers of a union so far.
pub(crate) struct Pile<L> {
    layers: Vec<L>,
    negligible_rate: f64,
}

/// The best layer to combine another with.
struct Partner {
    index: usize,
    combined_rate: f64,
    /// What combining adds to the sum of all rates.
    cost: f64,
}

impl<L: Mergeable> Pile<L> {
    pub fn new(layers: Vec<L>, prob: f64) -> Self {
        Self { layers, negligible_rate: prob * NEGLIGIBLE }
    }

    pub fn add(&mut self, layers: Vec<L>) -> Result<(), AlgebraError> {
        for layer in layers.into_iter().filter(|layer| !layer.is_empty()) {
            let is_full = self.layers.len() >= MAX_STACKED_LAYERS;
            let partner = self.partner(&layer).filter(|partner| {
                is_full || partner.cost <= 0.0 || partner.combined_rate <= self.negligible_rate
            });
            if is_full && partner.is_none() {
                return Err(refused(format!(
                    "the result would stack more than {MAX_STACKED_LAYERS} layers; create the \
                     filters with one prob and one capacity that holds all their keys"
                )));
            }
            self.place(layer, partner);
        }
        Ok(())
    }

    /// The rate with no more layers combined, at the most.
    pub fn rate(&self) -> f64 {
        self.layers.iter().map(L::present_rate).sum()
    }

    pub fn finish(mut self, settings: &Settings) -> Vec<L> {
        let mut spendable = ceiling::spendable(self.rate(), settings);
        for layer in std::mem::take(&mut self.layers) {
            let partner = self.partner(&layer).filter(|partner| partner.cost <= spendable);
            spendable -= partner.as_ref().map_or(0.0, |partner| partner.cost.max(0.0));
            self.place(layer, partner);
        }
        self.layers
    }

    fn partner(&self, layer: &L) -> Option<Partner> {
        let matching = self.layers.iter().enumerate().filter(|(_, held)| held.matches(layer));
        let partners = matching.map(|(index, held)| {
            let combined_rate = held.rate_with(layer);
            let cost = combined_rate - held.present_rate() - layer.present_rate();
            Partner { index, combined_rate, cost }
        });
        partners.min_by(|a, b| a.cost.total_cmp(&b.cost))
    }

    fn place(&mut self, layer: L, partner: Option<Partner>) {
        match partner {
            Some(Partner { index, .. }) => {
                let held = self.layers.remove(index);
                self.layers.insert(index, held.combine(layer));
            }
            None => self.layers.push(layer),
        }
    }
}
