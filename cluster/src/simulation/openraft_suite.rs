//! openraft's own tests of a log and a state machine.

use std::io;
use std::sync::Arc;

use futures_util::Stream;
use maybed_engine::SimulatedDisk;
use openraft::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftSnapshotBuilder, Snapshot, StorageError};

use super::machine::paused_runtime;
use super::store::copy_directory;
use crate::replica::{Replica, StateMachine};
use crate::store::RaftLog;
use crate::types::{LogId, Runtime, StoredMembership, Types};

struct Builder;

/// The suite hands a snapshot straight to another node, so here a snapshot names its source.
#[derive(Clone)]
struct Copying(StateMachine);

type Source = Arc<Replica>;

impl StoreBuilder<Types, RaftLog, Copying> for Builder {
    async fn build(&self) -> Result<((), RaftLog, Copying), StorageError<Types>> {
        let replica = Replica::open_simulated(&SimulatedDisk::new(0)).unwrap();
        Ok(((), RaftLog(replica.store.clone()), Copying(StateMachine(replica))))
    }
}

impl RaftStateMachine<Types> for Copying {
    type SnapshotData = Source;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        self.0.applied_state().await
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        from: Source,
    ) -> io::Result<()> {
        copy_directory(&from, &self.0.0).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Source>>> {
        let current = self.0.get_current_snapshot().await?;
        Ok(current.map(|current| Snapshot { meta: current.meta, snapshot: self.0.0.clone() }))
    }
}

impl RaftSnapshotBuilder<Types> for Copying {
    type SnapshotData = Source;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Source>> {
        Ok(Snapshot { meta: self.0.build_snapshot().await?.meta, snapshot: self.0.0.clone() })
    }
}

#[test]
fn the_store_passes_openrafts_suite() {
    paused_runtime().block_on(Runtime::scope(0, Suite::test_all(Builder))).unwrap();
}
