//! A group's header: how many entries each of its 16 cells has, and where they start.

use crate::cpu::Selector;

/// With a zero to end each cell, this many fill the counts.
pub(super) const MAX_GROUP_ENTRIES: usize = 39;
pub(super) const MAX_OFFSET: usize = 255;

const COUNTS: u64 = (1 << 55) - 1;
const STASH_FLAG: u64 = 1 << STASH_SHIFT;
pub(super) const STASH_SHIFT: u32 = 55;
pub(super) const OFFSET_SHIFT: u32 = 56;

/// From the lowest bit: for each cell a 1 for each entry and then a 0, in 55 bits; whether the stash
/// has entries of this group; and in 8 bits, how many slots earlier groups have pushed it along.
#[derive(Clone, Copy)]
pub(super) struct Header(pub u64);

/// The entries of one cell.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// How many entries the group's earlier cells have.
    pub start: usize,
    pub len: usize,
}

impl Header {
    #[inline(always)]
    pub fn new(counts: u64, offset: usize) -> Self {
        Self(counts | (offset as u64) << OFFSET_SHIFT)
    }

    #[inline(always)]
    pub fn counts(self) -> u64 {
        self.0 & COUNTS
    }

    #[inline(always)]
    pub fn entries(self) -> usize {
        self.counts().count_ones() as usize
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 >> OFFSET_SHIFT) as usize
    }

    #[inline(always)]
    pub fn has_stashed(self) -> bool {
        self.0 & STASH_FLAG != 0
    }

    pub fn with_stashed(self) -> Self {
        Self(self.0 | STASH_FLAG)
    }

    pub fn without_stashed(self) -> Self {
        Self(self.0 & !STASH_FLAG)
    }

    /// Whether all its entries lie in 16 cells.
    pub fn is_valid(self) -> bool {
        self.entries() <= MAX_GROUP_ENTRIES && self.counts() >> (self.entries() + 15) == 0
    }

    #[inline(always)]
    pub fn run(self, selector: Selector, cell: u32) -> Run {
        let position = self.position(selector, cell);
        let len = (!self.0 >> position).trailing_zeros();
        Run { start: (position - cell) as usize, len: len as usize }
    }

    /// The bit at which a cell's count starts.
    #[inline(always)]
    pub fn position(self, selector: Selector, cell: u32) -> u32 {
        selector.select(!self.0 << 1 | 1, cell)
    }

    /// With one more entry in `cell`, whose run is `run`.
    #[inline(always)]
    pub fn with_entry(self, cell: u32, run: Run) -> Self {
        let bit = 1 << (run.start as u32 + cell);
        let later = self.counts() & !(bit - 1);
        // Adding the later counts to themselves moves them up by one place.
        Self(self.0 + later + bit)
    }

    /// With one entry less in `cell`, whose run is `run`.
    #[inline(always)]
    pub fn without_entry(self, cell: u32, run: Run) -> Self {
        let bit = 1 << (run.start as u32 + cell);
        let later = self.counts() & !(2 * bit - 1);
        Self(self.0 - bit - later / 2)
    }

    #[inline(always)]
    pub fn moved(self, by_slots: i64) -> Self {
        Self(self.0.wrapping_add_signed(by_slots << OFFSET_SHIFT))
    }

    /// The cell of each entry, in order.
    #[inline(always)]
    pub fn cells(self) -> impl Iterator<Item = u32> {
        let mut counts = self.counts();
        (0..self.entries() as u32).map(move |index| {
            let cell = counts.trailing_zeros() - index;
            counts &= counts - 1;
            cell
        })
    }
}
