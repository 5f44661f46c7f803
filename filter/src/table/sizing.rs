//! When a table grows, and into which shape. Every decision is logged, so these rules may change.
//!
//! They depend only on the table's counts, so any batching of the same adds gives the same table.
//! The ceiling does not rest on them, since the table refuses an entry that would pass its share.

use super::interval::{FULL_WEIGHT, rate_of, weight_of};
use super::shape::{CELL_BITS, MAX_GROUP_BITS, MAX_SLOT_BITS, MAX_SLOTS, MIN_SLOT_BITS};
use super::{Table, TablePlan, TableShape};
use crate::Refusal;

/// At this many entries a group, the groups split. More would often overflow a header.
const SPLIT_ENTRIES: u64 = 24;
/// Above this load, an insertion moves too many entries.
const MAX_LOAD_PERCENT: u64 = 90;
/// A sweep passes this many groups for each new key, so the groups that wait get little fuller.
const GROUPS_PER_ADD: u64 = 4;
/// A new table is at most this large, so that making one never takes long.
const MAX_FIRST_GROUP_BITS: u32 = 15;
/// The share is spread evenly over the doublings up to this size, which is 1.6 billion keys.
const PLANNED_GROUP_BITS: u8 = 26;
/// No doubling plans to take more than one part in so many of what is left of the share.
const MIN_DOUBLINGS_LEFT: u8 = 6;

impl TablePlan {
    /// The table that follows layers of `capacity` keys. It starts with a fraction of their size,
    /// and its entries keep at least `min_entry_bits`.
    pub fn first(capacity: u64, share: f64, min_entry_bits: u32) -> Self {
        let groups = (capacity / (2 * SPLIT_ENTRIES)).max(1);
        let after_group = (min_entry_bits + 1).saturating_sub(CELL_BITS) as u8;
        let group_bits = (groups.ilog2().min(MAX_FIRST_GROUP_BITS) as u8)
            .max(after_group.saturating_sub(MAX_SLOT_BITS))
            .min(MAX_GROUP_BITS);
        let slots = slots_for(group_bits, (SPLIT_ENTRIES / 2) << group_bits);
        let slot_bits =
            slot_bits_for(group_bits, weight_of(share)).max(after_group.saturating_sub(group_bits));
        Self::New { shape: TableShape { group_bits, slots, slot_bits }, share }
    }
}

impl TableShape {
    /// The smallest shape for `entries` entries of up to `entry_bits`, or as many as a slot allows.
    pub(super) fn holding(entries: u64, entry_bits: u32) -> Self {
        let groups = (entries / SPLIT_ENTRIES + 1).next_power_of_two();
        let group_bits = (groups.ilog2() as u8).min(MAX_GROUP_BITS);
        let slot_bits = (entry_bits + 1).saturating_sub(u32::from(group_bits) + CELL_BITS) as u8;
        let slots = (entries * 100).div_ceil(MAX_LOAD_PERCENT << group_bits);
        Self {
            group_bits,
            slots: slots.clamp(1, MAX_SLOTS.into()) as u8,
            slot_bits: slot_bits.clamp(MIN_SLOT_BITS, MAX_SLOT_BITS),
        }
    }

    /// The entries at which it is due to grow.
    fn capacity(self) -> u64 {
        let by_load = self.groups() * u64::from(self.slots) * MAX_LOAD_PERCENT / 100;
        by_load.min(self.groups() * SPLIT_ENTRIES)
    }
}

impl Table {
    /// The entries that it takes before it grows again.
    pub fn capacity(&self) -> u64 {
        self.next.shape.capacity()
    }

