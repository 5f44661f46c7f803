//! The replica, as openraft calls it.
//!
//! A snapshot takes no building: the data directory can be copied as of any applied entry.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{RaftSnapshotBuilder, Snapshot, SnapshotMeta};
use tokio::sync::OwnedMutexGuard;

use super::Replica;
use crate::store::Store;
use crate::types::{Applied, LogId, StoredMembership, Types};

#[derive(Clone)]
pub struct StateMachine(pub Arc<Replica>);

/// A copy of another member's directory that is whole on this node's disk.
pub struct ReceivedCopy {
    /// Where its log ends.
    pub position: u64,
    /// Keeps another copy from taking its place.
    pub _turn: OwnedMutexGuard<()>,
}

/// A snapshot's data is `None` where it stands for this node's own directory.
type SnapshotData = Option<ReceivedCopy>;

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let Applied { log_id, membership, .. } = self.0.store.applied();
        Ok((log_id, membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.0.apply(entry).await?;
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        data: SnapshotData,
    ) -> io::Result<()> {
        let copy = data.ok_or_else(|| io::Error::other("the snapshot was never received"))?;
        let membership = meta.last_membership.clone();
        let applied = Applied { log_id: meta.last_log_id, membership, position: copy.position };
        // The next start finishes an install that fails, so no other copy may take this one's place.
        self.0.install(applied).await.inspect_err(|_| std::mem::forget(copy))
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(snapshot(&self.0.store)).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(snapshot(&self.0.store))
    }
}

fn snapshot(store: &Store) -> SnapshotOf<Types, SnapshotData> {
    let Applied { log_id, membership, .. } = store.applied();
    Snapshot {
        meta: SnapshotMeta { last_log_id: log_id, last_membership: membership },
        snapshot: None,
    }
}
