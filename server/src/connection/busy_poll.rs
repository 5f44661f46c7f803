//! Polling for a caller's next request, or for the sync of its write, instead of sleeping.
//!
//! Waking a core takes about a third of a round trip on one machine. So a thread that serves only
//! one caller, who answers at once, stays awake for a moment. It does not yield to the runtime
//! meanwhile, which would pass the connection back and forth between threads.

use std::cell::Cell;
use std::task::Poll;
use std::time::{Duration, Instant};

use maybed_engine::{Journal, Ticket};

use super::sync_poll::{self, SyncPoll};

/// How long a request is polled for. A caller across a network takes longer.
const WINDOW: Duration = Duration::from_micros(50);
/// The turns in a row after which a connection is polled. Polling in vain starts the count again, so a slow caller
/// costs under a microsecond a turn.
const MIN_STREAK_TURNS: u32 = 64;
/// The same for its syncs, for which polling pays however slow the caller is.
const MIN_SYNC_STREAK_TURNS: u32 = 4;
/// A polling thread sees no other socket, so it begins no poll for a request after this long.
const MAX_POLLING_TIME: Duration = Duration::from_micros(250);

thread_local! {
    static STREAK: Cell<Streak> = Cell::default();
}

/// A thread's latest turns, all of one connection.
#[derive(Clone, Copy, Default)]
struct Streak {
    connection_id: u64,
    turns: u32,
    polling_since: Option<Instant>,
}

/// Notes that this thread is executing a connection's requests.
pub fn note_turn(connection_id: u64) {
    STREAK.set(STREAK.get().extended_by(connection_id));
}

/// Notes that the runtime has just looked at this thread's other sockets.
pub fn note_yield() {
    STREAK.set(Streak { polling_since: None, ..STREAK.get() });
}

/// A value that changes with every turn on this thread.
pub fn latest_turn() -> (u64, u32) {
    let streak = STREAK.get();
    (streak.connection_id, streak.turns)
}

/// Whether no other connection has had a turn on this thread between this one's last two.
pub fn is_alone(connection_id: u64) -> bool {
    let streak = STREAK.get();
    streak.connection_id == connection_id && streak.turns > 1
}

/// Calls `read` again and again, if the connection has had enough turns in a row, until it is ready or the
/// window has passed.
pub fn poll<T>(connection_id: u64, read: impl FnMut() -> Poll<T>) -> Poll<T> {
    let mut streak = STREAK.get();
    let outcome = streak.poll(connection_id, Instant::now, read);
    STREAK.set(streak);
    outcome
}

/// Yields the core and calls `read`, until that is ready or `ticket` is reached, if the last sync was quick.
pub fn poll_during_sync<T>(
    connection_id: u64,
    journal: &dyn Journal,
    ticket: Ticket,
    mut read: impl FnMut() -> Poll<T>,
) -> Poll<T> {
    let Some(last_sync) = journal.commit_time() else { return Poll::Pending };
    let (mut streak, mut outcome, mut suspension) = (STREAK.get(), Poll::Pending, None);
    streak.poll_sync(connection_id, last_sync, Instant::now, || {
        journal.has_reached(ticket) || {
            suspension.get_or_insert_with(|| journal.preemption()?.suspend());
            outcome = read();
            outcome.is_ready()
        }
    });
    STREAK.set(streak);
    outcome
}

impl Streak {
    fn extended_by(self, connection_id: u64) -> Self {
        if connection_id == self.connection_id {
            Self { turns: self.turns.saturating_add(1), ..self }
        } else {
            Self { connection_id, turns: 1, polling_since: None }
        }
    }

    fn poll<T>(
        &mut self,
        connection_id: u64,
        now: impl Fn() -> Instant,
        mut read: impl FnMut() -> Poll<T>,
    ) -> Poll<T> {
        let Some(start) = self.begin(connection_id, MIN_STREAK_TURNS, &now, MAX_POLLING_TIME)
        else {
            return Poll::Pending;
        };
        while now() - start < WINDOW {
            if let ready @ Poll::Ready(_) = read() {
                return ready;
            }
        }
        *self = Self::default();
        Poll::Pending
    }

    /// One slow sync says nothing of the caller, so polling in vain does not end the streak.
    fn poll_sync(
        &mut self,
        connection_id: u64,
        last_sync: Duration,
        now: impl Fn() -> Instant,
        mut is_over: impl FnMut() -> bool,
    ) {
        // The wait for a request is the cheaper one to sleep in, so that is given up first.
        let most = MAX_POLLING_TIME + sync_poll::WINDOW;
        if let Some(poll) = SyncPoll::begin(last_sync, &now)
            && self.begin(connection_id, MIN_SYNC_STREAK_TURNS, &now, most).is_some()
        {
            while poll.goes_on(&mut is_over) {}
        }
    }

