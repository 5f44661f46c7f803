//! The memory that all connections share for their requests and replies.
//!
//! A connection reports what it holds whenever it waits, and asks for its allowance before it
//! reads or executes more. The fuller the budget, the lower the allowance, so the connections
//! that hold most stop first and leave room for the others.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::config::Config;

/// A connection may always hold this much of requests, and as much of replies.
pub const GUARANTEED_BYTES: usize = 4 << 10;
/// Enough for a batch of about a thousand keys.
pub const SMALL_BYTES: usize = 64 << 10;
/// Enough to keep any pipeline at full speed.
pub const ORDINARY_BYTES: usize = 4 << 20;

/// Pairs of a number of sixteenths of the limit, and the allowance while no more is in use.
type Tiers = [(usize, usize); 3];
/// Unread replies stop well before requests do, since their callers may keep them for long.
const REPLY_TIERS: Tiers = [(8, usize::MAX), (9, ORDINARY_BYTES), (12, SMALL_BYTES)];
const REQUEST_TIERS: Tiers = [(12, usize::MAX), (13, ORDINARY_BYTES), (14, SMALL_BYTES)];

pub struct BufferBudget {
    limit_bytes: usize,
    /// Publishes no other memory, so every access is relaxed.
    used_bytes: AtomicUsize,
}

/// How full the budget is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    /// A waiting connection may keep buffers that it does not need yet.
    None,
    /// Every allowance is unlimited.
    Low,
    /// Unread replies are limited.
    Medium,
    /// Requests are limited too.
    High,
    /// The limit is passed.
    Exceeded,
}

/// Bytes that count against the budget until they are changed or this is dropped.
pub struct BufferCharge<'a> {
    budget: &'a BufferBudget,
    bytes: usize,
}

impl BufferBudget {
    pub fn new(config: &Config) -> Self {
        Self { limit_bytes: config.max_buffer_bytes(), used_bytes: AtomicUsize::new(0) }
    }

    pub fn limit(&self) -> usize {
        self.limit_bytes
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    /// A charge of no bytes yet.
    pub fn charge(&self) -> BufferCharge<'_> {
        BufferCharge { budget: self, bytes: 0 }
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        let used = self.used();
        match () {
            () if used <= self.sixteenths(2) => Pressure::None,
            () if used <= self.sixteenths(REPLY_TIERS[0].0) => Pressure::Low,
            () if used <= self.sixteenths(REQUEST_TIERS[0].0) => Pressure::Medium,
            () if used <= self.limit_bytes => Pressure::High,
            () => Pressure::Exceeded,
        }
    }

    /// How much one connection may now hold of requests that it has not answered.
    #[inline]
    pub fn request_allowance(&self) -> usize {
        self.allowance(&REQUEST_TIERS, self.used())
    }

    /// How much one connection may now hold of replies that it has not sent.
    #[inline]
    pub fn reply_allowance(&self) -> usize {
        self.allowance(&REPLY_TIERS, self.used())
    }

    #[inline]
    fn allowance(&self, tiers: &Tiers, used: usize) -> usize {
        let tier = tiers.iter().find(|(sixteenths, _)| used <= self.sixteenths(*sixteenths));
        tier.map_or(GUARANTEED_BYTES, |(_, allowance)| *allowance)
    }

    #[inline]
    fn sixteenths(&self, count: usize) -> usize {
        self.limit_bytes / 16 * count
    }
}

impl BufferCharge<'_> {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Records memory that is already in use.
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.budget.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// Adds memory that a request is about to use, if the allowance for requests has room.
    pub fn try_add(&mut self, bytes: usize) -> bool {
        // Without the cap, a server with millions of filters could never list them.
        let used = self.budget.used() + bytes.min(self.budget.limit_bytes / 2);
        let total = self.bytes.saturating_add(bytes);
        let fits = total <= self.budget.allowance(&REQUEST_TIERS, used);
        if fits {
            self.set(total);
        }
        fits
    }
}

impl Drop for BufferCharge<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}
