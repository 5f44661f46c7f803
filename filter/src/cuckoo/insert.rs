//! How a fingerprint gets a slot in a layer.

use super::geometry::{BUCKET_SLOTS, Class};
use super::layer::Layer;
use super::search::{Goal, LONG_SEARCH, SHORT_SEARCH, Search};
use crate::NoMemory;

impl Layer {
    /// Inserts a key whose class is not in the layer, or returns false and changes nothing.
    ///
    /// A repeat may have to give up its slot to the new key. `spill` then adds it to the overflow
    /// counts first.
    #[inline(always)]
    pub fn insert(
        &mut self,
        class: Class,
        mut spill: impl FnMut(Class) -> Result<(), NoMemory>,
    ) -> Result<bool, NoMemory> {
        if self.metadata.classes >= self.metadata.capacity {
            return Ok(false);
        }
        // An overflow count costs memory, so the long search comes first, unless repeats have
        // filled the layer and that search would usually fail.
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
    /// Only a second copy is worth a search for a slot. Second copies are common, since different
    /// keys can share a class.
    pub fn add_copy(&mut self, class: Class) -> bool {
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
        let (bucket, free) =
            std::hint::select_unpredictable(is_first, (first, in_first), (second, in_second));
        if free != 0 {
            self.set(bucket * BUCKET_SLOTS + u64::from(free.trailing_zeros()), class.fingerprint);
            self.count_used_slot();
        }
        free != 0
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
}
