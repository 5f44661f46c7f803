//! Giving an election the time that it needs.
//!
//! An election takes about six writes of the state file in a row, and openraft starts the next one
//! after a fixed time. On slow disks or busy processors each would overtake the last, and none would
//! end. So a node that has voted does not campaign until the winner's first entry is applied, or its
//! patience has run out. That grows with its disk's delay, and with each election that fails.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Member, POLL_INTERVAL, Raft};

const FIRST_PATIENCE: Duration = Duration::from_millis(500);
const MAX_PATIENCE: Duration = Duration::from_secs(4);
const SAVES_IN_AN_ELECTION: u32 = 6;
/// The winner takes writes no later than this after its first entry.
const AFTERMATH: Duration = Duration::from_secs(1);

/// When this node last waited for the end of an election.
#[derive(Default)]
pub struct LastElection(Mutex<Option<Instant>>);

impl LastElection {
    /// Only a majority can start an election, so a leader is then likely to come.
    pub fn is_under_way(&self) -> bool {
        self.0.lock().is_some_and(|at| at.elapsed() < AFTERMATH)
    }
}

impl Member {
    /// Never returns.
    pub(super) async fn pace_elections(&self, raft: &Raft) {
        let store = &self.replica.store;
        let (mut terms, mut patience) = (store.voted_term.subscribe(), FIRST_PATIENCE);
        while terms.changed().await.is_ok() {
            raft.runtime_config().elect(false);
            let (term, voted_at) = (*terms.borrow_and_update(), Instant::now());
            let has_ended = || store.applied().log_id.is_some_and(|id| id.leader_id.term >= term);
            while !has_ended()
                && matches!(terms.has_changed(), Ok(false))
                && voted_at.elapsed() < patience + SAVES_IN_AN_ELECTION * store.vote_save_time()
            {
                *self.last_election.0.lock() = Some(Instant::now());
                sleep(POLL_INTERVAL).await;
            }
            patience = if has_ended() { FIRST_PATIENCE } else { MAX_PATIENCE.min(2 * patience) };
            raft.runtime_config().elect(matches!(terms.has_changed(), Ok(false)));
        }
    }
}
