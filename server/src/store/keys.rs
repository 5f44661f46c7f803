//! Checking and changing keys: the hot path.
//!
//! Each call takes the filter's lock once, for one bounded run of a request's keys. A change is
//! applied and its record queued under that lock, so the log has them in the order applied.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Change, Effects, Refusal};
use maybed_protocol::{Answer, Family, Keys, SyncMode};
use parking_lot::RwLockWriteGuard;

use super::entry::{Body, Presence, State};
use super::{Claim, Entry, Pin, Stop, Store, errors};
use crate::storage::log::Ticket;
use crate::storage::record::{FilterId, KeysRecord, Rebuild, Record};

/// During a snapshot, adds wait once their copies pass this share of the filter's size...
const COPY_SHARE: u64 = 10;
/// ...or this, for a small filter.
const MIN_COPY_BYTES: u64 = 8 << 20;
/// After a change this long, the lock is handed to whoever waits. Otherwise a bulk load takes it
/// again before a sleeping check has woken.
const LONG_CHANGE_KEYS: usize = 128;

/// The filter that a request is aimed at, over all its runs.
pub struct Target<'a> {
    name: &'a [u8],
    family: Option<Family>,
    /// Set by the first run, so that a rename cannot split a request between two filters.
    entry: Option<Arc<Entry>>,
    /// The filter being rebuilt from it, and the index up to which it has been given the keys.
    forwarded: Option<(FilterId, usize)>,
    /// What the reply must wait for.
    pub ticket: Ticket,
}

impl<'a> Target<'a> {
    pub fn new(name: &'a [u8], family: Option<Family>) -> Self {
        Self { name, family, entry: None, forwarded: None, ticket: Ticket::default() }
    }

    /// A filter that has been found already. The name matters only once that is dropped.
    pub(super) fn bound(name: &'a [u8], entry: &Arc<Entry>) -> Self {
        Self { entry: Some(entry.clone()), ..Self::new(name, None) }
    }
}

#[derive(Default)]
struct Scratch {
    answers: Vec<bool>,
    effects: Effects,
    record: Vec<u8>,
}

thread_local! {
    /// Bounded by the length of a run.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// One run's change, on its way to one or two filters.
struct Write<'a> {
    store: &'a Store,
    claim: Option<&'a mut Claim>,
    scratch: &'a mut Scratch,
    ticket: &'a mut Ticket,
}

impl Store {
    /// Appends an answer for each key, or none at all.
    pub fn check(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        keys: Keys,
        out: &mut Vec<Answer>,
    ) -> Result<(), Stop> {
        self.read(target, claim, |entry, state| {
            SCRATCH.with_borrow_mut(|Scratch { answers, .. }| {
                answers.clear();
                match &state.body {
                    Body::Loaded(_) | Body::Unloaded(_) if state.listing.loading => {
                        answers.resize(keys.len(), true);
                        entry.traffic.loading_checks.fetch_add(keys.len() as u64, Relaxed);
                    }
                    Body::Loaded(filter) => {
                        filter.check(keys.iter(), entry.filter_time_ms(&self.clock), answers);
                    }
                    Body::Unloaded(_) | Body::Damaged(_) => return Err(entry.unavailable(state)),
                }
                entry.touch(self.coarse_now_ms());
                entry.traffic.checks.count(answers);
                out.extend(answers.iter().copied().map(Answer::from));
                Ok(())
            })
        })
    }

    /// At most how many copies of the key are held.
    pub fn count(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        key: &[u8],
    ) -> Result<u64, Stop> {
        self.read(target, claim, |entry, state| {
            let Body::Loaded(filter) = &state.body else { return Err(entry.unavailable(state)) };
            entry.touch(self.coarse_now_ms());
            let count = filter.count(key, entry.filter_time_ms(&self.clock));
            Ok(count.max(state.listing.loading.into()))
        })
    }

