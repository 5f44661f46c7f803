//! What a filter's lock protects: the state that records decide, and this node's own.

use std::num::NonZeroU64;
use std::ops::Range;

use maybed_filter::{Filter, Reservation, Summary, prefetch};

use crate::error::Error;
use crate::record::{Attributes, Base, Row, Snapshot, Status};

/// Why a filter with [`Base::Lost`] is damaged.
pub const LOST_RECORDS: &str = "some of its records are lost";
/// Key records this far apart get ranges of their own, so that a replay skips what lies between...
const RANGE_GAP_BYTES: u64 = 4096;
/// ...until a filter has this many. Its memory must not grow with its records.
const MAX_SPARSE_RANGES: usize = 8;

/// Tells one claim from all others.
pub type ClaimId = NonZeroU64;

pub struct State {
    pub logged: Logged,
    pub local: Local,
}

/// What is the same on every node that has applied the same records.
pub struct Logged {
    pub attributes: Attributes,
    pub dropped: bool,
    /// Where its last record ends.
    pub position: u64,
}

/// Where this node keeps a filter's bits, and who is using them.
pub struct Local {
    pub body: Body,
    /// What a start would replay `unsaved` on.
    pub base: Base,
    /// The parts of the log that hold its key records since `base`, in order.
    pub unsaved: Vec<Range<u64>>,
    pub snapshot_failed: bool,
    /// False only if this process has created it empty, and has begun no snapshot of it.
    pub may_have_file: bool,
    /// While this is set, the state may show changes that are not in the journal yet.
    pub claim: Option<Hold>,
    /// It is being paged out to make room, and writes and claims wait for that.
    pub evicting: bool,
    /// Its changes must be offered to its feed.
    pub has_mirrors: bool,
    /// The part of the budget that the entry itself takes.
    pub overhead: Option<Reservation>,
}

/// A claim's hold on one filter.
#[derive(Clone, Copy)]
pub struct Hold {
    pub claim: ClaimId,
    /// The claim has changed nothing yet, and only keeps out writes.
    pub admits_checks: bool,
}

pub enum Body {
    InMemory(Box<InMemory>),
    PagedOut(Box<PagedOut>),
    Damaged(Box<Damage>),
}

pub struct InMemory {
    pub filter: Filter,
    /// Set while its bits, as of one moment, are being copied out.
    pub freeze: Option<Freeze>,
    /// The sizes for which its last logged summary is close enough.
    summarised_sizes: Range<u64>,
}

/// One copying of a filter's bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Freeze {
    pub id: u64,
    /// A caller reads the copy at its own pace, so nothing may wait for it to end.
    pub is_export: bool,
}

#[derive(Default)]
pub struct PagedOut {
    pub summary: Summary,
    /// Somebody is reading its file.
    pub reading: bool,
    /// Its file has been read or written whole since this start.
    pub verified: bool,
    /// A request has failed for want of memory to page it in.
    pub does_not_fit: bool,
    /// Its last replay ran out of memory, so the next one shares the budget with no other.
    pub replays_alone: bool,
    /// It cannot be read, or does not fit beside its rebuild, so that is loaded without it.
    pub unavailable_to_rebuild: bool,
}

pub struct Damage {
    pub summary: Summary,
    pub cause: String,
}

impl State {
    /// Refuses a filter that is known to be damaged.
    pub fn require_undamaged(&self) -> Result<(), Error> {
        let Body::Damaged(damage) = &self.local.body else { return Ok(()) };
        let name = (&self.logged.attributes.name).into();
        Err(Error::Damaged { name, cause: damage.cause.as_str().into() })
    }

    pub fn new(Row { attributes, base, unsaved, summary, .. }: Row) -> Self {
        let verified = matches!(base, Base::Empty(_));
        let mut local = Local {
            body: PagedOut { summary, verified, ..PagedOut::default() }.into(),
            base,
            unsaved,
            snapshot_failed: false,
            may_have_file: true,
            claim: None,
            evicting: false,
            has_mirrors: false,
            overhead: None,
        };
        if local.base == Base::Lost {
            local.set_damaged(LOST_RECORDS.to_owned());
        }
        local.forget_saved_ranges();
        let position = local.keys_position();
        Self { logged: Logged { attributes, dropped: false, position }, local }
    }

    /// Whether the log holds keys of it that its file lacks.
    pub fn needs_snapshot(&self) -> bool {
        !self.local.unsaved.is_empty() && !self.logged.dropped
    }

    /// Whether some of those keys are before `position`.
    pub fn has_unsaved_before(&self, position: u64) -> bool {
        self.needs_snapshot() && self.local.unsaved[0].start < position
    }
}

impl Logged {
    pub fn set_attributes(&mut self, new: Attributes) {
        let old = std::mem::replace(&mut self.attributes, new);
        // The registry shares the old copy of the name.
        if old.name == self.attributes.name {
            self.attributes.name = old.name;
        }
        // The records of format 1 call this status loading.
        if old.status == Status::Restoring {
            self.attributes.status = Status::Restoring;
        }
    }
}

