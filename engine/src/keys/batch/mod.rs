//! Small key requests that follow each other, on any filters, done a round at a time.
//!
//! A round's requests take effect in order. It locks each of its filters once, fetches the memory
//! of all its keys together, and appends one frame. It takes only requests that need nothing else,
//! and leaves the rest to be done alone.

mod held;
mod runs;

use std::cell::RefCell;
use std::sync::Arc;

use maybed_filter::{Change, Digest, Effects, Filter};
use maybed_types::{Family, Keys, is_same_name};

use self::held::{Held, Lock};
use self::runs::{Run, Verbs, runs_of};
use super::locked::{Locked, count_use};
use super::writer::Writer;
use crate::namespace::{Claim, Entry, Namespace};
use crate::ticket::Ticket;

/// The keys of a longer run are fetched by the filter, which is better at it.
const SHORT_RUN_KEYS: usize = 16;
/// A check takes the write lock if one of this many runs from it on changes the same filter.
const LOCK_LOOKAHEAD: usize = 4;

/// One request of a batch.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// The filter.
    pub name: &'a [u8],
    /// A filter of another family is refused.
    pub family: Option<Family>,
    /// `None` for a check.
    pub change: Option<Change>,
    /// It is a check that gets No if there is no such filter.
    pub denies_missing: bool,
    /// At least one.
    pub keys: Keys<'a>,
}

/// How far a batch has come.
#[derive(Default)]
pub struct Progress {
    /// How many steps have all their answers.
    pub steps: usize,
    /// If the next step has only some: how many, and the filter that the rest are for.
    pub begun: Option<(usize, Arc<Entry>)>,
    /// How many keys got No because their filter does not exist.
    pub missing_keys: usize,
    /// What the replies must wait for.
    pub ticket: Ticket,
}

struct Round<'a> {
    writer: Writer<'a>,
    runs: Vec<Run<'a>>,
    filters: Vec<Held<'a>>,
    scratch: &'a mut Scratch,
}

#[derive(Default)]
struct Scratch {
    digests: Vec<Digest>,
    /// For each digest, whether it is to be changed and not checked.
    is_change: Vec<bool>,
    answers: Vec<bool>,
    effects: Effects,
    frame: Vec<u8>,
}

thread_local! {
    /// Bounded by the size of a round.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Does one round of the leading steps, and reports their answers.
pub fn run<'s>(
    namespace: &Namespace,
    claim: Option<&mut Claim>,
    steps: impl Iterator<Item = Step<'s>> + Clone,
    report: impl FnOnce(&[bool]),
) -> Progress {
    let mut progress = Progress::default();
    let writer = Writer { namespace, claim, credit_bytes: &mut 0, ticket: &mut progress.ticket };
    let runs = runs_of(steps.clone());
    // A name is several pointers away from its bits. Each pass follows one for all the runs, and
    // prefetches what the next pass reads, so that their waits for memory overlap.
    let entries = writer.gate().get_each(runs.iter().map(|it| it.is_new_name.then_some(it.name)));
    SCRATCH.with_borrow_mut(|scratch| {
        let filters = Vec::with_capacity(runs.len());
        let mut round = Round { writer, runs, filters, scratch };
        let locked = (0..round.runs.len()).map_while(|it| round.assign(it, &entries[it])).count();
        round.truncate(locked);
        round.confirm_missing();
        let admitted = (0..round.runs.len()).map_while(|index| round.admit(index)).count();
        round.truncate(admitted);
        progress.steps = round.hash(steps.clone());
        round.prefetch();
        if let Some(entry) = round.execute(&mut progress.missing_keys) {
            let mut left = scratch.answers.len();
            let is_done =
                |step: &Step| left.checked_sub(step.keys.len()).map(|it| left = it).is_some();
            progress.steps = steps.take_while(is_done).count();
            progress.begun = (left > 0).then_some((left, entry));
        }
        report(&scratch.answers);
    });
    progress
}

impl<'a> Round<'a> {
    /// Gives a run its filter, locked. `None` if that is busy, or is needed and missing.
    #[inline]
    fn assign(&mut self, index: usize, entry: &'a Option<Arc<Entry>>) -> Option<()> {
        let filter = match (self.runs[index].is_new_name, entry) {
            (true, Some(entry)) => Some(self.lock(index, entry)?),
            (true, None) => None,
            (false, _) => self.runs[index - 1].filter,
        };
        self.runs[index].filter = filter;
        (filter.is_some() || self.runs[index].denies_missing).then_some(())
    }

    /// Keeps the first runs, and unlocks the filters that only the others need.
    fn truncate(&mut self, run_count: usize) {
        if run_count < self.runs.len() {
            self.runs.truncate(run_count);
            let last = self.runs.iter().filter_map(|run| run.filter).max();
            self.filters.truncate(last.map_or(0, |last| last + 1));
        }
    }

    /// Names were looked up before the locks were taken. Without a second look, a missing filter's
    /// No could be older than a Yes earlier in the round.
    fn confirm_missing(&mut self) {
        let mut missing = self.runs.iter().enumerate().filter(|(_, run)| run.filter.is_none());
        let confirmed =
            self.writer.gate().leading_missing(missing.clone().map(|(_, run)| run.name));
        if let Some((index, _)) = missing.nth(confirmed) {
            self.truncate(index);
        }
    }

