//! What openraft is told to store and send.

use std::fmt;
use std::io;

use bytes::Bytes;
use maybed_engine::replica::ENTRY_END_BYTES;
use openraft::{BasicNode, alias};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub Types: D = Batch, R = (), AsyncRuntime = Runtime);

#[cfg(not(test))]
pub type Runtime = openraft::TokioRuntime;
/// A test that runs Raft gives it a seed, with `Runtime::scope`.
#[cfg(test)]
pub type Runtime = openraft_rt::deterministic_rng::DeterministicRng<openraft::TokioRuntime>;

/// Random, and never used again by a node that has lost its disk.
pub type NodeId = u64;
/// Chosen when a group forms. All but one bit are random.
pub type GroupId = [u8; 16];

/// The id tells every later member whether the group began without filters.
pub fn new_group_id(is_empty: bool) -> std::io::Result<GroupId> {
    let mut id: GroupId = random()?;
    id[0] = id[0] & !1 | u8::from(is_empty);
    Ok(id)
}

pub fn was_founded_empty(id: GroupId) -> bool {
    id[0] & 1 == 1
}
pub type LogId = alias::LogIdOf<Types>;
/// A term, with the node that leads in it.
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Membership = openraft::Membership<NodeId, BasicNode>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;

/// The frames of one entry, as they lie in every member's log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    pub start: u64,
    pub frames: Bytes,
}

/// How far a member has applied the log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub log_id: Option<LogId>,
    pub membership: StoredMembership,
    pub position: u64,
}

impl Batch {
    /// Where its entry ends.
    pub fn end(&self) -> u64 {
        self.start + self.frames.len() as u64 + ENTRY_END_BYTES
    }
}

/// Frames hold digests of keys, so they are never shown.
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {}", self.frames.len(), self.start)
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub fn random<T: ring::rand::RandomlyConstructable>() -> io::Result<T> {
    let random = ring::rand::generate(&SystemRandom::new());
    Ok(random.map_err(|_| io::Error::other("the system gives no random numbers"))?.expose())
}
