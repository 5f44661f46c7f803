//! Checks and adds for a block of digests, arranged so that the waits for memory overlap.

use super::extent::Extent;
use super::shape::Address;
use super::vector::{Lanes, WINDOW_BYTES};
use super::{Added, Table};
use crate::Digest;
use crate::cpu::{self, Cpu};
use crate::structure::Context;

/// The keys whose runs are prefetched before the first of them is compared.
const PASS_KEYS: usize = 64;
/// How far ahead of an add its lines are prefetched.
const AHEAD_KEYS: usize = 12;

/// A run that has been located and prefetched.
#[derive(Clone, Copy)]
struct Fetched<'a> {
    window: &'a [u8; WINDOW_BYTES],
    /// The leading bits of the address's rest.
    rest: u32,
    /// More than any vector takes, if the stash must be searched too.
    len: u8,
    start_bit: u8,
}

impl Table {
    /// Sets a bit of `found` for each digest that it contains, 32 to a word.
    pub fn find(&self, digests: &[Digest], found: &mut [u32]) {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let lanes = Lanes::of(cpu, self.current.shape.slot_bits);
                match lanes.filter(|_| self.next.shape.slot_bits == self.current.shape.slot_bits) {
                    Some(lanes) if self.is_sweeping() => {
                        self.find_in_passes::<true>(cpu, lanes, digests, found);
                    }
                    Some(lanes) => self.find_in_passes::<false>(cpu, lanes, digests, found),
                    None => self.find_one_by_one(cpu, digests, found),
                }
            },
        );
    }

    #[inline(always)]
    fn locate_in<const IS_SWEEPING: bool>(&self, digest: Digest) -> (Extent<'_>, Address) {
        if IS_SWEEPING { self.locate(digest) } else { self.current.locate(digest) }
    }

    /// Three passes: prefetch the headers; find and prefetch the runs; compare.
    #[inline(always)]
    fn find_in_passes<const IS_SWEEPING: bool>(
        &self,
        cpu: Cpu,
        lanes: &Lanes,
        digests: &[Digest],
        found: &mut [u32],
    ) {
        for &digest in digests {
            let (extent, address) = self.locate_in::<IS_SWEEPING>(digest);
            extent.prefetch_header(address.group);
        }
        let blank = Fetched { window: &[0; WINDOW_BYTES], rest: 0, len: 0, start_bit: 0 };
        let mut fetched = [blank; PASS_KEYS];
        for (digests, found) in digests.chunks(PASS_KEYS).zip(found.chunks_mut(PASS_KEYS / 32)) {
            for (fetched, &digest) in fetched.iter_mut().zip(digests) {
                let (extent, address) = self.locate_in::<IS_SWEEPING>(digest);
                let header = extent.header(address.group);
                let run = header.run(cpu, address.cell);
                let bit = extent.run_start(address.group, header, run);
                let window = extent.window(bit);
                cpu::prefetch(window, 0);
                cpu::prefetch(window, WINDOW_BYTES - 1);
                let len = run.len as u8 | u8::from(header.has_stashed()) << 7;
                let rest = (address.rest >> 32) as u32;
                *fetched = Fetched { window, rest, len, start_bit: bit as u8 % 8 };
            }
            let mut bits = 0_u64;
            for (index, run) in fetched[..digests.len()].iter().enumerate() {
                let is_found = if usize::from(run.len) <= lanes.count() {
                    let (unpacker, rest) = (lanes.at(run.start_bit.into()), u64::from(run.rest));
                    unpacker.search(run.window, run.len.into(), rest << 32).0
                } else {
                    self.contains_out_of_line(digests[index])
                };
                bits |= u64::from(is_found) << index;
            }
            for (word, bits) in found.iter_mut().zip([bits as u32, (bits >> 32) as u32]) {
                *word |= bits;
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn contains_out_of_line(&self, digest: Digest) -> bool {
        self.contains(Cpu::PORTABLE, digest)
    }

    #[inline(always)]
    fn find_one_by_one(&self, cpu: Cpu, digests: &[Digest], found: &mut [u32]) {
        for (digests, word) in digests.chunks(32).zip(found) {
            for &digest in digests {
                self.prefetch(digest);
            }
            for (index, &digest) in digests.iter().enumerate() {
                *word |= u32::from(self.contains(cpu, digest)) << index;
            }
        }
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
                for &digest in digests.iter().take(AHEAD_KEYS) {
                    self.prefetch_for_add(digest);
                }
                for (index, (&digest, is_present)) in digests.iter().zip(is_present).enumerate() {
                    if let Some(&ahead) = digests.get(index + AHEAD_KEYS) {
                        self.prefetch_for_add(ahead);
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

    /// An add also moves the entries after its own, up to the next free slot.
    #[inline(always)]
    fn prefetch_for_add(&self, digest: Digest) {
        let (extent, address) = self.locate(digest);
        extent.prefetch_header(address.group);
        extent.prefetch_header(address.group + 4);
        extent.prefetch_slots(address, 3);
    }
}
