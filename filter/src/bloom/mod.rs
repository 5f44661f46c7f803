//! The growing Bloom filter: a stack of layers, of which the newest takes the adds.
//!
//! The layers' shares sum to at most `prob`, and no layer takes a key that would lift its rate
//! above its share. That holds the ceiling whatever the keys are.

pub(crate) mod algebra;
pub(crate) mod deniable;
mod geometry;
#[cfg(feature = "formats")]
pub(crate) mod json;
mod layer;
pub(crate) mod sieve;
mod sizing;

use serde::{Deserialize, Serialize};

use self::geometry::Geometry;
use self::layer::{Layer, LayerMetadata};
use self::sieve::{CHUNK_KEYS, Chunk};
pub(crate) use self::sizing::prob_of_shape;
use crate::cpu::Cpu;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::shares::{first_share, next_share};
use crate::structure::{Outcome, Request, Structure};
use crate::{
    Budget, Change, Digest, Kind, LayerSummary, Layout, MAX_CAPACITY, NoMemory, Refusal, Settings,
    Shape, Summary,
};

/// Far more than doubling can reach.
const MAX_LAYERS: usize = 1024;

pub(crate) struct Bloom {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
}

/// The settings that shape a stack of layers.
pub(crate) struct Plan {
    pub layout: Layout,
    pub shape: Option<Shape>,
    pub capacity: u64,
    pub prob: f64,
    pub growth: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BloomMetadata {
    layers: Vec<LayerMetadata>,
}

impl Plan {
    pub fn of(settings: &Settings) -> Self {
        let Settings { capacity, prob, growth, .. } = *settings;
        let (layout, shape) = match settings.kind {
            Kind::Bloom { layout, shape } => (layout, shape),
            _ => (Layout::Lines, None),
        };
        Self { layout, shape, capacity, prob, growth }
    }
}

impl Bloom {
    pub fn new(plan: &Plan, budget: &Budget) -> Result<Self, NoMemory> {
        let share = first_share(plan.prob, plan.growth);
        let geometry = match plan.shape {
            Some(shape) => Geometry::of_shape(plan.layout, shape),
            None => sizing::geometry(plan.layout, plan.capacity, share),
        };
        Ok(Self { layers: vec![Layer::new(geometry, plan.capacity, share, budget)?] })
    }

    /// Adds a digest that the filter lacks. `plan` is only called on if the newest layer is full.
    #[inline(always)]
    pub fn insert(
        &mut self,
        digest: Digest,
        request: &Request,
        plan: impl FnOnce() -> Plan,
    ) -> Result<(), Refusal> {
        if !self.newest().has_room_for(digest) {
            self.make_room(&plan(), request.is_replay, request.budget)?;
        }
        let newest = self.layers.len() - 1;
        self.layers[newest].insert(request.cpu, digest);
        Ok(())
    }

    /// Adds the leading digests of a chunk for which there is surely room, notes which of them were
    /// present, and returns their number.
    fn add_run(&mut self, chunk: &mut Chunk, was_present: &mut [bool]) -> usize {
        let Some((newest, closed)) = self.layers.split_last_mut() else { return 0 };
        chunk.sieve(&mut closed.iter().rev(), was_present);
        Cpu::run(
            #[inline(always)]
            |cpu| newest.insert_run(cpu, chunk.digests(), was_present),
        )
    }

    #[cold]
    fn make_room(&mut self, plan: &Plan, is_replay: bool, budget: &Budget) -> Result<(), Refusal> {
        let share = next_share(plan.prob, self.layers.iter().map(|layer| layer.metadata.share));
        if plan.growth == 0 || share <= 0.0 || self.layers.len() == MAX_LAYERS {
            // An acknowledged key matters more than the rate.
            return if is_replay { Ok(()) } else { Err(Refusal::Full) };
        }
        let factor = plan.growth.max(2).into();
        let capacity = self.newest().metadata.capacity.saturating_mul(factor).min(MAX_CAPACITY);
        let geometry = sizing::geometry(plan.layout, capacity, share);
        let layer = Layer::new(geometry, capacity, share, budget)?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }

    #[inline(always)]
    fn newest(&self) -> &Layer {
        &self.layers[self.layers.len() - 1]
    }

    pub fn layer_metadata(&self) -> BloomMetadata {
        BloomMetadata { layers: self.layers.iter().map(|layer| layer.metadata).collect() }
    }

