//! The growing cuckoo filter (Fan, Andersen, Kaminsky and Mitzenmacher, "Cuckoo Filter").
//!
//! A layer knows a key only by its *class*: a fingerprint and a pair of buckets. Each add leaves
//! one *copy* of a class, in a slot or in the overflow counts. Three rules keep the promises:
//!
//! - A class that has overflow counts also has a slot, so checks read only the buckets.
//! - A layer holds at most its capacity in classes, which bounds its rate.
//! - Keys that share a class in one layer share one in every older layer, and a removal takes a
//!   copy from the newest layer that matches. If that copy belonged to another key, the removed
//!   key's own copy stays and matches that other key. So a removal never makes another key absent.

mod bucket;
mod geometry;
mod layer;
mod overflow;
mod search;

use serde::{Deserialize, Serialize};

use self::geometry::{Class, Geometry};
use self::layer::{Layer, LayerMetadata};
use self::overflow::Overflow;
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::{first_share, next_share};
use crate::structure::{Context, Outcome, Structure};
use crate::{Budget, Change, Digest, NoMemory, Refusal, ReplayError, Settings, Summary};

/// Many times a layer's prefetch distance, and still small enough for the L1 cache.
const BLOCK_KEYS: usize = 128;
/// A few keys should not pay for setting up a whole block.
const FIRST_BLOCK_KEYS: usize = 4;

pub(crate) struct Cuckoo {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
    overflow: Overflow,
    size: u64,
    removed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CuckooMetadata {
    layers: Vec<LayerMetadata>,
    overflow_tables: u8,
    size: u64,
    removed: u64,
}

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CuckooPlan {
    geometry: Geometry,
    capacity: u64,
}

/// Scratch space for checking several keys together.
struct KeyBlock<const KEYS: usize> {
    digests: [Digest; KEYS],
    classes: [Class; KEYS],
}

impl<const KEYS: usize> KeyBlock<KEYS> {
    #[inline(always)]
    fn new() -> Self {
        Self { digests: [Digest::default(); KEYS], classes: [Class::default(); KEYS] }
    }
}

impl CuckooPlan {
    pub fn first(settings: &Settings) -> Self {
        let Settings { capacity, prob, growth, .. } = *settings;
        Self { geometry: Geometry::first(capacity, first_share(prob, growth)), capacity }
    }

    /// Makes the layer, if it can follow `older` in a filter whose rate stays within `prob`.
    fn make(&self, older: &[Layer], prob: f64, budget: &Budget) -> Result<Layer, ReplayError> {
        let Self { geometry, capacity } = *self;
        let metadata = LayerMetadata::empty(geometry, capacity);
        let layers: Vec<_> = older.iter().map(|layer| layer.metadata).chain([metadata]).collect();
        check_layers(&layers).map_err(ReplayError::Diverged)?;
        if older.iter().map(Layer::max_rate).sum::<f64>() + geometry.rate(capacity) > prob {
            return Err(ReplayError::Diverged("its layers' rates do not fit its prob"));
        }
        Ok(Layer::new(metadata, budget)?)
    }
}

impl Cuckoo {
    pub fn new(plan: &CuckooPlan, prob: f64, budget: &Budget) -> Result<Self, ReplayError> {
        let layers = vec![plan.make(&[], prob, budget)?];
        Ok(Self { layers, overflow: Overflow::new(budget)?, size: 0, removed: 0 })
    }

    pub fn metadata(&self) -> CuckooMetadata {
        CuckooMetadata {
            layers: self.layers.iter().map(|layer| layer.metadata).collect(),
            overflow_tables: self.overflow.arrays().count() as u8,
            size: self.size,
            removed: self.removed,
        }
    }

    /// The index of the newest layer that matches, and the digest's class there.
    #[inline(always)]
    fn newest_match(&self, digest: Digest) -> Option<(usize, Class)> {
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let class = layer.geometry().class_of(digest);
            if layer.contains(class) {
                return Some((index, class));
            }
        }
        None
    }

    /// Answers a block of digests in passes, so that each class is worked out only once. Returns
    /// whether more may follow.
    #[inline(always)]
    fn check_block<const KEYS: usize>(
        &self,
        digests: &mut impl Iterator<Item = Digest>,
        block: &mut KeyBlock<KEYS>,
        answers: &mut Vec<bool>,
    ) -> bool {
        let mut count = 0;
        while count < KEYS
            && let Some(digest) = digests.next()
        {
            block.digests[count] = digest;
            count += 1;
        }
        let first = answers.len();
        answers.resize(first + count, false);
        for layer in &self.layers {
            layer.mark_present(&block.digests[..count], &mut block.classes, &mut answers[first..]);
        }
        count == KEYS
    }

