//! When a write must be answered.
//!
//! Redis's clients send a command again after 3 to 5 s without a reply, and a repeated removal can
//! take out another key. So their writes have a deadline: one that is still blocked then is refused.

use std::time::Duration;

use maybed_protocol::{Error, ErrorCode};
use tokio::time::{Instant, timeout_at};

/// A write with a deadline is answered within 2 s. The rest of that is for the reply's way.
const WRITE_TIMEOUT: Duration = Duration::from_millis(1800);
/// What a request has written before it misses its deadline may take this much of that rest to sync.
const LAST_SYNC_TIME: Duration = Duration::from_millis(100);
/// Its scripts end this long before its deadline, so that their writes can still be synced.
const SYNC_TIME: Duration = Duration::from_millis(300);
/// What the scripts of one transaction, or of one forwarded batch, may take between them.
pub const MAX_SCRIPTS_TIME: Duration = WRITE_TIMEOUT.saturating_sub(SYNC_TIME);

/// When the present write must be answered.
#[derive(Default)]
pub struct Deadline {
    /// The present request is a write from a caller that would send it again.
    pub applies: bool,
    /// Set when it first has to wait. It stays while writes keep missing it, so that a pipeline of
    /// them waits once and not for each.
    at: Option<Instant>,
    was_missed: bool,
    /// The request runs scripts, so its time passes even while it waits for nothing.
    is_running: bool,
}

impl Deadline {
    /// Ends a request. Returns when its reply must be sent, if it `is_held` and has a deadline.
    #[inline]
    pub fn finish_request(&mut self, is_held: bool) -> Option<Instant> {
        if !std::mem::take(&mut self.applies) {
            return None;
        }
        let was_running = std::mem::take(&mut self.is_running);
        if std::mem::take(&mut self.was_missed) {
            return self.at.filter(|_| is_held).map(|at| at + LAST_SYNC_TIME);
        }
        let at = self.at.take();
        if was_running {
            return at.filter(|_| is_held);
        }
        // A write that got through after an earlier one was refused has a wait of its own.
        let now = is_held.then(Instant::now)?;
        Some(at.filter(|at| *at > now).unwrap_or(now + WRITE_TIMEOUT))
    }

    /// Counts all time since `began`, and grants no other wait afterwards.
    pub(super) fn run_from(&mut self, began: Instant) {
        if self.applies {
            // One that an earlier write has missed is not this request's.
            let (own, unmissed) = (began + WRITE_TIMEOUT, self.at.filter(|at| *at > began));
            (self.at, self.is_running) = (Some(unmissed.map_or(own, |at| at.min(own))), true);
        }
    }

    /// How long scripts may still run.
    pub(super) fn time_to_run(&self) -> Duration {
        let left = |at: Instant| at.saturating_duration_since(Instant::now() + SYNC_TIME);
        self.at.filter(|_| self.is_running).map_or(Duration::MAX, left)
    }

    /// Forgets a missed deadline, when new input has arrived.
    #[inline]
    pub fn reset(&mut self) {
        self.at = None;
    }

    /// `None` if the deadline comes first.
    pub(super) async fn bound<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        if !self.applies {
            return Some(wait.await);
        }
        let now = Instant::now();
        let at = *self.at.get_or_insert(now + WRITE_TIMEOUT);
        let outcome = if now < at { timeout_at(at, wait).await.ok() } else { None };
        self.was_missed |= outcome.is_none();
        outcome
    }
}

pub fn too_late(cause: &str) -> Error {
    Error::new(ErrorCode::Overloaded, format!("the write was not applied: {cause}; try again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise a transaction that waited for memory would always get `outcome unknown`.
    #[tokio::test(start_paused = true)]
    async fn what_was_written_before_a_missed_deadline_can_still_be_synced_in_time() {
        let (mut deadline, began) =
            (Deadline { applies: true, ..Deadline::default() }, Instant::now());
        assert_eq!(deadline.bound(std::future::pending::<()>()).await, None);
        let due = deadline.finish_request(true).unwrap();
        assert!(Instant::now() < due && due < began + Duration::from_secs(2));
    }
}
