//! Connections that have yet to finish a TLS handshake or give a password.
//!
//! Each has a deadline, and the oldest gives up its seat when a new caller needs one. So strangers
//! cannot keep out callers who have the password.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

/// How long a caller keeps its seat however many are waiting: a few round trips across the world.
const GRACE: Duration = Duration::from_secs(1);

pub struct Lobby {
    timeout: Duration,
    /// By connection id, which is the order of arrival.
    waiting: Mutex<BTreeMap<u64, Stay>>,
}

#[derive(Clone)]
struct Stay {
    since: Instant,
    evicted: CancellationToken,
    left: CancellationToken,
}

/// A place in the lobby, which is left on drop.
pub struct Place {
    lobby: Arc<Lobby>,
    id: u64,
    stay: Stay,
}

impl Lobby {
    pub fn new(timeout: Duration) -> Arc<Self> {
        Arc::new(Self { timeout, waiting: Mutex::default() })
    }

    pub fn enter(self: &Arc<Self>, id: u64) -> Place {
        let (evicted, left) = Default::default();
        let stay = Stay { since: Instant::now(), evicted, left };
        self.waiting.lock().insert(id, stay.clone());
        Place { lobby: self.clone(), id, stay }
    }

    /// Waits until the oldest has left, sending it away once its grace is over. Returns false if
    /// the lobby is empty.
    pub async fn make_way(&self) -> bool {
        let Some(oldest) = self.waiting.lock().values().next().cloned() else { return false };
        if timeout_at(oldest.since + GRACE, oldest.left.cancelled()).await.is_err() {
            oldest.evicted.cancel();
            oldest.left.cancelled().await;
        }
        true
    }
}

impl Place {
    /// Completes with true when the connection must go, or with false when it has left the lobby.
    pub fn is_dismissed(&self) -> impl Future<Output = bool> + use<> {
        let (stay, timeout) = (self.stay.clone(), self.lobby.timeout);
        async move {
            tokio::select! {
                biased;
                () = stay.left.cancelled() => false,
                () = stay.evicted.cancelled() => true,
                () = sleep_until(stay.since + timeout) => true,
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lobby.waiting.lock().remove(&self.id);
        self.stay.left.cancel();
    }
}
