//! Writes the entries of one extent into extents of another shape.

use super::extent::Extent;
use super::group::{Header, MAX_GROUP_ENTRIES, MAX_OFFSET};
use super::interval::Interval;
use super::shape::{CELL_BITS, TableShape};
use super::stash::Stash;
use super::{Holds, Table};
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::{Budget, NoMemory};

/// What takes an extent's place.
#[derive(Default)]
pub(super) struct Rewritten {
    pub extents: Vec<Lines>,
    /// The entries that found no room. Their groups are already flagged.
    pub overflow: Vec<Interval>,
    /// The entries gained by putting those with no fingerprint left into both halves of their cell.
    pub copies: u64,
}

/// Rewrites current extent number `index` in `shape`, which its own shape must be able to become.
pub(super) fn rewrite(
    table: &Table,
    index: usize,
    shape: TableShape,
    budget: &Budget,
) -> Result<Rewritten, NoMemory> {
    let old = table.current.extent(index);
    let count = shape.extents() / old.shape.extents();
    let old_groups = old.shape.extent_groups() / count;
    let mut result = Rewritten::default();
    for part in 0..count {
        let mut lines = Lines::zeroed(shape.extent_lines(), budget)?;
        lines.populate();
        let mut writer = Writer {
            shape,
            words: bytemuck::cast_slice_mut(lines.fill()),
            first_group: ((index * count + part) * shape.extent_groups()) as u64,
            group: 0,
            slot: 0,
            holds: table.holds,
            stash: &table.stash,
            overflow: &mut result.overflow,
        };
        let groups = part * old_groups..(part + 1) * old_groups;
        Cpu::run(
            #[inline(always)]
            |_| {
                let mut entries = [(0, 0); 2 * MAX_GROUP_ENTRIES];
                for group in groups {
                    if shape.group_bits > old.shape.group_bits {
                        result.copies += writer.split(old, group, &mut entries);
                    } else {
                        writer.copy(old, group, &mut entries);
                    }
                }
            },
        );
        result.extents.push(lines);
    }
    Ok(result)
}

/// Room for the cells and values that one group turns into.
type Entries = [(u32, u64); 2 * MAX_GROUP_ENTRIES];

/// Fills a zeroed extent, one group after another.
struct Writer<'a> {
    shape: TableShape,
    words: &'a mut [u64],
    /// The number in the table of the extent's first group.
    first_group: u64,
    /// The next group, and its first slot.
    group: usize,
    slot: usize,
    holds: Holds,
    stash: &'a Stash,
    overflow: &'a mut Vec<Interval>,
}

