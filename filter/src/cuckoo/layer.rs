//! One cuckoo layer: buckets of four packed fingerprints, where 0 marks a free slot.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::geometry::{BUCKET_SLOTS, Class, Geometry};
use super::search::{Goal, LONG_SEARCH, SHORT_SEARCH, Search};
use crate::lines::{LINE_BITS, Lines};
use crate::{Budget, Digest, NoMemory, cpu, packed};

/// Two fingerprints of this width come in one read.
const MAX_PAIRED_BITS: u64 = 28;

/// The counts come from a file unchecked against the slots, so arithmetic on them saturates.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LayerMetadata {
    pub geometry: Geometry,
    /// The most classes that it may hold.
    pub capacity: u64,
    classes: u64,
    pub used_slots: u64,
}

pub(super) struct Layer {
    pub metadata: LayerMetadata,
    pub lines: Lines,
}

impl Layer {
    pub fn new(geometry: Geometry, capacity: u64, budget: &Budget) -> Result<Self, NoMemory> {
        let metadata = LayerMetadata { geometry, capacity, classes: 0, used_slots: 0 };
        Ok(Self { metadata, lines: Lines::zeroed(geometry.line_count(), budget)? })
    }

    #[inline(always)]
    pub fn contains(&self, class: Class) -> bool {
        let [first, second] = class.buckets;
        self.holds(first, class.fingerprint) | self.holds(second, class.fingerprint)
    }

    /// Takes a key whose class it lacks, or returns false and changes nothing.
    ///
    /// Repeats never crowd a new key out: one may lose its slot, once `spill` has counted it.
    #[inline(always)]
    pub fn insert(
        &mut self,
        digest: Digest,
        mut spill: impl FnMut(Class) -> Result<(), NoMemory>,
    ) -> Result<bool, NoMemory> {
        if self.metadata.classes >= self.metadata.capacity {
            return Ok(false);
        }
        let class = self.geometry().class_of(digest);
        // An overflow count costs memory, so it is the last resort until repeats make searches long.
        let is_crowded = self.metadata.used_slots >= self.metadata.capacity;
        let is_placed = self.put_in_free_slot(class)
            || self.put_by_moving::<SHORT_SEARCH>(class)
            || (is_crowded && self.put_over_repeat::<SHORT_SEARCH>(class, &mut spill)?)
            || self.put_by_moving::<LONG_SEARCH>(class)
            || self.put_over_repeat::<LONG_SEARCH>(class, &mut spill)?;
        self.metadata.classes += u64::from(is_placed);
        Ok(is_placed)
    }

    /// Gives a class that it holds one more slot, or returns false and changes nothing.
    ///
    /// Only a second copy is worth a search: it may well be another key's, and there are many such.
    pub fn repeat(&mut self, class: Class) -> bool {
        self.put_in_free_slot(class)
            || (self.metadata.used_slots < self.metadata.capacity
                && self.copies(class) == 1
                && (self.put_by_moving::<SHORT_SEARCH>(class)
                    || self.put_by_moving::<LONG_SEARCH>(class)))
    }

    /// Stores a copy in the emptier of the class's buckets, unless both are full.
    #[inline(always)]
    fn put_in_free_slot(&mut self, class: Class) -> bool {
        let [first, second] = class.buckets;
        let (in_first, in_second) = (self.slots_with(first, 0), self.slots_with(second, 0));
        let is_first = in_first.count_ones() >= in_second.count_ones();
        let (bucket, free) = if is_first { (first, in_first) } else { (second, in_second) };
        if free != 0 {
            self.set(bucket * BUCKET_SLOTS + u64::from(free.trailing_zeros()), class.fingerprint);
            self.count_used_slot();
        }
        free != 0
    }

    /// Frees one of the class's slots.
    pub fn remove(&mut self, class: Class) {
        let mut slots = class.buckets.into_iter().flat_map(slots_of);
        if let Some(slot) = slots.find(|&slot| self.get(slot) == class.fingerprint) {
            let was_last = self.copies(class) == 1;
            self.set(slot, 0);
            self.metadata.used_slots = self.metadata.used_slots.saturating_sub(1);
            self.metadata.classes = self.metadata.classes.saturating_sub(was_last.into());
        }
    }

    /// The slots that the class has.
    pub fn copies(&self, class: Class) -> u64 {
        let copies_in = |bucket| self.slots_with(bucket, class.fingerprint).count_ones();
        (copies_in(class.buckets[0]) + copies_in(class.buckets[1])).into()
    }