    /// The time, if the connection has earned a poll and the thread has polled for less than `most`.
    fn begin(
        &mut self,
        connection_id: u64,
        min_turns: u32,
        now: impl Fn() -> Instant,
        most: Duration,
    ) -> Option<Instant> {
        if connection_id != self.connection_id || self.turns < min_turns {
            return None;
        }
        let start = now();
        if start - *self.polling_since.get_or_insert(start) >= most {
            self.polling_since = None;
            return None;
        }
        Some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a thread did, in microseconds of a made-up clock on which a read takes one.
    #[derive(Debug, Default, PartialEq)]
    struct Tally {
        caught: u32,
        polled_us: u32,
        longest_awake_us: u32,
    }

    /// Gives a turn to each of `callers`, whose next request comes `gap_us` after its reply.
    fn serve(callers: impl Iterator<Item = u64>, gap_us: u32) -> Tally {
        let (epoch, clock_us) = (Instant::now(), Cell::new(0));
        let now = || epoch + Duration::from_micros(u64::from(clock_us.get()));
        let (mut streak, mut tally, mut woke_us) = (Streak::default(), Tally::default(), 0);
        for caller in callers {
            streak = streak.extended_by(caller);
            let replied_us = clock_us.get();
            let read = || {
                clock_us.update(|us| us + 1);
                if clock_us.get() < replied_us + gap_us { Poll::Pending } else { Poll::Ready(()) }
            };
            let caught = streak.poll(caller, now, read).is_ready();
            tally.caught += u32::from(caught);
            tally.polled_us += clock_us.get() - replied_us;
            tally.longest_awake_us = tally.longest_awake_us.max(clock_us.get() - woke_us);
            if !caught {
                woke_us = replied_us + gap_us;
                clock_us.set(woke_us);
            }
        }
        tally
    }

    #[test]
    fn a_quick_lone_caller_is_polled_for_in_short_stretches() {
        let tally = serve(std::iter::repeat_n(7, 10_000), 10);
        assert!(tally.caught > 9_500 && tally.longest_awake_us <= 300, "{tally:?}");
    }

    #[test]
    fn a_slow_caller_costs_under_a_microsecond_a_turn() {
        let tally = serve(std::iter::repeat_n(7, 10_000), 200);
        assert!(tally.caught == 0 && tally.polled_us < 10_000, "{tally:?}");
    }

    #[test]
    fn a_thread_with_other_callers_never_polls() {
        let callers = (0..10_000).map(|turn| if turn % 50 == 0 { 8 } else { 7 });
        assert_eq!(serve(callers, 10), Tally::default());
    }

    /// Has a caller always wait for a sync, with another write behind it. A poll takes `step_us`.
    fn serve_writes(sync_us: u32, step_us: u32) -> Tally {
        let (epoch, clock_us) = (Instant::now(), Cell::new(0));
        let now = || epoch + Duration::from_micros(u64::from(clock_us.get()));
        let (mut streak, mut tally, mut woke_us) = (Streak::default(), Tally::default(), 0);
        for _ in 0..10_000 {
            streak = streak.extended_by(7);
            let (began_us, mut caught) = (clock_us.get(), false);
            streak.poll_sync(7, Duration::from_micros(sync_us.into()), now, || {
                clock_us.update(|us| us + step_us);
                caught = clock_us.get() >= began_us + sync_us;
                caught
            });
            tally.caught += u32::from(caught);
            tally.polled_us += clock_us.get() - began_us;
            tally.longest_awake_us = tally.longest_awake_us.max(clock_us.get() - woke_us);
            if !caught {
                woke_us = began_us + sync_us;
                clock_us.set(woke_us);
            }
        }
        tally
    }

    #[test]
    fn only_a_quick_disk_is_polled_for_and_in_short_stretches() {
        let tally = serve_writes(100, 1);
        assert!(tally.caught > 8_000 && tally.longest_awake_us <= 650, "{tally:?}");
        assert_eq!(serve_writes(201, 1), Tally::default());
    }

    #[test]
    fn a_thread_that_loses_its_core_by_yielding_seldom_yields() {
        let tally = serve_writes(100, 4_000);
        assert!(tally.caught > 0 && tally.polled_us < 10_000 * 100 / 40, "{tally:?}");
    }

    #[test]
    fn one_pause_of_the_machine_does_not_end_polling() {
        let (start, clock_us) = (Instant::now(), Cell::new(0));
        let now = || start + Duration::from_micros(clock_us.get());
        for (pause_us, gap_us, polls_on) in
            [(2000, 300_000, true), (2000, 100_000, true), (2000, 100, false)]
        {
            let poll = SyncPoll::begin(Duration::ZERO, now).unwrap();
            poll.goes_on(|| clock_us.replace(clock_us.get() + pause_us) > 0);
            clock_us.update(|us| us + gap_us);
            assert_eq!(SyncPoll::begin(Duration::ZERO, now).is_some(), polls_on);
        }
    }

    #[test]
    fn one_callers_streak_earns_nothing_for_another() {
        let mut streak = (0..100).fold(Streak::default(), |streak, _| streak.extended_by(7));
        let now = Instant::now();
        assert!(streak.poll(8, || now, || Poll::Ready(())).is_pending());
        assert!(streak.poll(7, || now, || Poll::Ready(())).is_ready());
    }
}
