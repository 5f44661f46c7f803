//! What each kind provides.

use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::lookahead::Lookahead;
use crate::{Budget, Change, Digest, Refusal, ReplayError, Settings, Summary};

/// One kind of filter, seen through digests. The per-key methods should be `#[inline(always)]`.
///
/// Growth has three steps, so that a replay can skip the second: [`Self::apply`] finds no room,
/// [`Self::plan_layer`] sizes a layer, and [`Self::push_layer`] makes it. What the first and the
/// last do is part of the log's format.
pub(crate) trait Structure {
    /// The whole shape of a new layer.
    type Plan;

    /// How many keys to prefetch back to back, for about 16 lines. Prefetches that miss the TLB
    /// overlap only if they are close together, and those of a longer burst are dropped.
    const BURST_KEYS: usize = 8;

    /// Starts loading what `prefetch` reads to find a key's lines.
    fn prefetch_shape(&self) {}

    /// Starts loading the lines that `contains` or `apply` will read.
    fn prefetch(&self, digest: Digest);

    /// The next digest, whose lines have been prefetched.
    #[inline(always)]
    fn next_of(&self, ahead: &mut Lookahead<impl Iterator<Item = Digest>>) -> Option<Digest> {
        ahead.next(
            Self::BURST_KEYS,
            #[inline(always)]
            |digest| self.prefetch(digest),
        )
    }

    fn contains(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> bool;

    /// Appends an answer for each digest.
    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        let mut ahead = Lookahead::new(digests);
        while let Some(digest) = self.next_of(&mut ahead) {
            answers.push(self.contains(cpu, digest, now_ms));
        }
    }

    /// An upper bound on the copies held.
    fn count(&self, digest: Digest, now_ms: u64) -> u64 {
        self.contains(Cpu::PORTABLE, digest, now_ms).into()
    }

    /// Applies one change to the layers that there are, or returns `None` if it needs another.
    /// That, and a refusal, leave everything as it was.
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal>;

    /// Sizes the layer for a key that found no room.
    fn plan_layer(&self, context: &Context) -> Result<Self::Plan, Refusal>;

    /// Makes a layer, or fails and changes nothing. The plan may come from a file.
    fn push_layer(&mut self, plan: &Self::Plan, context: &Context) -> Result<(), ReplayError>;

    /// Applies the change to each digest in turn, up to the first refusal.
    #[inline(always)]
    fn apply_each(
        &mut self,
        context: &Context,
        digests: impl Iterator<Item = Digest>,
        report: impl FnMut(Event<Self::Plan>),
    ) -> Result<(), Refusal> {
        self.apply_singly(context, digests, report)
    }

