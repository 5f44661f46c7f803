//! What tests count in this crate's code, and what they break in it on purpose. Each test has a
//! thread of its own, so both belong to the thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use maybed_engine::replica::{Payload, frames};
use openraft::EntryPayload;

use crate::types::{Batch, Entry};

/// A mistake that the simulation must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    SkippedReadBarrier,
    /// A node that has voted for a later leader still counts for an earlier one's barrier.
    FalseWitness,
    AcknowledgementBeforeCommit,
    MissingRollback,
    SkippedWaitForMirrors,
    SkippedWaitAfterElection,
    /// The epoch goes on after Raft has rejected a batch, and the store takes the next one.
    BatchAfterRejectedOne,
    /// A move leaves out what was written since its last round.
    FenceWithoutLastRound,
    /// A move that has failed gives its slots away all the same.
    UnfinishedMoveGoesThrough,
    /// A check is answered by whichever group it was sent to.
    SkippedOwnershipCheck,
}

/// How far a move has come, on the node that notes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveStep {
    Begun,
    Arriving,
    BatchLogged,
    Holding,
    Fenced,
    Settled,
    Committed,
}

/// Something that the simulation must meet to be worth running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Election,
    Rejection,
    Truncation,
    Rollback,
    Purge,
    Checkpoint,
    DirectoryCopy,
    ReplacedMember,
    ChangeOfMembers,
    ToldOfRemoval,
    Handover,
    CrashInFileOperation,
    Merge,
    Import,
    /// A member without memory has paged a filter out.
    Eviction,
    AcknowledgedWrite,
    CheckOfAcknowledgedKey,
}

thread_local! {
    pub static SABOTAGE: Cell<Option<Sabotage>> = Cell::default();
    pub static MOVE_STEPS: RefCell<Vec<MoveStep>> = RefCell::default();
    pub static EVENTS: RefCell<BTreeMap<Event, u64>> = RefCell::default();
    /// Chunks wait for their commit to limit the backlog, which a lone thread cannot do. They
    /// only end their entry instead.
    pub static IS_SENDING_CHUNKS: Cell<bool> = Cell::default();
    /// How long Raft waits for each write of a state file.
    pub static SAVE_TIME: Cell<Duration> = Cell::default();
}

impl Sabotage {
    pub fn is_on(self) -> bool {
        SABOTAGE.get() == Some(self)
    }
}

impl MoveStep {
    pub const ALL: [Self; 7] = [
        Self::Begun,
        Self::Arriving,
        Self::BatchLogged,
        Self::Holding,
        Self::Fenced,
        Self::Settled,
        Self::Committed,
    ];

    pub fn note(self) {
        MOVE_STEPS.with_borrow_mut(|steps| steps.push(self));
    }
}

impl Event {
    pub const ALL: [Self; 17] = [
        Self::Election,
        Self::Rejection,
        Self::Truncation,
        Self::Rollback,
        Self::Purge,
        Self::Checkpoint,
        Self::DirectoryCopy,
        Self::ReplacedMember,
        Self::ChangeOfMembers,
        Self::ToldOfRemoval,
        Self::Handover,
        Self::CrashInFileOperation,
        Self::Merge,
        Self::Import,
        Self::Eviction,
        Self::AcknowledgedWrite,
        Self::CheckOfAcknowledgedKey,
    ];

    pub fn note(self) {
        EVENTS.with_borrow_mut(|events| *events.entry(self).or_default() += 1);
    }
}

/// Is told of an engine that has begun to lead.
pub fn begin_epoch(engine: &maybed_engine::Engine) {
    Event::Election.note();
    if Sabotage::SkippedWaitAfterElection.is_on() {
        engine.namespace.forget_inherited_leases();
    }
}

pub async fn delay_save() {
    if !SAVE_TIME.get().is_zero() {
        tokio::time::sleep(SAVE_TIME.get()).await;
    }
}

/// Is told whether Raft has taken a batch. Returns whether the leader is to overlook that.
pub fn overlooks(is_taken: bool) -> bool {
    if !is_taken {
        Event::Rejection.note();
    }
    Sabotage::BatchAfterRejectedOne.is_on()
}

/// Under [`Sabotage::BatchAfterRejectedOne`], makes a batch fit at the log's end.
pub fn close_gap(entry: &mut Entry, position: u64) {
    if let EntryPayload::Normal(batch) = &mut entry.payload
        && Sabotage::BatchAfterRejectedOne.is_on()
    {
        let mut moved = Vec::new();
        for (_, records) in frames(batch.start, &batch.frames) {
            Payload::new(records).write(position + moved.len() as u64, &mut moved);
        }
        *batch = Batch { start: position, frames: moved.into() };
    }
}

/// Gives the position up to which a retired engine's changes stay.
pub fn rollback(committed: u64, end: u64) -> u64 {
    if committed < end {
        Event::Rollback.note();
    }
    if Sabotage::MissingRollback.is_on() { end } else { committed }
}
