//! Changing the members.
//!
//! A new node is first a learner, which has no vote. The upkeep makes it a voter once it has caught
//! up, so a change goes on by itself under the next leader.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, LogIdOptionExt};
use tokio::time::timeout;

use super::leading::{answers, matched};
use super::{ForwardError, Member, Raft};
use crate::link::{Answer, Call, Change, Standing, Status};
use crate::types::{Membership, NodeId};

/// A member that is no more entries behind than this has caught up.
pub const CAUGHT_UP_ENTRIES: u64 = 256;
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MEMBERS: usize = 9;

impl Member {
    /// Has the leader make a change. The inner error is its refusal.
    pub async fn change(
        self: &Arc<Self>,
        change: Change,
    ) -> Result<Result<(), String>, ForwardError> {
        match self.ask_leader(|| Call::Change(change.clone())).await? {
            Answer::Done(outcome) => Ok(outcome),
            _ => Err(ForwardError::OutcomeUnknown),
        }
    }

    /// `None` if another node is to do it.
    pub(super) async fn make_change(
        &self,
        raft: &Raft,
        change: Change,
    ) -> Option<Result<(), String>> {
        let _changing = self.changing.lock().await;
        drop(self.begin_write()?);
        let own = self.replica.store.node;
        Some(match change {
            Change::Add(address) if !self.ids_at(&address).is_empty() => {
                Err(format!("{address} is a member already"))
            }
            Change::Add(_) if self.addresses().len() >= MAX_MEMBERS => {
                Err(format!("a group has at most {MAX_MEMBERS} members"))
            }
            Change::Add(address) => match self.peers.status(&address).await {
                Ok(status) => self.add_learner(raft, &address, &status).await,
                Err(error) => Err(format!("{address} cannot be added: {error}")),
            },
            Change::Remove(address) | Change::Transfer(Some(address))
                if self.ids_at(&address).is_empty() =>
            {
                Err(format!("no member has the address {address}"))
            }
            Change::Remove(address) if address == self.address => {
                match self.hand_over_to_one_of(None).await {
                    Ok(()) => return None,
                    Err(cause) => Err(cause),
                }
            }
            Change::Remove(address) => self.set_members(raft, self.ids_at(&address), None).await,
            Change::Transfer(Some(address)) if self.ids_at(&address).contains(&own) => Ok(()),
            Change::Transfer(address) => {
                self.hand_over_to_one_of(address.map(|address| self.ids_at(&address))).await
            }
        })
    }

    /// Takes in a node that has a silent member's address and has lost that member's disk, and
    /// gives a vote to a learner that has caught up. The new member replaces its old self.
    pub(super) async fn renew_members(&self, raft: &Raft) {
        let look = |metrics: &openraft::RaftMetrics<_>| {
            let membership = metrics.membership_config.membership();
            let has_caught_up = |id: &NodeId| {
                let count = matched(metrics, *id).next_index();
                count > 0
                    && answers(metrics, *id)
                    && count + CAUGHT_UP_ENTRIES >= metrics.last_applied.next_index()
            };
            let silent = membership.nodes().filter(|(id, _)| !answers(metrics, **id));
            let learner = membership.non_write_voter_ids().find(has_caught_up);
            (
                silent.map(|(_, node)| node.addr.clone()).collect::<BTreeSet<_>>(),
                learner.and_then(|id| Some((id, membership.get_node(&id)?.addr.clone()))),
                membership
                    .get_joint_config()
                    .last()
                    .cloned()
                    .filter(|_| membership.get_joint_config().len() > 1),
            )
        };
        let changing = self.changing.lock().await;
        let Some((silent, learner, unfinished)) = self.with_metrics(look) else { return };
        if let Some(voters) = unfinished {
            let _ = self.commit_change(raft, ChangeMembers::ReplaceAllVoters(voters)).await;
        } else if let Some((id, address)) = learner {
            let old = self.ids_at(&address).into_iter().filter(|old| *old != id).collect();
            if self.set_members(raft, old, Some(id)).await.is_ok() {
                tracing::info!("{address} has caught up, and votes from now on");
            }
        }
        drop(changing);
        for address in silent {
            if let Ok(status) = self.peers.status(&address).await
                && !self.ids_at(&address).contains(&status.node)
            {
                let _changing = self.changing.lock().await;
                let _ = self.add_learner(raft, &address, &status).await;
            }
        }
    }

