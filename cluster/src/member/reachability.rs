//! Noticing a leader that can call the others, while they cannot call it.
//!
//! Raft only needs the first, so such a leader would stay for ever, and no other node could serve a
//! request. A firewall that closes one node's port is enough to cause it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

use super::Member;
use super::forwarding::Leader;
use crate::link::Call;

const INTERVAL: Duration = Duration::from_millis(500);
/// Rounds are counted and not timed, so that a pause of this node counts as one.
const MAX_ROUNDS_UNCALLED: u32 = 5;

#[derive(Default)]
pub struct Reachability {
    /// Another node has asked this one for a read index since the last round.
    pub was_called: AtomicBool,
    /// This node hears from a leader, and its last call to that failed.
    pub cannot_call_leader: AtomicBool,
}

impl Member {
    /// A follower calls its leader in each round, and a leader that nobody calls hands over.
    /// Never returns.
    pub(super) async fn watch_reachability(&self) {
        let mut rounds_uncalled = 0;
        loop {
            sleep(INTERVAL).await;
            let has_failed = match self.leader() {
                Some(Leader::Other(peer)) => {
                    self.peers.call(&peer, Call::ReadIndex(self.vote_report())).await.is_err()
                }
                _ => false,
            };
            self.reachability.cannot_call_leader.store(has_failed, Relaxed);
            let was_called = self.reachability.was_called.swap(false, Relaxed);
            let expects_calls = self.epoch.borrow().is_some() && !self.successors().is_empty();
            rounds_uncalled = if expects_calls && !was_called { rounds_uncalled + 1 } else { 0 };
            if rounds_uncalled >= MAX_ROUNDS_UNCALLED {
                tracing::warn!(
                    "no other node can connect to {}, so it hands over the lead",
                    self.address
                );
                self.hand_over().await;
                rounds_uncalled = 0;
            }
        }
    }
}
