//! The memory that a set of filters may use together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A limit on bytes in use. Clones share one count.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: u64,
    pauses: bool,
    /// It orders no other memory, so every access is relaxed.
    used_bytes: AtomicU64,
}

/// Bytes taken from a [`Budget`], given back on drop.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: u64,
}

/// The budget or the operating system refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not enough memory for {needed_bytes} more bytes")]
pub struct NoMemory {
    /// The size of the refused allocation.
    pub needed_bytes: u64,
}

impl Budget {
    /// A budget of `limit_bytes`.
    pub fn new(limit_bytes: u64) -> Self {
        Self(Arc::new(Account { limit_bytes, pauses: false, used_bytes: AtomicU64::new(0) }))
    }

    /// A budget for filters that are changed under a lock. Scattered writes to a large new layer
    /// would page-fault all of it while the lock is held, so these filters stop with
    /// [`Refusal::Prefault`](crate::Refusal::Prefault) first.
    pub fn with_pauses(limit_bytes: u64) -> Self {
        Self(Arc::new(Account { limit_bytes, pauses: true, used_bytes: AtomicU64::new(0) }))
    }

    #[inline(always)]
    pub(crate) fn pauses(&self) -> bool {
        self.0.pauses
    }

    /// A budget that only counts.
    pub fn unlimited() -> Self {
        Self::new(u64::MAX)
    }

    /// The limit in bytes.
    pub fn limit(&self) -> u64 {
        self.0.limit_bytes
    }

    /// The bytes now reserved.
    pub fn used(&self) -> u64 {
        self.0.used_bytes.load(Relaxed)
    }

    /// Takes `bytes`, unless that would pass the limit.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation, NoMemory> {
        let take = |used: u64| used.checked_add(bytes).filter(|&total| total <= self.limit());
        match self.0.used_bytes.fetch_update(Relaxed, Relaxed, take) {
            Ok(_) => Ok(Reservation { budget: self.clone(), bytes }),
            Err(_) => Err(NoMemory { needed_bytes: bytes }),
        }
    }
}

impl Reservation {
    /// The bytes held.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