    async fn add_learner(&self, raft: &Raft, address: &str, status: &Status) -> Result<(), String> {
        match status.standing {
            _ if status.address != address => {
                Err(format!("the node at {address} calls itself {}", status.address.escape_debug()))
            }
            Standing::Applicant { has_filters: false, .. } => {
                tracing::info!("taking in a new member at {address}");
                let node = [(status.node, BasicNode::new(address))].into();
                self.commit_change(raft, ChangeMembers::AddNodes(node)).await
            }
            _ => Err(format!("{address} must be started with an empty data directory")),
        }
    }

    async fn set_members(
        &self,
        raft: &Raft,
        gone: BTreeSet<NodeId>,
        new: Option<NodeId>,
    ) -> Result<(), String> {
        // They are asked anew, since one may have failed since its last heartbeat.
        let mut reachable = self.list().await;
        reachable.retain(|row| row.lag_bytes_and_version.is_some());
        let plan = self.with_metrics(|metrics| {
            let membership = metrics.membership_config.membership();
            let voters = next_voters(membership, &gone, new);
            let answering = reachable.iter().filter(|row| voters.contains(&row.id)).count();
            let learners =
                membership.non_write_voter_ids().filter(|id| gone.contains(id)).collect();
            (answering * 2 > voters.len()).then_some((learners, voters))
        });
        let refusal = "too few of the remaining members answer, so the group would stop";
        let (learners, voters) = plan.flatten().ok_or(refusal)?;
        let changes =
            [ChangeMembers::RemoveNodes(learners), ChangeMembers::ReplaceAllVoters(voters)];
        self.commit_change(raft, ChangeMembers::Batch(changes.into())).await
    }

    async fn commit_change(
        &self,
        raft: &Raft,
        change: ChangeMembers<NodeId, BasicNode>,
    ) -> Result<(), String> {
        match timeout(CHANGE_TIMEOUT, raft.change_membership(change, false)).await {
            Ok(outcome) => outcome.map(drop).map_err(|error| error.to_string()),
            Err(_) => Err("the change is not committed yet, and may still be".to_owned()),
        }
    }

    async fn hand_over_to_one_of(&self, wanted: Option<BTreeSet<NodeId>>) -> Result<(), String> {
        let is_wanted = |id: &NodeId| wanted.as_ref().is_none_or(|wanted| wanted.contains(id));
        let successor = self.successors().into_iter().find(is_wanted);
        self.hand_over_to(successor.ok_or("no such voter answers, so none can take the lead")?)
            .await
    }

    pub(super) fn addresses(&self) -> BTreeSet<String> {
        let addresses = self.with_metrics(|now| {
            now.membership_config.nodes().map(|(_, node)| node.addr.clone()).collect()
        });
        addresses.unwrap_or_default()
    }

    /// A member and the node that will replace it have one address.
    fn ids_at(&self, address: &str) -> BTreeSet<NodeId> {
        let ids = self.with_metrics(|metrics| {
            let nodes = metrics.membership_config.nodes();
            nodes.filter(|(_, node)| node.addr == address).map(|(id, _)| *id).collect()
        });
        ids.unwrap_or_default()
    }
}

/// An unfinished change still counts the voters that it removes. Those must not return.
fn next_voters(now: &Membership, gone: &BTreeSet<NodeId>, new: Option<NodeId>) -> BTreeSet<NodeId> {
    let latest = now.get_joint_config().last().into_iter().flatten().copied();
    latest.filter(|id| !gone.contains(id)).chain(new).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_replacement_does_not_bring_the_old_member_back() {
        let (old, new) = ([1, 2, 3, 4].into(), [1, 2, 30, 4].into());
        let unfinished = Membership::new_with_defaults(vec![old, new], []);
        assert_eq!(next_voters(&unfinished, &[4].into(), None), [1, 2, 30].into());
    }
}
