//! The quotient table, which takes the keys of a filter that has outgrown its capacity.
//!
//! An entry is the leading bits of a digest. The first of them pick its cell and are not stored, and
//! a slot holds the rest, its fingerprint. So an entry covers an interval of digests. Entries never
//! overlap, which makes the rate exactly the sum of their weights, and growth never changes what
//! they cover, so a Yes stays a Yes. Newer entries keep more bits, so that the sum stays bounded.
//! The ideas are from InfiniFilter and the Aleph filter (Dayan and others, arXiv 2404.04703).
//!
//! The table grows by a *sweep*, which rewrites it in a new shape, one extent at each step. Every
//! step is a logged plan: only `sizing.rs` decides when to take one and which shape to give it.

mod algebra;
mod batch;
mod extent;
mod group;
mod interval;
mod multiset;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_pipeline.rs")]
mod pipeline;
mod rewrite;
mod shape;
mod sizing;
mod stash;
mod stored;
#[cfg(test)]
mod tests;
mod vector;

use serde::{Deserialize, Serialize};

pub(crate) use self::algebra::disjoint;
pub(crate) use self::batch::Finder;
use self::extent::{Extent, Search};
use self::group::Header;
pub(crate) use self::interval::Interval;
use self::interval::{rate_of, weight_of};
pub(crate) use self::multiset::{Copied, Entry};
use self::shape::Address;
pub(crate) use self::shape::TableShape;
use self::stash::Stash;
#[cfg(feature = "formats")]
pub(crate) use self::stored::SweepMetadata;
pub(crate) use self::stored::TableMetadata;
use crate::checksum::Checksum;
use crate::cpu::{self, Cpu};
use crate::lines::{LINE_BYTES, Lines};
use crate::structure::{Context, Mode};
use crate::{Budget, Digest, NoMemory, ReplayError, Summary};

/// Prefetches that miss the TLB overlap each other only if they are close together, and a much longer
/// burst would not overlap other work.
const BURST_KEYS: usize = 16;

pub(crate) struct Table {
    holds: Holds,
    /// In a sweep, the extents that it has passed are empty.
    current: Extents,
    /// The extents that a sweep has written, and otherwise none.
    next: Extents,
    /// Digests whose high half is below this are in `next`.
    swept_below: u64,
    stash: Stash,
    /// Its part of the filter's `prob`. A merge or a shrink leaves it closed to new keys, with none.
    share: Option<f64>,
    /// The keys that it took, without copies.
    size: u64,
    /// With copies.
    entries: u64,
    /// The sum of the entries' weights.
    weight: u128,
    /// The weight at which the rate reaches the share.
    weight_limit: u128,
    /// With this many entries, a caller's new key must wait for a step of a sweep.
    step_due: u64,
}

/// Which entries a table may have. Its filter's kind decides that, so no file says it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Set,
    /// Entries may have copies, and may be removed.
    Multiset,
}

/// Arrays of one shape, in the order of their digests.
struct Extents {
    shape: TableShape,
    arrays: Vec<Lines>,
}

/// One step of making room for a key. Stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TablePlan {
    /// Makes the table, and closes the layers before it.
    New { shape: TableShape, share: f64 },
    /// Lets a closed table take keys, and closes the layers before it.
    Open { share: f64 },
    /// Rewrites the next extent in this shape.
    Step(TableShape),
}

/// One step of making room for a key, in a kind that has layers and then a table.
#[derive(Clone, Copy)]
pub(crate) enum Growth<LayerPlan> {
    Layer(LayerPlan),
    Table(TablePlan),
}

/// What became of a digest that was offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Added {
    New,
    Present,
    /// A plan must be carried out first.
    NoRoom,
}

impl Extents {
    #[inline(always)]
    fn extent(&self, index: usize) -> Extent<'_> {
        Extent { shape: self.shape, lines: &self.arrays[index] }
    }

    #[inline(always)]
    fn locate(&self, digest: Digest) -> (Extent<'_>, Address) {
        let address = self.shape.address(digest);
        (self.extent(address.extent), address)
    }
}

