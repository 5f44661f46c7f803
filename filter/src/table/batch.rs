//! Checks and adds for a block of digests, arranged so that the waits for memory overlap.

use super::extent::Extent;
use super::shape::Address;
use super::vector::{Lanes, WINDOW_BYTES};
use super::{Added, Table};
use crate::Digest;
use crate::cpu::{self, Cpu};
use crate::lines::Line;
use crate::structure::Context;

/// The keys whose runs are prefetched before the first of them is compared.
const PASS_KEYS: usize = 64;
/// Prefetches that miss the TLB overlap each other only if they are close together, so the places of
/// this many keys are found first and then prefetched back to back.
const BURST_KEYS: usize = 16;
/// An add also moves the entries up to the next free slot, in steps that may reach below its own.
const ADD_LINES: &[isize] = &[-1, 1, 2];

/// A run that has been located and prefetched.
#[derive(Clone, Copy)]
struct Fetched<'a> {
    window: &'a [u8; WINDOW_BYTES],
    /// The leading bits of the address's rest.
    rest: u32,
    /// More than any vector takes, if the stash must be searched too.
    len: u16,
    /// Only its last three bits count.
    start_bit: u16,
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
                        self.find_in_passes(
                            cpu,
                            lanes,
                            digests,
                            found,
                            #[inline(always)]
                            |digest| self.locate(digest),
                        );
                    }
                    Some(lanes) => {
                        // A copy of the shape can stay in registers.
                        let (shape, arrays) = (self.current.shape, &self.current.arrays[..]);
                        self.find_in_passes(
                            cpu,
                            lanes,
                            digests,
                            found,
                            #[inline(always)]
                            |digest| {
                                let address = shape.address(digest);
                                (Extent { shape, lines: &arrays[address.extent] }, address)
                            },
                        );
                    }
                    None => self.find_one_by_one(cpu, digests, found),
                }
            },
        );
    }

    /// Three passes: prefetch the headers; find and prefetch the runs; compare.
    #[inline(always)]
    fn find_in_passes<'a>(
        &self,
        cpu: Cpu,
        lanes: &Lanes,
        digests: &[Digest],
        found: &mut [u32],
        locate: impl Fn(Digest) -> (Extent<'a>, Address),
    ) {
        for &digest in digests {
            let (extent, address) = locate(digest);
            extent.prefetch_header(address.group);
        }
        let blank = Fetched { window: &[0; WINDOW_BYTES], rest: 0, len: 0, start_bit: 0 };
        let (selector, mut fetched) = (cpu.selector(), [blank; PASS_KEYS]);
        for (digests, found) in digests.chunks(PASS_KEYS).zip(found.chunks_mut(PASS_KEYS / 32)) {
            for (burst, fetched) in digests.chunks(BURST_KEYS).zip(fetched.chunks_mut(BURST_KEYS)) {
                for (&digest, fetched) in burst.iter().zip(&mut *fetched) {
                    let (extent, address) = locate(digest);
                    let header = extent.header(address.group);
                    let run = header.run(selector, address.cell);
                    let bit = extent.run_start(address.group, header, run);
                    *fetched = Fetched {
                        window: std::hint::select_unpredictable(
                            run.len == 0,
                            blank.window,
                            extent.window(bit),
                        ),
                        // Slots that fit a lane never reach the digest's low half.
                        rest: (digest.high << extent.shape.address_bits() >> 32) as u32,
                        len: run.len as u16 | u16::from(header.has_stashed()) << 7,
                        start_bit: bit as u16,
                    };
                }
                for run in fetched {
                    cpu::prefetch(run.window, 0);
                    cpu::prefetch(run.window, WINDOW_BYTES - 1);
                }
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
            digests.chunks(BURST_KEYS).for_each(|burst| self.prefetch_burst(burst, &[1]));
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
                let mut bursts = digests.chunks(BURST_KEYS);
                self.prefetch_burst(bursts.next().unwrap_or_default(), ADD_LINES);
                for (index, (&digest, is_present)) in digests.iter().zip(is_present).enumerate() {
                    if index % BURST_KEYS == 0 {
                        self.prefetch_burst(bursts.next().unwrap_or_default(), ADD_LINES);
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

    /// Prefetches the headers of up to [`BURST_KEYS`] digests, the likely line of each one's
    /// run, and `more_lines` counted from that.
    #[inline(always)]
    fn prefetch_burst(&self, digests: &[Digest], more_lines: &[isize]) {
        let mut places: [(&[u64], &[Line]); BURST_KEYS] = Default::default();
        for (place, &digest) in places.iter_mut().zip(digests) {
            let (extent, address) = self.locate(digest);
            *place = (&extent.words()[address.group..], extent.likely_lines(address));
        }
        let places = &places[..digests.len()];
        for (headers, lines) in places {
            cpu::prefetch(headers, 0);
            cpu::prefetch(lines, 0);
        }
        for (headers, lines) in places {
            cpu::prefetch(headers, more_lines.len());
            for &line in more_lines {
                cpu::prefetch(lines, line as usize);
            }
        }
    }
}
