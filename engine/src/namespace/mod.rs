//! Which filters exist, and what each name means.
//!
//! Nothing here waits. Where a call would have to, it changes nothing more and returns a
//! [`Blocked`] that says what is needed. The caller sees to that, and calls again.

mod apply;
mod blocked;
mod claim;
mod create;
mod describe;
mod entry;
mod gate;
mod leases;
mod lifecycle;
mod name_index;
mod ownership;
mod prefetch;
mod quotas;
mod readiness;
mod rebuild;
mod registry;
mod state;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use maybed_filter::Budget;
use maybed_types::SyncMode;
use parking_lot::Mutex;

pub use self::apply::ApplyError;
pub(crate) use self::apply::PendingFrame;
pub use self::blocked::{Blocked, Work};
pub use self::claim::Claim;
pub use self::create::NewFilter;
pub(crate) use self::create::Prepared;
pub use self::describe::{Description, Page};
pub use self::entry::{Entry, Pin};
pub(crate) use self::entry::{empty_summary, overhead_bytes};
pub(crate) use self::gate::{Gate, Lookup, Verdict};
pub use self::name_index::NAMES_AT_ONCE;
pub use self::ownership::Ownership;
pub use self::quotas::Quotas;
pub use self::registry::cursor_of;
pub(crate) use self::registry::{Registry, SyncPolicy};
pub(crate) use self::state::{Body, ClaimId, Freeze, LOST_RECORDS, State};
use crate::clock::Clock;
use crate::error::Error;
use crate::feeds::Feeds;
use crate::journal::Journal;
use crate::record::Record;
use crate::signal::Signal;
use crate::ticket::Ticket;

/// The named filters, with the journal that records their changes.
pub struct Namespace {
    /// Where its records go.
    pub journal: Arc<dyn Journal>,
    /// The time by which keys and filters age.
    pub clock: Clock,
    /// Fires when a call that returned [`Blocked::Busy`] may now get through.
    pub progress: Signal,
    pub(crate) registry: Registry,
    pub(crate) feeds: Feeds,
    /// The position of the last orphaned leases, and when this leader first saw it.
    orphans_seen: Mutex<(u64, u64)>,
    is_leader: AtomicBool,
    /// On a follower, the leader's time at the last read barrier.
    leader_ms: AtomicU64,
    /// Held by a follower while frames that count as committed are yet to be applied.
    pub(crate) applying: Mutex<()>,
    /// Held from reading the map of shards until its change is logged.
    changing_map: Mutex<()>,
    /// From where on the log's files must stay for a move.
    pub(crate) log_kept_from: AtomicU64,
    /// The time of the last sweep: enough for choosing idle filters, and cheaper than the clock.
    coarse_now_ms: AtomicU64,
    /// When this process opened the namespace.
    opened_at_ms: u64,
}

/// Where a node's records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It makes them. A single node is a leader.
    Leader,
    /// It only applies another node's.
    Follower,
}

impl Namespace {
    /// It starts as a follower.
    pub(crate) fn new(registry: Registry, journal: Arc<dyn Journal>, clock: Clock) -> Self {
        let opened_at_ms = clock.now_ms();
        Self {
            journal,
            clock,
            progress: Signal::default(),
            feeds: Feeds::new(registry.whole.budget.limit()),
            orphans_seen: Mutex::default(),
            registry,
            is_leader: false.into(),
            leader_ms: 0.into(),
            applying: Mutex::default(),
            changing_map: Mutex::default(),
            log_kept_from: u64::MAX.into(),
            coarse_now_ms: opened_at_ms.into(),
            opened_at_ms,
        }
    }

    /// The memory that its filters may use.
    pub fn budget(&self) -> &Budget {
        &self.registry.whole.budget
    }

    /// The memory that dropped filters still take outside the budget, until their files are gone.
    pub fn dropped_bytes(&self) -> u64 {
        self.registry.dropped_overhead.used()
    }

    /// How many filters there are, counting cleared ones and expired ones that are yet to be dropped.
    pub fn filter_count(&self) -> usize {
        self.registry.len()
    }

    /// When writes are acknowledged, unless a filter has a setting of its own.
    pub fn default_sync(&self) -> SyncMode {
        self.registry.sync_policy.default
    }

    /// Whether a repair may have lost filters, so that an unknown name proves nothing.
    pub fn has_lost_names(&self) -> bool {
        self.registry.names.lock().are_lost
    }

