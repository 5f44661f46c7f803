//! What all connections may use together: their number, and the memory of their buffers.

mod buffers;
mod pending_auth;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

pub use self::buffers::{
    BufferBudget, BufferCharge, GUARANTEED_BYTES, ORDINARY_BYTES, Pressure, SMALL_BYTES,
};
use self::pending_auth::{PendingAuth, PendingAuthList};
use crate::config::Config;

/// Connections to the HTTP port, which `max_connections` does not count.
pub const MAX_HTTP_CONNECTIONS: usize = 64;
/// Open files that connections leave for storage and for rejecting callers.
const RESERVED_FILES: u64 = 64;

/// Counts the open connections of a listener, and admits new ones up to a limit.
#[derive(Clone)]
pub struct Connections(Arc<Counts>);

struct Counts {
    limit: usize,
    open: AtomicUsize,
    next_id: AtomicU64,
    pending_auth: Arc<PendingAuthList>,
}

/// The right to keep one connection open. Dropping it admits another.
pub struct ConnectionPermit {
    counts: Arc<Counts>,
    id: u64,
    /// Dropped after the count is lowered, so that whoever waits for an eviction finds room.
    pending_auth: Option<PendingAuth>,
}

impl Connections {
    pub fn new(config: &Config) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_http = config.http.map_or(0, |_| MAX_HTTP_CONNECTIONS as u64);
        let by_files = files.saturating_sub(RESERVED_FILES + for_http).max(files / 4);
        let limit = config.max_connections.min(usize::try_from(by_files).unwrap_or(usize::MAX));
        Self::with_limit(limit, config.auth_timeout)
    }

    pub fn with_limit(limit: usize, auth_timeout: Duration) -> Self {
        Self(Arc::new(Counts {
            limit,
            open: AtomicUsize::new(0),
            next_id: AtomicU64::new(1),
            pending_auth: PendingAuthList::new(auth_timeout),
        }))
    }

    /// `None` if authenticated callers hold every permit. A connection that `needs_auth` may be
    /// evicted until [`ConnectionPermit::mark_authenticated`].
    pub async fn admit(&self, needs_auth: bool) -> Option<ConnectionPermit> {
        let counts = &self.0;
        let one_more = |open| (open < counts.limit).then_some(open + 1);
        while counts.open.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            if !counts.pending_auth.evict_oldest().await && self.open() >= counts.limit {
                return None;
            }
        }
        let id = counts.next_id.fetch_add(1, Relaxed);
        let pending_auth = needs_auth.then(|| counts.pending_auth.insert(id));
        Some(ConnectionPermit { counts: counts.clone(), id, pending_auth })
    }

    pub fn open(&self) -> usize {
        self.0.open.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }
}

impl ConnectionPermit {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// From now on the connection is never evicted.
    pub fn mark_authenticated(&mut self) {
        self.pending_auth = None;
    }

    /// Completes if the connection must end because it has not authenticated in time.
    pub fn evicted(&self) -> impl Future<Output = ()> + use<> {
        // Boxed, so that an authenticated connection does not carry the timer.
        let is_evicted = self.pending_auth.as_ref().map(|pending| Box::pin(pending.is_evicted()));
        async move {
            if let Some(is_evicted) = is_evicted
                && is_evicted.await
            {
                return;
            }
            std::future::pending().await
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.counts.open.fetch_sub(1, Relaxed);
    }
}
