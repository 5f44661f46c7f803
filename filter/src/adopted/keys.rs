//! Keys on their way through the foreign layers, a block at a time so that cache misses overlap.

use super::Adopted;
use super::hashing::Words;
use crate::kinds::Body;
use crate::lines::LINE_BITS;
use crate::structure::Mode;
use crate::{Change, Effects, Filter, Refusal, cpu};

const BLOCK_KEYS: usize = 32;

/// Some keys, and which of them a foreign layer holds.
struct Block<'k> {
    keys: [&'k [u8]; BLOCK_KEYS],
    is_held: [bool; BLOCK_KEYS],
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
            for (answer, is_held) in answers[start..].iter_mut().zip(block.is_held) {
                *answer |= is_held;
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
            let (start, is_held) = (answers.len(), &block.is_held[..block.len]);
            let answer_held_keys = |answers: &mut Vec<bool>| {
                while is_held.get(answers.len() - start) == Some(&true) {
                    answers.push(false);
                }
            };
            let others = block.keys.iter().zip(is_held).filter(|(_, is_held)| !**is_held);
            let digests = others.map(|(key, _)| hasher.digest(key));
            answer_held_keys(answers);
            self.apply_each(Change::Add, digests, 0, Mode::Live, |event| {
                effects.record(event, answers);
                answer_held_keys(answers);
            })?;
        }
        Ok(())
    }

    fn next_block<'k>(&self, keys: &mut dyn Iterator<Item = &'k [u8]>) -> Option<Block<'k>> {
        let mut block = Block { keys: [&[]; BLOCK_KEYS], is_held: [false; BLOCK_KEYS], len: 0 };
        for (slot, key) in block.keys.iter_mut().zip(keys) {
            *slot = key;
            block.len += 1;
        }
        if let Body::Adopted(adopted) = &self.body {
            adopted.mark_held(&block.keys[..block.len], &mut block.is_held);
        }
        (block.len > 0).then_some(block)
    }
}

impl Adopted {
    /// Takes each probe for all the keys that have passed the ones before it.
    fn mark_held(&self, keys: &[&[u8]], is_held: &mut [bool; BLOCK_KEYS]) {
        let mut words = [Words::default(); BLOCK_KEYS];
        words.iter_mut().zip(keys).for_each(|(words, key)| *words = self.hash.words(key));
        // A key, and its bit for the present probe.
        let mut passing = [(0, 0); BLOCK_KEYS];
        for layer in self.foreign.iter().rev() {
            let mut count = 0;
            for key in (0..keys.len()).filter(|&key| !is_held[key]) {
                passing[count].0 = key;
                count += 1;
            }
            for probe in 0..layer.metadata.hashes.into() {
                for (key, bit) in &mut passing[..count] {
                    *bit = self.hash.bit_index(&words[*key], probe, &layer.metadata);
                    cpu::prefetch(&layer.lines, (*bit / LINE_BITS) as usize);
                }
                for index in 0..std::mem::take(&mut count) {
                    passing[count] = passing[index];
                    count += usize::from(layer.bit(self.hash, passing[index].1));
                }
                if count == 0 {
                    break;
                }
            }
            passing[..count].iter().for_each(|&(key, _)| is_held[key] = true);
        }
    }
}
