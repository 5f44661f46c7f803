//! One cuckoo layer: its buckets, and how fingerprints enter and leave them.

use serde::{Deserialize, Serialize};

use super::bucket::{holds, prefetch, slots_of, slots_with};
use super::geometry::{BUCKET_SLOTS, Class, Geometry};
use super::search::{Goal, LONG_SEARCH, SHORT_SEARCH, Search};
use crate::lines::Lines;
use crate::{Budget, Digest, NoMemory, packed};

/// A key is tested this many keys after its lines were prefetched.
const LAG_KEYS: usize = 32;

/// A file's counts are not checked against its slots, so arithmetic on them saturates.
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
    pub fn new(metadata: LayerMetadata, budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self { metadata, lines: Lines::zeroed(metadata.geometry.line_count(), budget)? })
    }

    /// What the filter's fingerprint covers.
    #[inline(always)]
    pub fn counts(&self) -> [u64; 5] {
        let LayerMetadata { geometry, capacity, classes, used_slots } = self.metadata;
        [geometry.buckets(), geometry.width().into(), capacity, classes, used_slots]
    }

    #[inline(always)]
    pub fn contains(&self, class: Class) -> bool {
        holds(&self.lines, self.geometry().width(), class)
    }

    /// Sets the answer of each digest that it matches. `classes` is scratch space.
    #[inline(always)]
    pub fn mark_present(&self, digests: &[Digest], classes: &mut [Class], answers: &mut [bool]) {
        let (geometry, lines) = (*self.geometry(), &*self.lines);
        let lag = digests.len().min(LAG_KEYS);
        for step in 0..digests.len() + lag {
            if let Some(&digest) = digests.get(step) {
                classes[step] = geometry.class_of(digest);
                for bucket in classes[step].buckets {
                    prefetch(lines, geometry.width(), bucket);
                }
            }
            if let Some(earlier) = step.checked_sub(lag) {
                answers[earlier] |= holds(lines, geometry.width(), classes[earlier]);
            }
        }
    }

    /// Inserts a key whose class is not in the layer, or returns false and changes nothing.
    ///
    /// A repeat may have to give up its slot to the new key. `spill` then adds it to the overflow
    /// counts first.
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

    pub fn max_rate(&self) -> f64 {
        self.geometry().rate(self.metadata.capacity)
    }

    #[inline(always)]
    pub fn geometry(&self) -> &Geometry {
        &self.metadata.geometry
    }

    #[inline(always)]
    pub fn prefetch(&self, bucket: u64) {
        prefetch(&self.lines, self.geometry().width(), bucket);
    }

    /// The class of the fingerprint in `slot`, with that slot's bucket first.
    #[inline(always)]
    pub fn class_at(&self, slot: u64) -> Class {
        self.geometry().class_in(slot / BUCKET_SLOTS, self.get(slot))
    }

    /// A bit for each slot of `bucket` that holds `fingerprint`.
    #[inline(always)]
    pub fn slots_with(&self, bucket: u64, fingerprint: u64) -> u8 {
        slots_with(&self.lines, self.geometry().width(), bucket, fingerprint)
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
    pub fn empty(geometry: Geometry, capacity: u64) -> Self {
        Self { geometry, capacity, classes: 0, used_slots: 0 }
    }

    pub fn is_valid(&self) -> bool {
        self.geometry.is_valid()
            && (1..=self.geometry.slots()).contains(&self.capacity)
            && self.classes <= self.capacity
            && self.used_slots <= self.geometry.slots()
    }
}
