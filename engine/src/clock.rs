//! The time by which keys and filters age.
//!
//! It starts at the wall clock and then counts the time that really passes, so a step of the wall
//! clock ages nothing. The step only changes the wall clock's *lead*. Stored times are on this
//! clock, and callers and exported files have theirs on the wall clock.

#[cfg(any(test, feature = "testing"))]
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// Changes of the lead up to this are drift and rounding. Time daemons slew such errors away.
const MAX_DRIFT_MS: i64 = 50;
/// The last moment that RFC 3339 can write.
pub const MAX_TIME_MS: u64 = 253_402_300_799_000;

/// The engine's clock.
pub struct Clock {
    source: TimeSource,
    /// What this clock adds to the source's steady time.
    origin_ms: AtomicU64,
    lead_ms: AtomicI64,
}

/// A steady time, and a wall clock that may step.
#[derive(Clone)]
pub enum TimeSource {
    /// The machine's.
    System,
    /// Set by a test.
    #[cfg(any(test, feature = "testing"))]
    Manual {
        /// The time that has passed.
        steady_ms: Arc<AtomicU64>,
        /// How far the wall clock is ahead of that.
        step_ms: Arc<AtomicI64>,
    },
}

impl Clock {
    /// Starts `lead_ms` behind the wall clock, as the last run ended. It never starts before
    /// `reached_ms`, since a machine may boot in 1970 and have its wall clock set later.
    pub(crate) fn start(source: TimeSource, lead_ms: u64, reached_ms: u64) -> Self {
        let (steady_ms, wall_ms) = (source.steady_ms(), source.wall_ms());
        let lead_ms = lead_ms.min(wall_ms);
        let now_ms = (wall_ms - lead_ms).max(reached_ms.min(MAX_TIME_MS));
        let origin_ms = now_ms.wrapping_sub(steady_ms).into();
        Self { source, origin_ms, lead_ms: lead_ms.cast_signed().into() }
    }

    /// Milliseconds since the Unix epoch, less the wall clock's lead.
    pub fn now_ms(&self) -> u64 {
        self.origin_ms.load(Relaxed).wrapping_add(self.source.steady_ms())
    }

    /// Moves it on to `ms`, unless it is there already.
    pub(crate) fn reach(&self, ms: u64) {
        self.origin_ms.fetch_add(ms.min(MAX_TIME_MS).saturating_sub(self.now_ms()), Relaxed);
    }

    /// How far the wall clock has stepped ahead of this one. It stays the same between steps.
    pub fn wall_lead_ms(&self) -> i64 {
        // This clock is read on both sides, so that a pause of the thread is not taken for a step.
        let [before_ms, wall_ms, after_ms] =
            [self.now_ms(), self.source.wall_ms(), self.now_ms()].map(u64::cast_signed);
        let (least_ms, most_ms) = (wall_ms - after_ms, wall_ms - before_ms);
        if !(least_ms - MAX_DRIFT_MS..=most_ms + MAX_DRIFT_MS).contains(&self.lead_ms.load(Relaxed))
        {
            self.lead_ms.store(most_ms, Relaxed);
        }
        self.lead_ms.load(Relaxed)
    }

    /// What the wall clock calls a moment of this one.
    pub fn on_wall(&self, at_ms: u64) -> u64 {
        at_ms.saturating_add_signed(self.wall_lead_ms())
    }
}

impl TimeSource {
    fn steady_ms(&self) -> u64 {
        match self {
            Self::System => maybed_mirror::steady_ns() / 1_000_000,
            #[cfg(any(test, feature = "testing"))]
            Self::Manual { steady_ms, .. } => steady_ms.load(Relaxed),
        }
    }

    fn wall_ms(&self) -> u64 {
        match self {
            Self::System => wall_ms(),
            #[cfg(any(test, feature = "testing"))]
            Self::Manual { step_ms, .. } => {
                self.steady_ms().saturating_add_signed(step_ms.load(Relaxed))
            }
        }
    }
}

/// A duration in whole milliseconds.
pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub fn wall_ms() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
