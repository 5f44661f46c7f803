//! Adding a block of keys to the current generation, with the result of adding them one by one.

use super::{Window, WindowPlan};
use crate::bloom::block::{BLOCK_KEYS, KeyBlock};
use crate::structure::{Context, Event, Outcome, Structure};
use crate::{Digest, Refusal};

impl Window {
    /// Plain adds to a window that may grow, and whose newest generation takes adds.
    #[inline(always)]
    pub(super) fn add_blocks(
        &mut self,
        context: &Context,
        mut digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Event<WindowPlan>),
    ) -> Result<(), Refusal> {
        let Some(first) = digests.next() else { return Ok(()) };
        let Some(second) = digests.next() else {
            self.prefetch(first);
            return self.apply_one(context, first, &mut report);
        };
        // The time stands still, so no generation opens or is freed meanwhile.
        let (alive, current) = (self.first_alive(context.now_ms), self.generations.len() - 1);
        let (mut block, mut found) = (KeyBlock::new([first, second]), Vec::new());
        while self.generations[current].bloom.fill(&mut block, &mut digests) {
            self.require_prefaulted(context)?;
            let mut was_present = [false; BLOCK_KEYS];
            let bloom = &mut self.generations[current].bloom;
            let done = bloom.add_while_room(&mut block, &mut was_present, context);
            let (added, rest) = block.digests().split_at(done);
            let new_keys = was_present[..done].iter().filter(|present| !**present).count();
            if new_keys > 0 {
                self.generations[current].opened_ms.get_or_insert(context.now_ms);
                self.generations[current].size += new_keys as u64;
            }
            // A key moves out of the newest older generation that has it.
            for older in self.generations[alive..current].iter_mut().rev() {
                found.clear();
                older.bloom.check(context.cpu, added.iter().copied(), context.now_ms, &mut found);
                for (was_present, &found) in was_present.iter_mut().zip(&found) {
                    older.size = older.size.saturating_sub((found & !*was_present).into());
                    *was_present |= found;
                }
            }
            for (&digest, was_present) in added.iter().zip(was_present) {
                report(Event::Key(digest, Outcome { answer: !was_present, is_effect: true }));
            }
            for &digest in rest {
                self.apply_one(context, digest, &mut report)?;
            }
            block.clear();
        }
        Ok(())
    }
}
