//! Adds keys a block at a time, with the result of adding them one by one.

use super::Bloom;
use super::block::{BLOCK_KEYS, KeyBlock};
use crate::structure::{Context, Event, Structure};
use crate::{Digest, Refusal};

/// A kind whose adds go to a [`Bloom`].
pub(crate) trait BlockAdds: Structure {
    /// Whether adding a key that is present changes the filter.
    const LOGS_REPEATS: bool;

    /// Where adds go.
    fn open_bloom(&self) -> &Bloom;

    /// Adds a block's digests for as long as there is room for any key. Notes which of them were
    /// already present, and returns how many it handled.
    fn add_while_room(
        &mut self,
        block: &mut KeyBlock,
        was_present: &mut [bool],
        context: &Context,
    ) -> usize;

    /// [`Structure::apply_each`] for adds.
    #[inline(always)]
    fn add_blocks(
        &mut self,
        context: &Context,
        mut digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Event<Self::Plan>),
    ) -> Result<(), Refusal> {
        let Some(first) = digests.next() else { return Ok(()) };
        let Some(second) = digests.next() else {
            self.prefetch(first);
            return self.apply_one(context, first, &mut report);
        };
        let mut block = KeyBlock::new([first, second]);
        while self.open_bloom().fill(&mut block, &mut digests) {
            self.pause_for_prefault(context)?;
            let mut was_present = [false; BLOCK_KEYS];
            let done = self.add_while_room(&mut block, &mut was_present, context);
            let (digests, rest) = block.digests().split_at(done);
            let was_present = &was_present[..done];
            report(Event::Adds { digests, was_present, logs_repeats: Self::LOGS_REPEATS });
            // It is nearly full, so any of the remaining keys may make it grow.
            for &digest in rest {
                self.apply_one(context, digest, &mut report)?;
            }
            block.clear();
        }
        Ok(())
    }
}
