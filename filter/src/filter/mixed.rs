//! Changes with checks between them, as a pipeline of single commands gives them.

use super::kinds::with_structure;
use super::{Effects, Filter, NeedsKeys};
use crate::cpu::Cpu;
use crate::structure::{Context, Mode, Structure};
use crate::{Change, Digest, Refusal};

/// Fewer keys than this are quicker one at a time.
const MIN_BLOCK_KEYS: usize = 8;

/// Digests, and for each whether it is to be changed and not checked.
type MixedKeys<'a> = (&'a [Digest], &'a [bool]);

impl Filter {
    /// [`Self::change`] for the digests that are marked `is_change`, and in their turn a check of
    /// the others. All must come from this filter's hasher.
    pub fn change_among_checks(
        &mut self,
        change: Change,
        keys @ (digests, is_change): MixedKeys,
        now_ms: u64,
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> Result<Result<(), Refusal>, NeedsKeys> {
        if self.has_foreign_layers() {
            return Err(NeedsKeys);
        }
        let done = match digests.len() >= MIN_BLOCK_KEYS {
            true => self.change_leading(change, keys, now_ms, answers, effects),
            false => 0,
        };
        let Self { settings, budget, body, .. } = self;
        Ok(with_structure!(body, structure => Cpu::run(
            #[inline(always)]
            |cpu| {
                let context = Context { change, now_ms, mode: Mode::Live, settings, budget, cpu };
                structure.apply_among_checks(
                    &context,
                    (&digests[done..], &is_change[done..]),
                    #[inline(always)]
                    |event| effects.record(event.into_any_kind(), answers),
                )
            }
        )))
    }

    /// Does the leading changes in blocks, and returns how many keys it has answered. They may
    /// include checks that are each followed by an add of their key, which tells if it was present.
    #[inline(never)]
    fn change_leading(
        &mut self,
        change: Change,
        (digests, is_change): MixedKeys,
        now_ms: u64,
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> usize {
        let is_added_next = |at: usize| {
            change != Change::Remove
                && digests.get(at + 1) == Some(&digests[at])
                && is_change[at + 1]
        };
        let leading = (0..digests.len()).take_while(|&at| is_change[at] || is_added_next(at));
        let changes = Vec::from_iter(leading.filter(|&at| is_change[at]));
        let (start, changed) = (answers.len(), changes.iter().map(|&at| digests[at]));
        // A refusal changes nothing, and comes again when that key is tried alone.
        let _ = self.change_each(change, changed, now_ms, answers, effects);

        let changes = &changes[..answers.len() - start];
        let done = changes.last().map_or(0, |last| last + 1);
        answers.resize(start + done, false);
        let answers = &mut answers[start..];
        // Each answer moves to its key's place. Going backwards overwrites none that is yet to move.
        for (from, &at) in changes.iter().enumerate().rev() {
            answers[at] = answers[from];
            if at > 0 && !is_change[at - 1] {
                answers[at - 1] = !answers[at];
            }
        }
        done
    }
}
