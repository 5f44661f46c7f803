//! Moving filters between memory and disk. Everything here blocks.

mod eviction;
mod frozen;
mod page_in;
mod replay;
mod retry;
mod snapshots;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use maybed_filter::{Budget, Filter, Reservation};
use parking_lot::Mutex;

#[cfg(test)]
pub(crate) use self::eviction::Room;
pub(crate) use self::frozen::{FrozenFile, first_header};
pub(crate) use self::page_in::{Reader, prefault};
pub(crate) use self::retry::POLL_INTERVAL;
pub use self::retry::{Next, Retry};
pub(crate) use self::snapshots::{BATCH_FILES, Snapshots, file_bytes};
use crate::error::Error;
use crate::namespace::{Blocked, Claim, Entry, Namespace, Pin, Work};

/// A growing filter may come to need this many times its present memory.
const GROWTH_FACTOR: u64 = 3;

/// Pages filters in and out, and does the other blocking work that requests depend on.
pub struct Pager {
    /// How often a filter was paged in, dropped ones too.
    pub page_ins: AtomicU64,
    /// How often a filter was paged out.
    pub page_outs: AtomicU64,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) reader: Reader,
    pub(crate) snapshots: Snapshots,
    long_reservations: Mutex<Vec<Weak<Held>>>,
}

/// A part of the memory budget that is held for too long to be worth waiting for.
pub struct LongReservation {
    _held: Arc<Held>,
}

struct Held {
    /// The filter whose quota it counts against.
    name: Box<[u8]>,
    reservation: Mutex<Reservation>,
}

impl Pager {
    pub(crate) fn new(namespace: Arc<Namespace>, reader: Reader, snapshots: Snapshots) -> Self {
        let (page_ins, page_outs, long_reservations) = Default::default();
        Self { page_ins, page_outs, namespace, reader, snapshots, long_reservations }
    }

    /// Does the work that a call was blocked on, and whatever that work needs in turn.
    pub fn unblock(&self, work: Work, retry: &mut Retry) -> Result<Next, Error> {
        let needy = match &work {
            Work::PageIn(pin) | Work::MakeRoom { growing: Some(pin), .. } => Some(Arc::clone(pin)),
            _ => None,
        };
        self.do_work(work, retry).inspect_err(|error| {
            if let (Some(entry), Error::OutOfMemory { .. } | Error::OverQuota { .. }) =
                (needy, error)
            {
                match entry.state.write().local.paged_out_mut() {
                    Some(paged_out) => paged_out.does_not_fit = true,
                    None => entry.usage.full_at.set(self.namespace.coarse_now_ms()),
                }
            }
        })
    }

    fn do_work(&self, mut work: Work, retry: &mut Retry) -> Result<Next, Error> {
        loop {
            let outcome = match work {
                Work::PageIn(pin) => {
                    let outcome = self.page_in(&pin);
                    retry.pins.push(pin);
                    outcome
                }
                Work::PageInForRebuild { live, next_bytes } => {
                    let outcome = self.page_in_for_rebuild(&live, next_bytes);
                    retry.pins.push(live);
                    outcome
                }
                Work::Verify(entry) => self.reader.verify(&entry),
                Work::Prefault(entry) => {
                    prefault(&entry, Filter::prefault_step);
                    Ok(())
                }
                Work::MakeRoom { bytes, budget, growing } => {
                    retry.pins.extend(growing);
                    return retry.make_room(self, bytes, &budget);
                }
            };
            work = match outcome {
                Ok(()) => return Ok(Next::Now),
                Err(Blocked::Needs(work)) => work,
                Err(Blocked::Busy | Blocked::Backlog(_)) => return Ok(Next::Soon),
                Err(Blocked::Failed(error)) => return Err(error),
            }
        }
    }

    /// Calls `attempt` until it succeeds or fails for good. `claim` is the caller's, if it has one.
    pub fn retry_blocking<T>(
        &self,
        claim: Option<&Claim>,
        attempt: impl FnMut() -> Result<T, Blocked>,
    ) -> Result<T, Error> {
        Retry::holding(claim, 0).run(self, attempt)
    }

    /// Takes memory for a filter of this name, and pages filters out if need be.
    pub fn reserve(
        &self,
        name: &[u8],
        bytes: u64,
        claim: Option<&Claim>,
    ) -> Result<Reservation, Error> {
        let budget = &self.namespace.budget_for(name);
        self.retry_blocking(claim, || {
            budget.reserve(bytes).map_err(|_| Blocked::no_memory(bytes, budget))
        })
    }

    /// Does the same for a caller that keeps the memory between requests.
    pub fn reserve_long(
        &self,
        name: &[u8],
        bytes: u64,
        claim: Option<&Claim>,
    ) -> Result<LongReservation, Error> {
        let reservation = self.reserve(name, bytes, claim)?.into();
        let held = Arc::new(Held { name: name.into(), reservation });
        self.long_reservations.lock().push(Arc::downgrade(&held));
        // The quotas may have changed meanwhile.
        self.charge_long_reservations();
        Ok(LongReservation { _held: held })
    }

