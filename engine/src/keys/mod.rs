//! Checking and changing keys: the hot path. Nothing here waits.
//!
//! Each call takes a filter's lock once, for one bounded run of a request's keys.

mod batch;
mod bits;
mod change;
mod coverage;
mod locked;
mod which;
mod writer;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Change, LayerSummary};
use maybed_types::{Family, Keys};

pub use self::batch::{Progress, Step};
pub use self::bits::Use;
use self::change::KeyChange;
use self::locked::count_use;
pub(crate) use self::locked::release_expired;
pub use self::which::{Asked, KeyRun};
use self::writer::Writer;
use crate::namespace::{Blocked, Claim, Entry, Gate, Lookup, Namespace, Verdict};
use crate::record::FilterId;
use crate::ticket::Ticket;

/// The most keys that are to be handled under one taking of a filter's lock.
pub const RUN_KEYS: usize = 1024;

/// Checks and changes the keys of a namespace's filters.
pub struct KeyPath {
    namespace: Arc<Namespace>,
}

/// The filter that a request is aimed at, and what its runs have done so far.
pub struct Target<'a> {
    lookup: Lookup<'a>,
    /// The filter being rebuilt from it, and the index up to which that has been given the keys.
    forwarded: Option<(FilterId, usize)>,
    /// What it may still log before it looks at the journal's backlog again.
    credit_bytes: usize,
    /// What the reply must wait for.
    pub ticket: Ticket,
}

thread_local! {
    /// Bounded by the length of a run.
    static ANSWERS: RefCell<Vec<bool>> = RefCell::default();
}

impl<'a> Target<'a> {
    /// A filter of another family than the one given is refused.
    pub fn new(name: &'a [u8], family: Option<Family>) -> Self {
        let lookup = Lookup::new(name, family);
        Self { lookup, forwarded: None, credit_bytes: 0, ticket: Ticket::default() }
    }

    /// Ties it to the filter that has had the request's first keys.
    pub fn bind(&mut self, entry: Arc<Entry>) {
        self.lookup.bound = Some(entry);
    }

    /// Lets it log one more run although the journal is behind.
    pub fn overdraw(&mut self) {
        self.credit_bytes = 1;
    }
}

impl KeyPath {
    pub(crate) fn new(namespace: Arc<Namespace>) -> Self {
        Self { namespace }
    }

    /// Appends an answer for each key, or none at all.
    pub fn check<A: From<bool>>(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        keys: Keys,
        out: &mut Vec<A>,
    ) -> Result<(), Blocked> {
        self.check_run(target, claim, keys, &mut |answers| {
            out.extend(answers.iter().copied().map(A::from));
        })
    }

    /// Changes the keys in `run`, and appends an answer for each one that was done.
    pub fn change<A: From<bool>>(
        &self,
        target: &mut Target,
        claim: Option<&mut Claim>,
        change: Change,
        (keys, run): (Keys, Range<usize>),
        out: &mut Vec<A>,
    ) -> Result<(), Blocked> {
        let Target { lookup, forwarded, credit_bytes, ticket } = target;
        let writer = Writer { namespace: &self.namespace, claim, credit_bytes, ticket };
        KeyChange { writer, lookup, forwarded, change, keys }
            .run(run, &mut |answers| out.extend(answers.iter().copied().map(A::from)))
    }

    /// Only looks whether the filters that a key request would need are in memory.
    pub fn require_bits(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        intended: Use,
    ) -> Result<(), Blocked> {
        bits::require(Gate::new(&self.namespace, claim), &mut target.lookup, intended)
    }

    /// At most how many copies of each key are held.
    pub fn count(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        keys: Keys,
    ) -> Result<Vec<u64>, Blocked> {
        Gate::new(&self.namespace, claim).check(&mut target.lookup, |entry, state, verdict| {
            // A loading filter holds at least the copies that it has been given so far.
            let filter = Blocked::unless_in_memory(entry, state)?;
            self.namespace.touch(entry);
            let least = u64::from(matches!(verdict, Verdict::Loading));
            let mut counts = filter.counts(keys.iter(), self.namespace.time_for(entry));
            counts.iter_mut().for_each(|count| *count = least.max(*count));
            Ok(counts)
        })
    }

    /// Does some of the leading steps, and appends an answer for each of their keys. If it gets
    /// nowhere, the first step needs [`Self::check`] or [`Self::change`].
    pub fn batch<'s, A: From<bool>>(
        &self,
        claim: Option<&mut Claim>,
        steps: impl Iterator<Item = Step<'s>> + Clone,
        out: &mut Vec<A>,
    ) -> Progress {
        batch::run(&self.namespace, claim, steps, |answers| {
            out.extend(answers.iter().copied().map(A::from));
        })
    }

    /// Replaces `answers` with those of a filter that was listed earlier, or of whatever has
    /// replaced it. `None` if it is gone. These do not count as its checks.
    pub fn ask(
        &self,
        listed: &Arc<Entry>,
        run: &mut KeyRun,
        answers: &mut Vec<bool>,
    ) -> Result<Option<Asked>, Blocked> {
        which::ask(&self.namespace, listed, run, answers)
    }

    /// The size and the layers of a filter of the Bloom family.
    pub fn layers(
        &self,
        name: &[u8],
        claim: Option<&Claim>,
    ) -> Result<(u64, Vec<LayerSummary>), Blocked> {
        let lookup = &mut Lookup::new(name, Some(Family::Bloom));
        Gate::new(&self.namespace, claim).inspect(lookup, |entry, state| {
            let filter = Blocked::unless_in_memory(entry, state)?;
            Ok((filter.summary(self.namespace.time_for(entry)).size, filter.layers()))
        })
    }

    /// Not generic, so that the filters' vector code is compiled only in this crate.
    fn check_run(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        keys: Keys,
        report: &mut dyn FnMut(&[bool]),
    ) -> Result<(), Blocked> {
        Gate::new(&self.namespace, claim).check(&mut target.lookup, |entry, _, verdict| {
            ANSWERS.with_borrow_mut(|answers| {
                answers.clear();
                match verdict {
                    Verdict::Ready(filter) => {
                        filter.check(keys.iter(), self.namespace.time_for(entry), answers);
                    }
                    Verdict::Loading => {
                        answers.resize(keys.len(), true);
                        entry.usage.loading_checks.fetch_add(keys.len() as u64, Relaxed);
                    }
                }
                count_use(&self.namespace, entry, None, &*answers);
                report(answers);
            });
            Ok(())
        })
    }
}
