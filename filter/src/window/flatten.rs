//! A window's keys without their times.

use super::{Window, generation_settings};
use crate::bloom::{Bloom, BloomPlan, Growth};
use crate::{Budget, NoMemory, ReplayError, Settings};

impl Window {
    /// The unexpired generations, or an empty one if there are none.
    pub fn into_generations(
        mut self,
        settings: &Settings,
        budget: &Budget,
        now_ms: u64,
    ) -> Result<Vec<Bloom>, NoMemory> {
        self.release_expired(now_ms);
        if self.generations.is_empty() {
            let stack = generation_settings(settings);
            let empty = Bloom::new(&Growth::Layer(BloomPlan::first(&stack)), &stack, budget);
            return Ok(vec![empty.map_err(ReplayError::into_no_memory)?]);
        }
        Ok(self.generations.into_iter().map(|generation| generation.bloom).collect())
    }
}
