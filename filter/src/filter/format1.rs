//! Replaying the logs of data format 1, which hold digests but no plans of layers.
//!
//! Their layers must be sized as they were when the log was written. The present sizing still gives
//! those shapes, and `tests/filter/format1.rs` pins them. Before changing the sizing of any kind,
//! copy the old formulas here. Such logs know no tables, and every generation of a window starts at
//! one size: the kinds ask `Context::is_format1` for that.

use super::kinds::{Plan, with_structure};
use crate::cpu::Cpu;
use crate::lookahead::Lookahead;
use crate::structure::{Context, Mode, Structure};
use crate::{Change, Digest, Filter, LayerPlan, Refusal, ReplayError, Settings};

impl Filter {
    /// The first layer of a filter that a log of format 1 creates. `settings` must pass
    /// [`Settings::check_ranges`].
    pub fn format1_first_layer(settings: &Settings) -> LayerPlan {
        LayerPlan(Plan::first(settings))
    }

    /// Replays a record of format 1. A digest with no effect is passed over, and a full filter is
    /// overfilled, because an acknowledged key matters more than the rate.
    pub fn replay_format1(
        &mut self,
        change: Change,
        digests: &[Digest],
        now_ms: u64,
    ) -> Result<(), ReplayError> {
        let Self { settings, budget, body, .. } = self;
        let mode = Mode::Format1 { overfill: false };
        with_structure!(body, structure => Cpu::run(
            #[inline(always)]
            |cpu| {
                let context = Context { change, now_ms, mode, settings, budget, cpu };
                let mut ahead = Lookahead::new(digests.iter().copied());
                while let Some(digest) = structure.next_of(&mut ahead) {
                    replay_digest(structure, context, digest)?;
                }
                Ok(())
            }
        ))
    }
}

#[inline(always)]
fn replay_digest(
    structure: &mut impl Structure,
    mut context: Context,
    digest: Digest,
) -> Result<(), ReplayError> {
    loop {
        match structure.apply(&context, digest) {
            Ok(None) => {}
            Err(Refusal::NoMemory(no_memory)) => return Err(no_memory.into()),
            // The only other refusal is of a removal, and skipping that loses no key.
            Ok(Some(_)) | Err(_) => return Ok(()),
        }
        match structure.plan_layer(&context) {
            Ok(plan) => structure.push_layer(&plan, &context)?,
            Err(Refusal::NoMemory(no_memory)) => return Err(no_memory.into()),
            Err(_) => {}
        }
        context.mode = Mode::Format1 { overfill: true };
    }
}