    /// Changes the keys in `run`, and appends an answer for each one done before any stop.
    pub fn change(
        &self,
        target: &mut Target,
        claim: Option<&mut Claim>,
        change: Change,
        (keys, run): (Keys, Range<usize>),
        out: &mut Vec<Answer>,
    ) -> Result<(), Stop> {
        let (entry, bound) = self.resolve(target, claim.as_deref())?;
        let mut state = entry.state.write();
        let blocked = state.blocks_writes(claim.as_ref().map(|claim| claim.id));
        self.admit(target, &entry, &state, blocked, bound)?;
        let outcome = SCRATCH.with_borrow_mut(|scratch| {
            let mut write = Write { store: self, claim, scratch, ticket: &mut target.ticket };
            if change == Change::Remove && entry.family() != Family::Cuckoo {
                return Err(errors::no_removal(&state.listing.name).into());
            }
            write.prepare(&entry, &state)?;
            if change == Change::Remove && state.listing.loading {
                // The key may not be in yet, and removing it could then take out another's.
                out.extend(run.map(|_| Answer::No));
                return Ok(());
            }
            let (mut run, mut forwarding) = (run, Ok(()));
            if change != Change::Remove
                && let Some(Rebuild::Into(next)) = &state.listing.rebuild
            {
                forwarding = write.forward(next, keys, &mut run, &mut target.forwarded);
            }
            let outcome = write.apply(&entry, &mut state, change, keys.slice(run));
            out.extend(write.scratch.answers.iter().copied().map(Answer::from));
            outcome.and(forwarding)
        });
        if keys.len() >= LONG_CHANGE_KEYS {
            RwLockWriteGuard::unlock_fair(state);
        } else {
            drop(state);
        }
        target.entry = Some(entry);
        outcome
    }

    /// Runs `look` on the target under its read lock.
    pub(super) fn read<T>(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
        look: impl FnOnce(&Arc<Entry>, &State) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let (entry, bound) = self.resolve(target, claim)?;
        let state = entry.state.read();
        let blocked = state.blocks_checks(claim.map(|claim| claim.id));
        self.admit(target, &entry, &state, blocked, bound)?;
        let outcome = look(&entry, &state);
        drop(state);
        target.entry = Some(entry);
        outcome
    }

    /// The target's filter, and whether an earlier run found it.
    fn resolve(
        &self,
        target: &mut Target,
        claim: Option<&Claim>,
    ) -> Result<(Arc<Entry>, bool), Stop> {
        if let Some(entry) = target.entry.take()
            && entry.state.read().presence != Presence::Dropped
        {
            return Ok((entry, true));
        }
        let entry = match claim {
            Some(claim) => claim.get(target.name),
            None => self.registry.find(target.name)?,
        };
        Ok((entry.ok_or_else(|| errors::no_such_filter(target.name))?, false))
    }

    /// Confirms under the filter's lock what the lookup found.
    fn admit(
        &self,
        target: &mut Target,
        entry: &Arc<Entry>,
        state: &State,
        blocked: bool,
        bound: bool,
    ) -> Result<(), Stop> {
        // A lookup goes stale only through a claim, whose end fires the signal.
        let stale =
            state.presence == Presence::Dropped || !bound && *state.listing.name != *target.name;
        if stale || blocked {
            target.entry = bound.then(|| entry.clone());
            Err(Stop::Wait)
        } else if state.is_hidden(&self.clock) {
            Err(errors::no_such_filter(target.name).into())
        } else if target.family.is_some_and(|family| family != entry.family()) {
            Err(errors::wrong_family(target.name).into())
        } else {
            Ok(())
        }
    }
}

