//! A wake-up that cannot be missed between a failed attempt and the wait that follows it.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

/// Tells waiting tasks that something has changed.
#[derive(Default)]
pub struct Signal {
    count: AtomicU64,
    notify: Notify,
}

impl Signal {
    /// How often it has fired. Read this before the attempt.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    /// Waits until it has fired more than `count` times.
    pub async fn fired_since(&self, count: u64) {
        let notified = self.notify.notified();
        if self.count() == count {
            notified.await;
        }
    }

    /// Wakes every waiting task.
    pub fn fire(&self) {
        self.count.fetch_add(1, Ordering::Release);
        self.notify.notify_waiters();
    }
}
