//! A filter of any kind: batches of checks and changes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cpu::Cpu;
use crate::digest::Digests;
use crate::file::Freeze;
use crate::kinds::{Body, with_structure};
use crate::structure::{Outcome, Request, Structure};
use crate::{Budget, Digest, NoMemory, Settings};

/// A membership filter. Times are milliseconds on any one clock, and matter only to windows.
pub struct Filter {
    pub(crate) settings: Settings,
    pub(crate) budget: Budget,
    pub(crate) body: Body,
    pub(crate) freeze: Option<Box<Freeze>>,
}

/// What to do with a key. Stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Add it. Kinds that count or age their keys take note of repeats too.
    Add,
    /// Add it unless it is present.
    AddNew,
    /// Remove one copy.
    Remove,
}

/// Why a key was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A fixed filter has reached its capacity or its `prob`.
    #[error("the filter is full")]
    Full,
    /// The filter would have to grow.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
    /// The kind has no removal.
    #[error("this kind of filter cannot remove keys")]
    NoRemoval,
    /// Only under [`Budget::with_pauses`]: call [`Filter::commit_step`] until it is done, and go on.
    #[error("a new layer's memory must be committed first")]
    Uncommitted,
}

/// Digests cannot be looked up in foreign layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the filter has layers from bloomd or RedisBloom, which need the keys themselves")]
pub struct NeedsKeys;

/// A filter's figures, found without reading its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Keys held.
    pub size: u64,
    /// The sum of the layers' capacities.
    pub capacity: u64,
    /// The memory that the layers' bits take.
    pub bytes: u64,
    /// The number of layers.
    pub layers: u32,
    /// The share of bits, counters or slots in use.
    pub fill: f64,
    /// The present false-positive rate.
    pub rate: f64,
    /// Keys removed, where the kind has removal.
    pub removed: u64,
    /// Buckets, where the kind has them.
    pub buckets: u64,
}

impl Filter {
    /// An empty filter. `settings` must come from [`Settings::checked`].
    pub fn new(settings: &Settings, budget: &Budget) -> Result<Filter, NoMemory> {
        let body = Body::new(settings, budget)?;
        Ok(Self { settings: *settings, budget: budget.clone(), body, freeze: None })
    }

    /// The settings that it was created with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Its present figures, in time proportional to its layers.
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
        if self.has_foreign_layers() {
            let mut answers = Vec::new();
            self.check_adopted(&mut [key].into_iter(), &mut answers);
            return (answers == [true]).into();
        }
        let digest = self.settings.hasher.digest(key);
        with_structure!(&self.body, structure => structure.count(digest, now_ms))
    }

    /// Applies `change` to each key in turn.
    ///
    /// Appends to `answers` whether each key was new or was removed, and to `effects` the digests
    /// that [`Self::replay`] needs. Stops at the first refused key, which changes nothing and gets
    /// no answer. `keys` may have been read beyond it.
    pub fn change<'k>(
        &mut self,
        change: Change,
        keys: impl Iterator<Item = &'k [u8]>,
        now_ms: u64,
        answers: &mut Vec<bool>,
        effects: &mut Vec<Digest>,
    ) -> Result<(), Refusal> {
        if self.has_foreign_layers() && change != Change::Remove {
            return self.add_to_adopted(&mut keys.fuse(), answers, effects);
        }
        let digests = Digests { keys: keys.fuse(), hasher: self.settings.hasher };
        self.apply_each(change, digests, now_ms, false, |digest, outcome| {
            answers.push(outcome.answer);
            if outcome.is_effect {
                effects.push(digest);
            }
        })
    }

    /// Repeats a [`Self::change`] from its effects. From the same state it reaches the same state.
    pub fn replay(
        &mut self,
        change: Change,
        effects: &[Digest],
        now_ms: u64,
    ) -> Result<(), NoMemory> {
        match self.apply_each(change, effects.iter().copied(), now_ms, true, |_, _| {}) {
            Err(Refusal::NoMemory(no_memory)) => Err(no_memory),
            // A replay is never refused as full, and a removal that is skipped loses no key.
            Ok(()) | Err(Refusal::Full | Refusal::NoRemoval | Refusal::Uncommitted) => Ok(()),
        }
    }

    /// Has the kernel supply 2 MiB more of a new layer's memory. Returns false once none is lacking.
    pub fn commit_step(&self) -> bool {
        with_structure!(&self.body, structure => structure.arrays().any(|array| array.commit_step()))
    }

    /// Frees the generations of a window that have aged out. No answer from `now_ms` on depends
    /// on whether this was called, so it needs no record in a log.
    pub fn release_expired(&mut self, now_ms: u64) {
        with_structure!(&mut self.body, structure => structure.release_expired(now_ms));
    }

    pub(crate) fn check_each(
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

    pub(crate) fn apply_each(
        &mut self,
        change: Change,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        is_replay: bool,
        report: impl FnMut(Digest, Outcome),
    ) -> Result<(), Refusal> {
        let Self { settings, budget, body, .. } = self;
        with_structure!(body, structure => Cpu::run(
            #[inline(always)]
            |cpu| {
                let request = Request { change, now_ms, is_replay, settings, budget, cpu };
                structure.apply_each(&request, digests, report)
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
