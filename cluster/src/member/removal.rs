//! Finding out that this node has been removed. Raft just stops sending to such a node.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::Member;
use crate::link::{Answer, Call, Standing};
use crate::types::NodeId;

const INTERVAL: Duration = Duration::from_secs(1);

impl Member {
    /// Returns once a leader has said so.
    pub(super) async fn wait_for_removal(&self) {
        loop {
            sleep(INTERVAL).await;
            if self.leader().is_none() {
                let mut others: BTreeSet<_> = self.addresses();
                others.extend(self.peer_list.iter().cloned());
                others.remove(&self.address);
                let verdicts = join_all(others.iter().map(|other| self.confirms_removal(other)));
                if verdicts.await.contains(&true) {
                    return;
                }
            }
        }
    }

    /// `None` unless this node leads, and no change of the members is under way.
    pub(super) async fn has_member(&self, node: NodeId) -> Option<bool> {
        let index = self.confirm_lead().await?;
        self.replica.wait_until_applied(index).await;
        let (_, membership) = self.replica.store.settled_commit()?;
        Some(membership.get_node(&node).is_some())
    }

    /// A node joins only once its entry is committed, so a leader that lacks it has removed it.
    async fn confirms_removal(&self, address: &str) -> bool {
        let own = self.replica.store.node;
        let Ok(status) = self.peers.status(address).await else { return false };
        if !matches!(&status.standing, Standing::Member { members, .. } if !members.contains(&own))
        {
            return false;
        }
        let peer = self.peers.get(status.node, address);
        matches!(self.peers.call(&peer, Call::HasMember(own)).await, Ok(Answer::HasMember(false)))
    }
}