    /// How many filters have been renamed over another. It only counts within one engine's life.
    pub fn replacing_renames(&self) -> u64 {
        self.registry.replacing_renames.load(Relaxed)
    }

    /// When its engine was opened.
    pub fn opened_at_ms(&self) -> u64 {
        self.opened_at_ms
    }

    pub(crate) fn role(&self) -> Role {
        if self.is_leader.load(Relaxed) { Role::Leader } else { Role::Follower }
    }

    /// Lets a follower make records. Its time goes on from the last that a record gave.
    pub(crate) fn become_leader(&self) {
        self.clock
            .reach(self.registry.logged_time_ms.load(Relaxed).max(self.leader_ms.load(Relaxed)));
        self.inherit_leases();
        self.is_leader.store(true, Relaxed);
    }

    /// Logs a record that is about no named filter.
    pub(crate) fn log(self: &Arc<Self>, record: Record, payload: &[u8]) -> Ticket {
        let claim = Claim::take(self, &mut self.registry.names.lock(), Vec::new());
        claim.map_or(Ticket::default(), |mut claim| {
            claim.log(record, payload);
            claim.release()
        })
    }

    /// Logs any step of the wall clock, which the next start would otherwise take for downtime.
    pub(crate) fn log_clock_step(self: &Arc<Self>) {
        // A lag is not logged: a reboot often undoes a step back, and that would age everything.
        let ms = self.clock.wall_lead_ms().max(0).cast_unsigned();
        if self.role() == Role::Leader && self.registry.table.read().wall_lead_ms != ms {
            self.journal.request(self.log(Record::SetWallLead { ms }, &[]));
        }
    }

    /// Refuses a write before it is applied, if its record could not be stored.
    pub(crate) fn require_writable(&self) -> Result<(), Error> {
        self.require_leader()?;
        self.journal.outage().map_or(Ok(()), |outage| Err(Error::WritesRefused(outage.to_string())))
    }

    /// Does the same for a write that may use the reserve of a full disk.
    pub(crate) fn require_writable_with_reserve(&self) -> Result<(), Error> {
        self.require_leader()?;
        self.journal.failure().map_or(Ok(()), |cause| Err(Error::WritesRefused(cause)))
    }

    /// Holds back a write while the journal is behind.
    pub fn require_no_backlog(&self) -> Result<(), Blocked> {
        // A failed journal never catches up, and refuses the write itself.
        let backlog = self.journal.backlog().filter(|_| self.journal.failure().is_none());
        backlog.map_or(Ok(()), |ticket| Err(Blocked::Backlog(ticket)))
    }

    /// The time by which expiry and windows go. A follower takes it from the records, since its
    /// own clock may be ahead of the leader's.
    pub(crate) fn now_ms(&self) -> u64 {
        match self.role() {
            Role::Leader => self.clock.now_ms(),
            Role::Follower => self.registry.logged_time_ms.load(Relaxed),
        }
    }

    /// The time to give a filter. Only a window looks at it, so the rest are spared the clock.
    pub(crate) fn time_for(&self, entry: &Entry) -> u64 {
        entry.window_ms().map_or(0, |_| self.now_ms())
    }

    pub(crate) fn has_expired(&self, state: &State) -> bool {
        state.logged.attributes.expires_at_ms.is_some_and(|at_ms| at_ms <= self.now_ms())
    }

    /// Whether callers are to take a filter's name for unused.
    pub(crate) fn is_hidden(&self, state: &State) -> bool {
        state.logged.attributes.cleared || self.has_expired(state)
    }

    /// The error for a name that no filter has.
    pub(crate) fn unknown(&self, name: &[u8]) -> Error {
        self.registry.names.lock().unknown(name)
    }

    pub(crate) fn coarse_now_ms(&self) -> u64 {
        self.coarse_now_ms.load(Relaxed)
    }

    pub(crate) fn update_coarse_time(&self) {
        self.coarse_now_ms.store(self.clock.now_ms(), Relaxed);
    }

    /// Marks a filter as recently used.
    pub(crate) fn touch(&self, entry: &Entry) {
        entry.usage.used_at.set(self.coarse_now_ms());
    }

    pub(crate) fn require_leader(&self) -> Result<(), Error> {
        if self.role() == Role::Leader { Ok(()) } else { Err(Error::NotLeader) }
    }
}
