//! A group of nodes that keep the same filters. Consensus is openraft's.
//!
//! ```text
//! member ──→ replica (engine, journal) ──→ store (Raft's log, on the engine's log)
//!    └─────→ link (other nodes)
//! ```
//!
//! The leader changes its filters first, and proposes the records that this makes. The others
//! apply them once they are committed. `docs/architecture.md` gives the rules that make this safe.

mod balance;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzzing;
mod link;
mod member;
#[cfg(test)]
mod probe;
mod replica;
#[cfg(test)]
mod simulation;
mod store;
mod threads;
mod types;

pub use balance::PlannedMove;
#[cfg(feature = "fuzzing")]
pub use fuzzing::take_from_peer;
pub use link::{Dialer, MAGIC, Report, Socket};
pub use member::{
    Change, ForwardError, GroupError, GroupStatus, Member, MemberOptions, MemberRole, MemberRow,
    ReadHandler, Served, ShardError, Survey, Unavailable, WriteHandler, Writing,
};
pub use threads::Threads;