    /// Moves each to the quota that its name is under now.
    pub(crate) fn charge_long_reservations(&self) {
        let mut all = self.long_reservations.lock();
        all.retain(|held| held.strong_count() > 0);
        for held in all.iter().filter_map(Weak::upgrade) {
            held.reservation.lock().move_to(&self.namespace.budget_for(&held.name));
        }
    }

    /// Pages filters out of the quotas that have too much in memory. Returns whether all now fit.
    pub(crate) fn enforce_quotas(&self) -> bool {
        let quotas = self.namespace.quotas();
        // A failed snapshot shows in `info`.
        quotas.exceeded().for_each(|quota| _ = Retry::default().try_room_in(self, 0, quota));
        quotas.exceeded().next().is_none()
    }

    fn long_reserved_bytes(&self, budget: &Budget) -> u64 {
        let all = self.long_reservations.lock();
        let bytes = |held: Arc<Held>| {
            let reservation = held.reservation.lock();
            (!budget.is_part() || reservation.budget() == budget).then(|| reservation.bytes())
        };
        all.iter().filter_map(Weak::upgrade).filter_map(bytes).sum()
    }

    /// Snapshots filters and frees their memory. One that is claimed or written to meanwhile
    /// stays, as if it had been paged in again at once.
    pub fn page_out(&self, entries: &[Arc<Entry>]) -> Result<(), Error> {
        let outcome = self.snapshots.write(entries);
        entries.iter().for_each(|entry| self.page_out_if_saved(entry));
        outcome.map_err(Error::snapshot_failed)
    }

    /// Returns once a filter has been in memory, which shows that it is sound.
    pub(crate) fn require_sound(&self, entry: &Arc<Entry>) -> Result<(), Error> {
        self.retry_blocking(None, || match entry.state.read() {
            state if state.logged.dropped => {
                Err(Error::NoSuchFilter((&state.logged.attributes.name).into()).into())
            }
            state => Blocked::unless_in_memory(entry, &state).map(drop),
        })
    }

    /// Reads a filter into memory, or finds it damaged. It does nothing if another caller is at it.
    pub(crate) fn page_in(&self, entry: &Arc<Entry>) -> Result<(), Blocked> {
        let mut paged_in: Vec<Pin> = Vec::new();
        let outcome = self.reader.page_in(entry, &mut paged_in);
        self.namespace.touch(entry);
        paged_in.iter().for_each(|entry| _ = entry.usage.page_ins.fetch_add(1, Relaxed));
        self.page_ins.fetch_add(paged_in.len() as u64, Relaxed);
        outcome
    }

    /// Frees a filter's memory if its file holds all its keys. Returns whether it did.
    pub(crate) fn free_if_saved(&self, entry: &Entry) -> bool {
        let mut state = entry.state.write();
        let is_idle = state.local.claim.is_none() && state.local.freeze().is_none();
        if state.local.filter().is_none()
            || !entry.is_durable()
            || state.needs_snapshot()
            || !is_idle
        {
            return false;
        }
        let memory = state.local.page_out(self.namespace.now_ms());
        drop(state);
        drop(memory);
        true
    }

    /// Frees the memory of dropped filters. It does not wait for the disk.
    pub(crate) fn free_dropped(&self) {
        let dropped = self.namespace.registry.table.read().dropped.clone();
        self.free(&dropped);
    }

    fn free(&self, dropped: &[Arc<Entry>]) {
        let registry = &self.namespace.registry;
        for entry in dropped {
            let mut state = entry.state.write();
            state.local.overhead.iter_mut().for_each(|it| it.move_to(&registry.dropped_overhead));
            let memory = state.local.filter().is_some().then(|| state.local.page_out(0));
            drop(state);
            drop(memory);
        }
    }

    /// Pages in the live filter of a rebuild, or else notes that the load must do without it.
    fn page_in_for_rebuild(&self, live: &Arc<Entry>, next_bytes: u64) -> Result<(), Blocked> {
        let live_bytes = live.state.read().local.summary(0).bytes;
        let budget = self.namespace.budget_for(&live.state.read().logged.attributes.name);
        let bytes = live_bytes.saturating_add(GROWTH_FACTOR * next_bytes);
        if [&budget, self.namespace.budget()].iter().all(|it| eviction::could_fit(self, bytes, it))
        {
            match self.page_in(live) {
                Err(Blocked::Failed(_)) => {}
                outcome => return outcome,
            }
        }
        if let Some(paged_out) = live.state.write().local.paged_out_mut() {
            paged_out.unavailable_to_rebuild = true;
        }
        Ok(())
    }

    fn page_out_if_saved(&self, entry: &Entry) {
        if self.free_if_saved(entry) {
            entry.usage.page_outs.fetch_add(1, Relaxed);
            self.page_outs.fetch_add(1, Relaxed);
        }
    }
}
