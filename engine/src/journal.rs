//! The journal: where the engine's records go, and how it learns that they are committed.
//!
//! On one node the journal is the local log, and committed means synced. A *position* counts the
//! bytes of all frames ever appended.

use std::io;
use std::ops::Range;
use std::time::Duration;

use crate::signal::Signal;
use crate::storage::log::preemption::Preemption;
use crate::ticket::Ticket;

/// An ordered log of frames. Only [`Journal::commit_blocking`] and [`Journal::roll`] may block.
pub trait Journal: Send + Sync {
    /// Queues encoded records as one frame, and returns where the frame lies.
    fn append(&self, records: &[u8]) -> Range<u64>;

    /// The position after the last frame.
    fn end(&self) -> u64;

    /// How far it is written and committed.
    fn reached(&self) -> Ticket;

    /// Asks it to reach a ticket. Callers ask once for all that they have appended, so that a
    /// pipeline pays for few syncs.
    fn request(&self, ticket: Ticket);

    /// About how long a small write waits for its commit, if that is known.
    fn commit_time(&self) -> Option<Duration> {
        None
    }

    /// The preemption of the thread that syncs it, if callers may poll for its syncs.
    fn preemption(&self) -> Option<&Preemption> {
        None
    }

    /// Fires after [`Journal::reached`] or [`Journal::outage`] has changed.
    fn progress(&self) -> &Signal;

    /// Blocks until everything before `position` is committed and on this node's disk.
    fn commit_blocking(&self, position: u64) -> io::Result<()>;

    /// Begins a new file of the log, and returns its position once all before it is committed.
    fn roll(&self) -> io::Result<u64>;

    /// From where on the log's files must stay for other nodes.
    fn kept_from(&self) -> u64 {
        u64::MAX
    }

    /// What a No must wait for: the last frame that may have turned a Yes into a No, if the
    /// journal could still take it back.
    fn last_removal(&self) -> Ticket {
        Ticket::default()
    }

    /// What new writes should wait for, if it has fallen behind.
    fn backlog(&self) -> Option<Ticket>;

    /// Whether it has made no progress for so long that a write with a deadline would miss it.
    fn is_stalled(&self) -> bool;

    /// Why writes must be refused, if they must.
    fn outage(&self) -> Option<Outage>;

    /// Whether other nodes apply its records. They have none of this node's files, so whole
    /// filters must then travel in records too.
    fn is_replicated(&self) -> bool;

    /// Whether a change of leader, or the lack of one, has failed a commit since this was last
    /// asked. That is no fault of this node's.
    fn take_interruption(&self) -> bool {
        false
    }
}

impl dyn Journal + '_ {
    /// Whether it has reached its part of a ticket.
    pub fn has_reached(&self, ticket: Ticket) -> bool {
        self.reached().covers(ticket)
    }

    /// The cause, if frames that were appended may never be committed.
    pub fn failure(&self) -> Option<String> {
        match self.outage()? {
            Outage::Failed(cause) => Some(cause),
            Outage::DiskFull => None,
        }
    }

    /// Waits until it has reached a ticket or has failed.
    pub async fn wait(&self, ticket: Ticket) {
        loop {
            let count = self.progress().count();
            if self.has_reached(ticket) || self.failure().is_some() {
                return;
            }
            self.progress().fired_since(count).await;
        }
    }
}

/// Why a journal takes no writes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// It is running on its reserve, which only writes that free space may use.
    #[error("no space is left; drop a filter or make room")]
    DiskFull,
    /// It cannot write at all.
    #[error("{0}")]
    Failed(String),
}
