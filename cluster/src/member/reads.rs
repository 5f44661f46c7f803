//! The proof that this node's copy is fresh, which every No needs.
//!
//! The leader confirms with a majority that it still leads, and names its last committed entry.
//! A copy that has applied that entry has every key acknowledged before the question was asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use maybed_engine::Engine;
use openraft::{LinearizerOption, ReadPolicy};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::forwarding::Leader;
use super::{ELECTION_HOLD_TIME, Member, POLL_INTERVAL, Unavailable};
use crate::link::{Answer, Call, VoteReport};

/// One question serves every request that arrived before it was asked.
#[derive(Default)]
pub struct Barriers {
    asked: AtomicU64,
    /// The leader's time in its last answer to this node.
    leader_ms: AtomicU64,
    /// The last question that was answered, and the index that it gave. Whoever asks holds it.
    answered: Mutex<(u64, u64)>,
}

impl Member {
    /// An engine that has every write acknowledged before this call. A No from it must still wait
    /// for its journal's last removal, and is void if the engine is retired meanwhile.
    pub async fn fresh_engine(&self) -> Result<Arc<Engine>, Unavailable> {
        let barrier = async {
            let index = self.shared_read_index().await;
            self.replica.wait_until_applied(index).await;
            let engine = self.replica.engine().await;
            engine.namespace.note_leader_time(self.barriers.leader_ms.load(SeqCst));
            engine
        };
        tokio::select! {
            biased;
            engine = barrier => Ok(engine),
            () = async { self.begin_hold(ELECTION_HOLD_TIME).run_out().await } => Err(self.give_up()),
        }
    }

    /// Whether no other engine took over from this one, which has led, before this call. The
    /// first entry of any later leader replaces it.
    pub async fn still_leads(&self, engine: &Arc<Engine>) -> Result<bool, Unavailable> {
        Ok(Arc::ptr_eq(&self.fresh_engine().await?, engine))
    }

    /// Keeps a follower's filters as they are until the result is dropped. A transaction needs
    /// this, since applying a record does not wait for claims.
    pub async fn pause_following(&self) -> impl Send + '_ {
        self.replica.pause().await
    }

    /// `None` unless this node leads, and a majority says so.
    pub(super) async fn confirm_lead(&self) -> Option<u64> {
        self.confirm_lead_with(None).await
    }

    /// Does the same for another node, which counts towards that majority.
    pub(super) async fn confirm_lead_with(&self, asker: Option<VoteReport>) -> Option<u64> {
        if let Some(index) = self.read_index_by_votes(asker).await {
            return Some(index);
        }
        let policy = match self.reads_by_lease {
            true => LinearizerOption::new(None, true),
            false => ReadPolicy::ReadIndex.into(),
        };
        let read = Box::pin(self.raft.get()?.get_local_read_linearizer(policy)).await.ok()?;
        Some(read.read_log_id().index())
    }

    async fn shared_read_index(&self) -> u64 {
        let Barriers { asked, answered, .. } = &self.barriers;
        let asked_before = asked.load(SeqCst);
        let mut answered = answered.lock().await;
        while answered.0 <= asked_before {
            let question = asked.fetch_add(1, SeqCst) + 1;
            match self.read_index().await {
                Some(index) => *answered = (question, index),
                None => sleep(POLL_INTERVAL).await,
            }
        }
        answered.1
    }

    async fn read_index(&self) -> Option<u64> {
        let Leader::Other(peer) = self.leader()? else { return self.confirm_lead().await };
        match self.peers.call(&peer, Call::ReadIndex(self.vote_report())).await {
            Ok(Answer::ReadIndex(index, leader_ms)) => {
                self.barriers.leader_ms.store(leader_ms, SeqCst);
                Some(index)
            }
            _ => None,
        }
    }
}
