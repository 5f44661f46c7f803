//! The window filter: Bloom filters in generations, of which the oldest is forgotten.
//!
//! A generation takes the adds of a quarter of the span and expires one span after that. So at most
//! five are alive, and each has a fifth of `prob`. An add always goes into the newest generation,
//! also when the clock has gone back, so a key may be forgotten late but never early.
//!
//! No answer depends on an expired generation. Freeing one still changes the file, so it is logged.

mod block;
mod flatten;
mod shift;
mod sizing;

use serde::{Deserialize, Serialize};

use self::sizing::generation_settings;
use crate::bloom::{self, BlockAdds, Bloom, BloomMetadata, BloomPlan, Growth};
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::structure::{Context, Event, Outcome, Structure};
use crate::table::TablePlan;
use crate::{Budget, Change, Digest, MAX_CAPACITY, Refusal, ReplayError, Settings, Summary};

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

/// One step of making room for a key. Stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WindowPlan {
    /// Opens a generation with this first layer.
    Generation(BloomPlan),
    /// Adds a layer to the newest generation.
    Layer(BloomPlan),
    /// Frees the expired generations, whose memory the next one may need. It is a step of its own
    /// because that generation may then be refused.
    ReleaseExpired,
    /// Makes or grows the newest generation's table.
    Table(TablePlan),
}

#[derive(Debug, Serialize, Deserialize)]
struct Generation<B> {
    /// The time of its first add. A new filter's generation has none yet: it is allocated early so
    /// that a lack of memory is reported when the filter is created.
    opened_ms: Option<u64>,
    /// The number of keys whose latest add went into it.
    size: u64,
    bloom: B,
}

impl<B> Generation<B> {
    /// Whether it was opened less than `age_ms` ago.
    #[inline(always)]
    fn is_younger_than(&self, age_ms: u64, now_ms: u64) -> bool {
        self.opened_ms.is_none_or(|opened_ms| now_ms.saturating_sub(opened_ms) < age_ms)
    }
}

impl Window {
    pub fn new(
        plan: &WindowPlan,
        span_ms: u64,
        settings: &Settings,
        budget: &Budget,
    ) -> Result<Self, ReplayError> {
        let WindowPlan::Generation(plan) = plan else {
            return Err(ReplayError::Diverged("a window must begin with a generation"));
        };
        let bloom = Bloom::new(&Growth::Layer(*plan), &generation_settings(settings), budget)?;
        Ok(Self { span_ms, generations: vec![Generation { opened_ms: None, size: 0, bloom }] })
    }

    pub fn has_expired_generations(&self, now_ms: u64) -> bool {
        self.first_alive(now_ms) > 0
    }

    pub fn release_expired(&mut self, now_ms: u64) {
        self.generations.drain(..self.first_alive(now_ms));
    }

    pub fn metadata(&self) -> WindowMetadata {
        let generations = self.generations.iter().map(|generation| Generation {
            opened_ms: generation.opened_ms,
            size: generation.size,
            bloom: generation.bloom.metadata(),
        });
        WindowMetadata { span_ms: self.span_ms, generations: generations.collect() }
    }

    /// How long a generation takes adds.
    #[inline(always)]
    fn period_ms(&self) -> u64 {
        self.span_ms.div_ceil(GENERATIONS_PER_SPAN)
    }

    /// The index of the first generation opened less than `age_ms` ago.
    #[inline(always)]
    fn first_younger_than(&self, age_ms: u64, now_ms: u64) -> usize {
        self.generations.iter().take_while(|old| !old.is_younger_than(age_ms, now_ms)).count()
    }

    #[inline(always)]
    fn first_alive(&self, now_ms: u64) -> usize {
        self.first_younger_than(self.span_ms + self.period_ms(), now_ms)
    }

    #[inline(always)]
    fn alive(&self, now_ms: u64) -> &[Generation<Bloom>] {
        &self.generations[self.first_alive(now_ms)..]
    }

