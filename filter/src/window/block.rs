//! Adding a block of keys to the current generation. That is only for plain adds to a window that may
//! grow, and whose newest generation takes adds. The time stands still, so none opens or is freed.

use super::Window;
use crate::bloom::block::KeyBlock;
use crate::bloom::{BlockAdds, Bloom};
use crate::structure::{Context, Structure};

impl BlockAdds for Window {
    const LOGS_REPEATS: bool = true;

    #[inline(always)]
    fn open_bloom(&self) -> &Bloom {
        &self.generations[self.generations.len() - 1].bloom
    }

    #[inline(always)]
    fn add_while_room(
        &mut self,
        block: &mut KeyBlock,
        was_present: &mut [bool],
        context: &Context,
    ) -> usize {
        let alive = self.first_alive(context.now_ms);
        let [older @ .., current] = &mut self.generations[alive..] else { return 0 };
        let done = current.bloom.add_while_room(block, was_present, context);
        let new_keys = was_present[..done].iter().filter(|present| !**present).count();
        if new_keys > 0 {
            current.opened_ms.get_or_insert(context.now_ms);
            current.size += new_keys as u64;
        }
        // A key moves out of the newest older generation that has it.
        let (added, mut found) = (&block.digests()[..done], Vec::new());
        for older in older.iter_mut().rev() {
            found.clear();
            older.bloom.check(context.cpu, added.iter().copied(), context.now_ms, &mut found);
            for (was_present, &found) in was_present.iter_mut().zip(&found) {
                older.size = older.size.saturating_sub((found & !*was_present).into());
                *was_present |= found;
            }
        }
        done
    }
}
