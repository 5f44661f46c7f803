//! A table's dimensions, and where they put a digest.

use serde::{Deserialize, Serialize};

use super::interval::{FULL_WEIGHT, Interval};
use crate::Digest;
use crate::lines::LINE_BITS;

/// A group has 16 cells.
pub(super) const CELL_BITS: u32 = 4;
/// A slot is read with one load of eight bytes.
pub(super) const MAX_SLOT_BITS: u8 = 57;
pub(super) const MIN_SLOT_BITS: u8 = 2;
/// That is 65,536 extents and 100 billion keys.
pub(super) const MAX_GROUP_BITS: u8 = EXTENT_GROUP_BITS + 16;
pub(super) const MAX_SLOTS: u8 = 27;
/// An extent has at most 65,536 groups. That is a few megabytes: enough for huge pages, and few
/// enough to rewrite in milliseconds. Unit tests have tiny ones, so that small sweeps take many steps.
const EXTENT_GROUP_BITS: u8 = if cfg!(test) { 4 } else { 16 };
/// Slots after an extent's last group, into which that group may be pushed.
const TAIL_SLOTS: usize = 32;
/// An extent ends in unused bits, so that a read of 16 bytes may start at any slot.
const SPARE_BITS: usize = 128;

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableShape {
    /// The table has 2 to the power of this many groups.
    pub group_bits: u8,
    /// The slots for each group.
    pub slots: u8,
    /// A slot's width: the longest fingerprint, and one bit to mark its end.
    pub slot_bits: u8,
}

/// Where a digest or an interval belongs.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub extent: usize,
    /// Counted from the start of the extent.
    pub group: usize,
    pub cell: u32,
    /// The 64 bits that follow the cell's.
    pub rest: u64,
}

impl TableShape {
    pub(super) fn is_valid(self) -> bool {
        self.group_bits <= MAX_GROUP_BITS
            && (1..=MAX_SLOTS).contains(&self.slots)
            && (MIN_SLOT_BITS..=MAX_SLOT_BITS).contains(&self.slot_bits)
    }

    /// Whether a sweep can lead from this shape to `next`. It never shortens a fingerprint.
    pub(super) fn may_become(self, next: Self) -> bool {
        next.is_valid()
            && next != self
            && (self.group_bits..=self.group_bits + 1).contains(&next.group_bits)
            && next.entry_bits() >= self.entry_bits()
    }

    #[inline(always)]
    pub(super) fn groups(self) -> u64 {
        1 << self.group_bits
    }

    /// The leading bits of a digest that pick its cell.
    #[inline(always)]
    pub(super) fn address_bits(self) -> u32 {
        u32::from(self.group_bits) + CELL_BITS
    }

    /// The leading bits of a digest that a new entry keeps.
    #[inline(always)]
    pub(super) fn entry_bits(self) -> u32 {
        self.address_bits() + u32::from(self.slot_bits) - 1
    }

    #[inline(always)]
    pub(super) fn entry_weight(self) -> u128 {
        FULL_WEIGHT >> self.entry_bits()
    }

    pub(super) fn extents(self) -> usize {
        1 << self.group_bits.saturating_sub(EXTENT_GROUP_BITS)
    }

    #[inline(always)]
    pub(super) fn extent_groups(self) -> usize {
        1 << self.group_bits.min(EXTENT_GROUP_BITS)
    }

    #[inline(always)]
    pub(super) fn extent_slots(self) -> usize {
        self.extent_groups() * usize::from(self.slots) + TAIL_SLOTS
    }

    pub(super) fn extent_lines(self) -> u64 {
        ((self.slot_start(self.extent_slots()) + SPARE_BITS) as u64).div_ceil(LINE_BITS)
    }

    /// The bit of an extent at which a slot starts. The slots follow the groups' headers.
    #[inline(always)]
    pub(super) fn slot_start(self, slot: usize) -> usize {
        64 * self.extent_groups() + slot * usize::from(self.slot_bits)
    }

    #[inline(always)]
    pub(super) fn address(self, digest: Digest) -> Address {
        let bits = self.address_bits();
        let cell = digest.high >> (64 - bits);
        let group = (cell >> CELL_BITS) as usize;
        Address {
            extent: group >> EXTENT_GROUP_BITS,
            group: group % (1 << EXTENT_GROUP_BITS),
            cell: cell as u32 % (1 << CELL_BITS),
            rest: digest.high << bits | digest.low >> (64 - bits),
        }
    }

    /// Whether a slot's value covers the bits that follow the cell's.
    #[inline(always)]
    pub(super) fn covers(self, value: u64, rest: u64) -> bool {
        let entry = value << (64 - self.slot_bits);
        // The second term has the bits above the entry's end mark.
        (entry ^ rest) & (entry ^ entry.wrapping_neg()) == 0
    }

    /// The interval of a slot's value in the cell of `digest`.
    #[inline(always)]
    pub(super) fn interval_at(self, digest: Digest, value: u64) -> Interval {
        self.interval(digest.high >> (64 - self.address_bits()), value)
    }

    /// The interval of a slot's value in a cell, which is counted from the start of the table.
    #[inline(always)]
    pub(super) fn interval(self, cell: u64, value: u64) -> Interval {
        let entry = u128::from(cell) << self.slot_bits | u128::from(value);
        Interval(entry << (127 - self.entry_bits()))
    }
}
