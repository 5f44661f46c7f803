//! The moves of slots that are under way in one epoch. `shards` carries them out.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use maybed_engine::{Arrival, Engine};
use maybed_types::{Assignment, GroupNumber, Slots};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tokio::time::Instant;

/// Half a filter keeps the log from being shortened. A source may need minutes to copy a large one.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// The moves out of a group. There is one at a time.
#[derive(Default)]
pub struct Outgoing {
    pub turn: Arc<AsyncMutex<()>>,
    pub sent_bytes: AtomicU64,
    pub max_bytes: AtomicU64,
    /// The last move, if it has failed and nobody has been told.
    pub failure: Mutex<Option<(Slots, GroupNumber, String)>>,
}

/// The moves into a group, each with the assignment that its source has made for it. No other move
/// has the same, so a late message of one that was called off is never taken for the next one's.
#[derive(Default)]
pub struct Arrivals(AsyncMutex<Vec<Waiting>>);

/// One that waits for its next batch.
pub struct Waiting {
    pub copying: Assignment,
    pub arrival: Arrival,
    pub since: Instant,
}

impl Arrivals {
    /// Ends those that the group's map shows to be over, and those whose source has fallen silent.
    pub async fn lock(&self, engine: &Engine) -> MutexGuard<'_, Vec<Waiting>> {
        let mut arrivals = self.0.lock().await;
        if let Some(own) = engine.namespace.ownership() {
            arrivals.retain(|it| {
                it.since.elapsed() < IDLE_LIMIT
                    && own.map.ranges().any(|(_, whose)| whose == it.copying)
            });
        }
        arrivals
    }
}
