//! A group of nodes that keep the same filters. Consensus is openraft's.
//!
//! ```text
//! member ──→ replica (engine, journal) ──→ store (Raft's log, on the engine's log)
//!    └─────→ link (other nodes)
//! ```
//!
//! The leader changes its filters first, and proposes the records that this makes. The others
//! apply them once they are committed. `docs/architecture.md` gives the rules that make this safe.

mod link;
mod member;
mod replica;
mod store;
mod threads;
mod types;

pub use link::{Dialer, MAGIC, Socket};
pub use member::{
    Change, ForwardError, GroupError, GroupStatus, Member, MemberOptions, MemberRole, MemberRow,
    Unavailable, WriteHandler, Writing,
};
pub use threads::Threads;
