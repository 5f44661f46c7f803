//! A wake-up that cannot be missed between a failed attempt and the wait that follows it.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub struct Signal {
    epoch: AtomicU64,
    notify: Notify,
}

impl Signal {
    /// To be read before the attempt.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub async fn fired_since(&self, epoch: u64) {
        let notified = self.notify.notified();
        if self.epoch() == epoch {
            notified.await;
        }
    }

    pub fn fire(&self) {
        self.epoch.fetch_add(1, Ordering::Release);
        self.notify.notify_waiters();
    }
}
