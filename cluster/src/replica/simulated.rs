//! A replica with no Raft above it, on a simulated disk and one thread.

use std::io;
use std::sync::Arc;

use maybed_engine::replica::Parts;
use maybed_engine::{Engine, EngineOptions, SimulatedDisk, StorageError, TimeSource};
use maybed_filter::Budget;
use maybed_types::SyncMode;
use openraft::storage::RaftLogStorageExt;

use super::Replica;
use crate::store::{RaftLog, State, Store};
use crate::threads::Threads;
use crate::types::Entry;

impl Replica {
    /// An empty disk gets a member with an empty log.
    pub fn open_simulated(disk: &SimulatedDisk) -> Result<Arc<Self>, StorageError> {
        let (disk, budget) = (Arc::new(disk.clone()), Budget::new(64 << 20));
        let time = TimeSource::Manual { steady_ms: Arc::default(), step_ms: Arc::default() };
        if State::read(&*disk)?.is_none() {
            Engine::open(disk.clone(), EngineOptions::new(budget.clone(), SyncMode::Disk))?;
            State { group: Some([1; 16]), ..State::default() }.write(&*disk)?;
        }
        let state = State::read(&*disk)?.unwrap_or_default();
        let store = Arc::new(Store::open(disk.clone(), state, Threads::One, None)?);
        let parts = Parts { disk, log: store.log.clone(), budget, time };
        Ok(Arc::new(Self::open(store, parts)?))
    }

    /// Appends entries, and returns once Raft would be told that they are stored.
    pub async fn append_and_sync(&self, entries: Vec<Entry>) -> io::Result<()> {
        let mut log = RaftLog(self.store.clone());
        let sync = async {
            self.store.log.flush(true)?;
            self.store.report_syncs().await;
            Ok(())
        };
        tokio::select! {
            biased;
            stored = log.blocking_append(entries) => stored.map_err(io::Error::other),
            failure = sync => failure,
        }
    }
}
