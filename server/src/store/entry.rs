//! One filter, whether or not it is in memory.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use maybed_filter::{Filter, Kind, Reservation, Summary};
use maybed_protocol::{Counters, Family};
use parking_lot::RwLock;

use super::claim::ClaimId;
use super::{Stop, errors};
use crate::clock::Clock;
use crate::storage::disk;
use crate::storage::log::reader::Location;
use crate::storage::record::{Definition, Durability, FilterId, Listing, Row, Saved};

/// What a filter is charged against the memory budget besides its bits and its name.
pub const OVERHEAD_BYTES: u64 = 1024;

pub struct Entry {
    pub id: FilterId,
    pub definition: Definition,
    pub(super) state: RwLock<State>,
    pub(super) traffic: Traffic,
    used_at_ms: AtomicU64,
    pins: AtomicU32,
    overhead: Option<Reservation>,
}

pub struct State {
    pub listing: Listing,
    pub presence: Presence,
    /// While this is set, the rest may hold changes that are not in the log yet.
    pub claim: Option<ClaimId>,
    /// Its claim has changed nothing yet, and only keeps out writes.
    pub claim_admits_checks: bool,
    pub body: Body,
    /// Its bits are being copied to a file.
    pub frozen: bool,
    /// It is being paged out to make room, and writes and claims wait for that.
    pub leaving: bool,
    pub saved: Option<Saved>,
    pub snapshot_failed: bool,
    /// Where its last key record ends.
    pub keys_position: u64,
    /// Where its last record of any sort ends.
    pub position: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Listed,
    /// Hidden by `clear` until it is created again.
    Cleared,
    Dropped,
}

pub enum Body {
    Loaded(Box<Filter>),
    Unloaded(Box<Unloaded>),
    Damaged(Box<Damage>),
}

#[derive(Default)]
pub struct Unloaded {
    pub summary: Summary,
    /// Key records from before this start that its file may lack.
    pub pending: Vec<Location>,
    /// Somebody is reading its file.
    pub opening: bool,
    /// Its file has been read or written whole since this start.
    pub verified: bool,
}

pub struct Damage {
    pub summary: Summary,
    pub cause: String,
    /// Putting its file back would not mend it.
    pub lost: bool,
}

#[derive(Default)]
pub struct Traffic {
    pub checks: Tally,
    /// Those of the checks that got Yes only because the filter was loading.
    pub loading_checks: AtomicU64,
    pub adds: Tally,
    pub page_ins: AtomicU64,
    pub page_outs: AtomicU64,
}

#[derive(Default)]
pub struct Tally {
    yes: AtomicU64,
    no: AtomicU64,
}

impl Entry {
    /// `position` is where the log ends for all that is known of the filter.
    pub fn new(row: Row, body: Body, position: u64, overhead: Option<Reservation>) -> Self {
        let pending = match &body {
            Body::Unloaded(unloaded) => unloaded.pending.last().map(|record| record.frame_end),
            Body::Loaded(_) | Body::Damaged(_) => None,
        };
        let state = State {
            listing: row.listing,
            presence: Presence::Listed,
            claim: None,
            claim_admits_checks: false,
            frozen: false,
            leaving: false,
            body,
            saved: row.saved,
            snapshot_failed: false,
            keys_position: pending.or(row.saved.map(|saved| saved.position)).unwrap_or(0),
            position,
        };
        Self {
            id: row.id,
            definition: row.definition,
            state: RwLock::new(state),
            traffic: Traffic::default(),
            used_at_ms: AtomicU64::new(0),
            pins: AtomicU32::new(0),
            overhead,
        }
    }

    pub fn family(&self) -> Family {
        self.definition.settings.family()
    }

    /// Whether it only holds a name for a dump, which would replace any keys that it took.
    pub fn is_placeholder(&self) -> bool {
        self.definition.settings == Definition::PLACEHOLDER
    }

    pub fn is_durable(&self) -> bool {
        self.definition.durability != Durability::Memory
    }

    /// The time to give the filter. Only a window looks at it, so the rest are spared the clock.
    pub fn filter_time_ms(&self, clock: &Clock) -> u64 {
        if self.is_window() { clock.now_ms() } else { 0 }
    }

    pub fn is_window(&self) -> bool {
        matches!(self.definition.settings.kind, Kind::Window { .. })
    }

    pub fn touch(&self, now_ms: u64) {
        // Reading first keeps the cache line shared between cores.
        if self.used_at_ms() != now_ms {
            self.used_at_ms.store(now_ms, Relaxed);
        }
    }

