//! Checks and adds for a block of digests, arranged so that the waits for memory overlap.

use super::extent::Place;
use super::pipeline::Pipeline;
use super::{Added, BURST_KEYS, Extents, Table};
use crate::Digest;
use crate::cpu::{self, Cpu};
use crate::structure::Context;

/// One search takes at most this many digests, so that its answers fit a number.
const MAX_KEYS: usize = u128::BITS as usize;
/// For fewer keys, padding them to a burst costs more than it saves.
const MIN_PADDED_KEYS: usize = 8;
/// How far ahead of an add the rest of its lines are prefetched. In a burst, so many would be dropped.
const AHEAD_KEYS: usize = 6;

/// A search for up to 128 digests, which can begin before all of them are known.
pub(crate) struct Finder<'a> {
    table: &'a Table,
    pipeline: Option<Pipeline<'a>>,
    /// The digests that have entered the pipeline.
    started: usize,
}

impl<'a> Finder<'a> {
    /// A pipeline works on one shape, so in a sweep there is none until the digests are sorted.
    #[inline(always)]
    pub fn new(cpu: Cpu, table: &'a Table) -> Self {
        let pipeline = if table.is_sweeping() { None } else { Pipeline::new(cpu, &table.current) };
        Self { table, pipeline, started: 0 }
    }

    /// `digests` are all that are known so far.
    #[inline(always)]
    pub fn start(&mut self, digests: &[Digest]) {
        if let Some(pipeline) = &mut self.pipeline {
            for burst in digests[self.started..].as_chunks().0 {
                pipeline.advance(Some(burst));
                self.started += BURST_KEYS;
            }
        }
    }

    /// A bit for each digest that the table contains.
    pub fn finish(&mut self, digests: &[Digest]) -> u128 {
        if self.table.is_sweeping() {
            self.table.find_on_both_sides(digests)
        } else {
            self.finish_on_one_side(digests)
        }
    }

    fn finish_on_one_side(&mut self, digests: &[Digest]) -> u128 {
        self.start(digests);
        let (mut found, mut undecided) = (0, 0);
        if let Some(pipeline) = &mut self.pipeline {
            let rest = &digests[self.started..];
            if rest.len() >= MIN_PADDED_KEYS {
                let mut burst = [rest[0]; BURST_KEYS];
                burst[..rest.len()].copy_from_slice(rest);
                pipeline.advance(Some(&burst));
                self.started = digests.len();
            }
            if self.started > 0 {
                pipeline.advance(None);
                pipeline.advance(None);
            }
            (found, undecided) = pipeline.answers();
        }
        let first = |count: usize| !u128::MAX.unbounded_shl(count as u32);
        undecided = (undecided | !first(self.started)) & first(digests.len());
        Cpu::run(
            #[inline(always)]
            |cpu| {
                for &digest in &digests[self.started..] {
                    self.table.prefetch(digest);
                }
                while undecided != 0 {
                    let index = undecided.trailing_zeros();
                    found |= u128::from(self.table.contains(cpu, digests[index as usize])) << index;
                    undecided &= undecided - 1;
                }
                found & first(digests.len())
            },
        )
    }
}

impl Table {
    /// A bit for each of up to 128 digests that it contains.
    pub fn find(&self, cpu: Cpu, digests: &[Digest]) -> u128 {
        Finder::new(cpu, self).finish(digests)
    }

    /// Sorts the digests by whether the sweep has passed them.
    fn find_on_both_sides(&self, digests: &[Digest]) -> u128 {
        let mut sides = [[Digest::default(); MAX_KEYS]; 2];
        let mut swept_count = 0;
        for (index, &digest) in digests.iter().enumerate() {
            (sides[0][index - swept_count], sides[1][swept_count]) = (digest, digest);
            swept_count += usize::from(digest.high < self.swept_below);
        }
        let find_in = |extents: &Extents, digests: &[Digest]| {
            let pipeline = Cpu::run(|cpu| Pipeline::new(cpu, extents));
            Finder { table: self, pipeline, started: 0 }.finish_on_one_side(digests)
        };
        let mut in_current = find_in(&self.current, &sides[0][..digests.len() - swept_count]);
        let (mut in_next, mut found) = (find_in(&self.next, &sides[1][..swept_count]), 0);
        for digest in digests {
            let swept = u8::from(digest.high < self.swept_below);
            let bit = in_next as u8 & swept | in_current as u8 & (1 - swept);
            found = found >> 1 | u128::from(bit) << (MAX_KEYS - 1);
            (in_next, in_current) = (in_next >> swept, in_current >> (1 - swept));
        }
        found.unbounded_shr((MAX_KEYS - digests.len()) as u32)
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
                let mut places = [Place::default(); 2 * BURST_KEYS];
                let mut bursts = digests.chunks(BURST_KEYS);
                self.prefetch_burst(bursts.next().unwrap_or_default(), &mut places[..BURST_KEYS]);
                for (index, (&digest, is_present)) in digests.iter().zip(is_present).enumerate() {
                    if index % BURST_KEYS == 0 {
                        let places = &mut places[(index + BURST_KEYS) % (2 * BURST_KEYS)..];
                        self.prefetch_burst(bursts.next().unwrap_or_default(), places);
                    }
                    places[(index + AHEAD_KEYS) % (2 * BURST_KEYS)].prefetch_around();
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
    fn prefetch_burst(&self, digests: &[Digest], places: &mut [Place]) {
        for (place, &digest) in places.iter_mut().zip(digests) {
            let (extent, address) = self.locate(digest);
            *place = extent.place(address);
        }
        for place in &places[..digests.len()] {
            cpu::prefetch_at(place.header);
            cpu::prefetch_at(place.run);
        }
    }
}

impl Place {
    /// An add also moves the entries up to the next free slot, in steps that may reach below its own.
    #[inline(always)]
    fn prefetch_around(self) {
        cpu::prefetch_at(self.header.wrapping_add(3));
        for line in [-1, 1, 2] {
            cpu::prefetch_at(self.run.wrapping_offset(line));
        }
    }
}
