//! What a member does by itself: shortening Raft's log, renewing members, and giving up a lead that
//! its disk cannot carry.

use std::time::Duration;

use maybed_engine::Journal;
use tokio::time::{Instant, sleep};

use super::leading::{answers, matched};
use super::{Member, Raft};

const INTERVAL: Duration = Duration::from_millis(250);
/// All the disks may be full, and then some node must lead for long enough to take the drops.
const HANDOVER_INTERVAL: Duration = Duration::from_secs(30);
/// A member that is catching up makes the leader keep up to this many times the usual log.
const CATCH_UP_FACTOR: u64 = 16;

impl Member {
    /// Never returns.
    pub(super) async fn run_upkeep(&self, raft: &Raft) {
        // Asking silent members takes time, in which the log must not go untended.
        let renew = async {
            loop {
                sleep(INTERVAL).await;
                if self.epoch.borrow().is_some() {
                    self.renew_members(raft).await;
                }
            }
        };
        let tend = async {
            let mut may_hand_over_at = Instant::now();
            loop {
                sleep(INTERVAL).await;
                self.shorten_log(raft).await;
                self.with_metrics(|now| {
                    self.peers.retain(|id| now.membership_config.get_node(&id).is_some())
                });
                let log = &self.replica.store.log;
                let is_failing = log.outage().is_some() || log.is_stalled();
                if is_failing && self.epoch.borrow().is_some() && Instant::now() >= may_hand_over_at
                {
                    may_hand_over_at = Instant::now() + HANDOVER_INTERVAL;
                    self.hand_over().await;
                }
            }
        };
        tokio::join!(renew, tend);
    }

    async fn shorten_log(&self, raft: &Raft) {
        let (store, kept_bytes) = (&self.replica.store, self.kept_log_bytes);
        let Some((purged, slowest)) = self.with_metrics(|metrics| {
            let answering =
                metrics.membership_config.nodes().filter(|(id, _)| answers(metrics, **id));
            let indexes = answering.map(|(id, _)| matched(metrics, *id).map(|log_id| log_id.index));
            (
                metrics.purged.map(|log_id| log_id.index),
                indexes.min().filter(|_| metrics.replication.is_some()),
            )
        }) else {
            return;
        };
        // Each purge writes the state file, so it waits until it is worth that.
        if store.last_purgeable(kept_bytes + kept_bytes / 4) <= purged {
            return;
        }
        let usual = store.last_purgeable(kept_bytes);
        let index = usual
            .min(slowest.unwrap_or(usual))
            .max(store.last_purgeable(kept_bytes * CATCH_UP_FACTOR));
        if let Some(index) = index.filter(|index| Some(*index) > purged) {
            // openraft purges no further than its last snapshot, so this may take two rounds.
            let _ = raft.trigger().snapshot().await;
            let _ = raft.trigger().purge_log(index).await;
        }
    }
}
