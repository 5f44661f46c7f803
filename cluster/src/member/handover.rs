//! Handing the lead to another member.

use std::time::Duration;

use openraft::RaftMetrics;
use tokio::time::{sleep, timeout};

use super::leading::{answers, has_quorum, matched};
use super::{HOLD_TIME, Member, POLL_INTERVAL};
use crate::types::{NodeId, Types};

/// How long a handover waits for the writes under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

impl Member {
    /// Hands the lead to the member that is furthest along, if this node has it.
    pub async fn hand_over(&self) {
        if let Some(successor) = self.successors().first()
            && let Err(cause) = self.hand_over_to(*successor).await
        {
            tracing::warn!("could not hand over the lead: {cause}");
        }
    }

    /// Does the same before a stop. There is no later try, so a leader that is between two epochs,
    /// or whose followers are slow just now, first waits for that to pass.
    pub async fn hand_over_before_stop(&self) {
        let has_followers = |now: &RaftMetrics<Types>| {
            has_quorum(now, None) && now.membership_config.voter_ids().count() > 1
        };
        let is_able = || self.epoch.borrow().is_some() && !self.successors().is_empty();
        let able = async {
            while self.with_metrics(has_followers) == Some(true) && !is_able() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(HOLD_TIME, able).await;
        self.hand_over().await;
    }

    pub(super) async fn hand_over_to(&self, successor: NodeId) -> Result<(), String> {
        let (Some(raft), Some(epoch)) = (self.raft.get(), self.epoch.borrow().clone()) else {
            return Err("this node does not lead".to_owned());
        };
        // A write that takes longer is told that its outcome is unknown.
        let _ = timeout(DRAIN_TIMEOUT, epoch.drain()).await;
        let _ = raft.trigger().transfer_leader(successor).await;
        let outcome = raft.wait(Some(HOLD_TIME)).current_leader(successor, "handover").await;
        // Raft takes no more of this epoch's writes, even if the other node has not taken over.
        epoch.generation.journal.end_epoch();
        outcome.map(drop).map_err(|_| "the other node did not take the lead in time".to_owned())
    }

    /// The voters that could take over, the one that is furthest along first.
    pub(super) fn successors(&self) -> Vec<NodeId> {
        let rank = |metrics: &RaftMetrics<Types>| {
            let voters = metrics.membership_config.voter_ids();
            let mut ids: Vec<_> =
                voters.filter(|id| *id != metrics.id && answers(metrics, *id)).collect();
            ids.sort_by_key(|id| std::cmp::Reverse(matched(metrics, *id)));
            ids
        };
        self.with_metrics(rank).unwrap_or_default()
    }
}
