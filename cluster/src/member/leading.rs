//! Leading: taking writes for an epoch, proposing their records, and handing the lead over.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use maybed_engine::{Engine, Journal, Ticket};
use openraft::impls::ProgressResponder;
use openraft::{Instant as _, RaftMetrics, ServerState};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::shards::{Leading, Served};
use super::{HOLD_TIME, Member, POLL_INTERVAL, Raft};
use crate::replica::{Generation, GroupJournal};
use crate::types::{LeaderId, LogId, NodeId, Types};

/// A leader that no majority has answered for this long fails the writes that it holds.
const QUORUM_TIMEOUT: Duration = Duration::from_millis(1500);
/// Records that nobody waits for are proposed this often.
const TICK: Duration = Duration::from_millis(50);
/// While this many batches are under way, later records gather for the next.
const MAX_OPEN_PROPOSALS: usize = 2;
/// How long a handover waits for the writes under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The time in which one engine takes writes.
pub struct Epoch {
    pub generation: Generation,
    pub shards: Leading,
    writers: AtomicUsize,
    is_draining: AtomicBool,
}

/// The right to change the filters. A planned handover waits for its end.
pub struct Writing(Arc<Epoch>, Served);

impl Writing {
    /// The engine to write to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.generation.engine
    }

    /// The slots that it may change. None of them moves away while it lasts.
    pub fn served(&self) -> &Served {
        &self.1
    }

    /// What the reply must wait for: the commit of an entry that is yet to be proposed. A reply
    /// such as "already present" has no record, but needs the same proof that this node leads.
    pub fn finish(self) -> Ticket {
        Ticket::committed(self.0.generation.journal.end() + 1)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.writers.fetch_sub(1, SeqCst);
    }
}

impl Member {
    /// `None` unless this node takes writes just now. Then see [`Member::forward`].
    pub fn begin_write(&self) -> Option<Writing> {
        let epoch = self.epoch.borrow().clone()?;
        epoch.writers.fetch_add(1, SeqCst);
        let is_open = !epoch.is_draining.load(SeqCst) && !epoch.generation.journal.has_ended();
        let admission = Some(epoch.shards.admissions.current());
        let served = Served::new(&epoch.generation.engine, self.shards.join.is_some(), admission);
        Some(Writing(epoch, served)).filter(|_| is_open)
    }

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
        epoch.is_draining.store(true, SeqCst);
        let journal: &dyn Journal = &*epoch.generation.journal;
        let drained = async {
            while epoch.writers.load(SeqCst) > 0 {
                sleep(POLL_INTERVAL).await;
            }
            let all = Ticket::committed(journal.end() + 1);
            journal.request(all);
            journal.wait(all).await;
        };
        // A write that takes longer is told that its outcome is unknown.
        let _ = timeout(DRAIN_TIMEOUT, drained).await;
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
            let (shards, writers, is_draining) = Default::default();
            let epoch = Epoch { generation, shards, writers, is_draining };
            self.epoch.send_replace(Some(Arc::new(epoch)));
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
