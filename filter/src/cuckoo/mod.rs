//! The growing cuckoo filter (Fan, Andersen, Kaminsky and Mitzenmacher, "Cuckoo Filter").
//!
//! A layer knows a key only by its *class*: a fingerprint and a pair of buckets. Each add leaves
//! one *copy* of a class, in a slot or in the overflow counts. Three rules keep the promises:
//!
//! - A class that has overflow counts also has a slot, so checks read only the buckets.
//! - A layer holds at most its capacity in classes, which bounds its rate.
//! - Keys that share a class in one layer share one in every older layer, and a removal takes a
//!   copy from the newest layer that matches. If that copy was another key's, the removed key's own
//!   copy matches that key too. So removal never has to guess, and leaves nothing behind.

mod geometry;
mod layer;
mod overflow;
mod search;

use serde::{Deserialize, Serialize};

use self::geometry::{Class, Geometry};
use self::layer::{Layer, LayerMetadata};
use self::overflow::Overflow;
use crate::cpu::Cpu;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::shares::{first_share, next_share};
use crate::structure::{Outcome, Request, Structure};
use crate::{Budget, Change, Digest, NoMemory, Refusal, Settings, Summary};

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

impl Cuckoo {
    pub fn new(settings: &Settings, budget: &Budget) -> Result<Self, NoMemory> {
        let geometry = Geometry::first(settings.capacity, first_share(settings));
        let layers = vec![Layer::new(geometry, settings.capacity, budget)?];
        Ok(Self { layers, overflow: Overflow::new(budget)?, size: 0, removed: 0 })
    }

    /// The layers that match, newest first, each with the digest's class there.
    #[inline(always)]
    fn matches(&self, digest: Digest) -> impl Iterator<Item = (usize, Class)> {
        self.layers.iter().enumerate().rev().filter_map(move |(index, layer)| {
            let class = layer.geometry().class_of(digest);
            layer.contains(class).then_some((index, class))
        })
    }

    /// Adds a key that no layer matches. Room that removals left in old layers is used again.
    #[inline(always)]
    fn insert(&mut self, digest: Digest, request: &Request) -> Result<(), Refusal> {
        loop {
            for (index, layer) in self.layers.iter_mut().enumerate().rev() {
                if layer.insert(digest, |class| self.overflow.add(index, class, request.budget))? {
                    return Ok(());
                }
            }
            self.grow(request)?;
        }
    }

    #[cold]
    fn grow(&mut self, request: &Request) -> Result<(), Refusal> {
        let Settings { prob, growth, .. } = *request.settings;
        let share = next_share(prob, self.layers.iter().map(Layer::greatest_rate));
        let geometry = self.layers[self.layers.len() - 1].geometry().next(growth, share);
        let geometry = geometry.ok_or(NoMemory { needed_bytes: u64::MAX })?;
        // In a replay, an acknowledged key matters more than the rate.
        if !request.is_replay && (growth == 0 || geometry.rate(geometry.capacity()) > share) {
            return Err(Refusal::Full);
        }
        let layer = Layer::new(geometry, geometry.capacity(), request.budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }
}

impl Structure for Cuckoo {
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
        // No early exit: the lines are on their way, and a branch on the answer is hard to predict.
        let mut is_present = false;
        for layer in &self.layers {
            is_present |= layer.contains(layer.geometry().class_of(digest));
        }
        is_present
    }

    fn count(&self, digest: Digest, _now_ms: u64) -> u64 {
        self.matches(digest).fold(0, |count, (index, class)| {
            let in_slots = self.layers[index].copies(class);
            count.saturating_add(in_slots).saturating_add(self.overflow.count(index, class))
        })
    }

    #[inline(always)]
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal> {
        let newest_match = self.matches(digest).next();
        match (request.change, newest_match) {
            (Change::AddNew, Some(_)) | (Change::Remove, None) => {
                return Ok(Outcome { answer: false, is_effect: false });
            }
            (Change::Remove, Some((index, class))) => {
                if !self.overflow.remove(index, class) {
                    self.layers[index].remove(class);
                }
                self.size = self.size.saturating_sub(1);
                self.removed = self.removed.saturating_add(1);
                return Ok(Outcome { answer: true, is_effect: true });
            }
            (Change::Add, Some((index, class))) => {
                if !self.layers[index].repeat(class) {
                    self.overflow.add(index, class, request.budget)?;
                }
            }
            (Change::Add | Change::AddNew, None) => self.insert(digest, request)?,
        }
        self.size = self.size.saturating_add(1);
        Ok(Outcome { answer: newest_match.is_none(), is_effect: true })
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

    fn metadata(&self) -> Metadata {
        Metadata::Cuckoo(CuckooMetadata {
            layers: self.layers.iter().map(|layer| layer.metadata).collect(),
            overflow_tables: self.overflow.arrays().count() as u8,
            size: self.size,
            removed: self.removed,
        })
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
        if self.layers.is_empty() || !self.layers.iter().all(LayerMetadata::is_valid) {
            return Err("it has no layers or an impossible one");
        }
        if !self.layers.is_sorted_by(|older, newer| newer.geometry.refines(&older.geometry)) {
            return Err("a layer does not refine the one before it");
        }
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