impl Table {
    /// An empty, closed table. The shape may come from a file.
    pub fn new(shape: TableShape, holds: Holds, budget: &Budget) -> Result<Self, ReplayError> {
        if !shape.is_valid() {
            return Err(ReplayError::Diverged("its table has an impossible shape"));
        }
        // A small table has one extent, and a first push would make room for four.
        let mut arrays = Vec::with_capacity(1);
        for _ in 0..shape.extents() {
            let mut lines = Lines::zeroed(shape.extent_lines(), budget)?;
            lines.fill();
            arrays.push(lines);
        }
        Ok(Self::of(Extents { shape, arrays }, holds))
    }

    fn of(current: Extents, holds: Holds) -> Self {
        let next = Extents { shape: current.shape, arrays: Vec::new() };
        Self {
            holds,
            current,
            next,
            swept_below: 0,
            stash: Stash::default(),
            share: None,
            size: 0,
            entries: 0,
            weight: 0,
            weight_limit: 0,
            step_due: 0,
        }
    }

    /// Lets it take keys until its rate reaches `share`, which must be within `prob`.
    pub fn open(&mut self, share: f64, prob: f64) -> Result<(), &'static str> {
        if self.is_open() || !(share > 0.0 && share <= prob) || self.weight > weight_of(share) {
            return Err("its table's share does not fit its prob");
        }
        (self.share, self.weight_limit) = (Some(share), weight_of(share));
        if !self.is_sweeping() {
            self.step_due = self.entries_at_next_step();
        }
        Ok(())
    }

    pub fn close(&mut self) {
        (self.share, self.weight_limit) = (None, 0);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.share.is_some()
    }

    /// Takes one step of a sweep, or fails and changes nothing. The shape may come from a file.
    pub fn step(&mut self, shape: TableShape, budget: &Budget) -> Result<(), ReplayError> {
        if !self.current.shape.may_become(shape) || self.is_sweeping() && shape != self.next.shape {
            return Err(ReplayError::Diverged("its table cannot take the logged shape"));
        }
        let index = self.swept_extents();
        let rewritten = rewrite::rewrite(self, index, shape, budget)?;
        self.stash.extend(&rewritten.overflow, budget)?;
        self.entries += rewritten.copies;
        self.current.arrays[index] = Lines::default();
        self.next.shape = shape;
        self.next.arrays.reserve_exact(shape.extents() - self.next.arrays.len());
        self.next.arrays.extend(rewritten.extents);
        if self.next.arrays.len() == shape.extents() {
            self.current = Extents { shape, arrays: std::mem::take(&mut self.next.arrays) };
        }
        self.find_swept_below();
        self.step_due = self.entries_at_next_step();
        Ok(())
    }

    #[inline(always)]
    fn is_sweeping(&self) -> bool {
        self.swept_below != 0
    }

    /// How many of the current extents a sweep has passed.
    fn swept_extents(&self) -> usize {
        self.next.arrays.len() / (self.next.shape.extents() / self.current.shape.extents())
    }

    fn find_swept_below(&mut self) {
        let swept = (self.next.arrays.len() as u128) << 64;
        self.swept_below = (swept / self.next.shape.extents() as u128) as u64;
    }

    #[inline(always)]
    fn locate(&self, digest: Digest) -> (Extent<'_>, Address) {
        let is_swept = digest.high < self.swept_below;
        std::hint::select_unpredictable(is_swept, &self.next, &self.current).locate(digest)
    }

    #[inline(always)]
    fn locate_mut(&mut self, digest: Digest) -> (&mut Lines, TableShape, Address) {
        let is_swept = digest.high < self.swept_below;
        let Extents { shape, arrays } = if is_swept { &mut self.next } else { &mut self.current };
        let address = shape.address(digest);
        (&mut arrays[address.extent], *shape, address)
    }

    /// Starts loading what [`Self::contains`] will most likely read.
    #[inline(always)]
    pub fn prefetch(&self, digest: Digest) {
        let (extent, address) = self.locate(digest);
        let place = extent.place(address);
        cpu::prefetch_at(place.header);
        cpu::prefetch_at(place.run);
        cpu::prefetch_at(place.run.wrapping_add(1));
    }

    #[inline(always)]
    pub fn contains(&self, cpu: Cpu, digest: Digest) -> bool {
        let (extent, address) = self.locate(digest);
        self.is_found(extent.search(cpu, address), digest)
    }

    #[inline(always)]
    fn is_found(&self, search: Search, digest: Digest) -> bool {
        search.is_covered
            | (search.header.has_stashed() && self.stash.overlaps(Interval::of(digest)))
    }

    /// Only [`Added::New`] changes anything.
    #[inline(always)]
    pub fn add(&mut self, cpu: Cpu, digest: Digest, context: &Context) -> Result<Added, NoMemory> {
        let (extent, address) = self.locate(digest);
        let (shape, search) = (extent.shape, extent.search(cpu, address));
        if self.is_found(search, digest) {
            return Ok(Added::Present);
        }
        let weight = self.weight + shape.entry_weight();
        if weight > self.weight_limit || self.is_step_due(context) {
            return Ok(Added::NoRoom);
        }
        let value = address.rest >> (64 - shape.slot_bits) | 1;
        self.insert(cpu, digest, address, search, value, context.budget)?;
        self.weight = weight;
        self.size += 1;
        Ok(Added::New)
    }

    #[inline(always)]
    fn is_step_due(&self, context: &Context) -> bool {
        self.entries >= self.step_due && context.mode == Mode::Live
    }

    /// Stores an entry that overlaps no other, in the cell of `digest` or else in the stash.
    #[inline(always)]
    fn insert(
        &mut self,
        cpu: Cpu,
        digest: Digest,
        address: Address,
        search: Search,
        value: u64,
        budget: &Budget,
    ) -> Result<(), NoMemory> {
        let is_swept = digest.high < self.swept_below;
        let Extents { shape, arrays } = if is_swept { &mut self.next } else { &mut self.current };
        let lines = &mut arrays[address.extent];
        if !extent::insert(cpu, lines, *shape, address, search, value) {
            let interval = shape.interval_at(digest, value);
            self.stash.extend(&[interval], budget)?;
            let header = crate::packed::word_mut(lines, address.group);
            *header = Header(*header).with_stashed().0;
        }
        self.entries += 1;
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn slots(&self) -> u64 {
        self.next.shape.groups() * u64::from(self.next.shape.slots)
    }

    /// The fewest bits that a new entry keeps. No step lowers it.
    pub fn new_entry_bits(&self) -> u32 {
        self.current.shape.entry_bits()
    }

    pub fn rate(&self) -> f64 {
        rate_of(self.weight)
    }

    /// Its part of the filter's `prob`.
    pub fn share(&self) -> f64 {
        self.share.unwrap_or(self.rate())
    }

    /// It has no capacity of its own, so that is given as its size.
    pub fn summary(&self) -> Summary {
        let [current, next] = [&self.current, &self.next].map(|extents| extents.shape);
        let unswept = (current.extents() - self.swept_extents()) as u64;
        let lines = unswept * current.extent_lines()
            + self.next.arrays.len() as u64 * next.extent_lines()
            + self.stash.lines.len() as u64;
        Summary {
            size: self.size,
            capacity: self.size,
            bytes: lines * LINE_BYTES,
            layers: 1,
            fill: (self.entries as f64 / self.slots() as f64).min(1.0),
            rate: self.rate(),
            ..Summary::default()
        }
    }

    pub fn add_counts(&self, checksum: &mut Checksum) {
        let [current, next] = [self.current.shape, self.next.shape].map(|shape| {
            u64::from(u32::from_le_bytes([shape.group_bits, shape.slots, shape.slot_bits, 0]))
        });
        checksum.add([
            next << 32 | current,
            self.swept_below,
            self.stash.len.into(),
            self.share.map_or(0, f64::to_bits),
            self.size,
            self.entries,
            (self.weight >> 64) as u64,
            self.weight as u64,
        ]);
    }

    /// The extents in the order of their digests, and then the stash.
    pub fn arrays(&self) -> impl Iterator<Item = &Lines> {
        let unswept = &self.current.arrays[self.swept_extents()..];
        self.next.arrays.iter().chain(unswept).chain([&self.stash.lines])
    }

    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        let swept = self.swept_extents();
        let unswept = &mut self.current.arrays[swept..];
        self.next.arrays.iter_mut().chain(unswept).chain([&mut self.stash.lines])
    }
}
