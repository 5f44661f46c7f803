//! What all connections may use together: their number, and the memory of their buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use crate::config::Config;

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
}

/// One connection's share, given back on drop.
pub struct Seat {
    account: Arc<Account>,
    id: u64,
    held_bytes: usize,
}

impl Connections {
    pub fn new(config: &Config) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let by_files = files.saturating_sub(RESERVED_FILES).max(files / 4);
        let by_memory =
            usize::try_from(config.max_memory_bytes / BUFFER_SHARE).unwrap_or(usize::MAX);
        Self(Arc::new(Account {
            limit: config.max_connections.min(usize::try_from(by_files).unwrap_or(usize::MAX)),
            buffer_limit_bytes: by_memory
                .max(config.max_request_bytes.saturating_mul(LARGEST_REQUEST_MULTIPLE))
                .max(16 * LARGE_BYTES),
            open: AtomicUsize::new(0),
            buffer_bytes: AtomicUsize::new(0),
            next_id: AtomicU64::new(1),
        }))
    }

    /// `None` if the server is at its limit.
    pub fn admit(&self) -> Option<Seat> {
        let account = &self.0;
        let one_more = |open| (open < account.limit).then_some(open + 1);
        account.open.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Seat {
            account: account.clone(),
            id: account.next_id.fetch_add(1, Relaxed),
            held_bytes: 0,
        })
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

    /// Says how much memory the connection's buffers have now.
    pub fn hold(&mut self, bytes: usize) {
        if bytes != self.held_bytes {
            self.account.buffer_bytes.fetch_add(bytes.wrapping_sub(self.held_bytes), Relaxed);
            self.held_bytes = bytes;
        }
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
