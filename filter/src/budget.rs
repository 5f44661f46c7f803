//! The memory that a set of filters may use together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A limit on bytes in use. Clones share one count, and are equal.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: u64,
    pauses: bool,
    /// It orders no other memory, so every access is relaxed.
    used_bytes: AtomicU64,
    /// The budget that this is a part of. It is held while the count changes, and a part is locked
    /// before its whole.
    whole: Mutex<Option<Budget>>,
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
        Self::open(limit_bytes, false, None)
    }

    /// A budget for filters that are changed under a lock. Scattered writes to a large new layer
    /// would page-fault all of it while the lock is held, so these filters stop with
    /// [`Refusal::Prefault`](crate::Refusal::Prefault) first. A layer of over 128 MiB
    /// [starts with small pages](crate::Filter::needs_late_prefault) instead.
    pub fn with_pauses(limit_bytes: u64) -> Self {
        Self::open(limit_bytes, true, None)
    }

    /// A budget whose bytes also count against this one.
    pub fn part(&self, limit_bytes: u64) -> Self {
        Self::open(limit_bytes, self.pauses(), Some(self.clone()))
    }

    /// Whether it was made by [`Self::part`].
    pub fn is_part(&self) -> bool {
        self.whole().is_some()
    }

    /// Makes a part count against another budget, even past that one's limit.
    pub fn move_to(&self, new: &Budget) {
        self.move_unless_over(new, u64::MAX);
    }

    /// Does the same unless that one already has over `max_used_bytes`, and returns whether it did.
    pub fn move_unless_over(&self, new: &Budget, max_used_bytes: u64) -> bool {
        if let Some(old) = self.whole().as_mut().filter(|old| *old != new) {
            if !new.overdraw_unless_over(self.used(), max_used_bytes) {
                return false;
            }
            std::mem::replace(old, new.clone()).release(self.used());
        }
        true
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

    /// The most that could be reserved now.
    pub fn free(&self) -> u64 {
        let in_whole = self.whole().as_ref().map_or(u64::MAX, Self::free);
        self.limit().saturating_sub(self.used()).min(in_whole)
    }

    /// Takes `bytes`, unless that would pass a limit.
    pub fn reserve(&self, bytes: u64) -> Result<Reservation, NoMemory> {
        match self.take(bytes) {
            true => Ok(Reservation { budget: self.clone(), bytes }),
            false => Err(NoMemory { needed_bytes: bytes }),
        }
    }

    fn open(limit_bytes: u64, pauses: bool, whole: Option<Budget>) -> Self {
        Self(Arc::new(Account { limit_bytes, pauses, used_bytes: 0.into(), whole: whole.into() }))
    }

    fn take(&self, bytes: u64) -> bool {
        let whole = self.whole();
        let total = self.used().checked_add(bytes).filter(|total| *total <= self.limit());
        let total = total.filter(|_| whole.as_ref().is_none_or(|whole| whole.take(bytes)));
        total.inspect(|total| self.0.used_bytes.store(*total, Relaxed)).is_some()
    }

    fn overdraw(&self, bytes: u64) {
        self.overdraw_unless_over(bytes, u64::MAX);
    }

    fn overdraw_unless_over(&self, bytes: u64, max_used_bytes: u64) -> bool {
        let whole = self.whole();
        if self.used() > max_used_bytes {
            return false;
        }
        self.0.used_bytes.fetch_add(bytes, Relaxed);
        whole.iter().for_each(|whole| whole.overdraw(bytes));
        true
    }

    fn release(&self, bytes: u64) {
        let whole = self.whole();
        self.0.used_bytes.fetch_sub(bytes, Relaxed);
        whole.iter().for_each(|whole| whole.release(bytes));
    }

    fn whole(&self) -> MutexGuard<'_, Option<Budget>> {
        self.0.whole.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Budget {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Reservation {
    /// The bytes held.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What they are taken from.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Takes them from another budget instead, even past its limit.
    pub fn move_to(&mut self, new: &Budget) {
        if self.budget != *new {
            new.overdraw(self.bytes);
            std::mem::replace(&mut self.budget, new.clone()).release(self.bytes);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_keeps_within_every_limit_above_it_and_takes_its_bytes_along() {
        let whole = Budget::new(100);
        let (small, large) = (whole.part(30), whole.part(90));
        let filter = large.part(u64::MAX);
        let held = filter.reserve(80).unwrap();
        assert!(filter.reserve(11).is_err() && small.reserve(21).is_err());
        assert_eq!([filter.free(), small.free()], [10, 20]);

        let other = small.reserve(5).unwrap();
        assert!(!filter.move_unless_over(&small, 4));
        assert_eq!([&whole, &small, &large].map(Budget::used), [85, 5, 80]);
        assert!(filter.move_unless_over(&small, 5));
        drop(other);
        assert_eq!([&whole, &small, &large].map(Budget::used), [80, 80, 0]);
        assert!(filter.reserve(1).is_err());
        drop(held);
        assert_eq!([&whole, &small, &filter].map(Budget::used), [0; 3]);
    }
}