    /// The newest unexpired generation that has the digest.
    #[inline(always)]
    #[expect(clippy::manual_find, reason = "`find` might not be inlined into the vector code")]
    fn newest_containing(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> Option<usize> {
        for index in (self.first_alive(now_ms)..self.generations.len()).rev() {
            if self.generations[index].bloom.contains(cpu, digest, now_ms) {
                return Some(index);
            }
        }
        None
    }

    /// Whether adding a key would make more than `capacity` keys within the last span. `containing`
    /// is the generation that already has the key. Only generations wholly inside the span count,
    /// so a stream within capacity is never refused.
    fn is_full_for(&self, containing: Option<usize>, capacity: u64, now_ms: u64) -> bool {
        let first = self.first_younger_than(self.span_ms, now_ms);
        containing.is_none_or(|index| index < first)
            && self.generations[first..].iter().map(|recent| recent.size).sum::<u64>() >= capacity
    }

    /// The index of the generation that takes adds, unless it is time for a new one.
    #[inline(always)]
    fn current(&self, now_ms: u64) -> Option<usize> {
        let newest = self.generations.len().checked_sub(1)?;
        self.generations[newest].is_younger_than(self.period_ms(), now_ms).then_some(newest)
    }
}

impl Structure for Window {
    type Plan = WindowPlan;

