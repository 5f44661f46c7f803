//! A Bloom filter adopted from bloomd or RedisBloom: their layers, read-only, under ours.
//!
//! Foreign layers hash the key itself, but a [`Structure`] sees only digests. So the methods of that
//! trait check and change only our own layers, and `Filter` first looks keys up with `lookup.rs`. A
//! key that a foreign layer holds is never logged, so a replay needs no keys.

mod hashing;
mod layer;
mod lookup;
mod spooky;

use serde::{Deserialize, Serialize};

pub use self::hashing::ForeignHash;
pub use self::layer::ForeignLayer;
pub(crate) use self::layer::Layer;
pub(crate) use self::lookup::BLOCK_KEYS;
use crate::bloom::{Bloom, BloomMetadata, BloomPlan, Growth, StackSettings};
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::remaining_share;
use crate::structure::{Context, Outcome, Structure};
use crate::table::TablePlan;
use crate::{Change, Digest, Layout, Refusal, ReplayError, Settings, Summary};

/// RedisBloom halves the error of each layer, so that error reaches 0 before this many layers.
pub(crate) const MAX_LAYERS: usize = 2048;
/// Our own layers get at least this fraction of `prob`.
pub(crate) const MIN_OWN_FRACTION: f64 = 0.05;

pub(crate) struct Adopted {
    pub hash: ForeignHash,
    /// Oldest first, and never empty.
    pub foreign: Vec<Layer>,
    /// What the foreign layers leave of the filter's `prob`.
    pub own_prob: f64,
    /// Made for the first new key, so that a filter which is only read needs no more memory.
    pub own: Option<Box<Bloom>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AdoptedMetadata {
    hash: ForeignHash,
    foreign: Vec<ForeignLayer>,
    own_prob: f64,
    own: Option<BloomMetadata>,
}

impl Adopted {
    fn foreign_size(&self) -> u64 {
        self.foreign.iter().map(|layer| layer.metadata.size).sum()
    }

    /// The keys that the newest foreign layer still had room for.
    fn unused_capacity(&self) -> u64 {
        self.foreign
            .last()
            .map_or(0, |last| last.metadata.capacity.saturating_sub(last.metadata.size))
    }

    fn own_settings(&self, settings: &Settings) -> StackSettings {
        StackSettings { prob: self.own_prob, ..StackSettings::of(settings) }
    }

    pub fn metadata(&self) -> AdoptedMetadata {
        AdoptedMetadata {
            hash: self.hash,
            foreign: self.foreign.iter().map(|layer| layer.metadata).collect(),
            own_prob: self.own_prob,
            own: self.own.as_ref().map(|own| own.metadata()),
        }
    }
}

impl Structure for Adopted {
    type Plan = Growth;

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        if let Some(own) = &self.own {
            own.prefetch(digest);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> bool {
        match &self.own {
            Some(own) => own.contains(cpu, digest, now_ms),
            None => false,
        }
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        match &mut self.own {
            Some(own) => own.apply(context, digest),
            None if context.change == Change::Remove => Err(Refusal::NoRemoval),
            None => Ok(None),
        }
    }

    fn plan_layer(&self, context: &Context) -> Result<Growth, Refusal> {
        let stack = self.own_settings(context.settings);
        if let Some(own) = &self.own {
            return own.next_plan(&stack, context);
        }
        // A filter that is well within its capacity gets a layer for the rest of it.
        if stack.growth != 0
            && self.unused_capacity() <= self.foreign_size() / 2
            && stack.layout == Layout::Lines
            && !context.is_format1()
        {
            let share = remaining_share(stack.prob, std::iter::empty());
            return Ok(Growth::Table(TablePlan::first(self.foreign_size(), share, 0)));
        }
        let capacity = match (stack.growth, self.unused_capacity()) {
            (0, 0) if !context.is_format1() => return Err(Refusal::Full),
            (0, unused) => unused,
            (_, unused) => unused.max(self.foreign_size() / 2),
        };
        let capacity = capacity.clamp(1, crate::MAX_CAPACITY);
        Ok(Growth::Layer(BloomPlan::first(&StackSettings { capacity, ..stack })))
    }

    fn push_layer(&mut self, plan: &Growth, context: &Context) -> Result<(), ReplayError> {
        let stack = self.own_settings(context.settings);
        match &mut self.own {
            Some(own) => own.push(plan, &stack, context.budget)?,
            None => self.own = Some(Box::new(Bloom::new(plan, &stack, context.budget)?)),
        }
        Ok(())
    }

    /// Foreign layers are read whole when they are made.
    #[inline(always)]
    fn delays_writes(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.delays_writes())
    }

