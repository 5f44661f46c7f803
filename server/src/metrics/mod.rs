//! What the server counts.
//!
//! A connection counts in its own [`Meter`], without atomics, and adds that to its thread's shard
//! of the [`Meters`] once for each read. Only a scrape looks at all the shards.

mod histogram;
mod meter;
mod slow_log;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use maybed_protocol::{ErrorCode, KeyOp, Request};

pub use self::histogram::{Distribution, Histogram};
pub use self::meter::Meter;
pub use self::slow_log::CoarseInstant;
use self::slow_log::SlowLog;

/// Threads beyond this many share shards, which costs speed and loses nothing.
const SHARDS: usize = 128;
/// Above the number of every error code.
const ERROR_CODES: usize = 32;

/// The groups of commands that are counted separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Check,
    Add,
    Remove,
    Other,
}

/// The counters of all connections.
pub struct Meters {
    shards: Box<[Shard]>,
    slow_log: SlowLog,
}

/// Aligned so that no two share a cache line, or a pair that is fetched together.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    commands: [AtomicU64; Op::ALL.len()],
    keys: [AtomicU64; Op::ALL.len()],
    missing_checks: AtomicU64,
    errors: [AtomicU64; ERROR_CODES],
    durations: [Histogram; Op::ALL.len()],
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Check, Self::Add, Self::Remove, Self::Other];

    #[inline]
    fn of(request: &Request) -> Self {
        let Request::Batch(all) = request else { return Self::of_one(request) };
        // A batch is timed as its first change, for which all its replies wait.
        all.iter().map(Self::of_one).find(|op| *op != Self::Check).unwrap_or(Self::Check)
    }

    #[inline]
    fn of_one(request: &Request) -> Self {
        let Request::Keys(request) = request else { return Self::Other };
        match request.op {
            KeyOp::Check | KeyOp::Count => Self::Check,
            KeyOp::Add | KeyOp::AddNew => Self::Add,
            KeyOp::Remove => Self::Remove,
        }
    }

    pub fn label(self) -> &'static str {
        ["check", "add", "remove", "other"][self as usize]
    }
}

impl Meters {
    /// Requests that take `slow_request` or longer are logged, unless that is zero.
    pub fn new(slow_request: Duration) -> Self {
        let shards = (0..SHARDS).map(|_| Shard::default()).collect();
        Self { shards, slow_log: SlowLog::new(slow_request) }
    }

    #[cold]
    pub fn count_error(&self, code: ErrorCode) {
        if let Some(counter) = self.shard().errors.get(code as usize) {
            counter.fetch_add(1, Relaxed);
        }
    }

    /// Counts keys that were answered No only because their filter does not exist.
    pub fn count_missing_checks(&self, keys: usize) {
        self.shard().missing_checks.fetch_add(keys as u64, Relaxed);
    }

    pub fn missing_checks(&self) -> u64 {
        self.sum(|shard| &shard.missing_checks)
    }

    pub fn slow_requests(&self) -> u64 {
        self.slow_log.count()
    }

    pub fn commands(&self, op: Op) -> u64 {
        self.sum(|shard| &shard.commands[op as usize])
    }

    pub fn keys(&self, op: Op) -> u64 {
        self.sum(|shard| &shard.keys[op as usize])
    }

    pub fn errors(&self) -> impl Iterator<Item = (ErrorCode, u64)> {
        (0..ERROR_CODES).filter_map(|number| {
            let code = ErrorCode::from_number(number as u16);
            (code as usize == number).then(|| (code, self.sum(|shard| &shard.errors[number])))
        })
    }

    pub fn durations(&self, op: Op) -> Distribution {
        Distribution::of(self.shards.iter().map(|shard| &shard.durations[op as usize]))
    }

    fn sum(&self, counter: impl Fn(&Shard) -> &AtomicU64) -> u64 {
        self.shards.iter().map(|shard| counter(shard).load(Relaxed)).sum()
    }

    fn shard(&self) -> &Shard {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        &self.shards[INDEX.with(|index| *index)]
    }
}
