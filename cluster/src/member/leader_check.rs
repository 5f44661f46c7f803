//! The quick way for a leader to learn that it still led when a read began.
//!
//! A voter *confirms* the leader if its last vote, at some moment after that, was for this leader's
//! term. A later leader needs the votes of a majority, and votes never go back, so a majority that
//! confirms rules one out. This is Raft's ReadIndex, but it asks no more nodes than it needs, and a
//! follower reports its vote when it asks for a read index. In a group of three, a read on any node
//! then costs one round trip.
//!
//! The first later leader has all that this one has committed, so it counts votes by a membership
//! in this one's log. While that is not just the applied one, openraft must confirm the lead.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{ready, try_join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::peers::{Lane, Peer};
use super::{HEARTBEAT_MS, Member};
use crate::link::{Answer, Call, VoteReport};
use crate::types::{LeaderId, NodeId};

/// All voters are asked this often, to find the quickest.
const TIMING_INTERVAL: Duration = Duration::from_millis(100);
/// They are also asked when the quickest take twice their usual time, and this much more.
const SLACK: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_millis(HEARTBEAT_MS);

/// How the voters answered when all were last asked.
#[derive(Default)]
pub struct FastestVoters {
    timing: Mutex<Option<Timing>>,
    /// Moving a timer is nearly free, while a new one that is due first wakes the runtime.
    spare_timer: Mutex<Option<Pin<Box<Sleep>>>>,
}

struct Timing {
    fastest: Vec<NodeId>,
    ended_at: Instant,
    took: Duration,
}

impl Member {
    /// This node's last vote, as of now.
    pub(super) fn vote_report(&self) -> VoteReport {
        let store = &self.replica.store;
        VoteReport { node: store.node, voted_for: store.vote().map(|vote| vote.leader_id) }
    }

    /// The read index, if votes show that this node leads. `asker` must have reported its vote
    /// since the read began.
    pub(super) async fn read_index_by_votes(&self, asker: Option<VoteReport>) -> Option<u64> {
        // Only an epoch shows that this process has applied all that was ever acknowledged.
        let leader = *self.epoch.borrow().as_ref()?.generation.journal.leader.get()?;
        let (index, membership) = self.replica.store.settled_commit()?;
        let [voters] = &membership.get_joint_config()[..] else { return None };
        let has_confirmed = |id: &&NodeId| {
            let known = [Some(self.vote_report()), asker];
            known.iter().flatten().any(|report| report.node == **id && report.is_for(leader))
        };
        let (confirming, others): (Vec<&NodeId>, Vec<_>) = voters.iter().partition(has_confirmed);
        let needed = (voters.len() / 2 + 1).saturating_sub(confirming.len());
        if needed == 0 {
            return Some(index);
        }
        if self.reads_by_lease {
            return None;
        }
        let peer = |id: &NodeId| Some(self.peers.get(*id, &membership.get_node(id)?.addr));
        let others = others.into_iter().filter(|id| **id != leader.node_id);
        let others: Vec<_> = others.filter_map(peer).collect();
        let is_confirmed = self.fastest_voters.ask_fastest(&others, needed, leader).await
            || Box::pin(self.fastest_voters.ask_all(&others, needed, leader)).await;
        is_confirmed.then_some(index)
    }
}

impl FastestVoters {
    async fn ask_fastest(&self, peers: &[Arc<Peer>], needed: usize, leader: LeaderId) -> bool {
        let (calls, limit) = match &*self.timing.lock() {
            Some(timing) if timing.ended_at.elapsed() < TIMING_INTERVAL => {
                let fastest = peers.iter().filter(|peer| timing.fastest.contains(&peer.id));
                let calls = fastest.take(needed).map(|peer| ask_to_confirm(peer, leader));
                (calls.collect::<Vec<_>>(), 2 * timing.took + SLACK)
            }
            _ => return false,
        };
        if calls.len() < needed {
            return false;
        }
        let mut timer = self.spare_timer.lock().take().unwrap_or_else(|| Box::pin(sleep(limit)));
        timer.as_mut().reset(Instant::now() + limit);
        let is_confirmed = tokio::select! {
            biased;
            outcome = try_join_all(calls) => outcome.is_ok(),
            () = &mut timer => false,
        };
        *self.spare_timer.lock() = Some(timer);
        is_confirmed
    }

    async fn ask_all(&self, peers: &[Arc<Peer>], needed: usize, leader: LeaderId) -> bool {
        let began_at = Instant::now();
        let calls: FuturesUnordered<_> =
            peers.iter().map(|peer| ask_to_confirm(peer, leader)).collect();
        let fastest = calls.filter_map(|outcome| ready(outcome.ok())).take(needed).collect();
        let fastest: Vec<_> = timeout(TIMEOUT, fastest).await.unwrap_or_default();
        let is_confirmed = fastest.len() == needed;
        *self.timing.lock() =
            Some(Timing { fastest, ended_at: Instant::now(), took: began_at.elapsed() });
        is_confirmed
    }
}

/// Gives the peer's id if it confirms the leader. The heartbeats keep its link open.
async fn ask_to_confirm(peer: &Peer, leader: LeaderId) -> Result<NodeId, ()> {
    match peer.send(Lane::Raft, Call::ReportVote).await {
        Ok(Answer::VoteReport(report)) if report.is_for(leader) => Ok(peer.id),
        _ => Err(()),
    }
}

impl VoteReport {
    fn is_for(&self, leader: LeaderId) -> bool {
        #[cfg(test)]
        if crate::probe::Sabotage::FalseWitness.is_on() {
            return true;
        }
        self.voted_for == Some(leader)
    }
}