    pub fn rate(&self) -> f64 {
        self.geometry().rate(self.metadata.classes)
    }

    pub fn greatest_rate(&self) -> f64 {
        self.geometry().rate(self.metadata.capacity)
    }

    #[inline(always)]
    pub fn geometry(&self) -> &Geometry {
        &self.metadata.geometry
    }

    /// A bucket, or the word read from its last slot, may reach into the next line.
    #[inline(always)]
    pub fn prefetch(&self, bucket: u64) {
        let width = u64::from(self.geometry().width());
        let first_bit = bucket * BUCKET_SLOTS * width;
        let last_bit = first_bit + (BUCKET_SLOTS - 1) * width + 63;
        cpu::prefetch(&self.lines, (first_bit / LINE_BITS) as usize);
        cpu::prefetch(&self.lines, (last_bit / LINE_BITS) as usize);
    }

    /// The class of the fingerprint in `slot`, with that slot's bucket first.
    #[inline(always)]
    pub fn class_at(&self, slot: u64) -> Class {
        self.geometry().class_in(slot / BUCKET_SLOTS, self.get(slot))
    }

    /// A bit for each slot of `bucket` that holds `fingerprint`.
    #[inline(always)]
    pub fn slots_with(&self, bucket: u64, fingerprint: u64) -> u8 {
        let mut found = 0;
        for offset in 0..BUCKET_SLOTS {
            found |= u8::from(self.get(bucket * BUCKET_SLOTS + offset) == fingerprint) << offset;
        }
        found
    }

    #[inline(always)]
    fn holds(&self, bucket: u64, fingerprint: u64) -> bool {
        let width = u64::from(self.geometry().width());
        if width > MAX_PAIRED_BITS {
            return self.slots_with(bucket, fingerprint) != 0;
        }
        // Subtracting 1 turns a field's top bit on only if the field, or one below it, is 0.
        let ones = 1 | 1 << width;
        let borrows = |first_bit| {
            let difference = packed::bits_from(&self.lines, first_bit) ^ (fingerprint * ones);
            difference.wrapping_sub(ones) & !difference
        };
        let first_bit = bucket * BUCKET_SLOTS * width;
        (borrows(first_bit) | borrows(first_bit + 2 * width)) & ones << (width - 1) != 0
    }

    /// Finds the whole chain of moves before making any, so that a failure evicts nothing.
    #[inline(never)]
    fn put_by_moving<const BUCKETS: usize>(&mut self, class: Class) -> bool {
        let mut search = Search::<BUCKETS>::starting_at(class);
        let Some(end) = search.find(self, Goal::FreeSlot) else { return false };
        self.shift_in(class, end.slot, search.slots_before(end));
        self.count_used_slot();
        true
    }

    #[inline(never)]
    fn put_over_repeat<const BUCKETS: usize>(
        &mut self,
        class: Class,
        spill: &mut impl FnMut(Class) -> Result<(), NoMemory>,
    ) -> Result<bool, NoMemory> {
        let mut search = Search::<BUCKETS>::starting_at(class);
        let Some(end) = search.find(self, Goal::Repeat) else { return Ok(false) };
        spill(self.class_at(end.slot))?;
        self.shift_in(class, end.slot, search.slots_before(end));
        Ok(true)
    }

    /// Moves each fingerprint of a chain into the slot before it, and the class into the last.
    fn shift_in(&mut self, class: Class, mut vacant: u64, chain: impl Iterator<Item = u64>) {
        for slot in chain {
            self.set(vacant, self.get(slot));
            vacant = slot;
        }
        self.set(vacant, class.fingerprint);
    }

    #[inline(always)]
    fn count_used_slot(&mut self) {
        self.metadata.used_slots = self.geometry().slots().min(self.metadata.used_slots + 1);
    }

    #[inline(always)]
    fn get(&self, slot: u64) -> u64 {
        packed::get(&self.lines, self.geometry().width(), slot)
    }

    #[inline(always)]
    fn set(&mut self, slot: u64, fingerprint: u64) {
        packed::set(&mut self.lines, self.metadata.geometry.width(), slot, fingerprint);
    }
}

impl LayerMetadata {
    pub fn is_valid(&self) -> bool {
        self.geometry.is_valid()
            && (1..=self.geometry.slots()).contains(&self.capacity)
            && self.classes <= self.capacity
            && self.used_slots <= self.geometry.slots()
    }
}

#[inline(always)]
pub(super) fn slots_of(bucket: u64) -> Range<u64> {
    bucket * BUCKET_SLOTS..(bucket + 1) * BUCKET_SLOTS
}
