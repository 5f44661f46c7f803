//! One cuckoo layer: its buckets, and its counts.

use serde::{Deserialize, Serialize};

use super::bucket::{holds, prefetch, slots_with};
use super::geometry::{BUCKET_SLOTS, Class, Geometry};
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
    pub classes: u64,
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

    /// Frees one of the class's slots.
    #[inline(always)]
    pub fn remove(&mut self, class: Class) {
        let slots = self.slots_of_class(class);
        if slots != 0 {
            let (first, was_last) = (u64::from(slots.trailing_zeros()), slots.is_power_of_two());
            let bucket = class.buckets[(first / BUCKET_SLOTS) as usize];
            self.set(bucket * BUCKET_SLOTS + first % BUCKET_SLOTS, 0);
            self.metadata.used_slots = self.metadata.used_slots.saturating_sub(1);
            self.metadata.classes = self.metadata.classes.saturating_sub(was_last.into());
        }
    }

    /// The slots that the class has.
    pub fn copies(&self, class: Class) -> u64 {
        self.slots_of_class(class).count_ones().into()
    }

    /// A bit for each slot of the class's two buckets that holds it.
    #[inline(always)]
    fn slots_of_class(&self, Class { fingerprint, buckets: [first, second] }: Class) -> u8 {
        self.slots_with(first, fingerprint) | self.slots_with(second, fingerprint) << BUCKET_SLOTS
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

    #[inline(always)]
    pub fn get(&self, slot: u64) -> u64 {
        packed::get(&self.lines, self.geometry().width(), slot)
    }

    #[inline(always)]
    pub fn set(&mut self, slot: u64, fingerprint: u64) {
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
