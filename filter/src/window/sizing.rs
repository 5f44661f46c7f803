//! How large a window's generations start.

use super::{GENERATIONS_PER_SPAN, MAX_GENERATIONS, Window, WindowPlan};
use crate::bloom::{BloomPlan, StackSettings};
use crate::structure::Structure;
use crate::{MAX_CAPACITY, Settings};

/// A generation starts with room for a steady stream and its random swings, and grows under a
/// burst. It does so in a fixed window too, whose whole capacity may arrive at once.
pub(super) fn generation_settings(settings: &Settings) -> StackSettings {
    let steady = settings.capacity.div_ceil(GENERATIONS_PER_SPAN);
    StackSettings {
        capacity: with_swings(steady).min(settings.capacity),
        prob: settings.prob / MAX_GENERATIONS as f64,
        growth: settings.growth.max(2),
        ..StackSettings::of(settings)
    }
}

fn with_swings(keys: u64) -> u64 {
    keys + 4 * keys.isqrt()
}

impl WindowPlan {
    pub fn first(settings: &Settings) -> Self {
        Self::Generation(BloomPlan::first(&generation_settings(settings)))
    }
}

impl Window {
    /// A generation with room for what the lesser of the last two took, so that a stream above the
    /// capacity needs no growth and a single burst is not provided for again.
    pub(super) fn next_generation(&self, settings: &Settings) -> WindowPlan {
        let mut stack = generation_settings(settings);
        let last_two = self.generations.iter().rev().take(2);
        let keys = last_two.map(|generation| generation.bloom.size()).min().unwrap_or(0);
        if keys > stack.capacity {
            // Sizes come in steps, so that a steady stream's generations match and can be laid over
            // each other for publishing.
            while stack.capacity < with_swings(keys).min(MAX_CAPACITY) {
                stack.capacity = (stack.capacity + stack.capacity.div_ceil(8)).min(MAX_CAPACITY);
            }
        }
        WindowPlan::Generation(BloomPlan::first(&stack))
    }
}
