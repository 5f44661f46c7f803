//! Adding and removing keys on the leader.
//!
//! A change is applied first, and its record is made from what it did. Both happen under the
//! filter's lock, so the journal has the records in the order applied. During a rebuild the live
//! filter is locked first and then the new one, and one frame holds the records of both.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Action, Change, ChangeRecord, Effects, Refusal};
use maybed_types::{Family, Keys, SyncMode};
use parking_lot::RwLockWriteGuard;

use super::Target;
use super::coverage::LiveAnswers;
use crate::error::Error;
use crate::feeds::Terms;
use crate::journal::Ticket;
use crate::namespace::{Blocked, Claim, Entry, Gate, Namespace, Pin, State, Work};
use crate::record::{Coverage, Name, Rebuild, Record, Status};

/// During a snapshot, writes wait once the lines that they made it copy pass this share of the
/// filter's size...
const COPY_SHARE: u64 = 10;
/// ...or this, for a small filter.
const MIN_COPY_BYTES: u64 = 8 << 20;
/// After a run this long, the lock is handed to whoever waits. Otherwise a bulk load takes it
/// again before a sleeping check has woken.
const LONG_RUN_KEYS: usize = 128;
/// A request that has begun logs this much before it waits for the journal again, so that most
/// requests are either refused whole or applied whole.
const CREDIT_BYTES: usize = 256 << 10;

/// One request's change.
pub struct KeyChange<'a, 'n> {
    pub namespace: &'a Namespace,
    pub target: &'a mut Target<'n>,
    pub claim: Option<&'a mut Claim>,
    pub change: Change,
    pub keys: Keys<'a>,
}

/// A filter that a run changes, under its write lock.
struct Locked<'a> {
    entry: &'a Arc<Entry>,
    state: RwLockWriteGuard<'a, State>,
    /// The frame holds a key record of it.
    has_record: bool,
    /// The same record, as its mirrors get it.
    for_mirrors: Vec<u8>,
}