impl Local {
    pub fn filter(&self) -> Option<&Filter> {
        if let Body::InMemory(memory) = &self.body { Some(&memory.filter) } else { None }
    }

    pub fn filter_mut(&mut self) -> Option<&mut Filter> {
        if let Body::InMemory(memory) = &mut self.body { Some(&mut memory.filter) } else { None }
    }

    /// Starts fetching what a key command reads here. With `to_change`, that includes a write's.
    #[inline]
    pub fn prefetch(&self, to_change: bool) {
        if let Body::InMemory(memory) = &self.body {
            prefetch(&**memory);
        }
        self.unsaved.last().filter(|_| to_change).into_iter().for_each(prefetch);
    }

    pub fn paged_out_mut(&mut self) -> Option<&mut PagedOut> {
        if let Body::PagedOut(paged_out) = &mut self.body { Some(paged_out) } else { None }
    }

    pub fn freeze(&self) -> Option<Freeze> {
        if let Body::InMemory(memory) = &self.body { memory.freeze } else { None }
    }

    pub fn summary(&self, now_ms: u64) -> Summary {
        match &self.body {
            Body::InMemory(memory) => memory.filter.summary(now_ms),
            Body::PagedOut(paged_out) => paged_out.summary,
            Body::Damaged(damage) => damage.summary,
        }
    }

    /// Its summary, if the log needs a new one after a change: when its shape or capacity may have
    /// changed, or its size has moved by about a hundredth. A key record itself has only the size.
    pub fn summary_to_log(&mut self, has_new_shape: bool, now_ms: u64) -> Option<Summary> {
        let Body::InMemory(memory) = &mut self.body else { return None };
        if !has_new_shape && memory.summarised_sizes.contains(&memory.filter.size()) {
            return None;
        }
        let (summary, size) = (memory.filter.summary(now_ms), memory.filter.size());
        let step = (size / 128).max(summary.capacity / 512);
        let room = summary.capacity.checked_sub(size).unwrap_or(step);
        memory.summarised_sizes =
            size.saturating_sub(step)..size.saturating_add(step.min(room) + 1);
        Some(summary)
    }

    /// The memory that its bits take now.
    pub fn resident_bytes(&self) -> u64 {
        self.filter().map_or(0, |filter| filter.summary(0).bytes)
    }

    /// The part of the budget that it takes besides.
    pub fn overhead_bytes(&self) -> u64 {
        self.overhead.as_ref().map_or(0, Reservation::bytes)
    }

    /// Where its last key record ends.
    pub fn keys_position(&self) -> u64 {
        self.unsaved.last().map_or(self.base.position(), |range| range.end)
    }

    /// Notes that `frames` hold key records of it. The log before `checkpoint_position` may have
    /// holes, so no range is extended across that.
    pub fn add_unsaved(&mut self, frames: Range<u64>, checkpoint_position: u64) {
        if matches!(self.body, Body::Damaged(_)) {
            // The next checkpoint trims these records, so its file could never catch up.
            self.base = Base::Lost;
            return;
        }
        let known_end = self.keys_position();
        if frames.end <= known_end {
            return;
        }
        let is_far = frames.start > known_end + RANGE_GAP_BYTES;
        let starts_range = is_far && self.unsaved.len() < MAX_SPARSE_RANGES;
        match self.unsaved.last_mut() {
            Some(last) if last.end > checkpoint_position && !starts_range => last.end = frames.end,
            _ => {
                // Most filters never need room for a second.
                self.unsaved.reserve_exact(usize::from(self.unsaved.is_empty()));
                self.unsaved.push(frames.start.max(known_end)..frames.end);
            }
        }
    }

    pub fn set_snapshot(&mut self, snapshot: Snapshot) {
        if self.base != Base::Lost {
            (self.base, self.snapshot_failed) = (Base::Snapshot(snapshot), false);
            self.forget_saved_ranges();
        }
    }

    /// Putting back a sound file mends the filter only if it had no unsaved records.
    pub fn set_damaged(&mut self, cause: String) {
        self.body = Body::Damaged(Box::new(Damage { summary: self.summary(0), cause }));
        if !std::mem::take(&mut self.unsaved).is_empty() {
            self.base = Base::Lost;
        }
    }

    /// Returns the old body. Unmapping a large filter takes a while, so drop that after the lock.
    #[must_use]
    pub fn page_out(&mut self, now_ms: u64) -> Body {
        let paged_out =
            PagedOut { summary: self.summary(now_ms), verified: true, ..Default::default() };
        std::mem::replace(&mut self.body, paged_out.into())
    }

    fn forget_saved_ranges(&mut self) {
        let position = self.base.position();
        self.unsaved.retain(|range| range.end > position);
        match self.unsaved.first_mut() {
            Some(first) => first.start = first.start.max(position),
            None => self.unsaved = Vec::new(),
        }
    }
}

impl From<Filter> for Body {
    fn from(filter: Filter) -> Self {
        Self::InMemory(Box::new(InMemory { filter, freeze: None, summarised_sizes: 0..0 }))
    }
}

impl From<PagedOut> for Body {
    fn from(paged_out: PagedOut) -> Self {
        Self::PagedOut(Box::new(paged_out))
    }
}