    pub fn used_at_ms(&self) -> u64 {
        self.used_at_ms.load(Relaxed)
    }

    /// Blocks while the kernel zeroes a new layer. Checks go on meanwhile.
    pub fn commit_memory(&self) {
        while matches!(&self.state.read().body, Body::Loaded(filter) if filter.prefault_step()) {
            disk::give_way();
        }
    }

    pub fn is_pinned(&self) -> bool {
        self.pins.load(Relaxed) > 0
    }

    pub(super) fn overhead_bytes(&self) -> u64 {
        self.overhead.as_ref().map_or(0, Reservation::bytes)
    }

    pub(super) fn row(&self, state: &State, now_ms: u64) -> Row {
        let capacity = self.definition.settings.capacity;
        Row {
            id: self.id,
            definition: self.definition,
            listing: state.listing.clone(),
            saved: state.saved,
            summary: if self.is_durable() {
                state.summary(now_ms)
            } else {
                Summary { capacity, ..Summary::default() }
            },
            lost: matches!(&state.body, Body::Damaged(damage) if damage.lost),
        }
    }

    /// What a key command must do about a filter that is not in memory.
    pub(super) fn unavailable(self: &Arc<Self>, state: &State) -> Stop {
        match &state.body {
            Body::Damaged(damage) => errors::damaged(&state.listing.name, &damage.cause).into(),
            Body::Unloaded(unloaded) if unloaded.opening => Stop::Wait,
            Body::Unloaded(_) | Body::Loaded(_) => Stop::PageIn(Pin::new(self)),
        }
    }

    /// What a caller must do to learn whether a filter that was never opened is damaged.
    pub(super) fn unverified(self: &Arc<Self>, state: &State) -> Stop {
        match &state.body {
            Body::Unloaded(unloaded) if unloaded.opening => Stop::Wait,
            _ => Stop::Verify(self.clone()),
        }
    }
}

impl State {
    pub fn summary(&self, now_ms: u64) -> Summary {
        match &self.body {
            Body::Loaded(filter) => filter.summary(now_ms),
            Body::Unloaded(unloaded) => unloaded.summary,
            Body::Damaged(damage) => damage.summary,
        }
    }

    /// Whether the log holds keys of it that its file lacks.
    pub fn needs_snapshot(&self) -> bool {
        self.keys_position > self.saved.map_or(0, |saved| saved.position)
            && self.presence != Presence::Dropped
            && !matches!(self.body, Body::Damaged(_))
    }

    pub fn has_expired(&self, clock: &Clock) -> bool {
        self.listing.expires_at_ms.is_some_and(|at_ms| at_ms <= clock.now_ms())
    }

    /// Whether callers are to take its name for unused.
    pub fn is_hidden(&self, clock: &Clock) -> bool {
        self.presence == Presence::Cleared || self.has_expired(clock)
    }

    pub fn blocks_checks(&self, own: Option<ClaimId>) -> bool {
        self.blocks_writes(own) && !self.claim_admits_checks
    }

    pub fn blocks_writes(&self, own: Option<ClaimId>) -> bool {
        self.claim.is_some() && self.claim != own
    }
}

impl Traffic {
    pub fn counters(&self) -> Counters {
        Counters {
            check_hits: self.checks.yes.load(Relaxed),
            check_misses: self.checks.no.load(Relaxed),
            set_hits: self.adds.yes.load(Relaxed),
            set_misses: self.adds.no.load(Relaxed),
            page_ins: self.page_ins.load(Relaxed),
            page_outs: self.page_outs.load(Relaxed),
        }
    }
}

impl Tally {
    pub fn count(&self, answers: &[bool]) {
        let yes = answers.iter().map(|answer| u32::from(*answer)).sum::<u32>().into();
        for (counter, count) in [(&self.yes, yes), (&self.no, answers.len() as u64 - yes)] {
            if count > 0 {
                counter.fetch_add(count, Relaxed);
            }
        }
    }
}

/// Keeps a filter from being paged out for another's sake, so that the request that paged it in
/// gets to use it.
pub struct Pin(Arc<Entry>);

impl Pin {
    pub fn new(entry: &Arc<Entry>) -> Self {
        entry.pins.fetch_add(1, Relaxed);
        Self(entry.clone())
    }
}

impl Deref for Pin {
    type Target = Arc<Entry>;

    fn deref(&self) -> &Arc<Entry> {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.pins.fetch_sub(1, Relaxed);
    }
}