/// A [`Locked`] filter, borrowed for appending its frame.
struct Changed<'a> {
    entry: &'a Arc<Entry>,
    state: &'a mut State,
    has_record: bool,
    for_mirrors: &'a [u8],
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
        let gate = Gate::new(self.namespace, self.claim.as_deref());
        let entry = gate.find(&mut self.target.lookup)?;
        let outcome = SCRATCH.with_borrow_mut(|scratch| {
            scratch.answers.clear();
            scratch.frame.records.clear();
            let mut locked = Locked::new(&entry);
            let outcome = self.run_locked(&mut locked, run.clone(), scratch);
            self.acknowledge(&locked, &scratch.answers);
            if run.len() >= LONG_RUN_KEYS {
                RwLockWriteGuard::unlock_fair(locked.state);
            } else {
                drop(locked);
            }
            report(&scratch.answers);
            outcome
        });
        self.target.lookup.bind_after(entry, &outcome);
        outcome
    }

    fn run_locked(
        &mut self,
        locked: &mut Locked,
        run: Range<usize>,
        scratch: &mut Scratch,
    ) -> Result<(), Blocked> {
        self.admit(locked)?;
        let attributes = &locked.state.logged.attributes;
        match (self.change, &attributes.rebuild) {
            // The key may not be in yet, and removing it could then take out another's.
            (Change::Remove, _) if !self.namespace.is_ready(attributes) => {
                scratch.answers.resize(run.len(), false);
                Ok(())
            }
            (Change::Remove, _) | (_, None | Some(Rebuild::Of(_, None))) => {
                let Scratch { answers, frame, .. } = scratch;
                let outcome = self.apply(locked, self.change, run, answers, frame);
                self.append(frame, [locked.changed()]);
                outcome
            }
            (_, Some(Rebuild::Into(next))) => {
                let next = self.partner(next).ok_or(Blocked::Busy)?;
                self.add_to_live(locked, &next, run, scratch)
            }
            (_, Some(Rebuild::Of(live, Some(_)))) => {
                let live = self.partner(live).ok_or(Blocked::Busy)?;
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
        let own_claim = self.claim.as_deref().map(Claim::id);
        if next.state.local.claim.is_some_and(|hold| Some(hold.claim) != own_claim) {
            return Err(Blocked::Busy);
        }
        self.require_writable(next)?;
        // The rebuild has some of the run already if the live filter was blocked in the middle.
        let start = match self.target.forwarded {
            Some((id, end)) if id == next.entry.id => end.clamp(run.start, run.end),
            _ => run.start,
        };
        next_answers.clear();
        let forwarding = self.apply(next, Change::Add, start..run.end, next_answers, frame);
        let end = start + next_answers.len();
        self.target.forwarded = Some((next.entry.id, end));
        let outcome = self.apply(live, self.change, run.start..end, answers, frame);

        let mut coverage = Coverage::default();
        for (new_to_next, new_to_live) in
            next_answers.iter().zip(answers.iter().skip(start - run.start))
        {
            coverage.forwarded += u64::from(*new_to_next);
            coverage.matched += u64::from(*new_to_next && !new_to_live);
        }
        next.add_coverage(coverage, frame);
        self.append(frame, [live.changed(), next.changed()]);
        // The rebuild may replace the live filter, so its records must be as durable.
        if live.entry.sync.is_some() && !answers.is_empty() {
            self.target.ticket.merge(ticket(live.entry.sync, next.state.logged.position));
        }
        // A rebuild that has been declared ready may have mirrors that answer.
        if !answers.is_empty() {
            self.await_mirrors(&next.state);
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
            live_answers.ask(self.namespace, live, keys, counts_copies, next_bytes)
        })?;
        self.admit(next)?;
        // It may have been promoted meanwhile, and even be the live filter of another rebuild.
        if !matches!(next.state.logged.attributes.rebuild, Some(Rebuild::Of(..))) {
            return Err(Blocked::Busy);
        }
        let outcome = self.apply(next, self.change, run, answers, frame);
        if let Some(filter) = next.state.local.filter() {
            next.add_coverage(live_answers.coverage(filter, keys, answers), frame);
        }
        self.append(frame, [next.changed()]);
        outcome
    }

    fn partner(&self, name: &Name) -> Option<Arc<Entry>> {
        match &self.claim {
            Some(claim) => claim.get(name),
            None => self.namespace.registry.get(name),
        }
    }

    fn admit(&mut self, locked: &Locked) -> Result<(), Blocked> {
        let gate = Gate::new(self.namespace, self.claim.as_deref());
        gate.admit_write(&self.target.lookup, locked.entry, &locked.state)?;
        if self.change == Change::Remove && locked.entry.family() != Family::Cuckoo {
            return Err(Error::NoRemoval((&locked.state.logged.attributes.name).into()).into());
        }
        self.require_writable(locked)
    }

    /// Refuses or delays a run before any of it is applied.
    fn require_writable(&mut self, Locked { entry, state, .. }: &Locked) -> Result<(), Blocked> {
        let filter = state.local.filter().ok_or_else(|| Blocked::not_in_memory(entry, state))?;
        if state.logged.attributes.status == Status::Restoring {
            return Err(Error::Restoring((&state.logged.attributes.name).into()).into());
        }
        if entry.is_durable() {
            self.namespace.require_writable()?;
        }
        // A transaction is bounded, and others wait for it, so it waits for nothing.
        if self.claim.is_some() {
            return Ok(());
        }
        if entry.is_durable() && self.target.credit_bytes == 0 {
            self.namespace.require_no_backlog()?;
            self.target.credit_bytes = CREDIT_BYTES;
        }
        let copied_bytes = filter.frozen_copy_bytes();
        let copies_too_much =
            copied_bytes > MIN_COPY_BYTES && copied_bytes > filter.summary(0).bytes / COPY_SHARE;
        if state.local.evicting || copies_too_much { Err(Blocked::Busy) } else { Ok(()) }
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
        let (entry, now_ms) = (locked.entry, self.namespace.time_for(locked.entry));
        effects.clear();
        let outcome = filter.change(change, self.keys.slice(run).iter(), now_ms, answers, effects);
        if !effects.is_empty() {
            locked.record(Action::Change(change), now_ms, effects, records);
        }
        self.namespace.touch(entry);
        if change != Change::Remove {
            entry.usage.adds.count(answers);
            entry.usage.added_at.set(self.namespace.coarse_now_ms());
        }
        let name = || (&locked.state.logged.attributes.name).into();
        outcome.map_err(|refusal| match refusal {
            Refusal::Full => Error::Full(name()).into(),
            Refusal::NoRemoval => Error::NoRemoval(name()).into(),
            Refusal::Prefault => Blocked::Needs(Work::Prefault(entry.clone())),
            Refusal::NoMemory(short) => Blocked::Needs(Work::MakeRoom {
                bytes: short.needed_bytes,
                growing: Some(Pin::new(entry)),
            }),
        })
    }

    /// Gives the frame to the journal and the mirrors, or to the transaction that it is part of.
    fn append<const N: usize>(&mut self, Frame { records, .. }: &Frame, filters: [Changed; N]) {
        let Some(claim) = &mut self.claim else {
            self.target.credit_bytes = self.target.credit_bytes.saturating_sub(records.len());
            return append(self.namespace, Action::Change(self.change), records, filters);
        };
        let logged = filters.iter().filter(|filter| filter.has_record);
        claim.log_keys(records, logged.map(|filter| (filter.entry.id, filter.entry.sync)));
        for filter in filters.iter().filter(|filter| !filter.for_mirrors.is_empty()) {
            let name = &filter.state.logged.attributes.name;
            claim.tell_mirrors(filter.entry, name, filter.for_mirrors);
        }
    }

    /// "Already present" is an acknowledgement too, so every answer waits for the filter's last
    /// record, whoever wrote that.
    fn acknowledge(&mut self, Locked { entry, state, .. }: &Locked, answers: &[bool]) {
        if !answers.is_empty() {
            self.target.ticket.merge(ticket(entry.sync, state.logged.position));
            self.await_mirrors(state);
        }
    }

    /// Makes the reply wait until a filter's mirrors have its changes so far.
    fn await_mirrors(&mut self, state: &State) {
        let attributes = &state.logged.attributes;
        let mirrors = self.namespace.feeds.ticket(&attributes.name, attributes.lease_ms.is_some());
        self.target.ticket.mirrors.merge(mirrors);
    }
}