impl Writer<'_> {
    /// Writes the same group with other slots.
    #[inline(always)]
    fn copy(&mut self, old: Extent, group: usize, entries: &mut Entries) {
        let header = old.header(group);
        let extra_bits = self.shape.slot_bits - old.shape.slot_bits;
        if extra_bits == 0 && header.entries() <= self.room() {
            let from = old.shape.slot_start(old.first_slot(group, header));
            let bits = header.entries() * usize::from(self.shape.slot_bits);
            let to = self.shape.slot_start(self.slot);
            if copy_bits(old.words(), from, self.words, to, bits).is_some() {
                return self.end_group(header.counts(), header.has_stashed());
            }
        }
        for (entry, (cell, value)) in entries.iter_mut().zip(old.entries(group)) {
            *entry = (cell, value << extra_bits);
        }
        self.write(&entries[..header.entries()], header.has_stashed());
    }

    /// Writes a group as two. Each entry gives its first bit to its cell's number. One with none to
    /// give goes to both halves, or in a multiset to the stash. Returns how many went to both.
    #[inline(always)]
    fn split(&mut self, old: Extent, group: usize, entries: &mut Entries) -> u64 {
        let header = old.header(group);
        let (old_top, new_top) = (old.shape.slot_bits - 1, self.shape.slot_bits - 1);
        let (mut len, mut in_first_half, mut copies) = (0, 0, 0);
        let mut is_stashing = [false; 2];
        for (cell, value) in old.entries(group) {
            let fingerprint = value & !(1 << old_top);
            if fingerprint == 0 && self.holds == Holds::Multiset {
                let first_cell = (self.first_group + self.group as u64) << (CELL_BITS - 1);
                self.overflow.push(old.shape.interval(first_cell + u64::from(cell), value));
                is_stashing[cell as usize / 8] = true;
            } else if fingerprint == 0 {
                copies += 1;
                entries[len] = (2 * cell, 1 << new_top);
                entries[len + 1] = (2 * cell + 1, 1 << new_top);
                len += 2;
            } else {
                let half = (value >> old_top) as u32;
                entries[len] = (2 * cell + half, fingerprint << (new_top + 1 - old_top));
                len += 1;
            }
            in_first_half = if cell < 8 { len } else { in_first_half };
        }
        let halves = [&entries[..in_first_half], &entries[in_first_half..len]];
        for (half, is_stashing) in halves.into_iter().zip(is_stashing) {
            let has_stashed = header.has_stashed() && self.stash.overlaps(self.group_interval());
            self.write(half, has_stashed || is_stashing);
        }
        copies
    }

    /// Writes the next group from sorted entries. Only the last four bits of a cell count.
    #[inline(always)]
    fn write(&mut self, entries: &[(u32, u64)], has_stashed: bool) {
        // The copies of an entry stay together.
        let first_excess = entries.get(self.room());
        let kept = first_excess.and_then(|excess| entries.iter().position(|entry| entry == excess));
        let (entries, excess) = entries.split_at(kept.unwrap_or(entries.len()));
        let (start, width) = (self.shape.slot_start(self.slot), usize::from(self.shape.slot_bits));
        let bytes = bytemuck::cast_slice_mut::<_, u8>(self.words);
        let (mut byte, mut pending_bits) = (start / 8, start % 8);
        let (mut pending, mut counts) = (u64::from(bytes[byte]), 0);
        for (index, &(cell, value)) in (0..).zip(entries) {
            counts |= 1 << (cell % 16 + index);
            pending |= value << pending_bits;
            pending_bits += width;
            bytes[byte..byte + 8].copy_from_slice(&pending.to_le_bytes());
            byte += pending_bits / 8;
            pending = pending.unbounded_shr(pending_bits as u32 & !7);
            pending_bits %= 8;
        }
        for &(cell, value) in excess {
            let cell = (self.first_group + self.group as u64) << CELL_BITS | u64::from(cell % 16);
            self.overflow.push(self.shape.interval(cell, value));
        }
        self.end_group(counts, has_stashed || !excess.is_empty());
    }

    /// How many entries the next group can take.
    #[inline(always)]
    fn room(&self) -> usize {
        let end = (self.group + 1) * usize::from(self.shape.slots) + MAX_OFFSET;
        (end.min(self.shape.extent_slots()) - self.slot).min(MAX_GROUP_ENTRIES)
    }

    #[inline(always)]
    fn end_group(&mut self, counts: u64, has_stashed: bool) {
        let slots = usize::from(self.shape.slots);
        let header = Header::new(counts, self.slot - self.group * slots);
        self.words[self.group] = if has_stashed { header.with_stashed() } else { header }.0;
        self.group += 1;
        self.slot = (self.slot + header.entries()).max(self.group * slots);
    }

    /// All digests of the next group.
    fn group_interval(&self) -> Interval {
        let group = u128::from(self.first_group + self.group as u64);
        Interval((group << 1 | 1) << (127 - self.shape.group_bits))
    }
}

/// Copies `count` bits to a place from which on `target` is all zeros. `from` is at least 64. It works
/// in whole steps, so that most groups take the same branches, and does nothing if an array is too
/// short for that.
#[inline(always)]
fn copy_bits(
    source: &[u64],
    from: usize,
    target: &mut [u64],
    to: usize,
    count: usize,
) -> Option<()> {
    const STEP_WORDS: usize = 12;
    let (from, start, end) = (from - to % 64, to % 64, to % 64 + count);
    let (word_count, shift) = ((end / 64 + 1).next_multiple_of(STEP_WORDS), from % 64);
    let source = source.get(from / 64..=from / 64 + word_count)?;
    let target = target.get_mut(to / 64..to / 64 + word_count)?;
    let earlier = target[0];
    let halves =
        source.as_chunks::<STEP_WORDS>().0.iter().zip(source[1..].as_chunks::<STEP_WORDS>().0);
    let mut left_bits = end as i64;
    for (step, (low, high)) in target.as_chunks_mut::<STEP_WORDS>().0.iter_mut().zip(halves) {
        for (index, word) in step.iter_mut().enumerate() {
            let kept_bits = (left_bits - 64 * index as i64).max(0) as u64;
            let unwanted = if kept_bits < 64 { u64::MAX << kept_bits } else { 0 };
            *word = (low[index] >> shift | high[index] << 1 << (63 - shift)) & !unwanted;
        }
        left_bits -= 64 * STEP_WORDS as i64;
    }
    target[0] = earlier | target[0] & u64::MAX << start;
    Some(())
}
