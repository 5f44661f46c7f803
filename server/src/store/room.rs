//! Paging filters out when the memory budget is spent. Everything here blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use maybed_protocol::Error;

use super::entry::{Body, State};
use super::{Claim, Entry, Pin, Store};

/// Making room frees at least this share of the budget, so that a stream of small requests does
/// not search all filters for each one.
const ROOM_SHARE: u64 = 16;
/// How long a caller waits for memory that others are using.
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// What came of making room.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Made,
    /// The memory that could be freed is in use just now.
    Later,
    Never,
}

/// A request's wait for room.
#[derive(Default)]
pub struct RoomWait {
    deadline: Option<Instant>,
    was_refused: bool,
}

impl RoomWait {
    pub fn has_time(&mut self) -> bool {
        Instant::now() < *self.deadline.get_or_insert_with(|| Instant::now() + ROOM_TIMEOUT)
    }

    /// Only a second `Never` in a row is believed. Another caller may just have paged in or grown
    /// the very filter that the room was for, which then counts twice.
    pub fn judge(&mut self, room: Room) -> Room {
        let was_refused = std::mem::replace(&mut self.was_refused, room == Room::Never);
        if room == Room::Never && !was_refused { Room::Made } else { room }
    }
}

/// The memory that a caller has and still needs.
#[derive(Clone, Copy, Default)]
pub struct Holdings<'a> {
    pub pins: &'a [Pin],
    pub claim: Option<&'a Claim>,
    /// The size of its own copies of filters.
    pub copy_bytes: u64,
}

impl Store {
    /// Pages out the filters that have been idle longest until `bytes` are free.
    pub fn make_room(&self, bytes: u64, holdings: Holdings) -> Result<Room, Error> {
        self.free_dropped();
        let lacking =
            || self.budget.used().saturating_add(bytes).saturating_sub(self.budget.limit());
        if lacking() == 0 {
            return Ok(Room::Made);
        }
        let (mut idle, fixed_bytes) = self.survey_memory(holdings);
        // Memory that is neither idle nor fixed comes free once other callers are done with it.
        if fixed_bytes.saturating_add(bytes) > self.budget.limit() {
            return Ok(Room::Never);
        }
        if idle.iter().map(|(_, bytes)| bytes).sum::<u64>() < lacking() {
            return Ok(Room::Later);
        }
        idle.sort_by_cached_key(|(entry, _)| (entry.used_at_ms(), entry.id));
        let mut wanted = lacking().max(self.budget.limit() / ROOM_SHARE);
        let victims = idle.iter().map_while(|(entry, bytes)| {
            let needed = wanted > 0;
            wanted = wanted.saturating_sub(*bytes);
            needed.then_some(entry)
        });
        let outcome = self.evict(victims);
        if outcome.is_err() {
            // Checks must go on when the disk is full, and an unchanged filter needs no writing.
            for (entry, _) in idle.iter().take_while(|_| lacking() > 0) {
                self.page_out_if_saved(entry);
            }
        }
        if lacking() == 0 { Ok(Room::Made) } else { outcome.map(|()| Room::Later) }
    }

    /// Pages filters out while their writers wait. Otherwise a busy one would never go.
    fn evict<'a>(&self, victims: impl Iterator<Item = &'a Arc<Entry>>) -> Result<(), Error> {
        let mark = |entry: &&Arc<Entry>| !std::mem::replace(&mut entry.state.write().leaving, true);
        let victims: Vec<_> = victims.filter(mark).cloned().collect();
        let outcome = self.page_out(&victims);
        victims.iter().for_each(|entry| entry.state.write().leaving = false);
        self.progress.fire();
        outcome
    }

    /// The filters that could be paged out now, with their sizes, and the memory that no waiting
    /// would free.
    fn survey_memory(&self, holdings: Holdings) -> (Vec<(Arc<Entry>, u64)>, u64) {
        let Holdings { pins, claim, copy_bytes } = holdings;
        let (mut idle, mut fixed_bytes) = (Vec::new(), copy_bytes + self.loads_bytes());
        // These include the filters that the claim has made or dropped.
        for entry in claim.into_iter().flat_map(Claim::entries) {
            fixed_bytes += entry.overhead_bytes() + loaded_bytes(&entry.state.read());
        }
        for entry in self.registry.entries() {
            let state = entry.state.read();
            if claim.is_some_and(|claim| state.claim == Some(claim.id)) {
                continue;
            }
            let bytes = loaded_bytes(&state);
            let busy = entry.is_pinned() || state.claim.is_some() || state.frozen || state.leaving;
            drop(state);
            fixed_bytes += entry.overhead_bytes();
            if !entry.is_durable() || busy && pins.iter().any(|pin| pin.id == entry.id) {
                fixed_bytes += bytes;
            } else if !busy && bytes > 0 {
                idle.push((entry, bytes));
            }
        }
        (idle, fixed_bytes)
    }
}

fn loaded_bytes(state: &State) -> u64 {
    match &state.body {
        Body::Loaded(filter) => filter.summary(0).bytes,
        Body::Unloaded(_) | Body::Damaged(_) => 0,
    }
}