    /// `None` if the run cannot be part of the round.
    #[inline]
    fn admit(&mut self, index: usize) -> Option<()> {
        let Run { filter: Some(filter), verbs, .. } = self.runs[index] else { return Some(()) };
        let held = &mut self.filters[filter];
        verbs.iter().try_for_each(|verb| held.admit(&mut self.writer, verb))?;
        held.lock.state().local.filter().into_iter().for_each(Filter::prefetch_shape);
        Some(())
    }

    /// Locks a run's filter, or finds that the round has its lock already.
    #[inline]
    fn lock(&mut self, index: usize, entry: &'a Arc<Entry>) -> Option<usize> {
        let (name, later) = (self.runs[index].name, self.runs[index..].iter());
        let writes = later
            .take(LOCK_LOOKAHEAD)
            .any(|it| it.change().is_some() && is_same_name(it.name, name));
        // Only the first lock is waited for, so holding several in any order cannot deadlock.
        let lock = match (writes, index) {
            (false, 0) => Some(Lock::Read(entry.state.read())),
            (false, _) => entry.state.try_read().map(Lock::Read),
            (true, 0) => Some(Lock::Write(Locked::new(entry))),
            (true, _) => Locked::try_new(entry).map(Lock::Write),
        };
        let Some(lock) = lock else {
            // A filter may have been renamed between two lookups.
            let is_it = |it: &Held| Arc::ptr_eq(it.entry, entry) && it.name == name;
            return self.filters.iter().position(is_it);
        };
        lock.state().local.prefetch(writes);
        let (now_ms, admitted) = (self.writer.namespace.time_for(entry), Verbs::default());
        self.filters.push(Held { name, entry, lock, now_ms, admitted, acknowledges: false });
        Some(self.filters.len() - 1)
    }

    /// Hashes the runs' keys, and returns how many steps they are.
    fn hash<'s>(&mut self, mut steps: impl Iterator<Item = Step<'s>>) -> usize {
        let (Scratch { digests, is_change, .. }, mut count) = (&mut *self.scratch, 0);
        digests.clear();
        is_change.clear();
        for run in &self.runs {
            let hasher = run.filter.map(|it| &self.filters[it].entry.definition.settings.hasher);
            while digests.len() < run.end
                && let Some(step) = steps.next()
            {
                for key in step.keys.iter() {
                    digests.push(hasher.map_or_else(Digest::default, |it| it.digest(key)));
                    is_change.push(step.change.is_some());
                }
                count += 1;
            }
        }
        count
    }

    fn prefetch(&self) {
        for run in self.runs.iter().filter(|run| run.end - run.start <= SHORT_RUN_KEYS) {
            if let Some(filter) =
                run.filter.and_then(|it| self.filters[it].lock.state().local.filter())
            {
                self.scratch.digests[run.start..run.end].iter().for_each(|it| filter.prefetch(*it));
            }
        }
    }

    /// Answers the runs in order. Returns the filter at which it had to stop, if it had to.
    fn execute(mut self, missing_keys: &mut usize) -> Option<Arc<Entry>> {
        let Scratch { digests, is_change, answers, effects, frame } = &mut *self.scratch;
        answers.clear();
        frame.clear();
        let (mut stopped_at, mut unrecorded) = (None, None);
        for run @ &Run { filter, start, end, .. } in &self.runs {
            let Some(index) = filter else {
                answers.resize(end, false);
                *missing_keys += end - start;
                continue;
            };
            let change = run.change();
            // Checks of other filters do not end a record.
            if let Some(change) = change
                && let Some(last) = unrecorded.replace((index, change))
                && last != (index, change)
            {
                self.filters[last.0].record(last.1, effects, frame);
            }
            let held = &mut self.filters[index];
            held.answer(change, (&digests[start..end], &is_change[start..end]), answers, effects);
            if answers.len() < end {
                stopped_at = Some(held.entry.clone());
                break;
            }
        }
        if let Some((index, change)) = unrecorded {
            self.filters[index].record(change, effects, frame);
        }
        let locked = self.filters.iter_mut().filter_map(|held| match &mut held.lock {
            Lock::Write(locked) => Some(locked.changed()),
            Lock::Read(_) => None,
        });
        self.writer.append(frame, locked);
        // These are counted afterwards, since an atomic addition waits for every read before it.
        for run in self.runs.iter().take_while(|run| run.start < answers.len()) {
            let Some(entry) = run.filter.map(|it| self.filters[it].entry) else { continue };
            let keys = answers[run.start..].iter().zip(&is_change[run.start..run.end]);
            for (change, _) in run.verbs.iter() {
                let its = keys.clone().filter(|(_, is_change)| **is_change == change.is_some());
                count_use(self.writer.namespace, entry, change, its.map(|(answer, _)| answer));
            }
        }
        for held in self.filters {
            if let Lock::Write(locked) = held.lock {
                if held.acknowledges {
                    self.writer.acknowledge(&locked);
                }
                locked.unlock_after(answers.len());
            }
        }
        stopped_at
    }
}
