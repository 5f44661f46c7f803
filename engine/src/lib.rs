//! One shard's named filters, in memory and on disk. It knows no protocol, socket or metric.
//!
//! ```text
//! keys ───────→ namespace ──→ journal ──→ storage (log)
//!                  ↑ └──→ feeds ←── mirrors   ↑
//! transfer ──→ paging ←── checkpoint ─────────┘ (snapshots, catalogue)
//! ```
//!
//! [`Namespace`] and [`KeyPath`] never wait: they return a [`Blocked`] that says what is needed.
//! [`Pager`], [`Checkpoints`], [`Transfers`] and [`Algebra`] block, and are for threads that may.
//! `docs/architecture.md` follows a check and an add through them.
//!
//! Lock order: a checkpoint, a transfer or the algebra; the filters' files; a follower's frame; the
//! registry's table; the registry's names; a live filter; the filter that is being rebuilt from it;
//! the log, or the feeds.

mod checkpoint;
mod clock;
mod engine;
mod error;
mod feeds;
mod journal;
mod keys;
mod maintenance;
mod mirrors;
mod moving;
mod namespace;
mod paging;
mod record;
mod recovery;
pub mod replica;
mod signal;
#[cfg(test)]
mod simulation;
mod storage;
mod ticket;
mod transfer;

pub use checkpoint::{CheckpointStatus, Checkpoints};
pub use clock::{Clock, MAX_TIME_MS, TimeSource, millis};
pub use engine::{Engine, EngineOptions, EngineSlot};
pub use error::{Error, ShownName};
pub use feeds::{MirrorCounts, MirrorId};
pub use journal::{Journal, Outage};
pub use keys::{Asked, KeyPath, KeyRun, Progress, RUN_KEYS, Step, Target, Use};
pub use maintenance::Maintenance;
pub use mirrors::{MirrorLimits, Mirrors, NewMirror, Poll};
pub use moving::{Arrival, Departure, Moves, Round, SlotUsage};
pub use namespace::{
    ApplyError, Blocked, Claim, Description, Entry, NAMES_AT_ONCE, Namespace, NewFilter, Ownership,
    Page, Pin, Quotas, Role, Work, cursor_of,
};
pub use paging::{LongReservation, Next, Pager, Retry};
pub use record::{
    Attributes, Coverage, Definition, Durability, FilterId, Name, ReadyTime, Rebuild,
    RebuildProgress, Snapshot, Status,
};
pub use recovery::{Backup, Report, repair, restore, verify, verify_disk};
pub use signal::Signal;
pub use storage::local_disk::LocalDisk;
pub use storage::log::preemption::Preemption;
pub use storage::log::{Log, SyncObserver};
#[cfg(any(test, feature = "testing"))]
pub use storage::simulated_disk::{Mishap, SimulatedDisk};
pub use storage::snapshot_file::read_filter;
pub use storage::{Fault, StorageError, disk};
pub use ticket::{MirrorTicket, Ticket};
pub use transfer::{Algebra, BulkImport, Destination, Transfers, group_of_transfer};
