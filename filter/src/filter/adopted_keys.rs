//! Checks and adds on an adopted filter. Its foreign layers hash the keys themselves, so keys go
//! through those layers before they become digests.

use super::kinds::Body;
use crate::adopted::BLOCK_KEYS;
use crate::structure::Mode;
use crate::{Change, Effects, Filter, Refusal};

/// Some keys, and which of them a foreign layer holds.
struct KeyBlock<'k> {
    keys: [&'k [u8]; BLOCK_KEYS],
    is_foreign: [bool; BLOCK_KEYS],
    len: usize,
}

impl Filter {
    /// [`Self::check`] for an adopted filter.
    #[inline(never)]
    pub(crate) fn check_adopted(
        &self,
        keys: &mut dyn Iterator<Item = &[u8]>,
        answers: &mut Vec<bool>,
    ) {
        while let Some(block) = self.next_block(keys) {
            let start = answers.len();
            let keys = &block.keys[..block.len];
            self.check_each(keys.iter().map(|key| self.settings.hasher.digest(key)), 0, answers);
            for (answer, is_foreign) in answers[start..].iter_mut().zip(block.is_foreign) {
                *answer |= is_foreign;
            }
        }
    }

    /// [`Self::change`] for an add to an adopted filter.
    #[inline(never)]
    pub(crate) fn add_to_adopted(
        &mut self,
        keys: &mut dyn Iterator<Item = &[u8]>,
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let hasher = self.settings.hasher;
        while let Some(block) = self.next_block(keys) {
            let (start, is_foreign) = (answers.len(), &block.is_foreign[..block.len]);
            let answer_foreign_keys = |answers: &mut Vec<bool>| {
                while is_foreign.get(answers.len() - start) == Some(&true) {
                    answers.push(false);
                }
            };
            let others = block.keys.iter().zip(is_foreign).filter(|(_, is_foreign)| !**is_foreign);
            let digests = others.map(|(key, _)| hasher.digest(key));
            answer_foreign_keys(answers);
            self.apply_each(Change::Add, digests, 0, Mode::Live, |event| {
                effects.record(event, answers);
                answer_foreign_keys(answers);
            })?;
        }
        Ok(())
    }

    fn next_block<'k>(&self, keys: &mut dyn Iterator<Item = &'k [u8]>) -> Option<KeyBlock<'k>> {
        let mut block =
            KeyBlock { keys: [&[]; BLOCK_KEYS], is_foreign: [false; BLOCK_KEYS], len: 0 };
        for (slot, key) in block.keys.iter_mut().zip(keys) {
            *slot = key;
            block.len += 1;
        }
        if let Body::Adopted(adopted) = &self.body {
            adopted.mark_present(&block.keys[..block.len], &mut block.is_foreign);
        }
        (block.len > 0).then_some(block)
    }
}
