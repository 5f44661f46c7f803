//! Logs slow requests, without their keys and at a bounded rate.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use maybed_protocol::{Request, escape_name};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use maybed_engine::millis;

/// When the disk stalls, every connection is slow at once.
const MAX_LINES_PER_SECOND: u32 = 10;

#[cfg(target_os = "linux")]
const COARSE_CLOCK: ClockId = ClockId::MonotonicCoarse;
#[cfg(not(target_os = "linux"))]
const COARSE_CLOCK: ClockId = ClockId::Monotonic;

/// A moment, to within a few milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CoarseInstant {
    ns: u64,
}

pub struct SlowLog {
    threshold: Duration,
    count: AtomicU64,
    /// When the present second began, and how many lines it has had.
    second: Mutex<(CoarseInstant, u32)>,
}

impl CoarseInstant {
    #[inline]
    pub fn now() -> Self {
        let time = clock_gettime(COARSE_CLOCK);
        Self { ns: time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64 }
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.ns.saturating_sub(earlier.ns))
    }
}

impl SlowLog {
    pub fn new(threshold: Duration) -> Self {
        let threshold = if threshold.is_zero() { Duration::MAX } else { threshold };
        Self { threshold, count: AtomicU64::new(0), second: Mutex::new((CoarseInstant::now(), 0)) }
    }

    /// How many were slow, logged or not.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    #[cold]
    pub fn note_request(&self, took: Duration, request: &Request) {
        // A wrong password is slow on purpose.
        if matches!(request, Request::Auth { .. }) || !self.should_log(took) {
            return;
        }
        let (command, keys) = match request {
            Request::Keys(request) => (variant_name(&request.op), Some(request.keys.len())),
            Request::Batch(all) => {
                (variant_name(request), Some(all.iter().map(Request::key_count).sum()))
            }
            other => (variant_name(other), None),
        };
        let mut name = None;
        request.for_each_name(&mut |found| name = name.or(Some(found)));
        let filter = name.map(escape_name);
        tracing::warn!(
            command,
            filter = filter.as_deref(),
            keys,
            ms = millis(took),
            "slow request"
        );
    }

    pub fn note_log_wait(&self, took: Duration) {
        if self.should_log(took) {
            tracing::warn!(
                ms = millis(took),
                "slow request: its reply waited for the disk or a mirror"
            );
        }
    }

    /// Counts it if it is slow. Returns whether to log it.
    fn should_log(&self, took: Duration) -> bool {
        if took < self.threshold {
            return false;
        }
        self.count.fetch_add(1, Relaxed);
        let (now, (start, lines)) = (CoarseInstant::now(), &mut *self.second.lock());
        if now.since(*start) >= Duration::from_secs(1) {
            (*start, *lines) = (now, 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= MAX_LINES_PER_SECOND
    }
}

/// The name of a variant. Formatting stops before its fields, which may hold keys.
fn variant_name(variant: &impl fmt::Debug) -> String {
    struct Word(String);
    impl Write for Word {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.extend(text.chars().take_while(char::is_ascii_alphabetic));
            Err(fmt::Error)
        }
    }
    let mut word = Word(String::new());
    let _ = write!(word, "{variant:?}");
    word.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_a_request_is_shown() {
        assert_eq!(variant_name(&Request::Flush { name: Some(b"abc") }), "Flush");
        assert_eq!(variant_name(&Request::Transaction(vec![Request::Stats])), "Transaction");
    }

    #[test]
    fn a_storm_is_counted_whole_and_logged_in_part() {
        let log = SlowLog::new(Duration::from_millis(5));
        assert!(!log.should_log(Duration::from_millis(4)));
        let logged = (0..1000).filter(|_| log.should_log(Duration::from_millis(5))).count();
        assert!((10..100).contains(&logged), "{logged}");
        assert_eq!(log.count(), 1000);
        assert!(!SlowLog::new(Duration::ZERO).should_log(Duration::from_secs(3600)));
    }
}
