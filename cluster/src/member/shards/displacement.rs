//! A first group that has lost all its disks founds a new, empty cluster, which would deny every key.
//! Only the other groups know better, and they keep calling its addresses.

use tokio::time::sleep;

use crate::member::Member;
use crate::types::was_founded_empty;

pub const DISPLACED: &str = "a cluster still counts this address among its nodes, but this node's \
    group was founded empty, and would deny that cluster's keys; if the cluster's first group has \
    lost its directories, restore the cluster, and otherwise give this node another address and an \
    empty directory";

impl Member {
    /// Another group has called this node as a member of a group that it is not in.
    pub(in crate::member) fn note_foreign_call(&self) {
        // Without its first copy, a node knows nothing of its group's cluster.
        if self.may_have_displaced() && self.replica.store.applied().log_id.is_some() {
            self.shards.displaced.cancel();
        }
    }

    /// Gives other groups the time to call, before a new group answers anyone.
    pub(in crate::member) async fn hold_if_new(&self) {
        if self.may_have_displaced() && self.replica.store.vote().is_none() {
            sleep(self.shards.founding_hold).await;
        }
        // It must not begin to serve while a slow disk delays its stop.
        if self.shards.displaced.is_cancelled() {
            std::future::pending().await
        }
    }

    /// Returns once this node must never serve again.
    pub(in crate::member) async fn wait_for_displacement(&self) -> String {
        self.shards.displaced.cancelled().await;
        let store = self.replica.store.clone();
        let noted = self.replica.store.threads.run(move || store.note_displaced()).await;
        if let Err(error) = noted {
            tracing::warn!("cannot note that this node must not start again: {error}");
        }
        DISPLACED.to_owned()
    }

    fn may_have_displaced(&self) -> bool {
        self.shards.join.is_none()
            && self.replica.store.group().is_some_and(was_founded_empty)
            && self.replica.slot.get().namespace.ownership().is_none_or(|own| own.is_alone)
    }
}
