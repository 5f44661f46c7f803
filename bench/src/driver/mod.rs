//! The event loop that sends encoded requests to a server and times the replies.

mod connection;
mod control;
mod group;
mod socket;
mod stats;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token};

use self::connection::Connection;
pub use self::control::{ControlConnection, MAX_COMMANDS, REPLY_TIMEOUT};
pub use self::group::ConnectionGroup;
pub use self::stats::Stats;
use crate::protocol::Target;
use crate::system::interrupt;

/// How long to poll before sleeping. Waking up would add the client's delay to the server's.
const SPIN_TIME: Duration = Duration::from_millis(2);
const SLEEP_TIME: Duration = Duration::from_millis(100);

/// Runs the groups side by side until `stop` returns true for the time elapsed, or until a group
/// that does not repeat is finished. Then waits for the outstanding replies.
pub fn drive(
    target: &Target,
    groups: &mut [ConnectionGroup],
    stop: impl Fn(Duration) -> bool,
) -> Result<()> {
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        for _ in 0..group.pattern.connections {
            let token = Token(connections.len());
            connections
                .push((index, Connection::open(target, group.pattern, poll.registry(), token)?));
        }
    }

    let mut events = Events::with_capacity(1024);
    let mut ready: Vec<usize> = (0..connections.len()).collect();
    let start = Instant::now();
    loop {
        ready.sort_unstable();
        ready.dedup();
        for token in std::mem::take(&mut ready) {
            let (group, connection) = &mut connections[token];
            if connection.advance(&mut groups[*group], start)? {
                ready.push(token);
            }
        }

        let elapsed = start.elapsed();
        if stop(elapsed) || groups.iter().any(ConnectionGroup::is_finished) {
            groups.iter_mut().for_each(|group| group.stopping = true);
            if groups.iter().all(ConnectionGroup::is_answered) {
                return Ok(());
            }
        }
        interrupt::check()?;
        let idle_time =
            elapsed - groups.iter().map(|group| group.stats.elapsed).max().unwrap_or(elapsed);
        ensure!(idle_time < REPLY_TIMEOUT, "the server stopped answering");

        let may_sleep = ready.is_empty() && idle_time > SPIN_TIME;
        match poll.poll(&mut events, Some(if may_sleep { SLEEP_TIME } else { Duration::ZERO })) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            connections[event.token().0].1.on_event(event);
            ready.push(event.token().0);
        }
    }
}
