//! What a request keeps between the attempts that it takes to get past its blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use maybed_filter::Budget;

use super::Pager;
use super::eviction::{self, Holdings, Room};
use crate::error::Error;
use crate::namespace::{Blocked, Claim, ClaimId, Entry, Pin};

/// How long a blocking caller sleeps before it looks at a busy filter again. Claims and page-ins
/// are brief, and such callers are in no hurry.
pub const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// How long a request waits for memory that others are using.
const ROOM_TIMEOUT: Duration = Duration::from_secs(10);

/// When to make a blocked call again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once.
    Now,
    /// After a short sleep, since another caller is in the way.
    Soon,
}

/// The memory that a request holds, and how long it has waited for more.
#[derive(Default)]
pub struct Retry {
    pub(super) pins: Vec<Pin>,
    claim: Option<ClaimId>,
    /// The size of its own copies of filters, and of the durable ones that its claim has made.
    own_bytes: u64,
    /// The filters that its claim has dropped.
    dropped: Vec<Arc<Entry>>,
    room_deadline: Option<Instant>,
    found_no_room: bool,
}

impl Retry {
    /// For a request that has this claim, and `copy_bytes` of filters of its own.
    pub(crate) fn holding(claim: Option<&Claim>, copy_bytes: u64) -> Self {
        let mut retry = Self::default();
        retry.set_claim(claim);
        retry.own_bytes += copy_bytes;
        retry
    }

    /// Says which claim the request has now. Waiting would not free the memory of its filters.
    pub fn set_claim(&mut self, claim: Option<&Claim>) {
        self.claim = claim.map(Claim::id);
        self.own_bytes = claim.map_or(0, Claim::created_bytes);
        self.dropped = claim.map(Claim::dropped).unwrap_or_default();
    }

    /// Progress resets the timeout for memory, so a long request is not refused for its length.
    pub fn note_progress(&mut self) {
        (self.room_deadline, self.found_no_room) = (None, false);
    }

    /// Whether it has waited for others' memory for as long as a request may.
    pub fn has_timed_out(&self) -> bool {
        self.room_deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Calls `attempt` until it succeeds or fails for good. It blocks.
    pub(crate) fn run<T>(
        mut self,
        pager: &Pager,
        mut attempt: impl FnMut() -> Result<T, Blocked>,
    ) -> Result<T, Error> {
        let journal = &pager.namespace.journal;
        loop {
            let next = match attempt() {
                Ok(value) => return Ok(value),
                Err(Blocked::Failed(error)) => return Err(error),
                Err(Blocked::Needs(work)) => pager.unblock(work, &mut self)?,
                Err(Blocked::Busy) => Next::Soon,
                Err(Blocked::Backlog(ticket)) => {
                    // A failure of the journal refuses the next attempt.
                    journal.commit_blocking(ticket.committed).map_or(Next::Soon, |()| Next::Now)
                }
            };
            if next == Next::Soon {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Makes room in `budget`, and if that is a quota which has room, in the whole.
    pub(super) fn make_room(
        &mut self,
        pager: &Pager,
        bytes: u64,
        budget: &Budget,
    ) -> Result<Next, Error> {
        let has_room = budget.used().saturating_add(bytes) <= budget.limit();
        let budget = if has_room { pager.namespace.budget() } else { budget };
        self.room_deadline.get_or_insert_with(|| Instant::now() + ROOM_TIMEOUT);
        if bytes > budget.limit() || self.has_timed_out() {
            return Err(Error::out_of_memory(bytes, budget));
        }
        let room = self.try_room_in(pager, bytes, budget)?;
        // Only a second `Never` in a row is believed. Another caller may just have paged in or
        // grown the very filter that the room was for, which then counts twice.
        let was_never = std::mem::replace(&mut self.found_no_room, room == Room::Never);
        match room {
            Room::Never if was_never => Err(Error::out_of_memory(bytes, budget)),
            Room::Never | Room::Made => Ok(Next::Now),
            Room::Later => {
                // Two requests that each kept what they have could wait for one another.
                self.pins.clear();
                Ok(Next::Soon)
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn try_room(&self, pager: &Pager, bytes: u64) -> Result<Room, Error> {
        self.try_room_in(pager, bytes, pager.namespace.budget())
    }

    pub(super) fn try_room_in(
        &self,
        pager: &Pager,
        bytes: u64,
        budget: &Budget,
    ) -> Result<Room, Error> {
        pager.free(&self.dropped);
        let holdings = Holdings { pins: &self.pins, claim: self.claim, own_bytes: self.own_bytes };
        eviction::make_room(pager, bytes, budget, holdings)
    }
}
