//! A filter of any kind: batches of checks and changes.

mod adopted_keys;
mod effects;
mod format1;
pub(crate) mod kinds;
mod layers;
mod mixed;
mod replay;

use std::fmt;

pub use self::effects::{Effects, LayerPlan, NewLayer};
use self::kinds::{Body, Plan, with_structure};
pub use self::layers::LayerSummary;
use crate::cpu::Cpu;
use crate::digest::Digests;
use crate::lines::{DroppedArrays, Lines, PrefaultStep};
use crate::lookahead::Lookahead;
use crate::structure::{Context, Event, Mode, Structure};
use crate::{Budget, Change, Digest, NoMemory, Refusal, ReplayError, Settings, Summary};

/// A membership filter. Times are milliseconds on any one clock, and matter only to windows.
pub struct Filter {
    pub(crate) settings: Settings,
    pub(crate) budget: Budget,
    pub(crate) body: Body,
    pub(crate) freeze: Option<Box<FrozenFile>>,
}

/// A snapshot that `file/write.rs` is handing out in pieces. Each frozen array knows how much of it
/// has been read.
pub(crate) struct FrozenFile {
    /// Empty once it has been handed out.
    pub header: Vec<u8>,
    pub crc: u32,
    pub dropped_arrays: DroppedArrays,
}

/// Digests cannot be looked up in foreign layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the filter has layers from bloomd or RedisBloom, which need the keys themselves")]
pub struct NeedsKeys;

impl Filter {
    /// An empty filter. `settings` must come from [`Settings::checked`].
    pub fn new(settings: &Settings, budget: &Budget) -> Result<Filter, NoMemory> {
        let body = Body::new(settings, &Plan::first(settings), budget);
        Ok(Self::from_body(*settings, body.map_err(ReplayError::into_no_memory)?, budget.clone()))
    }

    pub(crate) fn from_body(settings: Settings, body: Body, budget: Budget) -> Filter {
        Self { settings, budget, body, freeze: None }
    }

    /// The settings that it was created with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The budget that its memory is taken from.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Its present statistics, in time proportional to its layers.
    pub fn summary(&self, now_ms: u64) -> Summary {
        with_structure!(&self.body, structure => structure.summary(&self.settings, now_ms))
    }

    /// The keys that it holds. A window counts expired ones until they are released.
    pub fn size(&self) -> u64 {
        with_structure!(&self.body, structure => structure.size())
    }

