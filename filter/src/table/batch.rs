//! Checks and adds for a block of digests, arranged so that the waits for memory overlap.

use super::passes::{self, PASS_KEYS};
use super::vector::Lanes;
use super::{Added, Extents, Table};
use crate::Digest;
use crate::cpu::{self, Cpu};
use crate::lines::Line;
use crate::structure::Context;

/// For fewer keys, setting up the passes costs more than they save.
const MIN_PASS_KEYS: usize = 12;
/// Prefetches that miss the TLB overlap each other only if they are close together, so the places of
/// this many keys are found first and then prefetched back to back.
const BURST_KEYS: usize = 16;
/// How far ahead of an add the rest of its lines are prefetched. In a burst, so many would be dropped.
const AHEAD_KEYS: usize = 6;

impl Table {
    /// Sets a bit of `found` for each digest that it contains, 32 to a word.
    pub fn find(&self, digests: &[Digest], found: &mut [u32]) {
        for (digests, found) in digests.chunks(PASS_KEYS).zip(found.chunks_mut(PASS_KEYS / 32)) {
            let bits = if self.is_sweeping() {
                self.find_on_both_sides(digests)
            } else {
                self.find_in(&self.current, digests)
            };
            for (word, bits) in found.iter_mut().zip([bits as u32, (bits >> 32) as u32]) {
                *word |= bits;
            }
        }
    }

    /// Sorts the digests by whether the sweep has passed them, since passes work on one shape.
    fn find_on_both_sides(&self, digests: &[Digest]) -> u64 {
        let mut sides = [[Digest::default(); PASS_KEYS]; 2];
        let mut swept_count = 0;
        for (index, &digest) in digests.iter().enumerate() {
            (sides[0][index - swept_count], sides[1][swept_count]) = (digest, digest);
            swept_count += usize::from(digest.high < self.swept_below);
        }
        let mut in_current = self.find_in(&self.current, &sides[0][..digests.len() - swept_count]);
        let (mut in_next, mut found) = (self.find_in(&self.next, &sides[1][..swept_count]), 0);
        for (index, digest) in digests.iter().enumerate() {
            let swept = u64::from(digest.high < self.swept_below);
            found |= (in_next & swept | in_current & (1 - swept)) << index;
            (in_next, in_current) = (in_next >> swept, in_current >> (1 - swept));
        }
        found
    }

    /// A bit for each of up to 64 digests, which all belong to `extents`.
    fn find_in(&self, extents: &Extents, digests: &[Digest]) -> u64 {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let (mut found, mut undecided) = match Lanes::of(cpu, extents.shape.slot_bits) {
                    Some(lanes) if digests.len() >= MIN_PASS_KEYS => {
                        passes::search(cpu, lanes, extents, digests)
                    }
                    _ => {
                        for &digest in digests {
                            self.prefetch(digest);
                        }
                        (0, !u64::MAX.unbounded_shl(digests.len() as u32))
                    }
                };
                while undecided != 0 {
                    let index = undecided.trailing_zeros();
                    found |= u64::from(self.contains(cpu, digests[index as usize])) << index;
                    undecided &= undecided - 1;
                }
                found
            },
        )
    }

    /// Adds the digests that are not marked `is_present`, and marks those that were here already.
    /// Stops at one that finds no room or no memory, and returns how many it has dealt with.
    pub fn add_while_room(
        &mut self,
        digests: &[Digest],
        is_present: &mut [bool],
        context: &Context,
    ) -> usize {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let mut bursts = digests.chunks(BURST_KEYS);
                self.prefetch_burst(bursts.next().unwrap_or_default());
                for (index, (&digest, is_present)) in digests.iter().zip(is_present).enumerate() {
                    if index % BURST_KEYS == 0 {
                        self.prefetch_burst(bursts.next().unwrap_or_default());
                    }
                    if let Some(&ahead) = digests.get(index + AHEAD_KEYS) {
                        self.prefetch_around(ahead);
                    }
                    if !*is_present {
                        match self.add(cpu, digest, context) {
                            Ok(Added::NoRoom) | Err(_) => return index,
                            Ok(added) => *is_present = added == Added::Present,
                        }
                    }
                }
                digests.len()
            },
        )
    }

    /// Prefetches the header and the likely line of the run, for up to [`BURST_KEYS`] digests.
    #[inline(always)]
    fn prefetch_burst(&self, digests: &[Digest]) {
        let mut places: [(&[u64], &[Line]); BURST_KEYS] = Default::default();
        for (place, &digest) in places.iter_mut().zip(digests) {
            let (extent, address) = self.locate(digest);
            *place = (&extent.words()[address.group..], extent.likely_lines(address));
        }
        for (headers, lines) in &places[..digests.len()] {
            cpu::prefetch(headers, 0);
            cpu::prefetch(lines, 0);
        }
    }

    /// An add also moves the entries up to the next free slot, in steps that may reach below its own.
    #[inline(always)]
    fn prefetch_around(&self, digest: Digest) {
        let (extent, address) = self.locate(digest);
        extent.prefetch_header(address.group + 3);
        for line in [-1, 1, 2_isize] {
            cpu::prefetch(extent.likely_lines(address), line as usize);
        }
    }
}
