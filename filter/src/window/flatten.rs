//! A window's keys without their times.

use super::{Window, generation_plan};
use crate::bloom::Bloom;
use crate::{Budget, NoMemory, Settings};

impl Window {
    /// The living generations, or an empty one if there are none.
    pub fn into_generations(
        mut self,
        settings: &Settings,
        budget: &Budget,
        now_ms: u64,
    ) -> Result<Vec<Bloom>, NoMemory> {
        self.generations.drain(..self.first_alive(now_ms));
        if self.generations.is_empty() {
            return Ok(vec![Bloom::new(&generation_plan(settings), budget)?]);
        }
        Ok(self.generations.into_iter().map(|generation| generation.bloom).collect())
    }
}
