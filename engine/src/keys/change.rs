//! Adding and removing one request's keys on the leader.
//!
//! During a rebuild the live filter is locked first and then the new one, and one frame holds the
//! records of both.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use maybed_filter::{Action, Change, Effects, Refusal};
use maybed_types::{Family, Keys};
use parking_lot::RwLockWriteGuard;

use super::coverage::LiveAnswers;
use super::locked::{Locked, count_use, ticket};
use super::writer::Writer;
use crate::error::Error;
use crate::namespace::{Blocked, Claim, Entry, Lookup, Pin, Work};
use crate::record::{Coverage, FilterId, Rebuild};

/// One request's change.
pub struct KeyChange<'a, 'n> {
    pub writer: Writer<'a>,
    pub lookup: &'a mut Lookup<'n>,
    /// The filter being rebuilt, and the index up to which that has been given the keys.
    pub forwarded: &'a mut Option<(FilterId, usize)>,
    pub change: Change,
    pub keys: Keys<'a>,
}

#[derive(Default)]
struct Scratch {
    answers: Vec<bool>,
    /// The answers of the new filter of a rebuild to the keys that were forwarded to it.
    next_answers: Vec<bool>,
    live_answers: LiveAnswers,
    frame: Frame,
}

#[derive(Default)]
struct Frame {
    records: Vec<u8>,
    effects: Effects,
}

