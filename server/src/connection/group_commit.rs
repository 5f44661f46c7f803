//! When a connection asks the journal for the writes that it has made.
//!
//! The thread's other connections go first, so that one sync serves them all. But no write waits
//! for them longer than a sync takes. From then on it is quicker to sync while they run.

use std::cell::Cell;
use std::time::Instant;

use maybed_engine::Journal;

thread_local! {
    /// When the first write began to wait, of those that this thread has not asked for.
    static WAITING_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Notes that a write is waiting, and returns whether the thread's writes have waited long enough.
pub fn is_due(journal: &dyn Journal) -> bool {
    let Some(commit_time) = journal.commit_time() else { return false };
    let now = Instant::now();
    let since = WAITING_SINCE.get().unwrap_or(now);
    WAITING_SINCE.set(Some(since));
    now - since > commit_time
}

pub fn note_request() {
    WAITING_SINCE.set(None);
}
