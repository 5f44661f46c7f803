//! Connections that have yet to finish a TLS handshake or give a password.
//!
//! Each has a deadline, and the oldest is evicted when a new caller needs its permit. So callers
//! without the password cannot keep out those who have it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

/// No connection is evicted before this age: a few round trips across the world.
const GRACE: Duration = Duration::from_secs(1);

pub struct PendingAuthList {
    timeout: Duration,
    /// By connection id, which is the order of arrival.
    entries: Mutex<BTreeMap<u64, Entry>>,
}

#[derive(Clone)]
struct Entry {
    since: Instant,
    evicted: CancellationToken,
    removed: CancellationToken,
}

/// One connection's entry in the list, which is removed on drop.
pub struct PendingAuth {
    list: Arc<PendingAuthList>,
    id: u64,
    entry: Entry,
}

impl PendingAuthList {
    pub fn new(timeout: Duration) -> Arc<Self> {
        Arc::new(Self { timeout, entries: Mutex::default() })
    }

    pub fn insert(self: &Arc<Self>, id: u64) -> PendingAuth {
        let (evicted, removed) = Default::default();
        let entry = Entry { since: Instant::now(), evicted, removed };
        self.entries.lock().insert(id, entry.clone());
        PendingAuth { list: self.clone(), id, entry }
    }

    /// Waits until the oldest entry is gone, and evicts it once its grace is over. Returns false
    /// if the list is empty.
    pub async fn evict_oldest(&self) -> bool {
        let Some(oldest) = self.entries.lock().values().next().cloned() else { return false };
        if timeout_at(oldest.since + GRACE, oldest.removed.cancelled()).await.is_err() {
            oldest.evicted.cancel();
            oldest.removed.cancelled().await;
        }
        true
    }
}

impl PendingAuth {
    /// Completes with true when the connection must close, or with false when it has authenticated.
    pub fn is_evicted(&self) -> impl Future<Output = bool> + use<> {
        let (entry, timeout) = (self.entry.clone(), self.list.timeout);
        async move {
            tokio::select! {
                biased;
                () = entry.removed.cancelled() => false,
                () = entry.evicted.cancelled() => true,
                () = sleep_until(entry.since + timeout) => true,
            }
        }
    }
}

impl Drop for PendingAuth {
    fn drop(&mut self) {
        self.list.entries.lock().remove(&self.id);
        self.entry.removed.cancel();
    }
}