thread_local! {
    /// Bounded by the length of a run.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl KeyChange<'_, '_> {
    /// Changes the keys in `run`, and reports the answers of those that were done.
    pub fn run(
        mut self,
        run: Range<usize>,
        report: &mut dyn FnMut(&[bool]),
    ) -> Result<(), Blocked> {
        let entry = self.writer.gate().find(self.lookup)?;
        let outcome = SCRATCH.with_borrow_mut(|scratch| {
            scratch.answers.clear();
            scratch.frame.records.clear();
            let mut locked = Locked::new(&entry);
            let outcome = self.run_locked(&mut locked, run.clone(), scratch);
            if !scratch.answers.is_empty() {
                self.writer.acknowledge(&locked);
            }
            locked.unlock_after(run.len());
            report(&scratch.answers);
            outcome
        });
        self.lookup.bind_after(entry, &outcome);
        outcome
    }

    fn run_locked(
        &mut self,
        locked: &mut Locked,
        run: Range<usize>,
        scratch: &mut Scratch,
    ) -> Result<(), Blocked> {
        self.writer.admit(self.lookup, self.change, locked)?;
        let attributes = &locked.state.logged.attributes;
        match (self.change, &attributes.rebuild) {
            // The key may not be in yet, and removing it could then take out another's.
            (Change::Remove, _) if !self.writer.namespace.is_ready(attributes) => {
                scratch.answers.resize(run.len(), false);
                Ok(())
            }
            (Change::Remove, _) | (_, None | Some(Rebuild::Of(_, None))) => {
                let Scratch { answers, frame, .. } = scratch;
                let outcome = self.apply(locked, self.change, run, answers, frame);
                self.writer.append(&frame.records, [locked.changed()]);
                outcome
            }
            (_, Some(Rebuild::Into(next))) => {
                let next = self.writer.gate().get(next).ok_or(Blocked::Busy)?;
                self.add_to_live(locked, &next, run, scratch)
            }
            (_, Some(Rebuild::Of(live, Some(_)))) => {
                let live = self.writer.gate().get(live).ok_or(Blocked::Busy)?;
                self.add_to_next(locked, &live, run, scratch)
            }
        }
    }

    /// Adds to a live filter and to its rebuild. The rebuild goes first, so that the live filter
    /// never acknowledges a key that the rebuild lacks.
    fn add_to_live(
        &mut self,
        live: &mut Locked,
        next: &Arc<Entry>,
        run: Range<usize>,
        Scratch { answers, next_answers, frame, .. }: &mut Scratch,
    ) -> Result<(), Blocked> {
        let next = &mut Locked::new(next);
        let own_claim = self.writer.claim.as_deref().map(Claim::id);
        if next.state.local.claim.is_some_and(|hold| Some(hold.claim) != own_claim) {
            return Err(Blocked::Busy);
        }
        self.writer.require_writable(next)?;
        // The rebuild has some of the run already if the live filter was blocked in the middle.
        let start = match *self.forwarded {
            Some((id, end)) if id == next.entry.id => end.clamp(run.start, run.end),
            _ => run.start,
        };
        next_answers.clear();
        let forwarding = self.apply(next, Change::Add, start..run.end, next_answers, frame);
        let end = start + next_answers.len();
        *self.forwarded = Some((next.entry.id, end));
        let outcome = self.apply(live, self.change, run.start..end, answers, frame);

        let mut coverage = Coverage::default();
        for (new_to_next, new_to_live) in
            next_answers.iter().zip(answers.iter().skip(start - run.start))
        {
            coverage.forwarded += u64::from(*new_to_next);
            coverage.matched += u64::from(*new_to_next && !new_to_live);
        }
        next.add_coverage(coverage, &mut frame.records);
        self.writer.append(&frame.records, [live.changed(), next.changed()]);
        // The rebuild may replace the live filter, so its records must be as durable.
        if live.entry.sync.is_some() && !answers.is_empty() {
            self.writer.ticket.merge(ticket(live.entry.sync, next.state.logged.position));
        }
        // A rebuild that has been declared ready may have mirrors that answer.
        if !answers.is_empty() {
            self.writer.await_mirrors(&next.state);
        }
        outcome.and(forwarding)
    }

    /// Adds to the new filter of a rebuild, and counts the keys that the live filter has too.
    fn add_to_next(
        &mut self,
        next: &mut Locked,
        live: &Arc<Entry>,
        run: Range<usize>,
        Scratch { answers, live_answers, frame, .. }: &mut Scratch,
    ) -> Result<(), Blocked> {
        let (keys, next_bytes) = (self.keys.slice(run.clone()), next.state.local.resident_bytes());
        let counts_copies = self.change == Change::Add
            && [live.family(), next.entry.family()] == [Family::Cuckoo; 2];
        // The live filter's lock comes first in the lock order.
        RwLockWriteGuard::unlocked(&mut next.state, || {
            live_answers.ask(self.writer.namespace, live, keys, counts_copies, next_bytes)
        })?;
        self.writer.admit(self.lookup, self.change, next)?;
        // It may have been promoted meanwhile, and even be the live filter of another rebuild.
        if !matches!(next.state.logged.attributes.rebuild, Some(Rebuild::Of(..))) {
            return Err(Blocked::Busy);
        }
        let outcome = self.apply(next, self.change, run, answers, frame);
        if let Some(filter) = next.state.local.filter() {
            next.add_coverage(live_answers.coverage(filter, keys, answers), &mut frame.records);
        }
        self.writer.append(&frame.records, [next.changed()]);
        outcome
    }

    /// Changes one filter, and adds its record to the frame.
    fn apply(
        &self,
        locked: &mut Locked,
        change: Change,
        run: Range<usize>,
        answers: &mut Vec<bool>,
        Frame { records, effects }: &mut Frame,
    ) -> Result<(), Blocked> {
        let Some(filter) = locked.state.local.filter_mut() else { return Err(Blocked::Busy) };
        let (entry, now_ms) = (locked.entry, self.writer.namespace.time_for(locked.entry));
        effects.clear();
        let outcome = filter.change(change, self.keys.slice(run).iter(), now_ms, answers, effects);
        if !effects.is_empty() {
            locked.record(Action::Change(change), now_ms, effects, records);
        }
        count_use(self.writer.namespace, entry, Some(change), &*answers);
        let name = || (&locked.state.logged.attributes.name).into();
        outcome.map_err(|refusal| match refusal {
            Refusal::Full => {
                entry.usage.full_at.set(self.writer.namespace.coarse_now_ms());
                Error::Full(name()).into()
            }
            Refusal::NoRemoval => Error::NoRemoval(name()).into(),
            Refusal::Prefault => Blocked::Needs(Work::Prefault(entry.clone())),
            Refusal::NoMemory(short) => Blocked::Needs(Work::MakeRoom {
                bytes: short.needed_bytes,
                budget: self.writer.namespace.budget_for(&locked.state.logged.attributes.name),
                growing: Some(Pin::new(entry)),
            }),
        })
    }
}