    fn size(&self) -> u64 {
        self.foreign_size() + self.own.as_ref().map_or(0, |own| own.size())
    }

    fn summary(&self, settings: &Settings, now_ms: u64) -> Summary {
        let own = self.own.as_ref().map(|own| own.summary(settings, now_ms));
        let mut summary = own.unwrap_or_default();
        let mut ones = summary.fill * summary.bytes as f64 * 8.0;
        for layer in &self.foreign {
            summary.size += layer.metadata.size;
            summary.capacity += layer.metadata.capacity;
            summary.bytes += layer.lines.size_bytes();
            summary.layers += 1;
            summary.rate = (summary.rate + layer.rate).min(1.0);
            ones += layer.ones as f64;
        }
        // Our own layers take the keys for which the foreign ones still had room.
        summary.capacity -= own.map_or(0, |own| own.capacity.min(self.unused_capacity()));
        Summary { fill: ones / (summary.bytes as f64 * 8.0), ..summary }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for Layer { metadata, ones, .. } in &self.foreign {
            checksum.add([metadata.modulus, metadata.hashes.into(), metadata.size, *ones]);
        }
        if let Some(own) = &self.own {
            own.add_counts(checksum);
        }
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        let own = self.own.iter().flat_map(|own| own.arrays());
        self.foreign.iter().map(|layer| &layer.lines).chain(own)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        let own = self.own.iter_mut().flat_map(|own| own.arrays_mut());
        self.foreign.iter_mut().map(|layer| &mut layer.lines).chain(own)
    }
}

impl AdoptedMetadata {
    pub fn line_counts(&self, settings: &Settings) -> Result<Vec<u64>, &'static str> {
        if self.foreign.is_empty() {
            return Err("it has no foreign layers");
        }
        check_layers(self.hash, &self.foreign)?;
        if !(settings.prob * MIN_OWN_FRACTION..=settings.prob).contains(&self.own_prob) {
            return Err("its layers' shares do not fit its prob");
        }
        let mut line_counts: Vec<_> = self.foreign.iter().map(ForeignLayer::line_count).collect();
        if let Some(own) = &self.own {
            line_counts.extend(own.line_counts(&StackSettings {
                prob: self.own_prob,
                ..StackSettings::of(settings)
            })?);
        }
        Ok(line_counts)
    }

    pub fn own_mut(&mut self) -> Option<&mut BloomMetadata> {
        self.own.as_mut()
    }

    pub fn restore(
        self,
        arrays: &mut impl Iterator<Item = Lines>,
    ) -> Result<Adopted, &'static str> {
        let Self { hash, foreign, own_prob, own } = self;
        let parts = foreign.into_iter().zip(arrays.by_ref());
        let foreign = parts.map(|(metadata, lines)| Layer::new(hash, metadata, lines)).collect();
        let own = own.map(|own| own.restore(own_prob, arrays)).transpose()?;
        Ok(Adopted { hash, foreign, own_prob, own: own.map(Box::new) })
    }
}

/// Once this has passed, no probe is out of bounds and no sum over the layers overflows.
pub(crate) fn check_layers(hash: ForeignHash, layers: &[ForeignLayer]) -> Result<(), &'static str> {
    if layers.len() > MAX_LAYERS {
        return Err("it has too many layers");
    }
    layers.iter().try_for_each(|layer| layer.check(hash))
}
