//! When a connection asks the journal for the writes that it has made.
//!
//! The thread's other connections go first, so that one sync serves them all. But a write waits
//! for them only for [`GATHERING_TIME`], or as long as a sync takes if that is longer. From then on
//! it is quicker to sync while they run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use maybed_engine::Journal;
use tokio::task::yield_now;

/// Writes that keep coming are gathered for this long. A sync takes 40 µs of processor time, so
/// more frequent ones would slow a busy thread.
const GATHERING_TIME: Duration = Duration::from_micros(500);

thread_local! {
    /// When the first and the last write began to wait, of those that this thread has not asked for.
    static WAITING: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
}

/// Notes that a write is waiting, and returns whether the thread's writes have waited long enough.
pub fn is_due(journal: &dyn Journal) -> bool {
    let Some(commit_time) = journal.commit_time() else { return false };
    note_write(Instant::now()) > commit_time.max(GATHERING_TIME)
}

/// Lets the thread's other connections run, and again for as long as that brings more writes.
pub async fn gather() {
    // Another's request starts the thread's time again, and may not be for a sync.
    let Some((first, mut seen)) = WAITING.get() else { return yield_now().await };
    loop {
        yield_now().await;
        match WAITING.get() {
            Some((_, last)) if last > seen && last - first <= GATHERING_TIME => seen = last,
            _ => return,
        }
    }
}

pub fn note_request() {
    WAITING.set(None);
}

/// Returns how long the first write has waited.
fn note_write(now: Instant) -> Duration {
    let first = WAITING.get().map_or(now, |(first, _)| first);
    WAITING.set(Some((first, now)));
    now - first
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    /// How often a writer yields, if the first `busy_turns` each bring a write 100 µs after the last.
    fn yields(busy_turns: u32, others_request: bool) -> u32 {
        let (start, mut gathering) = (Instant::now(), pin!(gather()));
        let (mut context, mut turns) = (Context::from_waker(Waker::noop()), 0);
        note_request();
        note_write(start);
        while gathering.as_mut().poll(&mut context).is_pending() {
            turns += 1;
            if others_request {
                note_request();
            }
            if turns <= busy_turns {
                note_write(start + turns * Duration::from_micros(100));
            }
        }
        turns
    }

    #[test]
    fn writes_are_gathered_until_they_stop_coming_or_the_time_is_up() {
        for others_request in [false, true] {
            assert_eq!([0, 2, 1000].map(|turns| yields(turns, others_request)), [1, 3, 6]);
        }
    }
}
