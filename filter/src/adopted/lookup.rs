//! Looks keys up in the foreign layers, a block at a time so that cache misses overlap.

use super::Adopted;
use super::hashing::KeyHashes;
use crate::cpu;
use crate::lines::LINE_BITS;

pub(crate) const BLOCK_KEYS: usize = 32;

impl Adopted {
    /// Marks the keys that a foreign layer holds. Each pass tests one probe of all the keys that
    /// have passed the earlier probes.
    pub fn mark_present(&self, keys: &[&[u8]], is_present: &mut [bool; BLOCK_KEYS]) {
        let mut hashes = [KeyHashes::default(); BLOCK_KEYS];
        hashes.iter_mut().zip(keys).for_each(|(hashes, key)| *hashes = self.hash.hashes(key));
        // A key, and its bit for the present probe.
        let mut passing = [(0, 0); BLOCK_KEYS];
        for layer in self.foreign.iter().rev() {
            let mut count = 0;
            for key in (0..keys.len()).filter(|&key| !is_present[key]) {
                passing[count].0 = key;
                count += 1;
            }
            for probe in 0..layer.metadata.hashes.into() {
                for (key, bit) in &mut passing[..count] {
                    *bit = self.hash.bit_index(&hashes[*key], probe, &layer.metadata);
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
            passing[..count].iter().for_each(|&(key, _)| is_present[key] = true);
        }
    }
}
