//! What the server counts, and how it is shown to Prometheus.
//!
//! A connection counts in its own [`Meter`], without atomics, and adds that to its thread's shard
//! of the [`Meters`] once for each read. Only a scrape looks at all the shards.

mod census;
mod exposition;
mod histogram;
mod meter;
mod slow_log;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use maybed_protocol::{ErrorCode, KeyOp, Request};

pub use self::census::{Census, FilterRow};
pub use self::exposition::exposition;
pub use self::histogram::{Distribution, Histogram};
pub use self::meter::Meter;
use self::slow_log::SlowLog;

/// Threads beyond this many share shards, which costs speed and loses nothing.
const SHARDS: usize = 128;
/// Above the number of every error code.
const ERROR_CODES: usize = 32;

/// The sorts of command that are counted apart.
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
    errors: [AtomicU64; ERROR_CODES],
    durations: [Histogram; Op::ALL.len()],
}

impl Op {
    pub const ALL: [Self; 4] = [Self::Check, Self::Add, Self::Remove, Self::Other];

    #[inline]
    fn of(request: &Request) -> Self {
        let request = match request {
            Request::Keys(request) => request,
            Request::Checks { .. } => return Self::Check,
            _ => return Self::Other,
        };
        match request.op {
            KeyOp::Check | KeyOp::Count => Self::Check,
            KeyOp::Add | KeyOp::AddNew => Self::Add,
            KeyOp::Remove => Self::Remove,
        }
    }

    fn label(self) -> &'static str {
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

    pub fn commands(&self, op: Op) -> u64 {
        self.sum(|shard| &shard.commands[op as usize])
    }

    pub fn keys(&self, op: Op) -> u64 {
        self.sum(|shard| &shard.keys[op as usize])
    }

    fn errors(&self) -> impl Iterator<Item = (ErrorCode, u64)> {
        (0..ERROR_CODES).filter_map(|number| {
            let code = ErrorCode::from_number(number as u16);
            (code as usize == number).then(|| (code, self.sum(|shard| &shard.errors[number])))
        })
    }

    fn durations(&self, op: Op) -> Distribution {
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
