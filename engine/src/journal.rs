//! The journal: where the engine's records go, and how it learns that they are committed.
//!
//! On one node the journal is the local log, and committed means synced. A *position* counts the
//! bytes of all frames ever appended.

use std::io;
use std::ops::Range;

use crate::signal::Signal;

/// A hash of a name. Names that share one only wait for each other's mirrors.
pub(crate) type NameHash = u64;
/// This bit is set in every such hash.
const ONE_NAME: u64 = 1;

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

/// What a reply must wait for. [`Namespace::wait`](crate::Namespace::wait) waits for all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// Everything before this position survives a kill.
    pub written: u64,
    /// Everything before this position survives a power cut too.
    pub committed: u64,
    /// What mirrors must have applied. The journal knows nothing of this part.
    pub mirrors: MirrorTicket,
}

/// The mirrors of some names must have applied the changes so far, or their leases must have run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MirrorTicket {
    /// One name's hash, or else a Bloom filter of several, without `ONE_NAME`. So a ticket stays
    /// small, and seldom waits for another name's mirrors.
    names: u64,
    /// The number of the last change. With 0, there is nothing to wait for.
    pub(crate) sequence: u64,
}

impl Ticket {
    /// The ticket for everything before `position` to be committed.
    pub fn committed(position: u64) -> Self {
        Self::new(position, position)
    }

    pub(crate) fn new(written: u64, committed: u64) -> Self {
        Self { written, committed, mirrors: MirrorTicket::default() }
    }

    /// Makes it ask for all that `other` asks for too.
    pub fn merge(&mut self, other: Self) {
        self.written = self.written.max(other.written);
        self.committed = self.committed.max(other.committed);
        self.mirrors.merge(other.mirrors);
    }

    /// Whether it asks the journal for all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        other.written <= self.written && other.committed <= self.committed
    }
}

impl MirrorTicket {
    pub(crate) fn new(name: &[u8], sequence: u64) -> Self {
        Self { names: name_hash(name), sequence }
    }

    pub(crate) fn for_every_name(sequence: u64) -> Self {
        Self { names: !ONE_NAME, sequence }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        if self.sequence == 0 {
            *self = other;
        } else if other.sequence != 0 {
            if self.names != other.names {
                self.names = as_set(self.names) | as_set(other.names);
            }
            self.sequence = self.sequence.max(other.sequence);
        }
    }

    /// Its name, unless it has several.
    pub(crate) fn only_name(self) -> Option<NameHash> {
        Some(self.names).filter(|names| names & ONE_NAME != 0)
    }

    pub(crate) fn may_have(self, name: NameHash) -> bool {
        self.only_name().map_or(as_set(name) & !self.names == 0, |only| only == name)
    }
}

/// The names of a ticket as a Bloom filter, in which each has two bits.
fn as_set(names: u64) -> u64 {
    let bit = |hash: u64| 2 << (hash % 63);
    if names & ONE_NAME == 0 { names } else { bit(names >> 1) | bit(names >> 32) }
}

pub(crate) fn name_hash(name: &[u8]) -> NameHash {
    ONE_NAME | xxhash_rust::xxh3::xxh3_64(name)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_for_eight_names_has_them_all_and_few_others() {
        let (name, mut ticket) = (u32::to_le_bytes, MirrorTicket::default());
        (0..8).for_each(|number| ticket.merge(MirrorTicket::new(&name(number), 1)));
        let has = |number: &u32| ticket.may_have(name_hash(&name(*number)));
        assert_eq!((0..8).filter(has).count(), 8);
        assert!((8..1000).filter(has).count() < 100);
    }
}
