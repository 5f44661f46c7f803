//! Rebuilding a filter from records alone, and checking the result.
//!
//! An add that hits a false positive is acknowledged with no record, so a copy with other bits
//! could deny that key. Hence a replay sizes nothing: it makes the logged layers at the logged
//! places, and fails on any digest that does not do what it did the first time.

use super::kinds::{Body, Plan, with_structure};
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::structure::{Context, Event, Mode, Structure};
use crate::{Budget, Change, Digest, Effects, Filter, LayerPlan, Refusal, ReplayError, Settings};

impl Filter {
    /// The first layer that [`Self::new`] makes. `settings` must pass [`Settings::check_ranges`].
    pub fn first_layer(settings: &Settings) -> LayerPlan {
        LayerPlan(Plan::first(settings))
    }

    /// An empty filter with the given first layer. Both the settings and the plan are validated.
    pub fn with_first_layer(
        settings: &Settings,
        plan: &LayerPlan,
        budget: &Budget,
    ) -> Result<Filter, ReplayError> {
        settings.check_ranges().map_err(|_| ReplayError::Diverged("a setting is out of range"))?;
        Ok(Self::from_body(*settings, Body::new(settings, &plan.0, budget)?, budget.clone()))
    }

    /// Repeats a [`Self::change`] from its effects. From the same state it reaches the same state.
    /// After an error the filter may be half changed, and must be thrown away.
    pub fn replay(
        &mut self,
        change: Change,
        effects: &Effects,
        now_ms: u64,
    ) -> Result<(), ReplayError> {
        let mut done = 0;
        for layer in &effects.layers {
            let before = effects.digests.get(done..layer.index as usize);
            let before = before.ok_or(ReplayError::Diverged("a layer is out of order"))?;
            self.replay_digests(change, before, now_ms)?;
            done += before.len();
            let Self { settings, budget, body, .. } = self;
            let context = Context {
                change,
                now_ms,
                mode: Mode::Replay,
                settings,
                budget,
                cpu: Cpu::PORTABLE,
            };
            body.push_layer(&layer.plan.0, &context)?;
        }
        self.replay_digests(change, &effects.digests[done..], now_ms)
    }

    /// A checksum of the shapes of its layers and of their counts, such as keys and set bits, and
    /// of a window's times. It reads none of the bits, and is the same after saving and loading.
    ///
    /// Logs hold it, so its value for a given filter never changes.
    pub fn fingerprint(&self) -> u32 {
        let mut checksum = Checksum::default();
        with_structure!(&self.body, structure => structure.add_counts(&mut checksum));
        checksum.finish()
    }

    fn replay_digests(
        &mut self,
        change: Change,
        digests: &[Digest],
        now_ms: u64,
    ) -> Result<(), ReplayError> {
        let mut all_had_effect = true;
        let outcome =
            self.apply_each(change, digests.iter().copied(), now_ms, Mode::Replay, |event| {
                all_had_effect &= match event {
                    Event::Key(_, outcome) => outcome.is_effect,
                    Event::Adds { was_present, logs_repeats, .. } => {
                        logs_repeats || !was_present.contains(&true)
                    }
                    Event::Layer(_) => false,
                };
            });
        match outcome {
            _ if !all_had_effect => Err(ReplayError::Diverged("a logged key has no effect")),
            Ok(()) => Ok(()),
            Err(Refusal::NoMemory(no_memory)) => Err(no_memory.into()),
            Err(Refusal::NoRemoval) => Err(ReplayError::Diverged("its kind cannot remove keys")),
            Err(Refusal::Full | Refusal::Prefault) => {
                Err(ReplayError::Diverged("a logged key finds no room"))
            }
        }
    }
}
