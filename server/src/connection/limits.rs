//! What all connections may use together: their number, and the memory of their buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::lobby::{Lobby, Place};
use crate::config::Config;
use crate::http;

/// Open files that connections leave for storage and for turning callers away.
const RESERVED_FILES: u64 = 64;
/// A connection may always hold this much, so that ordinary callers never notice greedy ones.
const FREE_BYTES: usize = 32 << 10;
/// One that holds more than this gives way first.
const LARGE_BYTES: usize = 1 << 20;
/// Buffers may take this share of the filters' memory budget, on top of it.
const BUFFER_SHARE: u64 = 8;
/// They may always take enough for one largest request: its bytes, where its keys are, and its
/// reply, each in a vector that grows by doubling.
const LARGEST_REQUEST_MULTIPLE: usize = 12;

#[derive(Clone)]
pub struct Connections(Arc<Account>);

struct Account {
    limit: usize,
    buffer_limit_bytes: usize,
    open: AtomicUsize,
    buffer_bytes: AtomicUsize,
    next_id: AtomicU64,
    lobby: Arc<Lobby>,
}

/// One connection's share, given back on drop.
pub struct Seat {
    account: Arc<Account>,
    id: u64,
    held_bytes: usize,
    /// Dropped after the seat is given back, so that whoever waits for that finds it free.
    place: Option<Place>,
}

impl Connections {
    pub fn new(config: &Config) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_http = config.http.map_or(0, |_| http::MAX_CONNECTIONS as u64);
        let by_files = files.saturating_sub(RESERVED_FILES + for_http).max(files / 4);
        let by_memory =
            usize::try_from(config.max_memory_bytes / BUFFER_SHARE).unwrap_or(usize::MAX);
        let limit = config.max_connections.min(usize::try_from(by_files).unwrap_or(usize::MAX));
        let buffer_limit_bytes = by_memory
            .max(config.max_request_bytes.saturating_mul(LARGEST_REQUEST_MULTIPLE))
            .max(16 * LARGE_BYTES);
        Self::with_limits(limit, buffer_limit_bytes, config.auth_timeout)
    }

    pub fn with_limits(limit: usize, buffer_limit_bytes: usize, lobby_timeout: Duration) -> Self {
        Self(Arc::new(Account {
            limit,
            buffer_limit_bytes,
            open: AtomicUsize::new(0),
            buffer_bytes: AtomicUsize::new(0),
            next_id: AtomicU64::new(1),
            lobby: Lobby::new(lobby_timeout),
        }))
    }

    /// `None` if every seat is taken by a caller that has proved itself. An `unproven` one stays in
    /// the lobby until [`Seat::confirm`].
    pub async fn admit(&self, unproven: bool) -> Option<Seat> {
        let account = &self.0;
        let one_more = |open| (open < account.limit).then_some(open + 1);
        while account.open.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            if !account.lobby.make_way().await && self.open() >= account.limit {
                return None;
            }
        }
        let id = account.next_id.fetch_add(1, Relaxed);
        let place = unproven.then(|| account.lobby.enter(id));
        Some(Seat { account: account.clone(), id, held_bytes: 0, place })
    }

    pub fn open(&self) -> usize {
        self.0.open.load(Relaxed)
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn buffer_bytes(&self) -> usize {
        self.0.buffer_bytes.load(Relaxed)
    }
}

impl Seat {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Lets the connection keep its seat for good.
    pub fn confirm(&mut self) {
        self.place = None;
    }

    /// Completes if the connection must end for want of being confirmed in time.
    pub fn dismissal(&self) -> impl Future<Output = ()> + use<> {
        // Boxed, so that a confirmed connection does not carry its timer.
        let is_dismissed = self.place.as_ref().map(|place| Box::pin(place.is_dismissed()));
        async move {
            if let Some(is_dismissed) = is_dismissed
                && is_dismissed.await
            {
                return;
            }
            std::future::pending().await
        }
    }

    /// Says how much memory the connection's buffers have now.
    pub fn hold(&mut self, bytes: usize) {
        if bytes != self.held_bytes {
            self.account.buffer_bytes.fetch_add(bytes.wrapping_sub(self.held_bytes), Relaxed);
            self.held_bytes = bytes;
        }
    }

    /// Whether memory is so ample that a waiting connection may keep what it does not need yet.
    pub fn may_keep(&self) -> bool {
        self.account.buffer_bytes.load(Relaxed) <= self.account.buffer_limit_bytes / 8
    }

    /// Whether memory is too short for the connection to go on gathering beyond `bytes`.
    pub fn must_refuse(&self, bytes: usize) -> bool {
        let limit = self.account.buffer_limit_bytes;
        let limit = if bytes > LARGE_BYTES { limit / 8 * 7 } else { limit };
        bytes > FREE_BYTES && self.account.buffer_bytes.load(Relaxed) > limit
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.hold(0);
        self.account.open.fetch_sub(1, Relaxed);
    }
}
