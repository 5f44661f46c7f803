//! What a change did to a filter, in the form in which a log holds it.

use serde::{Deserialize, Serialize};

use super::kinds::Plan;
use crate::Digest;
use crate::structure::Event;

/// All that a replay needs to repeat a change, besides the kind of change and its time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// The keys that were applied, in order.
    pub digests: Vec<Digest>,
    /// The layers that were made on the way, in order.
    pub layers: Vec<NewLayer>,
}

/// A layer, or a window's generation, and when it was made. Stored by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewLayer {
    /// How many of the digests came before it.
    pub index: u32,
    /// Its shape.
    pub plan: LayerPlan,
}

/// The whole shape of a new layer of any kind, or one step in the growth of a table. For a window it
/// may instead say that the expired generations were freed to make room for one.
/// docs/filter-format.md gives its stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LayerPlan(pub(crate) Plan);

impl Effects {
    /// Empties it, and keeps its memory for the next change.
    #[inline]
    pub fn clear(&mut self) {
        self.digests.clear();
        self.layers.clear();
    }

    /// Whether there is nothing to log. The filter is then as it was.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty() && self.layers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn record(&mut self, event: Event<Plan>, answers: &mut Vec<bool>) {
        match event {
            Event::Key(digest, outcome) => {
                answers.push(outcome.answer);
                if outcome.is_effect {
                    self.digests.push(digest);
                }
            }
            Event::Adds { digests, was_present, logs_repeats } => {
                answers.extend(was_present.iter().map(|was_present| !was_present));
                if logs_repeats || !was_present.contains(&true) {
                    self.digests.extend_from_slice(digests);
                } else {
                    let new = digests.iter().zip(was_present).filter(|(_, present)| !**present);
                    self.digests.extend(new.map(|(digest, _)| digest));
                }
            }
            Event::Layer(plan) => self.record_layer(plan),
        }
    }

    #[cold]
    fn record_layer(&mut self, plan: Plan) {
        let index = self.digests.len().try_into().unwrap_or(u32::MAX);
        self.layers.push(NewLayer { index, plan: LayerPlan(plan) });
    }
}
