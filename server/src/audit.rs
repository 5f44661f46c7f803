//! Logs who has destroyed what.
//!
//! Requests only queue their lines, so a flood of them, or a slow reader of the log, holds up
//! nobody. Each user has its own share of the queue, so that it cannot hide another's lines.

use std::collections::HashMap;
use std::time::Duration;

use maybed_protocol::escape_name;
use parking_lot::{Condvar, Mutex};

use crate::access::{Address, Caller};
use crate::log_output;

const MAX_BYTES_PER_USER: usize = 2 << 20;
/// Waking the writer for each line would cost more than a drop does.
const GATHER_TIME: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Audit {
    queue: Mutex<Queue>,
    wake: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<Line>,
    shares: HashMap<String, Share>,
    is_stopping: bool,
}

#[derive(Default)]
struct Share {
    bytes: usize,
    lost_lines: u64,
}

struct Line {
    action: &'static str,
    filter: Option<Box<[u8]>>,
    replacement: Option<Box<[u8]>>,
    user: String,
    address: Address,
}

impl Audit {
    /// Notes what a caller has done to a filter, or without one to all that it has.
    pub fn note(&self, caller: &Caller, action: &'static str, filter: Option<&[u8]>) {
        self.push(caller, action, [filter, None]);
    }

    /// Notes that a caller has put `next` in the place of `live`.
    pub fn note_promotion(&self, caller: &Caller, live: &[u8], next: &[u8]) {
        self.push(caller, "promote", [Some(live), Some(next)]);
    }

    fn push(&self, caller: &Caller, action: &'static str, names: [Option<&[u8]>; 2]) {
        let (user, address) = (caller.user().to_owned(), caller.address);
        let Queue { lines, shares, .. } = &mut *self.queue.lock();
        let share = shares.entry(user.clone()).or_default();
        if share.bytes >= MAX_BYTES_PER_USER {
            share.lost_lines += 1;
            return;
        }
        let name_bytes: usize = names.iter().flatten().map(|name| name.len()).sum();
        share.bytes += size_of::<Line>() + user.len() + name_bytes;
        let [filter, replacement] = names.map(|name| name.map(Box::from));
        lines.push(Line { action, filter, replacement, user, address });
        self.wake.notify_one();
    }

    /// Writes the lines, until [`Self::stop`] is called and none is left.
    pub fn run(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.wake.wait_while(&mut queue, |queue| queue.lines.is_empty() && !queue.is_stopping);
            let (lines, shares) =
                (std::mem::take(&mut queue.lines), std::mem::take(&mut queue.shares));
            drop(queue);
            if lines.is_empty() {
                return;
            }
            log_output::gather(|| lines.into_iter().for_each(Line::write));
            for (user, share) in shares.into_iter().filter(|(_, share)| share.lost_lines > 0) {
                tracing::warn!(
                    user,
                    lines = share.lost_lines,
                    "audit: the log fell behind, and lacks lines"
                );
            }
            std::thread::sleep(GATHER_TIME);
        }
    }

    pub fn stop(&self) {
        self.queue.lock().is_stopping = true;
        self.wake.notify_one();
    }
}

impl Line {
    fn write(self) {
        let Self { action, filter, replacement, user, address } = self;
        let names = [&filter, &replacement].map(|name| name.as_deref().map(escape_name));
        let [filter, replacement] = names.each_ref().map(Option::as_deref);
        tracing::info!(action, filter, replacement, user, %address, "audit");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_that_nobody_reads_is_counted_in_bounded_memory() {
        let (audit, caller) = (Audit::default(), Caller::server());
        (0..10_000).for_each(|_| audit.note(&caller, "drop", Some(&[b'x'; 1024])));
        let queue = audit.queue.lock();
        assert!((1000..=MAX_BYTES_PER_USER / 1024).contains(&queue.lines.len()));
        assert_eq!(queue.shares["default"].lost_lines, 10_000 - queue.lines.len() as u64);
    }
}
