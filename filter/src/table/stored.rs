//! A table in a file: its description, and the checks that make any accepted contents safe.

use serde::{Deserialize, Serialize};

use super::extent::Extent;
use super::interval::{Interval, weight_of};
use super::shape::Address;
use super::stash::Stash;
use super::{Extents, Holds, Table, TableShape};
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::{Digest, MAX_CAPACITY};

/// Its entries and its weight are counted again on loading. Stored by position.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TableMetadata {
    pub shape: TableShape,
    pub sweep: Option<SweepMetadata>,
    /// The nodes of the stash.
    pub stashed: u32,
    pub share: Option<f64>,
    pub size: u64,
}

/// A sweep that is under way. Stored by position.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SweepMetadata {
    pub shape: TableShape,
    /// How many extents of the old shape it has rewritten.
    pub steps: u32,
    /// The entries at which it takes its next step.
    pub due: u64,
}

impl Table {
    pub fn metadata(&self) -> TableMetadata {
        let (shape, steps) = (self.next.shape, self.swept_extents() as u32);
        let sweep = SweepMetadata { shape, steps, due: self.step_due };
        TableMetadata {
            shape: self.current.shape,
            sweep: self.is_sweeping().then_some(sweep),
            stashed: self.stash.len,
            share: self.share,
            size: self.size,
        }
    }

    /// Each extent in use and its number, in the order of their digests.
    pub(super) fn extents(&self) -> impl Iterator<Item = (usize, Extent<'_>)> {
        let swept = (0..self.next.arrays.len()).map(|index| (index, self.next.extent(index)));
        let unswept = self.swept_extents()..self.current.arrays.len();
        swept.chain(unswept.map(|index| (index, self.current.extent(index))))
    }

    /// Whether each group that `interval` touches is flagged, has no entry that overlaps it, and
    /// takes no new entry that could hold it.
    fn may_have_stashed(&self, interval: Interval) -> bool {
        interval.pieces(self.next.shape.group_bits.into()).all(|piece| {
            let digest = Digest::from_le_bytes(piece.first().to_le_bytes());
            let (extent, Address { group, cell, .. }) = self.locate(digest);
            let shape = extent.shape;
            let first_cell = (digest.high >> (64 - shape.address_bits())) - u64::from(cell);
            let overlaps = |(cell, value): (u32, u64)| {
                shape.interval(first_cell + u64::from(cell), value).overlaps(interval)
            };
            extent.header(group).has_stashed()
                && interval.bits() <= shape.entry_bits()
                && !extent.entries(group).any(overlaps)
        })
    }
}

impl TableMetadata {
    pub fn line_counts(&self) -> Result<Vec<u64>, &'static str> {
        let is_possible = |sweep: SweepMetadata| {
            self.shape.may_become(sweep.shape)
                && (1..self.shape.extents()).contains(&(sweep.steps as usize))
        };
        if !(self.shape.is_valid() && self.sweep.is_none_or(is_possible)) {
            return Err("its table has an impossible shape");
        }
        // Keys are still counted beyond the greatest capacity.
        if self.size > 2 * MAX_CAPACITY {
            return Err("its table has too many keys");
        }
        let (next, steps, written) = self.progress();
        let mut line_counts = vec![next.extent_lines(); written];
        line_counts.resize(written + self.shape.extents() - steps, self.shape.extent_lines());
        line_counts.push(Stash::line_count(self.stashed));
        Ok(line_counts)
    }

    /// Rebuilds the table of a filter with `prob`, from arrays of the lengths that
    /// [`Self::line_counts`] gave.
    pub fn restore(
        self,
        holds: Holds,
        prob: f64,
        arrays: &mut impl Iterator<Item = Lines>,
    ) -> Result<Table, &'static str> {
        let (next, steps, written) = self.progress();
        let next = Extents { shape: next, arrays: arrays.take(written).collect() };
        let swept = std::iter::repeat_with(Lines::default).take(steps);
        let current = swept.chain(&mut *arrays).take(self.shape.extents()).collect();
        let mut table = Table::of(Extents { shape: self.shape, arrays: current }, holds);
        (table.next, table.size) = (next, self.size);
        table.step_due = self.sweep.map_or(0, |sweep| sweep.due);
        table.find_swept_below();

        const DISORDER: &str = "its table's entries are out of place";
        let stash = Stash::restore(arrays.next().unwrap_or_default(), self.stashed, holds);
        table.stash = stash.ok_or(DISORDER)?;
        // The intervals in the stash are disjoint, so their sum cannot overflow.
        let mut weight: u128 = table.stash.intervals().map(|interval| interval.weight()).sum();
        let mut entries: u64 = table.stash.counted().map(|(_, copies)| copies as u64).sum();
        for (_, extent) in table.extents() {
            let counted = Cpu::run(
                #[inline(always)]
                |_| count(extent, holds),
            );
            let (extent_entries, extent_weight) = counted.ok_or(DISORDER)?;
            entries += extent_entries;
            weight = weight.saturating_add(extent_weight);
        }
        if !table.stash.intervals().all(|interval| table.may_have_stashed(interval)) {
            return Err(DISORDER);
        }
        if weight > weight_of(prob) {
            return Err("its table's rate passes its prob");
        }
        (table.entries, table.weight) = (entries, weight);
        if let Some(share) = self.share {
            table.open(share, prob)?;
        }
        Ok(table)
    }

    /// The shape that a sweep leads to, its steps so far, and the extents that those wrote.
    fn progress(&self) -> (TableShape, usize, usize) {
        let (shape, steps) = self.sweep.map_or((self.shape, 0), |sweep| (sweep.shape, sweep.steps));
        (shape, steps as usize, steps as usize * (shape.extents() / self.shape.extents()))
    }
}

/// An extent's entries and their weight, if its groups follow each other as they must and each
/// group's entries are sorted and disjoint, but for the copies in a multiset.
#[inline(always)]
fn count(extent: Extent, holds: Holds) -> Option<(u64, u128)> {
    let shape = extent.shape;
    let (mut entries, mut weight, mut end) = (0, 0, 0);
    for group in 0..shape.extent_groups() {
        let header = extent.header(group);
        let first = extent.first_slot(group, header);
        let follows_on = first == end.max(group * usize::from(shape.slots));
        end = first + header.entries();
        if !(header.is_valid() && follows_on && end <= shape.extent_slots()) {
            return None;
        }
        // Within a group, a cell and a value together are an interval in the usual notation.
        let (mut uncovered, mut group_weight, mut is_sorted) = (0, 0_u64, true);
        let mut previous = None;
        for (cell, value) in extent.entries(group) {
            let (entry, mark) =
                (u64::from(cell) << shape.slot_bits | value, value & value.wrapping_neg());
            if holds == Holds::Multiset && previous.replace(entry) == Some(entry) {
                continue;
            }
            is_sorted &= mark != 0 && entry - mark >= uncovered;
            uncovered = entry + mark;
            group_weight += mark;
        }
        if !is_sorted {
            return None;
        }
        entries += header.entries() as u64;
        weight += u128::from(group_weight);
    }
    Some((entries, weight * shape.entry_weight()))
}
