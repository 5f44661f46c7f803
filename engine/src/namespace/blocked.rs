//! What a call returns instead of waiting.

use std::sync::Arc;

use maybed_filter::{Budget, Filter};

use super::entry::{Entry, Pin};
use super::state::{Body, State};
use crate::error::Error;
use crate::ticket::Ticket;

/// Why a call could not finish. Unless it has failed, make the call again once the cause is gone.
pub enum Blocked {
    /// A claim, a page-in or a snapshot is in the way. Wait for the namespace's progress signal.
    Busy,
    /// The journal is behind. Wait until it has reached this ticket.
    Backlog(Ticket),
    /// Blocking work must be done first. Hand it to `Pager::unblock`.
    Needs(Work),
    /// The request is refused.
    Failed(Error),
}

/// Blocking work that a request depends on.
pub enum Work {
    /// Reading a filter into memory.
    PageIn(Pin),
    /// Reading the live filter of a rebuild into memory, if it can be, to compare a load with it.
    PageInForRebuild {
        /// The live filter.
        live: Pin,
        /// The memory that the new filter takes.
        next_bytes: u64,
    },
    /// Reading a filter's file through, to learn whether it is damaged.
    Verify(Arc<Entry>),
    /// Having the kernel supply the pages of a large new layer.
    Prefault(Arc<Entry>),
    /// Paging out other filters.
    MakeRoom {
        /// The memory that must be free.
        bytes: u64,
        /// The quota that it must be free in, or else the whole budget.
        budget: Budget,
        /// The filter that is to grow, which must stay.
        growing: Option<Pin>,
    },
}

impl Blocked {
    /// What an allocation that the budget refused needs.
    pub fn no_memory(bytes: u64, budget: &Budget) -> Self {
        Self::Needs(Work::MakeRoom { bytes, budget: budget.clone(), growing: None })
    }

    /// What a call that needs a filter's bits must do if they are not in memory.
    pub(crate) fn not_in_memory(entry: &Arc<Entry>, state: &State) -> Self {
        match (state.require_undamaged(), &state.local.body) {
            (Err(error), _) => error.into(),
            (_, Body::PagedOut(paged_out)) if paged_out.reading => Self::Busy,
            _ => Self::Needs(Work::PageIn(Pin::new(entry))),
        }
    }

    /// A filter's bits, or else what keeps them out of memory.
    #[inline]
    pub(crate) fn unless_in_memory<'s>(
        entry: &Arc<Entry>,
        state: &'s State,
    ) -> Result<&'s Filter, Self> {
        state.local.filter().ok_or_else(|| Self::not_in_memory(entry, state))
    }

    /// What a call must do first if it needs to know whether a filter is damaged.
    pub(crate) fn unless_verified(entry: &Arc<Entry>, state: &State) -> Result<(), Self> {
        match &state.local.body {
            Body::PagedOut(paged_out) if !paged_out.verified => Err(match paged_out.reading {
                true => Self::Busy,
                false => Self::Needs(Work::Verify(entry.clone())),
            }),
            _ => Ok(()),
        }
    }
}

impl From<Error> for Blocked {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
