//! Keeping a thread awake through a quick disk's sync. Waking a core takes about a third of that.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a sync is polled for. That is not begun if the last one took longer.
pub const WINDOW: Duration = Duration::from_micros(200);
/// A poll that takes this long has yielded to a busy thread, which a sleeper would have preempted.
const LOST_CORE_TIME: Duration = Duration::from_millis(1);
/// After that, no sync is polled for during this many times as long, up to a limit.
const REST_FACTOR: u32 = 50;
const MAX_REST: Duration = Duration::from_secs(1);

thread_local! {
    static RESTS_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// One wait for a sync.
pub struct SyncPoll<C: Fn() -> Instant> {
    start: Instant,
    now: C,
}

impl<C: Fn() -> Instant> SyncPoll<C> {
    /// `None` if the thread had better sleep.
    pub fn begin(last_sync: Duration, now: C) -> Option<Self> {
        let start = (last_sync <= WINDOW).then(&now)?;
        RESTS_UNTIL.get().is_none_or(|end| start >= end).then(|| Self { start, now })
    }

    /// Lets the log's thread run, which may share this core. Returns whether to go on polling.
    pub fn yield_core(&self) -> bool {
        std::thread::yield_now();
        (self.now)() - self.start < WINDOW
    }
}

impl<C: Fn() -> Instant> Drop for SyncPoll<C> {
    fn drop(&mut self) {
        let end = (self.now)();
        if end - self.start >= LOST_CORE_TIME {
            RESTS_UNTIL.set(Some(end + MAX_REST.min((end - self.start) * REST_FACTOR)));
        }
    }
}
