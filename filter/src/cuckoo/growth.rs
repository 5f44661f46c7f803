//! How a cuckoo filter makes room: the plan for each step, and carrying one out.

use serde::{Deserialize, Serialize};

use super::geometry::Geometry;
use super::layer::{Layer, LayerMetadata};
use super::positions::Positions;
use super::stored::check_layers;
use super::{Cuckoo, Grown};
use crate::shares::{first_share, next_share, remaining_share};
use crate::structure::Context;
use crate::table::{Growth, Holds, Table, TablePlan};
use crate::{Budget, NoMemory, Refusal, ReplayError, Settings};

/// With a greater share, entries would be so short that many would outlive their bits, and take more
/// memory in the stash than they had saved.
const MAX_TABLE_SHARE: f64 = 0.01;

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CuckooPlan {
    geometry: Geometry,
    capacity: u64,
}

impl CuckooPlan {
    pub fn first(settings: &Settings) -> Self {
        let Settings { capacity, prob, growth, .. } = *settings;
        Self { geometry: Geometry::first(capacity, first_share(prob, growth)), capacity }
    }

    /// Makes the layer, if it can follow `older` in a filter whose rate stays within `prob`.
    pub(super) fn make(
        &self,
        older: &[Layer],
        prob: f64,
        budget: &Budget,
    ) -> Result<Layer, ReplayError> {
        let Self { geometry, capacity } = *self;
        let metadata = LayerMetadata::empty(geometry, capacity);
        let layers: Vec<_> = older.iter().map(|layer| layer.metadata).chain([metadata]).collect();
        check_layers(&layers).map_err(ReplayError::Diverged)?;
        if older.iter().map(Layer::max_rate).sum::<f64>() + geometry.rate(capacity) > prob {
            return Err(ReplayError::Diverged("its layers' rates do not fit its prob"));
        }
        Ok(Layer::new(metadata, budget)?)
    }
}

impl Cuckoo {
    /// Sizes the next step. Only logs of format 1 imply more layers.
    pub(super) fn next_plan(&self, context: &Context) -> Result<Growth<CuckooPlan>, Refusal> {
        let Settings { prob, growth, .. } = *context.settings;
        if let Some(grown) = &self.grown {
            return grown.table.plan_step().map(Growth::Table);
        }
        if context.is_format1() {
            // A cuckoo layer cannot be overfilled, so format 1 makes room at any rate.
            let share = next_share(prob, self.layers.iter().map(Layer::max_rate));
            let geometry = self.newest_geometry().next(growth, share);
            let geometry = geometry.ok_or(NoMemory { needed_bytes: u64::MAX })?;
            return Ok(Growth::Layer(CuckooPlan { geometry, capacity: geometry.capacity() }));
        }
        if growth == 0 {
            return Err(Refusal::Full);
        }
        let (positions, most_share) = self.room_for_table(prob);
        let capacity = self.layers.iter().map(|layer| layer.metadata.capacity).sum();
        let share = most_share.min(MAX_TABLE_SHARE);
        Ok(Growth::Table(TablePlan::first(capacity, share, positions.min_entry_bits())))
    }

    /// Carries out a plan, if the filter's file would be valid afterwards. A failure changes nothing.
    pub(super) fn push(
        &mut self,
        plan: &Growth<CuckooPlan>,
        context: &Context,
    ) -> Result<(), ReplayError> {
        let (prob, budget) = (context.settings.prob, context.budget);
        match (*plan, &mut self.grown) {
            (Growth::Layer(plan), None) if context.is_format1() => {
                let layer = plan.make(&self.layers, f64::INFINITY, budget)?;
                self.layers.reserve_exact(1);
                self.layers.push(layer);
            }
            (Growth::Table(TablePlan::New { shape, share }), None) => {
                let mut table = Table::new(shape, Holds::Multiset, budget)?;
                table.open(share, prob).map_err(ReplayError::Diverged)?;
                self.attach(table, prob).map_err(ReplayError::Diverged)?;
            }
            (Growth::Table(TablePlan::Step(shape)), Some(grown)) => {
                grown.table.step(shape, budget)?
            }
            _ => return Err(ReplayError::Diverged("a step of growth is out of order")),
        }
        Ok(())
    }

    /// Puts a table behind the layers, unless it would make removal unsafe or pass `prob`.
    pub(super) fn attach(&mut self, table: Table, prob: f64) -> Result<(), &'static str> {
        let (positions, most_share) = self.room_for_table(prob);
        if !table.is_open()
            || table.share() > most_share
            || table.new_entry_bits() < positions.min_entry_bits()
        {
            return Err("its table does not fit its layers");
        }
        self.grown = Some(Box::new(Grown { table, positions }));
        Ok(())
    }

    /// The layers keep all that they could need of `prob`, since they go on taking keys.
    fn room_for_table(&self, prob: f64) -> (Positions, f64) {
        let positions = Positions::after(*self.newest_geometry());
        let left = remaining_share(prob, self.layers.iter().map(Layer::max_rate));
        (positions, left * positions.used_part())
    }
}
