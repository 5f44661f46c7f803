//! Times how long a connection has moved no bytes, and learns how its caller reads.
//!
//! Most callers read while they write, and pausing their requests is enough to bound their
//! replies. Some, such as redis-py, write a whole pipeline first and would wait for ever. The
//! server can tell the two apart only by whether replies leave while it pauses.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub struct Stall {
    /// When the connection began to wait, if it has moved nothing since.
    since: Option<Instant>,
    /// The caller has left its replies unread for a while, so they may grow.
    pub is_not_reading: bool,
    /// The caller has taken replies after such a while, so it is slow and not blocked.
    is_slow_reader: bool,
}

impl Stall {
    /// `caught_up` says that no reply is left. The caller's next pipeline is then judged afresh.
    #[inline]
    pub fn note_write(&mut self, caught_up: bool) {
        self.since = None;
        self.is_slow_reader = !caught_up && (self.is_slow_reader || self.is_not_reading);
        self.is_not_reading = false;
    }

    /// Ends the stall.
    #[inline]
    pub fn clear(&mut self) {
        self.since = None;
    }

    /// How long the stall has lasted. The first call begins it.
    pub fn elapsed(&mut self) -> Duration {
        let now = Instant::now();
        now - *self.since.get_or_insert(now)
    }

    /// How long replies must stay unread before they may grow past the ordinary size.
    pub fn time_to_grow(&self) -> Duration {
        Duration::from_millis(if self.is_slow_reader { 2000 } else { 100 })
    }

    /// How long replies that cannot grow must stay unread before commands are refused. Clients
    /// give up on a blocked write after 3 to 5 s, and then send the whole pipeline again.
    pub fn time_to_refuse(&self) -> Duration {
        Duration::from_secs(if self.is_slow_reader { 20 } else { 2 })
    }
}
