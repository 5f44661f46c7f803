//! What a leader does for its cluster by itself: joining it, logging what others have changed,
//! telling them of its own changes, and finishing what an earlier leader or a failed move has left.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::member::Member;
use crate::member::epoch::Epoch;

const INTERVAL: Duration = Duration::from_millis(250);
/// A leader trades maps with one other group this often, in case an announcement was lost.
const TRADE_INTERVAL: Duration = Duration::from_millis(500);

impl Member {
    /// Never returns.
    pub(in crate::member) async fn run_shard_upkeep(self: &Arc<Self>) {
        let mut epochs = self.epoch.subscribe();
        let close_links = async {
            loop {
                sleep(TRADE_INTERVAL).await;
                self.known_map().inspect(|map| self.shards.links.retain(map));
            }
        };
        let lead = async {
            loop {
                let Some(epoch) = epochs.borrow_and_update().clone() else {
                    let _ = epochs.changed().await;
                    continue;
                };
                tokio::select! {
                    _ = epochs.changed() => {}
                    () = self.run_leader_upkeep(&epoch) => {}
                }
            }
        };
        tokio::join!(close_links, lead);
    }

    /// Trades maps with every other group at once. Returns whether any has answered.
    pub(super) async fn announce(self: &Arc<Self>) -> bool {
        let Some(map) = self.known_map() else { return false };
        let others = map.groups().filter(|(number, _)| !self.is_own_group(&map, *number));
        join_all(others.map(|(number, _)| self.trade_maps(number))).await.contains(&true)
    }

    /// Never returns.
    async fn run_leader_upkeep(self: &Arc<Self>, epoch: &Epoch) {
        let mut last_told = String::new();
        while epoch.engine().namespace.ownership().is_none() {
            if let Some(address) = &self.shards.join
                && let Err(cause) = self.join(epoch, address).await
                && cause != last_told
            {
                tracing::warn!(
                    "waiting to join the cluster at {address}: {}",
                    cause.escape_debug()
                );
                last_told = cause;
            }
            let _ = timeout(INTERVAL, self.shards.known.subscribe().changed()).await;
        }
        let finish_moves = async {
            loop {
                self.settle_if_idle(epoch).await;
                sleep(INTERVAL).await;
            }
        };
        tokio::join!(
            self.log_newer_maps(epoch),
            self.announce_map_changes(epoch),
            self.drop_foreign(epoch),
            finish_moves
        );
    }

    /// A slot that another group has given to this one is served from here on.
    async fn log_newer_maps(&self, epoch: &Epoch) {
        let mut known = self.shards.known.subscribe();
        loop {
            let newer = known.borrow_and_update().clone();
            // A failure of the disk ends by itself, or ends the epoch.
            let _ = epoch.change_map(|map, _| {
                newer.inspect(|newer| map.merge(newer));
                Ok(())
            });
            let _ = timeout(INTERVAL, known.changed()).await;
        }
    }

    async fn announce_map_changes(self: &Arc<Self>, epoch: &Epoch) {
        let mut told_version = None;
        for turn in 0_usize.. {
            let version = epoch.change_map(|map, own| {
                if let Some(now) = self.own_entry() {
                    map.change_group(own, |group| group.nodes = now.nodes);
                }
                Ok(map.group(own).map(|group| group.version))
            });
            if let Ok(version) = version
                && version != told_version
                && epoch.commit().await.is_ok()
            {
                self.announce().await;
                told_version = version;
            }
            sleep(TRADE_INTERVAL).await;
            let Some(map) = self.known_map() else { continue };
            let mut others: Vec<_> = map.groups().map(|(number, _)| number).collect();
            others.retain(|number| !self.is_own_group(&map, *number));
            if let Some(index) = turn.checked_rem(others.len()) {
                // Group 0 may have no `join`, so only a call tells it that it has lost its disks.
                let first = (index > 0 && others[0] == 0).then_some(0);
                let trades = first.into_iter().chain([others[index]]).map(|it| self.trade_maps(it));
                let _ = timeout(TRADE_INTERVAL, join_all(trades)).await;
            }
        }
    }

    async fn drop_foreign(&self, epoch: &Epoch) {
        let mut tidied_at = None;
        loop {
            sleep(INTERVAL).await;
            let Some(own) = epoch.engine().namespace.ownership() else { continue };
            drop(epoch.arrivals.lock(epoch.engine()).await);
            if tidied_at == Some(own.position) || own.foreign().is_empty() {
                continue;
            }
            let engine = epoch.engine().clone();
            if self.run_blocking(move || engine.moves.drop_foreign()).await.is_ok() {
                tidied_at = Some(own.position);
            }
        }
    }
}