impl Write<'_> {
    /// Refuses or delays a write before any of it is applied.
    fn prepare(&self, entry: &Arc<Entry>, state: &State) -> Result<(), Stop> {
        let Body::Loaded(filter) = &state.body else { return Err(entry.unavailable(state)) };
        if state.listing.loading && entry.is_placeholder() {
            return Err(errors::awaits_chunks(&state.listing.name).into());
        }
        if entry.is_durable() {
            self.store.require_log()?;
        }
        // A transaction is bounded, and others wait for it, so it waits for nothing.
        if self.claim.is_some() {
            return Ok(());
        }
        if let Some(ticket) = self.store.log.backlog().filter(|_| entry.is_durable()) {
            return Err(Stop::Backlog(ticket));
        }
        if state.leaving {
            return Err(Stop::Wait);
        }
        let copied = filter.frozen_copy_bytes();
        if copied > MIN_COPY_BYTES && copied > filter.summary(0).bytes / COPY_SHARE {
            return Err(Stop::Wait);
        }
        Ok(())
    }

    /// Gives a run's keys to the filter that is being rebuilt, and cuts the run down to those it
    /// took. It goes first, so that the live filter never acknowledges a key that it lacks.
    fn forward(
        &mut self,
        next: &[u8],
        keys: Keys,
        run: &mut Range<usize>,
        forwarded: &mut Option<(FilterId, usize)>,
    ) -> Result<(), Stop> {
        let wanted = std::mem::replace(run, run.start..run.start);
        let own = self.claim.as_ref().map(|claim| claim.id);
        let entry = match &self.claim {
            Some(claim) => claim.get(next),
            None => self.store.registry.get(next),
        };
        let entry = entry.ok_or(Stop::Wait)?;
        let mut state = entry.state.write();
        if state.blocks_writes(own) {
            return Err(Stop::Wait);
        }
        self.prepare(&entry, &state)?;
        let start = match *forwarded {
            Some((id, end)) if id == entry.id => end.clamp(wanted.start, wanted.end),
            _ => wanted.start,
        };
        let outcome = self.apply(&entry, &mut state, Change::Add, keys.slice(start..wanted.end));
        run.end = start + self.scratch.answers.len();
        *forwarded = Some((entry.id, run.end));
        outcome
    }

    /// Leaves the answers in the scratch space.
    fn apply(
        &mut self,
        entry: &Arc<Entry>,
        state: &mut State,
        change: Change,
        keys: Keys,
    ) -> Result<(), Stop> {
        let Scratch { answers, effects, record } = self.scratch;
        answers.clear();
        effects.clear();
        let Body::Loaded(filter) = &mut state.body else { return Err(entry.unavailable(state)) };
        let now_ms = entry.filter_time_ms(&self.store.clock);
        let outcome = filter.change(change, keys.iter(), now_ms, answers, effects);
        let effects = &effects.digests;
        let sync = self.store.sync_mode(entry.definition.durability);
        if let Some(sync) = sync.filter(|_| !effects.is_empty()) {
            let (id, size, digest_count) = (entry.id, filter.size(), effects.len() as u32);
            let header = Record::Keys(KeysRecord { id, change, now_ms, size, digest_count });
            if let Some(claim) = &mut self.claim {
                header.encode(effects, &mut claim.records);
                claim.note_keys(id, sync);
            } else {
                record.clear();
                header.encode(effects, record);
                state.keys_position = self.store.log.append(record);
                state.position = state.keys_position;
            }
        }
        // "Already present" is an acknowledgement too, so it waits for the filter's last record,
        // whoever wrote that.
        if !answers.is_empty() {
            let synced = if sync == Some(SyncMode::Disk) { state.position } else { 0 };
            self.ticket.merge(Ticket { written: state.position, synced });
        }
        entry.touch(self.store.coarse_now_ms());
        if change != Change::Remove {
            entry.traffic.adds.count(answers);
        }
        outcome.map_err(|refusal| match refusal {
            Refusal::Full => errors::full(&state.listing.name).into(),
            Refusal::NoRemoval => errors::no_removal(&state.listing.name).into(),
            Refusal::Prefault => Stop::Commit(entry.clone()),
            Refusal::NoMemory(short) => {
                Stop::MakeRoom { bytes: short.needed_bytes, growing: Some(Pin::new(entry)) }
            }
        })
    }
}