    /// The step for a key that found no room.
    pub fn plan_step(&self) -> Result<TablePlan, Refusal> {
        let shape = self.current.shape;
        let next = if self.is_sweeping() {
            self.next.shape
        } else if self.needs_wider_slots() {
            let slot_bits = slot_bits_for(shape.group_bits, self.spare_weight());
            let slots = slots_for(shape.group_bits, self.entries).max(shape.slots);
            TableShape { slots, slot_bits: slot_bits.max(shape.slot_bits + 1), ..shape }
        } else if self.entries < shape.capacity() {
            // The share is spent, and no slot can be wider.
            return Err(Refusal::Full);
        } else if self.entries < shape.groups() * SPLIT_ENTRIES {
            TableShape { slots: slots_for(shape.group_bits, self.entries), ..shape }
        } else {
            let group_bits = shape.group_bits + 1;
            // An entry with no fingerprint left covers a whole cell, and becomes two.
            let most_copies = (self.weight / (FULL_WEIGHT >> shape.address_bits())) as u64;
            let slots = slots_for(group_bits, self.entries + most_copies);
            let slot_bits = slot_bits_for(group_bits, self.spare_weight());
            TableShape { group_bits, slots, slot_bits: slot_bits.max(shape.slot_bits - 1) }
        };
        shape.may_become(next).then_some(TablePlan::Step(next)).ok_or(Refusal::Full)
    }

    pub(super) fn entries_at_next_step(&self) -> u64 {
        let (shape, next) = (self.current.shape, self.next.shape);
        if !self.is_sweeping() {
            return if self.needs_wider_slots() { 0 } else { shape.capacity() };
        }
        let groups = shape.extent_groups() as u64;
        let step_keys = groups.div_ceil(GROUPS_PER_ADD);
        if next.group_bits == shape.group_bits && next.slot_bits > shape.slot_bits {
            // Narrow entries use up the share quickly, so the more bits the slots lack, the closer
            // together the steps are.
            self.entries + ((4 * groups) >> (next.slot_bits - shape.slot_bits)).clamp(1, step_keys)
        } else {
            self.entries + step_keys
        }
    }

    /// Whether the keys up to the next split would take over half of what is left of the share. That
    /// happens only to a table that was merged or shrunk.
    fn needs_wider_slots(&self) -> bool {
        let shape = self.current.shape;
        let keys = (shape.groups() * SPLIT_ENTRIES).saturating_sub(self.entries);
        shape.slot_bits < MAX_SLOT_BITS
            && shape.entry_weight().saturating_mul(keys.into()) > self.spare_weight() / 2
    }

    fn spare_weight(&self) -> u128 {
        self.weight_limit.saturating_sub(self.weight)
    }
}

/// The slots a group for `entries` and nearly one more in each group. A small table takes longer
/// steps, since it has less memory to save and adds are otherwise cheap in it.
fn slots_for(group_bits: u8, entries: u64) -> u8 {
    let steps: &[u8] = match group_bits {
        0..=3 => &[],
        4..=7 => &[15, 20],
        8..=15 => &[15, 18, 22],
        _ => &[15, 17, 20, 23],
    };
    let needed = (entries * 100 + (90 << group_bits)).div_ceil(MAX_LOAD_PERCENT << group_bits);
    steps.iter().copied().find(|&slots| u64::from(slots) >= needed).unwrap_or(MAX_SLOTS)
}

/// The narrowest slots with which the keys of one doubling take their part of `spare_weight`.
fn slot_bits_for(group_bits: u8, spare_weight: u128) -> u8 {
    let doublings = PLANNED_GROUP_BITS.saturating_sub(group_bits).max(MIN_DOUBLINGS_LEFT);
    let rate = rate_of(spare_weight) / f64::from(doublings);
    let keys_per_cell = (SPLIT_ENTRIES / 2) as f64 / f64::from(1 << CELL_BITS);
    let is_enough = |slot_bits: &u8| keys_per_cell / (1_u64 << (slot_bits - 1)) as f64 <= rate;
    (MIN_SLOT_BITS..MAX_SLOT_BITS).find(is_enough).unwrap_or(MAX_SLOT_BITS)
}
