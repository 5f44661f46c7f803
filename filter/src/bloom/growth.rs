//! How a Bloom filter makes room: the plan for each step, and carrying one out.

use super::stored::MAX_LAYERS;
use super::{Bloom, BloomPlan, Layer, StackSettings};
use crate::shares::{next_capacity, next_share, remaining_share};
use crate::structure::{Context, Structure};
use crate::table::{Holds, Table, TablePlan};
use crate::{Budget, Layout, Refusal, ReplayError};

pub(crate) type Growth = crate::table::Growth<BloomPlan>;

impl Bloom {
    pub fn new(plan: &Growth, stack: &StackSettings, budget: &Budget) -> Result<Self, ReplayError> {
        let mut bloom = Self::default();
        bloom.push(plan, stack, budget)?;
        Ok(bloom)
    }

    /// Sizes the next step. Logs of format 1 imply stacked layers in every layout.
    pub fn next_plan(&self, stack: &StackSettings, context: &Context) -> Result<Growth, Refusal> {
        if stack.growth == 0 {
            return Err(Refusal::Full);
        }
        if self.table.is_none() && (stack.layout != Layout::Lines || context.is_format1()) {
            return self.next_layer(stack).map(Growth::Layer);
        }
        let share = remaining_share(stack.prob, self.layers.iter().map(Layer::rate));
        Ok(Growth::Table(match self.table() {
            None => TablePlan::first(self.size(), share, 0),
            Some(table) if table.is_open() => table.plan_step()?,
            Some(_) => TablePlan::Open { share },
        }))
    }

    fn next_layer(&self, stack: &StackSettings) -> Result<BloomPlan, Refusal> {
        let share = next_share(stack.prob, self.layers.iter().map(|layer| layer.metadata.share));
        let newest = self.layers.last().filter(|_| share > 0.0 && self.layers.len() < MAX_LAYERS);
        let capacity = next_capacity(newest.ok_or(Refusal::Full)?.metadata.capacity, stack.growth);
        Ok(BloomPlan::sized(stack.layout, capacity, share))
    }

    /// Carries out a plan, if the filter's file would be valid afterwards. A failure changes nothing.
    pub fn push(
        &mut self,
        plan: &Growth,
        stack: &StackSettings,
        budget: &Budget,
    ) -> Result<(), ReplayError> {
        match (*plan, &mut self.table) {
            (Growth::Layer(plan), None) => {
                let mut metadata = self.metadata();
                metadata.layers.push(plan.empty_layer());
                metadata.line_counts(stack).map_err(ReplayError::Diverged)?;
                let layer = Layer::new(plan.empty_layer(), budget)?;
                self.layers.reserve_exact(1);
                self.layers.push(layer);
            }
            (Growth::Table(TablePlan::New { shape, share }), None)
                if stack.layout == Layout::Lines =>
            {
                let mut table = Table::new(shape, Holds::Set, budget)?;
                table.open(share, stack.prob).map_err(ReplayError::Diverged)?;
                self.table = Some(Box::new(table));
            }
            (Growth::Table(TablePlan::Open { share }), Some(table)) => {
                table.open(share, stack.prob).map_err(ReplayError::Diverged)?;
            }
            (Growth::Table(TablePlan::Step(shape)), Some(table)) => table.step(shape, budget)?,
            _ => return Err(ReplayError::Diverged("a step of growth is out of order")),
        }
        Ok(())
    }
}
