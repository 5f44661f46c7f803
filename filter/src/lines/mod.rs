//! The one storage type: an array of cache lines, charged to a budget and copied on write while a
//! snapshot is being read.
//!
//! Reads go through `Deref`. Every write goes through [`Lines::line_mut`], [`Lines::write_each`] or
//! [`Lines::words_mut`], so no kind can forget the copy.

mod frozen;
mod memory;
mod pages;
mod pool;

use std::ops::{Deref, Range};

use bytemuck::{Pod, Zeroable};

pub(crate) use self::frozen::DroppedArrays;
pub use self::pages::PrefaultStep;
use self::{frozen::Frozen, memory::Memory, pages::Due};
use crate::{Budget, NoMemory};

pub(crate) const LINE_BYTES: u64 = 64;
pub(crate) const LINE_BITS: u64 = 512;
/// The unit in which arrays are checksummed and snapshots are read: 256 KiB.
pub(crate) const REGION_LINES: usize = 4096;

/// One cache line. Bit `i` is bit `i % 64` of word `i / 64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u64; 8]);

impl Line {
    #[inline(always)]
    pub fn bit(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 != 0
    }

    /// Sets a bit, and says whether it was clear.
    #[inline(always)]
    pub fn set_bit(&mut self, index: usize) -> bool {
        let was_clear = !self.bit(index);
        self.0[index / 64] |= 1 << (index % 64);
        was_clear
    }

    #[inline(always)]
    pub fn ones(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }
}

/// An array of lines. It may be dropped while frozen: the snapshot then keeps what it needs.
#[derive(Default)]
pub(crate) struct Lines {
    memory: Memory,
    frozen: Option<Box<Frozen>>,
}

impl Lines {
    pub fn zeroed(line_count: u64, budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self { memory: Memory::zeroed(line_count, budget)?, frozen: None })
    }

    pub fn size_bytes(&self) -> u64 {
        self.len() as u64 * LINE_BYTES
    }

    #[inline(always)]
    pub fn line_mut(&mut self, index: usize) -> &mut Line {
        let line = &mut self.memory[index];
        if let Some(frozen) = &mut self.frozen {
            frozen.save(index, line);
        }
        line
    }

    /// Calls `write` with the line at each of `indexes` in turn, and its place among them. Unlike a
    /// loop over [`Self::line_mut`], it makes no call that would clear the vector registers.
    #[inline(always)]
    pub fn write_each(&mut self, indexes: &[usize], mut write: impl FnMut(usize, &mut Line)) {
        let lines = &mut *self.memory;
        if let Some(frozen) = &mut self.frozen {
            indexes.iter().for_each(|&index| frozen.save(index, &lines[index]));
        }
        for (place, &index) in indexes.iter().enumerate() {
            write(place, &mut lines[index]);
        }
    }

    /// Some words, counted from the start of the array.
    #[inline(always)]
    pub fn words_mut(&mut self, words: Range<usize>) -> &mut [u64] {
        if let Some(frozen) = &mut self.frozen {
            for index in words.start / 8..words.end.div_ceil(8) {
                frozen.save(index, &self.memory[index]);
            }
        }
        &mut bytemuck::cast_slice_mut(&mut self.memory)[words]
    }

    /// Has the kernel supply all its pages in one call, which is cheaper than a fault for each.
    pub fn populate(&mut self) {
        self.memory.populate();
    }

    /// All lines at once, to fill an array that is not part of a filter yet.
    pub fn fill(&mut self) -> &mut [Line] {
        assert!(self.frozen.is_none(), "a frozen array is written line by line");
        self.memory.assume_prefaulted();
        &mut self.memory
    }

    /// Whether writes must wait until it is prefaulted.
    #[inline(always)]
    pub fn delays_writes(&self) -> bool {
        self.memory.prefault_due() == Some(Due::BeforeWrites)
    }

    /// Whether it takes writes although it is not prefaulted.
    pub fn needs_late_prefault(&self) -> bool {
        self.memory.prefault_due() == Some(Due::AfterWrites)
    }

    /// `None` if there is nothing left to prefault.
    pub fn prefault_step(&self) -> Option<PrefaultStep> {
        self.memory.prefault_step()
    }
}

impl Deref for Lines {
    type Target = [Line];

    #[inline(always)]
    fn deref(&self) -> &[Line] {
        &self.memory
    }
}
