//! Paging out the filters that have been idle longest, when the memory budget is spent.
//!
//! Room in a quota is made among its own filters. Room in the whole budget is made among those
//! that have no quota, if they suffice.

use std::sync::Arc;

use maybed_filter::Budget;

use super::Pager;
use crate::error::Error;
use crate::namespace::{ClaimId, Entry, Pin};

/// Making room frees at least this share of the budget, so that a stream of small requests does
/// not search the filters in memory for each one.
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
#[derive(Clone, Copy)]
pub struct Holdings<'a> {
    pub pins: &'a [Pin],
    pub claim: Option<ClaimId>,
    /// The size of its own copies of filters, and of the durable ones that its claim has made.
    pub own_bytes: u64,
}

/// A filter that could be paged out now.
struct Candidate {
    entry: Arc<Entry>,
    bytes: u64,
    needs_snapshot: bool,
    has_quota: bool,
}

/// Pages out filters until `bytes` of a quota, or of the whole budget, are free.
pub fn make_room(
    pager: &Pager,
    bytes: u64,
    budget: &Budget,
    holdings: Holdings,
) -> Result<Room, Error> {
    pager.free_dropped();
    let journal = &pager.namespace.journal;
    let lacking = || budget.used().saturating_add(bytes).saturating_sub(budget.limit());
    if lacking() == 0 {
        return Ok(Room::Made);
    }
    let least_bytes = holdings.own_bytes + unpageable_bytes(pager, budget);
    if bytes > 0 && least_bytes.saturating_add(bytes) > budget.limit() {
        return Ok(Room::Never);
    }
    let (mut idle, held_bytes) = find_candidates(pager, budget, holdings);
    let fixed_bytes = least_bytes + held_bytes;
    // Memory that is neither idle nor fixed comes free once other callers are done with it.
    let can_never_fit = fixed_bytes.saturating_add(bytes) > budget.limit();
    if can_never_fit || idle.iter().map(|candidate| candidate.bytes).sum::<u64>() < lacking() {
        // A request gains nothing from part of its room, but an exceeded quota gives up what it can.
        if bytes == 0 && !idle.is_empty() {
            evict(pager, idle.iter().map(|candidate| &candidate.entry))?;
        }
        return Ok(if can_never_fit { Room::Never } else { Room::Later });
    }
    idle.sort_by_cached_key(|it| (it.has_quota, it.entry.usage.used_at.ms(), it.entry.id));
    // No more than is lacking is taken from the quotas of others.
    let spare = idle.iter().filter(|candidate| budget.is_part() || !candidate.has_quota);
    let ample_bytes = spare.map(|it| it.bytes).sum::<u64>().min(budget.limit() / ROOM_SHARE);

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
        bytes => evict(pager, oldest(&idle, bytes.max(ample_bytes))),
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
pub fn could_fit(pager: &Pager, bytes: u64, budget: &Budget) -> bool {
    unpageable_bytes(pager, budget).saturating_add(bytes) <= budget.limit()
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

/// The filters that could be paged out now, and the size of those that the caller itself keeps in memory.
fn find_candidates(pager: &Pager, budget: &Budget, holdings: Holdings) -> (Vec<Candidate>, u64) {
    let (quotas, is_quota) = (pager.namespace.quotas(), budget.is_part());
    let (mut idle, mut held_bytes) = (Vec::new(), 0);
    pager.namespace.registry.visit_pageable(|entry, state| {
        let quota = quotas.of(&state.logged.attributes.name).map(|quota| &quota.budget);
        if is_quota && quota != Some(budget) {
            return;
        }
        let (local, bytes) = (&state.local, state.local.resident_bytes());
        let is_busy = entry.is_pinned()
            || local.claim.is_some()
            || local.freeze().is_some()
            || local.evicting;
        let is_own = is_busy
            && (local.claim.is_some_and(|hold| Some(hold.claim) == holdings.claim)
                || holdings.pins.iter().any(|pin| pin.id == entry.id));
        if is_own {
            held_bytes += bytes;
        } else if !is_busy && bytes > 0 {
            let (needs_snapshot, has_quota) = (state.needs_snapshot(), quota.is_some());
            idle.push(Candidate { entry: entry.clone(), bytes, needs_snapshot, has_quota });
        }
    });
    (idle, held_bytes)
}

/// The memory that neither paging nor waiting would free, whoever asks.
fn unpageable_bytes(pager: &Pager, budget: &Budget) -> u64 {
    pager.long_reserved_bytes(budget) + pager.namespace.fixed_bytes(budget)
}

fn dirty_bytes(idle: &[Candidate]) -> u64 {
    idle.iter().filter(|candidate| candidate.needs_snapshot).map(|dirty| dirty.bytes).sum()
}