    /// Adds a key that no layer matches, or returns false if none has room. Room that removals left
    /// in old layers is used again.
    #[inline(always)]
    fn insert(&mut self, digest: Digest, budget: &Budget) -> Result<bool, NoMemory> {
        for (index, layer) in self.layers.iter_mut().enumerate().rev() {
            if layer.insert(digest, |class| self.overflow.add(index, class, budget))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Structure for Cuckoo {
    type Plan = CuckooPlan;

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for layer in &self.layers {
            for bucket in layer.geometry().class_of(digest).buckets {
                layer.prefetch(bucket);
            }
        }
    }

    #[inline(always)]
    fn contains(&self, _cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        self.newest_match(digest).is_some()
    }

    #[inline(always)]
    fn check(
        &self,
        _cpu: Cpu,
        mut digests: impl Iterator<Item = Digest>,
        _now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        if self.check_block(&mut digests, &mut KeyBlock::<FIRST_BLOCK_KEYS>::new(), answers) {
            let mut block = KeyBlock::<BLOCK_KEYS>::new();
            while self.check_block(&mut digests, &mut block, answers) {}
        }
    }

    fn count(&self, digest: Digest, _now_ms: u64) -> u64 {
        self.layers.iter().enumerate().fold(0, |count, (index, layer)| {
            let class = layer.geometry().class_of(digest);
            let in_slots = layer.copies(class);
            count.saturating_add(in_slots).saturating_add(self.overflow.count(index, class))
        })
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        let newest_match = self.newest_match(digest);
        match (context.change, newest_match) {
            (Change::AddNew, Some(_)) | (Change::Remove, None) => {
                return Ok(Some(Outcome { answer: false, is_effect: false }));
            }
            (Change::Remove, Some((index, class))) => {
                if !self.overflow.remove(index, class) {
                    self.layers[index].remove(class);
                }
                self.size = self.size.saturating_sub(1);
                self.removed = self.removed.saturating_add(1);
                return Ok(Some(Outcome { answer: true, is_effect: true }));
            }
            (Change::Add, Some((index, class))) => {
                if !self.layers[index].add_copy(class) {
                    self.overflow.add(index, class, context.budget)?;
                }
            }
            (Change::Add | Change::AddNew, None) => {
                if !self.insert(digest, context.budget)? {
                    return Ok(None);
                }
            }
        }
        self.size = self.size.saturating_add(1);
        Ok(Some(Outcome { answer: newest_match.is_none(), is_effect: true }))
    }

    fn plan_layer(&self, context: &Context) -> Result<CuckooPlan, Refusal> {
        let Settings { prob, growth, .. } = *context.settings;
        let share = next_share(prob, self.layers.iter().map(Layer::max_rate));
        let geometry = self.layers[self.layers.len() - 1].geometry().next(growth, share);
        let geometry = geometry.ok_or(NoMemory { needed_bytes: u64::MAX })?;
        // A cuckoo layer cannot be overfilled, so format 1 makes room at any rate.
        if !context.is_format1() && (growth == 0 || geometry.rate(geometry.capacity()) > share) {
            return Err(Refusal::Full);
        }
        Ok(CuckooPlan { geometry, capacity: geometry.capacity() })
    }

    fn push_layer(&mut self, plan: &CuckooPlan, context: &Context) -> Result<(), ReplayError> {
        let prob = if context.is_format1() { f64::INFINITY } else { context.settings.prob };
        let layer = plan.make(&self.layers, prob, context.budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn summary(&self, _settings: &Settings, _now_ms: u64) -> Summary {
        let sum = |figure: fn(&Layer) -> u64| self.layers.iter().map(figure).sum::<u64>();
        let slots = sum(|layer| layer.geometry().slots());
        Summary {
            size: self.size,
            capacity: sum(|layer| layer.metadata.capacity),
            bytes: self.arrays().map(Lines::size_bytes).sum(),
            layers: self.layers.len() as u32,
            fill: sum(|layer| layer.metadata.used_slots) as f64 / slots as f64,
            // A key enters only where nothing matches it, so layers hardly overlap.
            rate: self.layers.iter().map(Layer::rate).sum::<f64>().min(1.0),
            removed: self.removed,
            buckets: sum(|layer| layer.geometry().buckets()),
        }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for layer in &self.layers {
            checksum.add(layer.counts());
        }
        for used_entries in self.overflow.used_entries() {
            checksum.add([used_entries]);
        }
        checksum.add([self.size, self.removed]);
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.layers.iter().map(|layer| &layer.lines).chain(self.overflow.arrays())
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.layers.iter_mut().map(|layer| &mut layer.lines).chain(self.overflow.arrays_mut())
    }
}

impl CuckooMetadata {
    pub fn line_counts(&self) -> Result<Vec<u64>, &'static str> {
        check_layers(&self.layers)?;
        let layers = self.layers.iter().map(|layer| layer.geometry.line_count());
        Ok(layers.chain(Overflow::line_counts(self.overflow_tables)?).collect())
    }

    pub fn restore(self, arrays: &mut impl Iterator<Item = Lines>) -> Cuckoo {
        let parts = self.layers.into_iter().zip(&mut *arrays);
        let layers = parts.map(|(metadata, lines)| Layer { metadata, lines }).collect();
        let overflow = Overflow::restore(arrays);
        Cuckoo { layers, overflow, size: self.size, removed: self.removed }
    }
}

fn check_layers(layers: &[LayerMetadata]) -> Result<(), &'static str> {
    if layers.is_empty() || !layers.iter().all(LayerMetadata::is_valid) {
        return Err("it has no layers or an impossible one");
    }
    if !layers.is_sorted_by(|older, newer| newer.geometry.refines(&older.geometry)) {
        return Err("a layer does not refine the one before it");
    }
    Ok(())
}
