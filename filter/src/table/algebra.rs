//! Tables made from other tables' intervals: unions, and copies with shorter fingerprints.
//!
//! An interval means the same in a table of any shape, so all of these read their sources in order
//! and build a new table. The result is closed.

use super::shape::CELL_BITS;
use super::{Holds, Interval, Table, TableShape};
use crate::cpu::Cpu;
use crate::{Budget, Digest, MAX_CAPACITY, NoMemory, ReplayError};

/// An interval has fewer bits than this.
const BITS_LIMIT: usize = 128;

impl Table {
    /// Its entries in order.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        let in_slots = self.extents().flat_map(|(index, extent)| {
            let groups = extent.shape.extent_groups();
            (0..groups).flat_map(move |group| {
                let first_cell = ((index * groups + group) as u64) << CELL_BITS;
                extent.entries(group).map(move |(cell, value)| {
                    extent.shape.interval(first_cell + u64::from(cell), value)
                })
            })
        });
        let mut stashed: Vec<_> = self.stash.intervals().collect();
        stashed.sort_unstable();
        merged(in_slots, stashed.into_iter())
    }

    /// The smallest table that covers what `intervals` gives, which must be sorted and disjoint, and
    /// the same each time. `size` turns the number of intervals into the table's number of keys.
    pub fn covering<I: Iterator<Item = Interval>>(
        intervals: impl Fn() -> I,
        size: impl FnOnce(u64) -> u64,
        budget: &Budget,
    ) -> Result<Self, NoMemory> {
        let by_bits = count_by_bits(intervals());
        let count = by_bits.iter().sum();
        let entry_bits = by_bits.iter().rposition(|&count| count > 0).unwrap_or(0) as u32;
        let mut shape = TableShape::holding(count, entry_bits);
        // An interval that is wider than a cell takes an entry in each.
        loop {
            let pieces =
                |(bits, count): (u32, u64)| count << shape.address_bits().saturating_sub(bits);
            let larger = TableShape::holding((0..).zip(by_bits).map(pieces).sum(), entry_bits);
            if std::mem::replace(&mut shape, larger).group_bits == larger.group_bits {
                break;
            }
        }

        let mut table =
            Self::new(shape, Holds::Set, budget).map_err(ReplayError::into_no_memory)?;
        let fitted = disjoint(intervals().map(|interval| interval.cut(shape.entry_bits())));
        for piece in fitted.flat_map(|interval| interval.pieces(shape.address_bits())) {
            let digest = Digest::from_le_bytes(piece.0.to_le_bytes());
            let (extent, address) = table.locate(digest);
            let search = extent.search(Cpu::PORTABLE, address);
            table.insert(
                Cpu::PORTABLE,
                digest,
                address,
                search,
                address.rest >> (64 - shape.slot_bits),
                budget,
            )?;
            table.weight += piece.weight();
        }
        table.size = size(count).min(MAX_CAPACITY);
        Ok(table)
    }

    /// A key that both have counts once, as nearly as the entries can tell.
    pub fn union(&self, other: &Self, budget: &Budget) -> Result<Self, NoMemory> {
        let size = |count: u64| {
            let repeats = self.entries + other.entries - count;
            self.size + other.size - repeats.min(self.size).min(other.size)
        };
        Self::covering(|| disjoint(merged(self.intervals(), other.intervals())), size, budget)
    }

    /// For each length below that of its longest entry, from the longest down, that length and the
    /// most that its rate would be if no entry were longer.
    pub fn rates_when_cut(&self) -> impl Iterator<Item = (u32, f64)> + use<> {
        let by_bits = count_by_bits(self.intervals());
        let longest = by_bits.iter().rposition(|&count| count > 0).unwrap_or(0) as u32;
        (0..longest).rev().map(move |most_bits| {
            let rate = |bits: u32| Interval(1).cut(bits.min(most_bits)).rate();
            let rates = (0..).zip(by_bits).map(|(bits, count)| count as f64 * rate(bits));
            (most_bits, rates.sum())
        })
    }

    /// A copy in which no entry has more than `bits`.
    pub fn cut(&self, bits: u32, budget: &Budget) -> Result<Self, NoMemory> {
        let intervals = || disjoint(self.intervals().map(|interval| interval.cut(bits)));
        Self::covering(intervals, |_| self.size, budget)
    }

    /// Its entries in order, as they were added: the copies that splits made of one are joined.
    pub fn original_intervals(&self) -> Vec<Interval> {
        let address_bits = self.next.shape.address_bits();
        let mut joined: Vec<Interval> = Vec::with_capacity(self.entries as usize);
        for mut interval in self.intervals() {
            while (1..=address_bits).contains(&interval.bits())
                && joined.pop_if(|last| last.0 ^ interval.0 == interval.weight() << 1).is_some()
            {
                interval = interval.cut(interval.bits() - 1);
            }
            joined.push(interval);
        }
        joined
    }

    pub fn entries(&self) -> u64 {
        self.entries
    }
}

/// Leaves out the intervals that lie within an earlier one. They must be in the order of
/// [`Interval::order`].
pub(crate) fn disjoint(
    intervals: impl Iterator<Item = Interval>,
) -> impl Iterator<Item = Interval> {
    let mut covered_to = None;
    intervals.filter(move |interval| {
        let is_new = covered_to < Some(interval.first());
        covered_to = covered_to.max(Some(interval.last()));
        is_new
    })
}

/// Both in the order of [`Interval::order`], as each must be.
fn merged(
    a: impl Iterator<Item = Interval>,
    b: impl Iterator<Item = Interval>,
) -> impl Iterator<Item = Interval> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    std::iter::from_fn(move || match (a.peek(), b.peek()) {
        (Some(from_a), Some(from_b)) if from_b.order() < from_a.order() => b.next(),
        (Some(_), _) => a.next(),
        (None, _) => b.next(),
    })
}

fn count_by_bits(intervals: impl Iterator<Item = Interval>) -> [u64; BITS_LIMIT] {
    let mut counts = [0; BITS_LIMIT];
    intervals.for_each(|interval| counts[interval.bits() as usize] += 1);
    counts
}
