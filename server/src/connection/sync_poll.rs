//! Keeping a thread awake through a quick disk's sync. Waking a core takes about a third of that.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a sync is polled for. That is not begun if the last one took longer.
pub const WINDOW: Duration = Duration::from_micros(200);
/// A yield that takes this long went to a busy thread, which a sleeper would have preempted.
const LOST_CORE_TIME: Duration = Duration::from_millis(1);
/// After that, no sync is polled for during this many times as long, up to a limit.
const REST_FACTOR: u32 = 50;
const MAX_REST: Duration = Duration::from_secs(1);

thread_local! {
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
            RESTS_UNTIL.set(Some(after + MAX_REST.min((after - before) * REST_FACTOR)));
        }
        !is_over && after - self.start < WINDOW
    }
}