    pub fn layer_summaries(&self) -> impl Iterator<Item = LayerSummary> {
        self.layers.iter().map(|layer| {
            let LayerMetadata { geometry, capacity, share, size } = layer.metadata;
            let hashes = u32::from(geometry.probes) * u32::from(geometry.probe_bits);
            let (bytes, bits) = (layer.lines.size_bytes(), geometry.bits);
            LayerSummary { foreign: None, bytes, bits, hashes, capacity, size, share }
        })
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }
}

/// The figures of any set of layers.
pub(crate) fn summarize<'a>(layers: impl Iterator<Item = &'a Layer>) -> Summary {
    let mut summary = Summary::default();
    let (mut ones, mut bits) = (0, 0);
    for layer in layers {
        summary.size += layer.metadata.size;
        summary.capacity += layer.metadata.capacity;
        summary.bytes += layer.lines.size_bytes();
        summary.layers += 1;
        // Layers share their probes, so their errors are not independent. A sum bounds them anyway.
        summary.rate = (summary.rate + layer.rate()).min(1.0);
        ones += layer.ones;
        bits += layer.metadata.geometry.bits;
    }
    Summary { fill: ones as f64 / bits.max(1) as f64, ..summary }
}

impl Structure for Bloom {
    /// A new key goes into every line of the newest layer, and seldom passes the first of another.
    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for layer in &self.layers {
            layer.prober().prefetch(digest, 0);
        }
        let newest = self.newest().prober();
        for probe in 1..newest.probes {
            newest.prefetch(digest, probe);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        for layer in self.layers.iter().rev() {
            if layer.prober().contains(cpu, digest) {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal> {
        if request.change == Change::Remove {
            return Err(Refusal::NoRemoval);
        }
        let is_new = !self.contains(request.cpu, digest, request.now_ms);
        if is_new {
            self.insert(digest, request, || Plan::of(request.settings))?;
        }
        Ok(Outcome { answer: is_new, is_effect: is_new })
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        _now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        sieve::check(cpu, self.layers.iter().rev(), digests, answers);
    }

    #[inline(always)]
    fn apply_each(
        &mut self,
        request: &Request,
        mut digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Digest, Outcome),
    ) -> Result<(), Refusal> {
        let Some(first) = digests.next() else { return Ok(()) };
        let Some(second) = digests.next().filter(|_| request.change != Change::Remove) else {
            self.prefetch(first);
            self.require_committed(request)?;
            return self.apply(request, first).map(|outcome| report(first, outcome));
        };
        let mut chunk = Chunk::new([first, second]);
        while chunk.fill(&mut digests, self.layers.iter().nth_back(1)) {
            self.require_committed(request)?;
            let mut was_present = [false; CHUNK_KEYS];
            let done = self.add_run(&mut chunk, &mut was_present);
            let (added, rest) = chunk.digests().split_at(done);
            for (&digest, was_present) in added.iter().zip(was_present) {
                report(digest, Outcome { answer: !was_present, is_effect: !was_present });
            }
            // Near a layer's end, any key may be the one that needs a new layer.
            for &digest in rest {
                self.require_committed(request)?;
                report(digest, self.apply(request, digest)?);
            }
            chunk.clear();
        }
        Ok(())
    }

    fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.metadata.size).sum()
    }

    fn summary(&self, _settings: &Settings, _now_ms: u64) -> Summary {
        summarize(self.layers.iter())
    }

    fn metadata(&self) -> Metadata {
        Metadata::Bloom(self.layer_metadata())
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.layers.iter().map(|layer| &layer.lines)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.layers.iter_mut().map(|layer| &mut layer.lines)
    }
}

impl BloomMetadata {
    pub fn line_counts(&self, plan: &Plan) -> Result<Vec<u64>, &'static str> {
        if !(1..=MAX_LAYERS).contains(&self.layers.len()) {
            return Err("it has no layers or too many");
        }
        for layer in &self.layers {
            if !layer.geometry.is_valid() || layer.geometry.layout != plan.layout {
                return Err("a layer has an impossible geometry");
            }
            // Each new key sets a bit. Bounding counts by bits also bounds the next layer's size.
            if !(1..=layer.geometry.bits.min(MAX_CAPACITY)).contains(&layer.capacity)
                || layer.size > layer.geometry.bits
            {
                return Err("a layer has more keys than bits");
            }
        }
        let spent: f64 = self.layers.iter().map(|layer| layer.share).sum();
        if !(spent <= plan.prob && self.layers.iter().all(|layer| layer.share > 0.0)) {
            return Err("its layers' shares do not fit its prob");
        }
        Ok(self.layers.iter().map(|layer| layer.geometry.line_count()).collect())
    }

    pub fn restore(self, arrays: &mut impl Iterator<Item = Lines>) -> Bloom {
        let mut layers = Vec::with_capacity(self.layers.len());
        let parts = self.layers.into_iter().zip(arrays);
        layers.extend(parts.map(|(metadata, lines)| Layer::restore(metadata, lines)));
        Bloom { layers }
    }
}
