//! Keeping a thread awake through a quick disk's sync. Waking a core takes about a third of that.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a sync is polled for. That is not begun if the last one took longer.
pub const WINDOW: Duration = Duration::from_micros(200);
/// A yield that takes this long may have gone to a busy thread, which a sleeper would have preempted.
const LOST_CORE_TIME: Duration = Duration::from_millis(1);
/// A single loss may be a pause of the whole machine. A second one within this many times its length
/// stops the polling for that long, up to a limit.
const REST_FACTOR: u32 = 100;
const MAX_REST: Duration = Duration::from_secs(1);

thread_local! {
    static LOST_CORE_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static RESTS_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// One wait for a sync.
pub struct SyncPoll<C> {
    start: Instant,
    now: C,
}

impl<C: Fn() -> Instant> SyncPoll<C> {
    /// `None` if the thread had better sleep.
    pub fn begin(last_sync: Duration, now: C) -> Option<Self> {
        let start = (last_sync <= WINDOW).then(&now)?;
        RESTS_UNTIL.get().is_none_or(|end| start >= end).then_some(Self { start, now })
    }

    /// Lets the log's thread run, which may share this core. Returns false once the wait `is_over`
    /// or the window has passed.
    pub fn goes_on(&self, is_over: impl FnOnce() -> bool) -> bool {
        let before = (self.now)();
        std::thread::yield_now();
        let (is_over, after) = (is_over(), (self.now)());
        if after - before >= LOST_CORE_TIME {
            let rest = MAX_REST.min((after - before) * REST_FACTOR);
            if LOST_CORE_AT.replace(Some(after)).is_some_and(|last| before - last <= rest) {
                RESTS_UNTIL.set(Some(after + rest));
            }
        }
        !is_over && after - self.start < WINDOW
    }
}
