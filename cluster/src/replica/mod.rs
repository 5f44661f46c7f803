//! This node's copy of the filters: it applies committed entries, leads for an epoch, and reloads
//! from committed state when an epoch ends.

mod journal;
#[cfg(any(test, feature = "fuzzing"))]
mod simulated;
mod state_machine;

use std::io;
use std::sync::Arc;

use maybed_engine::replica::{Following, KeptFilters, Parts, frames};
use maybed_engine::{Engine, EngineSlot, Journal, StorageError};
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::sync::{RwLock, RwLockReadGuard, watch};

pub use self::journal::GroupJournal;
pub use self::state_machine::{ReceivedCopy, StateMachine};
#[cfg(test)]
use crate::probe;
use crate::store::Store;
use crate::types::{Applied, Batch, Entry, LeaderId};

/// A larger batch would keep a runtime thread from its connections for too long.
const MAX_INLINE_BYTES: usize = 64 << 10;

pub struct Replica {
    pub store: Arc<Store>,
    pub slot: EngineSlot,
    /// How many entries the engine in the slot shows.
    applied_count: watch::Sender<u64>,
    parts: Parts,
    /// Held for writing while an entry is applied, and while the engine is replaced.
    current: RwLock<Generation>,
}

/// An engine with its journal.
#[derive(Clone)]
pub struct Generation {
    pub engine: Arc<Engine>,
    pub journal: Arc<GroupJournal>,
}

impl Replica {
    /// It blocks.
    pub fn open(store: Arc<Store>, parts: Parts) -> Result<Self, StorageError> {
        let generation = Generation::open(&store, parts.clone(), KeptFilters::default())?;
        Ok(Self {
            slot: generation.engine.clone().into(),
            applied_count: watch::Sender::new(store.applied().log_id.next_index()),
            current: generation.into(),
            store,
            parts,
        })
    }

    /// The engine that serves, once any reload has ended.
    pub async fn engine(&self) -> Arc<Engine> {
        match self.slot.get() {
            engine if engine.is_retired() => self.current.read().await.engine.clone(),
            engine => engine,
        }
    }

    /// Returns once the engine that serves shows the entry with this index.
    pub async fn wait_until_applied(&self, index: u64) {
        let _ = self.applied_count.subscribe().wait_for(|count| *count > index).await;
    }

    /// Keeps entries from being applied, unless the engine leads and so applies none.
    pub async fn pause(&self) -> Option<RwLockReadGuard<'_, Generation>> {
        Some(self.current.read().await).filter(|current| current.journal.leader.get().is_none())
    }

    /// Lets the engine take writes. An entry of this leader's must have been applied, and none of
    /// its batches may be under way.
    pub async fn begin_epoch(&self, leader: LeaderId) -> Generation {
        let current = self.current.write().await;
        assert!(current.journal.leader.set(leader).is_ok(), "an engine leads once");
        current.engine.lead();
        #[cfg(test)]
        probe::begin_epoch(&current.engine);
        current.clone()
    }

    /// Takes back what the engine has done and the group has not committed.
    pub async fn end_epoch(&self) -> io::Result<()> {
        let mut current = self.current.write().await;
        match current.journal.leader.get() {
            Some(_) => self.reload(&mut current, None).await,
            None => Ok(()),
        }
    }

    /// Applies the log's entries up to the one before `end`. They must be committed.
    pub async fn apply_before(&self, end: u64) -> io::Result<()> {
        for index in self.store.applied().log_id.next_index()..end {
            let entry = self.store.entry(index).await?;
            self.apply(entry.ok_or_else(|| io::Error::other("the log has a hole"))?).await?;
        }
        Ok(())
    }

    async fn apply(&self, bare: Entry) -> io::Result<()> {
        let log_id = bare.log_id;
        let mut current = self.current.write().await;
        if current.journal.leader.get().is_some_and(|own| *own != log_id.leader_id) {
            self.reload(&mut current, None).await?;
        }
        let entry = match bare.payload {
            EntryPayload::Normal(_) => self.store.entry(log_id.index).await?,
            _ => Some(bare),
        };
        let entry = entry.ok_or_else(|| io::Error::other(format!("entry {log_id} is missing")))?;
        match &entry.payload {
            // The leader applied its batches when it made them.
            EntryPayload::Normal(batch) if current.journal.leader.get().is_some() => {
                self.store.set_applied(&entry);
                current.journal.commit(batch.end());
            }
            EntryPayload::Normal(batch) => self.follow(&current, &entry, batch).await?,
            _ => self.store.set_applied(&entry),
        }
        self.applied_count.send_replace(log_id.index + 1);
        Ok(())
    }

    async fn follow(&self, current: &Generation, entry: &Entry, batch: &Batch) -> io::Result<()> {
        let is_small = batch.frames.len() <= MAX_INLINE_BYTES;
        let (store, journal) = (self.store.clone(), current.journal.clone());
        let (entry, batch) = (entry.clone(), batch.clone());
        let apply = move |mut following: Following| {
            // A snapshot may be taken between two frames, and must find them committed.
            store.set_applied(&entry);
            journal.commit(batch.end());
            frames(batch.start, &batch.frames)
                .try_for_each(|(frame, records)| following.apply(frame, records))
                .map_err(io::Error::other)
        };
        if let Some(following) = is_small.then(|| current.engine.try_follow()).flatten() {
            return apply(following);
        }
        let engine = current.engine.clone();
        self.store.threads.run(move || apply(engine.follow())).await
    }

    /// Replaces the directory with a copy of another member's.
    async fn install(&self, applied: Applied) -> io::Result<()> {
        // Entries after the copy's may have been acknowledged, and must stay.
        if let Some(last) = applied.log_id.filter(|log_id| self.store.contains(*log_id)) {
            return self.apply_before(last.index + 1).await;
        }
        let count = applied.log_id.next_index();
        self.reload(&mut *self.current.write().await, Some(applied)).await?;
        self.applied_count.send_replace(count);
        Ok(())
    }

    /// Opens a new engine from committed state: this node's, or else that of a received `copy`.
    async fn reload(&self, current: &mut Generation, copy: Option<Applied>) -> io::Result<()> {
        let (old, store, parts) = (current.clone(), self.store.clone(), self.parts.clone());
        let reopen = move || {
            old.journal.end_epoch();
            let committed = old.journal.reached().committed;
            #[cfg(test)]
            let committed = probe::rollback(committed, old.journal.end());
            let mut kept = old.engine.retire(committed);
            match copy {
                None => store.save()?,
                Some(applied) => {
                    kept = KeptFilters::default();
                    store.install(applied)?;
                }
            }
            let new = Generation::open(&store, parts, kept).map_err(io::Error::other)?;
            new.engine.inherit_counters(&old.engine);
            Ok(new)
        };
        *current = self.store.threads.run(reopen).await?;
        self.slot.set(current.engine.clone());
        Ok(())
    }
}

impl Generation {
    fn open(store: &Arc<Store>, parts: Parts, kept: KeptFilters) -> Result<Self, StorageError> {
        let journal = Arc::new(GroupJournal::new(store.clone()));
        Ok(Self { engine: Arc::new(Engine::open_replica(parts, journal.clone(), kept)?), journal })
    }
}
