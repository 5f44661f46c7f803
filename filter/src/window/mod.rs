//! The window filter: Bloom filters in generations, of which the oldest is forgotten.
//!
//! A generation takes the adds of a quarter of the span and expires one span after that. So at most
//! five are alive, and each has a fifth of `prob`. An add always goes into the newest generation,
//! also when the clock has gone back, so a key may be forgotten late but never early.
//!
//! Nothing that an add does depends on an expired generation. That is why they can be released at
//! any moment without a replay noticing.

mod flatten;
mod shift;

use serde::{Deserialize, Serialize};

use crate::bloom::{self, Bloom, BloomMetadata, Plan};
use crate::cpu::Cpu;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::structure::{Outcome, Request, Structure};
use crate::{Budget, Change, Digest, MAX_CAPACITY, NoMemory, Refusal, Settings, Summary};

const GENERATIONS_PER_SPAN: u64 = 4;
const MAX_GENERATIONS: usize = GENERATIONS_PER_SPAN as usize + 1;

pub(crate) struct Window {
    span_ms: u64,
    /// Oldest first.
    generations: Vec<Generation<Bloom>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WindowMetadata {
    span_ms: u64,
    generations: Vec<Generation<BloomMetadata>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Generation<B> {
    /// The time of its first add. A new filter has one generation that still waits for it, so that
    /// a lack of memory shows at creation.
    opened_ms: Option<u64>,
    /// The keys whose latest add it took.
    size: u64,
    bloom: B,
}

impl<B> Generation<B> {
    /// Whether it was opened less than `age_ms` ago.
    #[inline(always)]
    fn is_younger(&self, age_ms: u64, now_ms: u64) -> bool {
        self.opened_ms.is_none_or(|opened_ms| now_ms.saturating_sub(opened_ms) < age_ms)
    }
}

/// A generation starts with room for a steady stream and its random swings, and grows under a
/// burst. It does so in a fixed window too, whose whole capacity may arrive at once.
fn generation_plan(settings: &Settings) -> Plan {
    let steady = settings.capacity.div_ceil(GENERATIONS_PER_SPAN);
    Plan {
        capacity: (steady + 4 * steady.isqrt()).min(settings.capacity),
        prob: settings.prob / MAX_GENERATIONS as f64,
        growth: settings.growth.max(2),
        ..Plan::of(settings)
    }
}

impl Window {
    pub fn new(span_ms: u64, settings: &Settings, budget: &Budget) -> Result<Self, NoMemory> {
        let bloom = Bloom::new(&generation_plan(settings), budget)?;
        Ok(Self { span_ms, generations: vec![Generation { opened_ms: None, size: 0, bloom }] })
    }

    /// How long a generation takes adds.
    #[inline(always)]
    fn period_ms(&self) -> u64 {
        self.span_ms.div_ceil(GENERATIONS_PER_SPAN)
    }

    /// The index of the first generation opened less than `age_ms` ago.
    #[inline(always)]
    fn first_younger(&self, age_ms: u64, now_ms: u64) -> usize {
        self.generations.iter().take_while(|old| !old.is_younger(age_ms, now_ms)).count()
    }

    #[inline(always)]
    fn first_alive(&self, now_ms: u64) -> usize {
        self.first_younger(self.span_ms + self.period_ms(), now_ms)
    }

    #[inline(always)]
    fn alive(&self, now_ms: u64) -> &[Generation<Bloom>] {
        &self.generations[self.first_alive(now_ms)..]
    }

    /// The newest living generation that has the digest.
    #[inline(always)]
    #[expect(clippy::manual_find, reason = "`find` might not be inlined into the vector code")]
    fn holder(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> Option<usize> {
        for index in (self.first_alive(now_ms)..self.generations.len()).rev() {
            if self.generations[index].bloom.contains(cpu, digest, now_ms) {
                return Some(index);
            }
        }
        None
    }

    /// Whether a key in `holder` would be one more than `capacity` within the last span. Only
    /// generations wholly inside the span count, so a stream within capacity is never refused.
    fn is_full_for(&self, holder: Option<usize>, capacity: u64, now_ms: u64) -> bool {
        let first = self.first_younger(self.span_ms, now_ms);
        holder.is_none_or(|index| index < first)
            && self.generations[first..].iter().map(|recent| recent.size).sum::<u64>() >= capacity
    }

    #[cold]
    fn open_generation(&mut self, request: &Request) -> Result<(), NoMemory> {
        self.release_expired(request.now_ms);
        let bloom = Bloom::new(&generation_plan(request.settings), request.budget)?;
        self.generations.push(Generation { opened_ms: None, size: 0, bloom });
        Ok(())
    }
}

impl Structure for Window {
    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for generation in &self.generations {
            generation.bloom.prefetch(digest);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> bool {
        self.holder(cpu, digest, now_ms).is_some()
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        let layers = self.alive(now_ms).iter().flat_map(|generation| generation.bloom.layers());
        bloom::sieve::check(cpu, layers.rev(), digests, answers);
    }

    #[inline(always)]
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal> {
        let Request { change, now_ms, settings, .. } = *request;
        if change == Change::Remove {
            return Err(Refusal::NoRemoval);
        }
        let holder = self.holder(request.cpu, digest, now_ms);
        // A replay may see a generation that had been released, and must add the key all the same.
        if change == Change::AddNew && holder.is_some() && !request.is_replay {
            return Ok(Outcome { answer: false, is_effect: false });
        }
        if settings.growth == 0
            && !request.is_replay
            && self.is_full_for(holder, settings.capacity, now_ms)
        {
            return Err(Refusal::Full);
        }
        // Counted from the newest, because opening a generation may release the oldest.
        let mut holder_age = holder.map(|index| self.generations.len() - 1 - index);
        if !self.generations.last().is_some_and(|last| last.is_younger(self.period_ms(), now_ms)) {
            self.open_generation(request)?;
            holder_age = holder_age.map(|age| age + 1);
        }
        if holder_age != Some(0) {
            let last = self.generations.len() - 1;
            let newest = &mut self.generations[last];
            newest.bloom.insert(digest, request, || generation_plan(settings))?;
            newest.opened_ms.get_or_insert(now_ms);
            newest.size += 1;
            if let Some(age) = holder_age {
                let size = &mut self.generations[last - age].size;
                *size = size.saturating_sub(1);
            }
        }
        Ok(Outcome { answer: holder.is_none(), is_effect: true })
    }

    fn release_expired(&mut self, now_ms: u64) {
        self.generations.drain(..self.first_alive(now_ms));
    }

    fn size(&self) -> u64 {
        self.generations.iter().map(|generation| generation.size).sum()
    }

    fn summary(&self, settings: &Settings, now_ms: u64) -> Summary {
        let alive = self.alive(now_ms);
        let layers = bloom::summarize(alive.iter().flat_map(|each| each.bloom.layers()));
        let size = alive.iter().map(|generation| generation.size).sum();
        let has_grown = settings.growth != 0 && layers.layers as usize > alive.len();
        Summary {
            size,
            capacity: settings.capacity.max(if has_grown { layers.capacity } else { 0 }),
            bytes: self.arrays().map(Lines::size_bytes).sum(),
            ..layers
        }
    }

    fn metadata(&self) -> Metadata {
        let generations = self.generations.iter().map(|generation| Generation {
            opened_ms: generation.opened_ms,
            size: generation.size,
            bloom: generation.bloom.layer_metadata(),
        });
        Metadata::Window(WindowMetadata {
            span_ms: self.span_ms,
            generations: generations.collect(),
        })
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.generations.iter().flat_map(|generation| generation.bloom.arrays())
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.generations.iter_mut().flat_map(|generation| generation.bloom.arrays_mut())
    }
}

impl WindowMetadata {
    pub fn line_counts(&self, span_ms: u64, settings: &Settings) -> Result<Vec<u64>, &'static str> {
        let period_ms = span_ms.div_ceil(GENERATIONS_PER_SPAN);
        let is_in_order = self.generations.is_sorted_by(|older, newer| {
            older.opened_ms.is_some() && !older.is_younger(period_ms, newer.opened_ms.unwrap_or(0))
        });
        if self.span_ms != span_ms || self.generations.len() > MAX_GENERATIONS || !is_in_order {
            return Err("its generations do not fit its window");
        }
        let mut line_counts = Vec::new();
        for generation in &self.generations {
            if generation.size > MAX_CAPACITY {
                return Err("a generation has too many keys");
            }
            line_counts.extend(generation.bloom.line_counts(&generation_plan(settings))?);
        }
        Ok(line_counts)
    }

    pub fn restore(self, arrays: &mut impl Iterator<Item = Lines>) -> Window {
        let generations = self.generations.into_iter().map(|generation| Generation {
            opened_ms: generation.opened_ms,
            size: generation.size,
            bloom: generation.bloom.restore(arrays),
        });
        Window { span_ms: self.span_ms, generations: generations.collect() }
    }
}