    /// Does that one key at a time.
    #[inline(always)]
    fn apply_singly(
        &mut self,
        context: &Context,
        digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Event<Self::Plan>),
    ) -> Result<(), Refusal> {
        let mut ahead = Lookahead::new(digests);
        while let Some(digest) = self.next_of(&mut ahead) {
            self.apply_one(context, digest, &mut report)?;
        }
        Ok(())
    }

    /// Applies the change to the digests that are marked `is_change`, and checks the others.
    #[inline(always)]
    fn apply_among_checks(
        &mut self,
        context: &Context,
        (digests, is_change): (&[Digest], &[bool]),
        mut report: impl FnMut(Event<Self::Plan>),
    ) -> Result<(), Refusal> {
        // A key is often checked and then changed, and its lines need fetching only once.
        let keys = digests.chunk_by(Digest::eq).map(|repeats| repeats[0]);
        let (mut ahead, mut last) = ((digests.len() > 1).then(|| Lookahead::new(keys)), None);
        for (&digest, &is_change) in digests.iter().zip(is_change) {
            if let Some(ahead) = ahead.as_mut().filter(|_| last.replace(digest) != Some(digest)) {
                self.next_of(ahead);
            }
            if is_change {
                self.apply_one(context, digest, &mut report)?;
            } else {
                let answer = self.contains(context.cpu, digest, context.now_ms);
                report(Event::Key(digest, Outcome { answer, is_effect: false }));
            }
        }
        Ok(())
    }

    /// Applies one change, after making any layer that it needs.
    #[inline(always)]
    fn apply_one(
        &mut self,
        context: &Context,
        digest: Digest,
        report: &mut impl FnMut(Event<Self::Plan>),
    ) -> Result<(), Refusal> {
        self.pause_for_prefault(context)?;
        loop {
            if let Some(outcome) = self.apply(context, digest)? {
                report(Event::Key(digest, outcome));
                return Ok(());
            }
            report(Event::Layer(self.grow(context)?));
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, context: &Context) -> Result<Self::Plan, Refusal> {
        if context.mode != Mode::Live {
            return Err(Refusal::Full);
        }
        let plan = self.plan_layer(context)?;
        match self.push_layer(&plan, context) {
            Ok(()) => Ok(plan),
            Err(ReplayError::NoMemory(no_memory)) => Err(no_memory.into()),
            Err(ReplayError::Diverged(_)) => Err(Refusal::Full),
        }
    }

    /// To be called before any write that may follow the making of a layer.
    #[inline(always)]
    fn pause_for_prefault(&self, context: &Context) -> Result<(), Refusal> {
        // The budget comes last, since among many filters it is not in the cache.
        let pauses = context.mode == Mode::Live && self.delays_writes() && context.budget.pauses();
        if pauses { Err(Refusal::Prefault) } else { Ok(()) }
    }

    /// Whether some array must be prefaulted before the next write.
    #[inline(always)]
    fn delays_writes(&self) -> bool {
        self.arrays().any(Lines::delays_writes)
    }

    fn size(&self) -> u64;

    fn summary(&self, settings: &Settings, now_ms: u64) -> Summary;

    /// Adds every layer's shape and counts. They must be the same after saving and loading.
    fn add_counts(&self, checksum: &mut Checksum);

    /// The arrays, in the order in which a file holds them.
    fn arrays(&self) -> impl Iterator<Item = &Lines>;

    /// The same arrays in the same order.
    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines>;
}

/// What the keys of one batch of changes have in common.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub change: Change,
    pub now_ms: u64,
    pub mode: Mode,
    pub settings: &'a Settings,
    pub budget: &'a Budget,
    pub cpu: Cpu,
}

/// Where a change comes from, which decides where its layers come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// From a caller. Layers are sized as they are needed.
    Live,
    /// From a record that holds the plans of its layers.
    Replay,
    /// From a record of format 1, which holds no plans and is never refused as full.
    Format1 {
        /// Growth has been tried, so the newest layer takes the key whether it has room or not.
        overfill: bool,
    },
}

impl Context<'_> {
    #[inline(always)]
    pub fn is_format1(&self) -> bool {
        matches!(self.mode, Mode::Format1 { .. })
    }

    #[inline(always)]
    pub fn may_overfill(&self) -> bool {
        self.mode == Mode::Format1 { overfill: true }
    }
}

/// One step of a batch of changes.
pub(crate) enum Event<'a, Plan> {
    Key(Digest, Outcome),
    /// Many keys were added. Those that were present are effects only if it `logs_repeats`.
    Adds {
        digests: &'a [Digest],
        was_present: &'a [bool],
        logs_repeats: bool,
    },
    Layer(Plan),
}

impl<'a, Plan> Event<'a, Plan> {
    /// The same event, with a plan of the type that serves every kind.
    #[inline(always)]
    pub fn into_any_kind<Any: From<Plan>>(self) -> Event<'a, Any> {
        match self {
            Self::Key(digest, outcome) => Event::Key(digest, outcome),
            Self::Adds { digests, was_present, logs_repeats } => {
                Event::Adds { digests, was_present, logs_repeats }
            }
            Self::Layer(plan) => Event::Layer(plan.into()),
        }
    }
}

/// The result of changing one key.
pub(crate) struct Outcome {
    /// It was new, or it was removed.
    pub answer: bool,
    /// The digest must be logged.
    pub is_effect: bool,
}
