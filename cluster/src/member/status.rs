//! How this node and its group stand, for operators and for other nodes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use maybed_engine::{Engine, Journal};
use openraft::LogIdOptionExt;
use tokio::time::timeout;

use super::Member;
use super::changes::CAUGHT_UP_ENTRIES;
use super::forwarding::Leader;
use super::leading::has_quorum;
use crate::link::{Standing, Status, VERSION};

/// A listing waits this long for a member.
const LISTING_TIMEOUT: Duration = Duration::from_secs(1);

/// What this node knows of its group without asking.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupStatus {
    /// `None` while it is not a member.
    pub role: Option<MemberRole>,
    /// The leader's address, if this node hears from it, or leads and a majority answers.
    pub leader: Option<String>,
    /// Grows with each election.
    pub term: u64,
    /// How many members vote.
    pub voters: usize,
    /// On the leader, how many of those answer, itself too.
    pub answering_voters: Option<usize>,
    /// How much of its log this node has yet to apply.
    pub unapplied_bytes: u64,
    /// It votes, hears from a leader, can call it, and has caught up with it.
    pub is_in_step: bool,
}

/// A member's part in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberRole {
    /// It takes the writes.
    Leader,
    /// It votes.
    Follower,
    /// It is catching up, and has no vote yet.
    Learner,
}

/// One member, as an operator is shown it.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberRow {
    /// Where it listens.
    pub address: String,
    /// What Raft knows it by.
    pub id: u64,
    /// Its part.
    pub role: MemberRole,
    /// If it answers: how much of the log it has applied less than the furthest, and its release.
    pub lag_bytes_and_version: Option<(u64, String)>,
}

impl GroupStatus {
    /// The words that [`GroupStatus::role_name`] gives.
    pub const ROLE_NAMES: [&str; 4] = ["leader", "follower", "learner", "none"];

    /// The word for this node's role.
    pub fn role_name(&self) -> &'static str {
        self.role.map_or("none", MemberRole::name)
    }
}

impl MemberRole {
    /// Its word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
        }
    }
}

impl Member {
    /// It does not wait.
    pub fn status(&self) -> GroupStatus {
        let (store, leader) = (&self.replica.store, self.leader());
        let role = self.members().into_iter().find(|row| row.id == store.node).map(|row| row.role);
        let answering_voters =
            (role == Some(MemberRole::Leader)).then(|| self.successors().len() + 1);
        let status = self.with_metrics(|metrics| {
            let leader = match leader {
                Some(Leader::Other(peer)) => Some(peer.address.clone()),
                _ => has_quorum(metrics, None).then(|| self.address.clone()),
            };
            let (applied, committed) = (metrics.last_applied, metrics.cluster_committed);
            let has_caught_up = applied.is_some()
                && applied.next_index() + CAUGHT_UP_ENTRIES >= committed.next_index();
            // Until a new member votes in place of its old self, no other may be replaced.
            let voters = metrics.committed_membership_config.get_joint_config();
            let votes = !voters.is_empty() && voters.iter().all(|ids| ids.contains(&store.node));
            GroupStatus {
                is_in_step: has_caught_up
                    && votes
                    && leader.is_some()
                    && !self.reachability.cannot_call_leader.load(Relaxed),
                role,
                leader,
                term: metrics.current_term,
                voters: metrics.membership_config.voter_ids().count(),
                answering_voters,
                unapplied_bytes: store.log.end().saturating_sub(store.applied_position()),
            }
        });
        status.unwrap_or_default()
    }

    /// Whether it is [in step](GroupStatus::is_in_step).
    pub fn is_ready(&self) -> bool {
        self.status().is_in_step
    }

    /// The engine to report on, once any reload has ended. It may be stale.
    pub async fn reloaded_engine(&self) -> Arc<Engine> {
        self.replica.engine().await
    }

    /// Asks each member how far it is. It works without a majority too.
    pub async fn list(&self) -> Vec<MemberRow> {
        let mut rows = self.members();
        let ask = async |row: &MemberRow| {
            let status = match row.id == self.replica.store.node {
                true => self.own_status(),
                false => {
                    timeout(LISTING_TIMEOUT, self.peers.status(&row.address)).await.ok()?.ok()?
                }
            };
            let Standing::Member { applied_position, .. } = status.standing else { return None };
            (status.node == row.id).then_some((applied_position, status.version))
        };
        let answers = join_all(rows.iter().map(ask)).await;
        let furthest = answers.iter().flatten().map(|(position, _)| *position).max().unwrap_or(0);
        for (row, answer) in rows.iter_mut().zip(answers) {
            row.lag_bytes_and_version =
                answer.map(|(position, version)| (furthest - position, version));
        }
        rows.sort_by(|a, b| a.address.cmp(&b.address));
        rows
    }

    pub(super) fn own_status(&self) -> Status {
        let store = &self.replica.store;
        let standing = match store.group() {
            None => {
                // Founders must agree on this too, or one of them would serve as a whole cluster.
                let joins = self.shards.join.iter().map(|_| " and join".to_owned());
                let peers = self.peer_list.iter().cloned().chain(joins).collect();
                Standing::Applicant { peers, has_filters: self.has_filters }
            }
            Some(group) => Standing::Member {
                group,
                members: store.applied().membership.nodes().map(|(id, _)| *id).collect(),
                applied_position: store.applied_position(),
            },
        };
        Status {
            node: store.node,
            address: self.address.clone(),
            version: VERSION.to_owned(),
            standing,
        }
    }

    pub(super) fn members(&self) -> Vec<MemberRow> {
        let hears_leader = self.leader().is_some();
        let rows = self.with_metrics(|metrics| {
            let membership = &metrics.membership_config;
            let row = |(&id, node): (&u64, &openraft::BasicNode)| {
                let role = match membership.voter_ids().any(|voter| voter == id) {
                    true if hears_leader && metrics.current_leader == Some(id) => {
                        MemberRole::Leader
                    }
                    true => MemberRole::Follower,
                    false => MemberRole::Learner,
                };
                MemberRow { address: node.addr.clone(), id, role, lag_bytes_and_version: None }
            };
            membership.nodes().map(row).collect()
        });
        rows.unwrap_or_default()
    }
}