    /// Appends to `answers` whether each key may be present.
    pub fn check<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        if self.has_foreign_layers() {
            return self.check_adopted(&mut keys.fuse(), answers);
        }
        let hasher = self.settings.hasher;
        self.check_each(Digests { keys: keys.fuse(), hasher }, now_ms, answers);
    }

    /// [`Self::check`] for keys already hashed with this filter's hasher.
    pub fn check_digests(
        &self,
        digests: &[Digest],
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) -> Result<(), NeedsKeys> {
        if self.has_foreign_layers() {
            return Err(NeedsKeys);
        }
        self.check_each(digests.iter().copied(), now_ms, answers);
        Ok(())
    }

    /// Starts fetching the description of its layers, which [`Self::prefetch`] reads.
    #[inline]
    pub fn prefetch_shape(&self) {
        with_structure!(&self.body, structure => structure.prefetch_shape());
    }

    /// Starts fetching the memory that [`Self::contains`] will read, so that checks on several
    /// filters wait for it together.
    pub fn prefetch(&self, digest: Digest) {
        with_structure!(&self.body, structure => structure.prefetch(digest));
    }

    /// [`Self::check_digests`] for one digest that has been prefetched.
    pub fn contains(&self, digest: Digest, now_ms: u64) -> Result<bool, NeedsKeys> {
        if self.has_foreign_layers() {
            return Err(NeedsKeys);
        }
        Ok(with_structure!(&self.body, structure => Cpu::run(
            #[inline(always)]
            |cpu| structure.contains(cpu, digest, now_ms)
        )))
    }

    /// An upper bound on the copies of `key`; 0 or 1 where the kind does not count.
    pub fn count(&self, key: &[u8], now_ms: u64) -> u64 {
        self.counts([key].into_iter(), now_ms)[0]
    }

    /// [`Self::count`] for each key.
    pub fn counts<'k>(&self, keys: impl Iterator<Item = &'k [u8]>, now_ms: u64) -> Vec<u64> {
        if self.has_foreign_layers() {
            let mut answers = Vec::new();
            self.check_adopted(&mut keys.fuse(), &mut answers);
            return answers.into_iter().map(u64::from).collect();
        }
        let mut ahead = Lookahead::new(Digests { keys: keys.fuse(), hasher: self.settings.hasher });
        with_structure!(&self.body, structure => {
            let next = || Some(structure.count(structure.next_of(&mut ahead)?, now_ms));
            std::iter::from_fn(next).collect()
        })
    }

    /// Applies `change` to each key in turn.
    ///
    /// Appends to `answers` whether each key was new or was removed, and to `effects` what
    /// [`Self::replay`] needs. Stops at the first refused key, which is not applied and gets no
    /// answer. `keys` may have been read beyond it. The effects must be logged after a refusal too.
    pub fn change<'k>(
        &mut self,
        change: Change,
        keys: impl Iterator<Item = &'k [u8]>,
        now_ms: u64,
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        if self.has_foreign_layers() && change != Change::Remove {
            return self.add_to_adopted(&mut keys.fuse(), answers, effects);
        }
        let digests = Digests { keys: keys.fuse(), hasher: self.settings.hasher };
        self.change_each(change, digests, now_ms, answers, effects)
    }

    /// The next part of a new layer's memory that changes are waiting for, if there is one.
    pub fn prefault_step(&self) -> Option<PrefaultStep> {
        self.first_array(Lines::delays_writes)?.prefault_step()
    }

    /// Whether it has keys, and a layer of over 128 MiB that is not prefaulted. Changes do not wait
    /// for such a layer, but it is slower until each [`Self::late_prefault_step`] has been run.
    pub fn needs_late_prefault(&self) -> bool {
        self.size() > 0 && self.first_array(Lines::needs_late_prefault).is_some()
    }

    /// The next part of such a layer.
    pub fn late_prefault_step(&self) -> Option<PrefaultStep> {
        self.first_array(Lines::needs_late_prefault)?.prefault_step()
    }

    fn first_array(&self, is_wanted: fn(&Lines) -> bool) -> Option<&Lines> {
        with_structure!(&self.body, structure => structure.arrays().find(|array| is_wanted(array)))
    }

    /// Whether [`Self::release_expired`] would free anything.
    pub fn has_expired_generations(&self, now_ms: u64) -> bool {
        matches!(&self.body, Body::Window(window) if window.has_expired_generations(now_ms))
    }

    /// Frees the generations of a window that have expired. That changes its file and its
    /// fingerprint, so a replay must repeat the call at the same point, with the same time.
    pub fn release_expired(&mut self, now_ms: u64) {
        if let Body::Window(window) = &mut self.body {
            window.release_expired(now_ms);
        }
    }

    /// Adds `by_ms` to a window's times, or as much of it as keeps them all in range, and returns
    /// what it added. Other kinds have no times. A file that is already frozen stays as it is.
    pub fn shift_times(&mut self, by_ms: i64) -> i64 {
        match &mut self.body {
            Body::Window(window) => window.shift_times(by_ms),
            _ => 0,
        }
    }

    fn check_each(
        &self,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        with_structure!(&self.body, structure => Cpu::run(
            #[inline(always)]
            |cpu| structure.check(cpu, digests, now_ms, answers)
        ));
    }

    #[inline(always)]
    fn change_each(
        &mut self,
        change: Change,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        self.apply_each(
            change,
            digests,
            now_ms,
            Mode::Live,
            #[inline(always)]
            |event| effects.record(event, answers),
        )
    }

    fn apply_each(
        &mut self,
        change: Change,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        mode: Mode,
        mut report: impl FnMut(Event<Plan>),
    ) -> Result<(), Refusal> {
        let Self { settings, budget, body, .. } = self;
        with_structure!(body, structure => Cpu::run(
            #[inline(always)]
            |cpu| {
                let context = Context { change, now_ms, mode, settings, budget, cpu };
                structure.apply_each(
                    &context,
                    digests,
                    #[inline(always)]
                    |event| report(event.into_any_kind()),
                )
            }
        ))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Filter");
        fields.field("settings", &self.settings).field("size", &self.size()).finish_non_exhaustive()
    }
}