impl<'a> Locked<'a> {
    fn new(entry: &'a Arc<Entry>) -> Self {
        Self { entry, state: entry.state.write(), has_record: false, for_mirrors: Vec::new() }
    }

    fn changed(&mut self) -> Changed<'_> {
        let Self { entry, state, has_record, for_mirrors } = self;
        Changed { entry, state, has_record: *has_record, for_mirrors }
    }

    /// Makes the record of a change that the filter has just been through.
    fn record(&mut self, action: Action, now_ms: u64, effects: &Effects, frame: &mut Vec<u8>) {
        let (local, is_durable) = (&self.state.local, self.entry.is_durable());
        let Some(filter) = local.filter().filter(|_| is_durable || local.has_mirrors) else {
            return;
        };
        let change = ChangeRecord::new(action, now_ms, filter, effects);
        if local.has_mirrors {
            maybed_mirror::write_record(&change, effects, &mut self.for_mirrors);
        }
        if is_durable {
            Record::Keys { id: self.entry.id, change }.encode(frame);
            ChangeRecord::write_payload(effects, frame);
            self.has_record = true;
        }
    }

    /// Adds to the coverage of the rebuild of which this is the new filter.
    fn add_coverage(&mut self, more: Coverage, frame: &mut Frame) {
        let Some(coverage) = self.state.logged.attributes.coverage_mut() else { return };
        if more != Coverage::default() {
            coverage.loaded = coverage.loaded.saturating_add(more.loaded);
            coverage.forwarded = coverage.forwarded.saturating_add(more.forwarded);
            coverage.matched = coverage.matched.saturating_add(more.matched);
            if self.has_record {
                let record = Record::SetCoverage { id: self.entry.id, coverage: *coverage };
                record.encode(&mut frame.records);
            }
        }
    }
}

/// Frees the generations of a window filter that have aged out. That changes its file, so it is
/// logged like any other change.
pub fn release_expired(namespace: &Namespace, entry: &Arc<Entry>) {
    let (mut locked, now_ms) = (Locked::new(entry), namespace.now_ms());
    let may_change = locked.state.local.claim.is_none()
        && !locked.state.logged.dropped
        && (!entry.is_durable() || namespace.require_writable().is_ok());
    let Some(filter) = locked.state.local.filter_mut() else { return };
    if may_change && filter.has_expired_generations(now_ms) {
        filter.release_expired(now_ms);
        let mut records = Vec::new();
        locked.record(Action::ReleaseExpired, now_ms, &Effects::default(), &mut records);
        append(namespace, Action::ReleaseExpired, &records, [locked.changed()]);
    }
}

/// Gives a frame to the journal, and its filters' records to their mirrors.
fn append<const N: usize>(
    namespace: &Namespace,
    action: Action,
    records: &[u8],
    filters: [Changed; N],
) {
    let frame = if records.is_empty() { 0..0 } else { namespace.journal.append(records) };
    for Changed { entry, state, has_record, for_mirrors } in filters {
        if has_record {
            state.logged.position = frame.end;
            let checkpoint_position = namespace.registry.checkpoint_position.load(Relaxed);
            state.local.add_unsaved(frame.clone(), checkpoint_position);
        }
        if !for_mirrors.is_empty() {
            let ticket = ticket(entry.sync, if action.only_adds() { 0 } else { frame.end });
            let attributes = &state.logged.attributes;
            let (filter, terms) = ((&*attributes.name, entry.id), Terms::of(attributes));
            state.local.has_mirrors = namespace.feeds.push(filter, for_mirrors, terms, ticket);
        }
    }
}

fn ticket(sync: Option<SyncMode>, position: u64) -> Ticket {
    Ticket::new(position, if sync == Some(SyncMode::Disk) { position } else { 0 })
}
