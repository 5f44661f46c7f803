//! The time by which keys and filters age.

use std::time::{Duration, Instant, SystemTime};

/// Differences from the wall clock below this are drift and rounding, not a step.
const MIN_STEP_MS: i64 = 1000;

/// Milliseconds since the Unix epoch, as the wall clock said at start-up plus the time that has
/// really passed. So a step of the wall clock ages nothing while the server runs.
#[derive(Clone)]
pub enum Clock {
    Running {
        start: Instant,
        start_ms: u64,
    },
    #[cfg(test)]
    Manual(std::sync::Arc<std::sync::atomic::AtomicU64>),
}

impl Clock {
    pub fn start() -> Self {
        Self::Running { start: Instant::now(), start_ms: wall_ms() }
    }

    pub fn now_ms(&self) -> u64 {
        match self {
            Self::Running { start, start_ms } => start_ms + millis(start.elapsed()),
            #[cfg(test)]
            Self::Manual(now_ms) => now_ms.load(std::sync::atomic::Ordering::Relaxed),
        }
    }

    /// How far the wall clock, in which callers name moments, has stepped ahead of this one.
    pub fn wall_lead_ms(&self) -> i64 {
        let lead_ms = wall_ms().cast_signed() - self.now_ms().cast_signed();
        if lead_ms.abs() < MIN_STEP_MS { 0 } else { lead_ms }
    }
}

/// A duration in whole milliseconds.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub fn wall_ms() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
