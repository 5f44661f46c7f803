//! Leading: beginning an epoch, and proposing its records until it must end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use maybed_engine::Journal;
use openraft::impls::ProgressResponder;
use openraft::{Instant as _, RaftMetrics, ServerState};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::epoch::{Epoch, Writing};
use super::{Member, POLL_INTERVAL, Raft};
use crate::replica::GroupJournal;
use crate::types::{LeaderId, LogId, NodeId, Types};

/// A leader that no majority has answered for this long fails the writes that it holds.
const QUORUM_TIMEOUT: Duration = Duration::from_millis(1500);
/// Records that nobody waits for are proposed this often.
const TICK: Duration = Duration::from_millis(50);
/// While this many batches are under way, later records gather for the next.
const MAX_OPEN_PROPOSALS: usize = 2;
impl Member {
    /// `None` unless this node takes writes just now. Then see [`Member::forward`].
    pub fn begin_write(&self) -> Option<Writing> {
        let epoch = self.epoch.borrow().clone()?;
        epoch.begin_write(self.shards.join.is_some())
    }

    /// Returns only with an error.
    pub(super) async fn lead_when_elected(&self, raft: &Raft) -> io::Result<()> {
        loop {
            let elected = raft.wait(None).metrics(|now| has_quorum(now, None), "election").await;
            if elected.is_err() {
                return std::future::pending().await;
            }
            // Once this is applied, so is the whole log, with any batch of an earlier epoch.
            let limit = QUORUM_TIMEOUT + 3 * self.replica.store.vote_save_time();
            let Ok(Ok(first)) = timeout(limit, raft.write_blank()).await else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            let leader = first.log_id.leader_id;
            let generation = self.replica.begin_epoch(leader).await;
            tracing::info!("this node leads, in term {}", leader.term);
            let journal = generation.journal.clone();
            self.epoch.send_replace(Some(Arc::new(Epoch::new(generation))));
            let cause = self.propose(raft, &journal, leader).await;
            journal.end_epoch();
            self.epoch.send_replace(None);
            tracing::info!("this node no longer leads: {cause}");
            self.replica.end_epoch().await?;
        }
    }

    /// Proposes the journal's batches until the epoch must end, and returns why.
    async fn propose(&self, raft: &Raft, journal: &GroupJournal, leader: LeaderId) -> &'static str {
        const DEPOSED: &str = "another node has taken over";

        let (mut proposals, mut ticks) = (FuturesUnordered::new(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (store, mut is_overdue) = (&self.replica.store, false);
        while !journal.has_ended() {
            // The followers can commit without this node's disk, whose queue must not grow for ever.
            while store.log.backlog().is_none()
                && let Some(batch) =
                    journal.take_batch(proposals.len() < MAX_OPEN_PROPOSALS, is_overdue)
            {
                let (responder, outcome) = ProgressResponder::complete_only();
                if raft.write(batch).with_leader(leader).responder(responder).await.is_err() {
                    return "it is stopping";
                }
                proposals.push(outcome);
                is_overdue = false;
            }
            tokio::select! {
                biased;
                Some(outcome) = proposals.next() => {
                    #[cfg(test)]
                    if crate::probe::overlooks(matches!(outcome, Ok(Ok(_)))) {
                        continue;
                    }
                    // Later batches build on this one, so none of them may be committed.
                    if !matches!(outcome, Ok(Ok(_))) {
                        return "the group rejected a write";
                    }
                }
                _ = ticks.tick() => match self.with_metrics(|now| (has_quorum(now, Some(leader)), now.state)) {
                    Some((true, _)) => is_overdue = true,
                    Some((false, ServerState::Leader)) => return "no majority answers",
                    _ => return DEPOSED,
                },
                () = journal.work.notified() => {}
                () = store.wait_for_room(), if store.log.backlog().is_some() => {}
            }
        }
        DEPOSED
    }
}

/// Whether a member has lately answered this node, which leads.
pub fn answers(metrics: &RaftMetrics<Types>, id: NodeId) -> bool {
    let answered_at = metrics.heartbeat.as_ref().and_then(|times| *times.get(&id)?);
    id == metrics.id || answered_at.is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT / 2)
}

/// Whether this node leads, in the given term if there is one, and a majority answers it.
pub fn has_quorum(metrics: &RaftMetrics<Types>, leader: Option<LeaderId>) -> bool {
    metrics.state == ServerState::Leader
        && leader.is_none_or(|leader| leader == metrics.vote.leader_id)
        && (metrics.membership_config.voter_ids().eq([metrics.id])
            || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < QUORUM_TIMEOUT))
}

/// The last entry that a member is known to have, if this node leads.
pub fn matched(metrics: &RaftMetrics<Types>, id: NodeId) -> Option<LogId> {
    *metrics.replication.as_ref()?.get(&id)?
}
