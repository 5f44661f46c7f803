//! Fetching a filter again that is damaged on this node.
//!
//! The leader replaces the filter with a copy of its own, which travels in the log. A leader whose
//! own copy is damaged first hands the lead to a member that has a sound one.

use std::sync::Arc;
use std::time::Duration;

use maybed_engine::FilterId;
use tokio::time::{sleep, timeout};

use super::Member;
use super::peers::Lane;
use crate::link::{Answer, Call};

const INTERVAL: Duration = Duration::from_secs(2);
/// After this node has asked, it leaves the others time to mend their own filters. This also keeps
/// a filter that cannot be mended from busying the group.
const PAUSE: Duration = Duration::from_secs(10);
/// A member reads the filter's whole file before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

impl Member {
    /// Never returns.
    pub(super) async fn mend_filters(self: &Arc<Self>) {
        loop {
            sleep(INTERVAL).await;
            let engine = self.replica.slot.get();
            let looked_at = engine.clone();
            let damaged =
                self.replica.store.threads.run(move || Ok(looked_at.damaged_filters())).await;
            let damaged = damaged.ok().filter(|_| !engine.is_retired()).unwrap_or_default();
            drop(engine);
            for id in &damaged {
                self.mend(*id).await;
            }
            if !damaged.is_empty() {
                sleep(PAUSE).await;
            }
        }
    }

    /// On the leader, puts a filter's bits into the log. `None` if this node does not lead.
    pub(super) async fn send_filter(&self, id: FilterId) -> Option<Result<(), String>> {
        let engine = self.begin_write()?.engine().clone();
        let turn = self.mending.clone().lock_owned().await;
        let rewrite = move || {
            let outcome = engine.algebra.rewrite(id);
            drop(turn);
            Ok(outcome.map(|ticket| engine.namespace.journal.request(ticket)))
        };
        let outcome = self.replica.store.threads.run(rewrite).await.ok()?;
        Some(outcome.map_err(|error| error.to_string()))
    }

    /// Fails unless this node has a sound copy of the filter.
    pub(super) async fn require_filter(&self, id: FilterId) -> Result<(), String> {
        let (engine, turn) = (self.replica.slot.get(), self.mending.clone().lock_owned().await);
        match self.replica.store.threads.run(move || Ok((engine.holds(id), turn).0)).await {
            Ok(true) => Ok(()),
            _ => Err("this node has no sound copy".to_owned()),
        }
    }

    async fn mend(self: &Arc<Self>, id: FilterId) {
        for successor in self.successors() {
            let address = self
                .with_metrics(|now| Some(now.membership_config.get_node(&successor)?.addr.clone()));
            let Some(peer) = address.flatten().map(|address| self.peers.get(successor, &address))
            else {
                continue;
            };
            let ask = async {
                self.peers.prepare(&peer, Lane::Requests).await.ok()?;
                peer.send(Lane::Requests, Call::Holds(id)).await.ok()
            };
            if let Ok(Some(Answer::Done(Ok(())))) = timeout(READ_TIMEOUT, ask).await
                && self.hand_over_to(successor).await.is_ok()
            {
                break;
            }
        }
        if self.epoch.borrow().is_none()
            && let Ok(Answer::Done(Ok(()))) = self.ask_leader(|| Call::Mend(id)).await
        {
            tracing::info!("the leader has sent the damaged filter with id {id} again");
        }
    }
}