    #[inline(always)]
    fn prefetch_shape(&self) {
        crate::prefetch(&*self.generations);
    }

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for generation in &self.generations {
            generation.bloom.prefetch(digest);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> bool {
        self.newest_containing(cpu, digest, now_ms).is_some()
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        let blooms = self.alive(now_ms).iter().map(|generation| &generation.bloom);
        let (tables, layers) =
            (blooms.clone().filter_map(Bloom::table), blooms.flat_map(Bloom::layers));
        bloom::block::check(cpu, tables, layers.rev(), digests, answers);
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        let Context { change, now_ms, settings, .. } = *context;
        if change == Change::Remove {
            return Err(Refusal::NoRemoval);
        }
        let containing = self.newest_containing(context.cpu, digest, now_ms);
        // Format 1 did not log releases. Its replay may see a generation that had been released,
        // and must add the key all the same.
        if !context.is_format1() {
            if change == Change::AddNew && containing.is_some() {
                return Ok(Some(Outcome { answer: false, is_effect: false }));
            }
            if settings.growth == 0 && self.is_full_for(containing, settings.capacity, now_ms) {
                return Err(Refusal::Full);
            }
        }
        let Some(current) = self.current(now_ms) else { return Ok(None) };
        if containing != Some(current) {
            let generation = &mut self.generations[current];
            if !generation.bloom.insert(digest, context)? {
                return Ok(None);
            }
            generation.opened_ms.get_or_insert(now_ms);
            generation.size += 1;
            if let Some(containing) = containing {
                let size = &mut self.generations[containing].size;
                *size = size.saturating_sub(1);
            }
        }
        Ok(Some(Outcome { answer: containing.is_none(), is_effect: true }))
    }

    #[inline(always)]
    fn apply_each(
        &mut self,
        context: &Context,
        digests: impl Iterator<Item = Digest>,
        report: impl FnMut(Event<WindowPlan>),
    ) -> Result<(), Refusal> {
        let is_plain = context.change == Change::Add && !context.is_format1();
        match is_plain && context.settings.growth != 0 && self.current(context.now_ms).is_some() {
            true => self.add_blocks(context, digests, report),
            false => self.apply_singly(context, digests, report),
        }
    }

    fn plan_layer(&self, context: &Context) -> Result<WindowPlan, Refusal> {
        let Context { now_ms, settings, .. } = *context;
        match self.current(now_ms) {
            Some(current) => {
                let bloom = &self.generations[current].bloom;
                Ok(match bloom.next_plan(&generation_settings(settings), context)? {
                    Growth::Layer(plan) => WindowPlan::Layer(plan),
                    Growth::Table(plan) => WindowPlan::Table(plan),
                })
            }
            None if self.has_expired_generations(now_ms) => Ok(WindowPlan::ReleaseExpired),
            None if context.is_format1() => Ok(WindowPlan::first(settings)),
            None => Ok(self.next_generation(settings)),
        }
    }

    fn push_layer(&mut self, plan: &WindowPlan, context: &Context) -> Result<(), ReplayError> {
        let Context { now_ms, budget, .. } = *context;
        let stack = generation_settings(context.settings);
        match (plan, self.current(now_ms)) {
            (WindowPlan::Generation(plan), None) if self.generations.len() < MAX_GENERATIONS => {
                let bloom = Bloom::new(&Growth::Layer(*plan), &stack, budget)?;
                self.generations.push(Generation { opened_ms: Some(now_ms), size: 0, bloom });
            }
            (WindowPlan::Layer(plan), Some(current)) => {
                self.generations[current].bloom.push(&Growth::Layer(*plan), &stack, budget)?;
            }
            (WindowPlan::Table(plan), Some(current)) => {
                self.generations[current].bloom.push(&Growth::Table(*plan), &stack, budget)?;
            }
            (WindowPlan::ReleaseExpired, _) if self.has_expired_generations(now_ms) => {
                self.release_expired(now_ms);
            }
            _ => return Err(ReplayError::Diverged("its generations do not fit the logged time")),
        }
        Ok(())
    }

    #[inline(always)]
    fn delays_writes(&self) -> bool {
        self.generations.iter().any(|generation| generation.bloom.delays_writes())
    }

    fn size(&self) -> u64 {
        self.generations.iter().map(|generation| generation.size).sum()
    }

    fn summary(&self, settings: &Settings, now_ms: u64) -> Summary {
        let alive = self.alive(now_ms);
        let layers = bloom::summarize(alive.iter().map(|generation| &generation.bloom), settings);
        let size = alive.iter().map(|generation| generation.size).sum();
        let first_capacity = alive.len() as u64 * generation_settings(settings).capacity;
        let has_grown = settings.growth != 0 && layers.capacity > first_capacity;
        Summary {
            size,
            capacity: settings.capacity.max(if has_grown { layers.capacity } else { 0 }),
            bytes: self.arrays().map(Lines::size_bytes).sum(),
            ..layers
        }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for Generation { opened_ms, size, bloom } in &self.generations {
            checksum.add([opened_ms.is_some().into(), opened_ms.unwrap_or(0), *size]);
            bloom.add_counts(checksum);
        }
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
            older.opened_ms.is_some()
                && !older.is_younger_than(period_ms, newer.opened_ms.unwrap_or(0))
        });
        if self.span_ms != span_ms || self.generations.len() > MAX_GENERATIONS || !is_in_order {
            return Err("its generations do not fit its window");
        }
        let mut line_counts = Vec::new();
        for generation in &self.generations {
            if generation.size > MAX_CAPACITY {
                return Err("a generation has too many keys");
            }
            line_counts.extend(generation.bloom.line_counts(&generation_settings(settings))?);
        }
        Ok(line_counts)
    }

    pub fn blooms_mut(&mut self) -> impl Iterator<Item = &mut BloomMetadata> {
        self.generations.iter_mut().map(|generation| &mut generation.bloom)
    }

    pub fn restore(
        self,
        settings: &Settings,
        arrays: &mut impl Iterator<Item = Lines>,
    ) -> Result<Window, &'static str> {
        let prob = generation_settings(settings).prob;
        let generations =
            self.generations.into_iter().map(|Generation { opened_ms, size, bloom }| {
                let bloom = bloom.restore(prob, arrays)?;
                // Bounding the count by the entries also bounds the next generation's size.
                if bloom.table().is_some_and(|table| table.size() > table.entries()) {
                    return Err("a generation's table has more keys than entries");
                }
                Ok(Generation { opened_ms, size, bloom })
            });
        Ok(Window { span_ms: self.span_ms, generations: generations.collect::<Result<_, _>>()? })
    }
}
