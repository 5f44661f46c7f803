//! Paging out the filters that have been idle longest, when the memory budget is spent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::Reservation;

use super::Pager;
use crate::error::Error;
use crate::namespace::{ClaimId, Entry, Pin, State};

/// Making room frees at least this share of the budget, so that a stream of small requests does
/// not search all filters for each one.
const ROOM_SHARE: u64 = 16;

/// What came of making room.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Made,
    /// The memory that could be freed is in use just now.
    Later,
    Never,
}

/// The memory that a caller has and still needs.
#[derive(Clone, Copy, Default)]
pub struct Holdings<'a> {
    pub pins: &'a [Pin],
    pub claim: Option<ClaimId>,
    /// The size of its filters that the registry does not show.
    pub own_bytes: u64,
}

/// A filter that could be paged out now.
struct Candidate {
    entry: Arc<Entry>,
    bytes: u64,
    needs_snapshot: bool,
}

/// Pages out filters until `bytes` of the budget are free.
pub fn make_room(pager: &Pager, bytes: u64, holdings: Holdings) -> Result<Room, Error> {
    pager.free_dropped();
    let (budget, journal) = (pager.namespace.budget(), &pager.namespace.journal);
    let lacking = || budget.used().saturating_add(bytes).saturating_sub(budget.limit());
    if lacking() == 0 {
        return Ok(Room::Made);
    }
    let (mut idle, fixed_bytes) = find_candidates(pager, holdings);
    // Memory that is neither idle nor fixed comes free once other callers are done with it.
    if fixed_bytes.saturating_add(bytes) > budget.limit() {
        return Ok(Room::Never);
    }
    if idle.iter().map(|candidate| candidate.bytes).sum::<u64>() < lacking() {
        return Ok(Room::Later);
    }
    idle.sort_by_cached_key(|candidate| (candidate.entry.usage.used_at.ms(), candidate.entry.id));

    // Checks must go on when the disk is full or stalled, and a clean filter needs no writing.
    let clean = || idle.iter().filter(|candidate| !candidate.needs_snapshot);
    let evict_clean = || {
        let needed = clean().take_while(|_| lacking() > 0);
        needed.for_each(|candidate| pager.page_out_if_saved(&candidate.entry));
    };
    if journal.outage().is_some() || journal.is_stalled() {
        evict_clean();
    }
    let outcome = match lacking() {
        0 => Ok(()),
        bytes => evict(pager, oldest(&idle, bytes.max(budget.limit() / ROOM_SHARE))),
    };
    if outcome.is_err() {
        evict_clean();
    }
    // Others may have taken the room that the clean filters left, and will give it back.
    let could_suffice =
        fixed_bytes.saturating_add(bytes).saturating_add(dirty_bytes(&idle)) <= budget.limit();
    match outcome {
        _ if lacking() == 0 => Ok(Room::Made),
        Err(error) if !could_suffice => Err(error),
        _ => Ok(Room::Later),
    }
}

/// Whether `bytes` would be free if every filter that can be paged out were.
pub fn could_fit(pager: &Pager, bytes: u64) -> bool {
    let (_, fixed_bytes) = find_candidates(pager, Holdings::default());
    fixed_bytes.saturating_add(bytes) <= pager.namespace.budget().limit()
}

/// What a filter takes of the budget.
pub fn charged_bytes(state: &State) -> u64 {
    overhead_bytes(state) + state.local.resident_bytes()
}

/// The first candidates that together have `bytes`.
fn oldest(idle: &[Candidate], mut bytes: u64) -> impl Iterator<Item = &Arc<Entry>> {
    idle.iter().map_while(move |candidate| {
        let is_needed = bytes > 0;
        bytes = bytes.saturating_sub(candidate.bytes);
        is_needed.then_some(&candidate.entry)
    })
}

/// Pages filters out while their writers wait. Otherwise a busy one would never go.
fn evict<'a>(pager: &Pager, victims: impl Iterator<Item = &'a Arc<Entry>>) -> Result<(), Error> {
    let mark =
        |entry: &&Arc<Entry>| !std::mem::replace(&mut entry.state.write().local.evicting, true);
    let victims: Vec<_> = victims.filter(mark).cloned().collect();
    let outcome = pager.page_out(&victims);
    victims.iter().for_each(|entry| entry.state.write().local.evicting = false);
    pager.namespace.progress.fire();
    outcome
}

/// The filters that could be paged out now, and the memory that no waiting would free.
fn find_candidates(pager: &Pager, holdings: Holdings) -> (Vec<Candidate>, u64) {
    let mut fixed_bytes = holdings.own_bytes + pager.long_reserved_bytes.load(Relaxed);
    let mut idle = Vec::new();
    for entry in pager.namespace.registry.entries() {
        let state = entry.state.read();
        let (local, bytes) = (&state.local, state.local.resident_bytes());
        let is_busy = entry.is_pinned()
            || local.claim.is_some()
            || local.freeze().is_some()
            || local.evicting;
        let is_own = is_busy
            && (local.claim.is_some_and(|hold| Some(hold.claim) == holdings.claim)
                || holdings.pins.iter().any(|pin| pin.id == entry.id));
        fixed_bytes += overhead_bytes(&state);
        let needs_snapshot = state.needs_snapshot();
        drop(state);
        if !entry.is_durable() || is_own {
            fixed_bytes += bytes;
        } else if !is_busy && bytes > 0 {
            idle.push(Candidate { entry, bytes, needs_snapshot });
        }
    }
    (idle, fixed_bytes)
}

fn dirty_bytes(idle: &[Candidate]) -> u64 {
    idle.iter().filter(|candidate| candidate.needs_snapshot).map(|dirty| dirty.bytes).sum()
}

fn overhead_bytes(state: &State) -> u64 {
    state.local.overhead.as_ref().map_or(0, Reservation::bytes)
}
