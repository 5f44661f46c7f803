//! The event loop that plays scripts to a server and times the replies.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};

use super::connection::Connection;
use super::control::PATIENCE;
use super::interrupt;
use super::script::Script;
use super::target::Target;

/// How long to poll before sleeping. Waking up would add the client's delay to the server's.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_millis(100);

/// How commands are sent.
#[derive(Clone, Copy)]
pub struct Flow {
    pub keys_per_command: usize,
    pub connections: usize,
    /// The most unanswered commands on a connection.
    pub in_flight: usize,
    /// The time between commands, if they keep to a timetable instead of following replies.
    pub pace: Option<Duration>,
}

/// What came of playing one script.
pub struct Tally {
    pub keys: u64,
    pub elapsed: Duration,
    pub latency_ns: Histogram<u64>,
    pub absent_keys: u64,
    pub false_positives: u64,
}

/// One script, shared by some connections.
pub struct Lane<'a> {
    pub script: &'a Script,
    pub flow: Flow,
    pub tally: Tally,
    repeats: bool,
    sent: usize,
    stopping: bool,
}

/// Plays the lanes side by side until `stop` says so, given the time elapsed, or until one that
/// does not repeat is finished. Then waits for the replies that are owed.
pub fn drive(target: &Target, lanes: &mut [Lane], stop: impl Fn(Duration) -> bool) -> Result<()> {
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for (index, lane) in lanes.iter().enumerate() {
        for _ in 0..lane.flow.connections {
            let token = Token(connections.len());
            connections.push((index, Connection::open(target, lane.flow, poll.registry(), token)?));
        }
    }

    let mut events = Events::with_capacity(1024);
    let mut ready: Vec<usize> = (0..connections.len()).collect();
    let start = Instant::now();
    loop {
        ready.sort_unstable();
        ready.dedup();
        for token in std::mem::take(&mut ready) {
            let (lane, connection) = &mut connections[token];
            if connection.advance(&mut lanes[*lane], start)? {
                ready.push(token);
            }
        }

        let elapsed = start.elapsed();
        if stop(elapsed) || lanes.iter().any(Lane::is_finished) {
            lanes.iter_mut().for_each(|lane| lane.stopping = true);
            if lanes.iter().all(Lane::is_answered) {
                return Ok(());
            }
        }
        interrupt::check()?;
        let silence =
            elapsed - lanes.iter().map(|lane| lane.tally.elapsed).max().unwrap_or(elapsed);
        ensure!(silence < PATIENCE, "the server stopped answering");

        let may_sleep = ready.is_empty() && silence > SPIN;
        match poll.poll(&mut events, Some(if may_sleep { NAP } else { Duration::ZERO })) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            connections[event.token().0].1.notice(event);
            ready.push(event.token().0);
        }
    }
}

impl<'a> Lane<'a> {
    /// Plays the script once.
    pub fn once(script: &'a Script, flow: Flow) -> Self {
        Self { script, flow, tally: Tally::new(), repeats: false, sent: 0, stopping: false }
    }

    /// Plays the script again and again.
    pub fn repeating(script: &'a Script, flow: Flow) -> Self {
        Self { repeats: true, ..Self::once(script, flow) }
    }

    /// Whether a connection with `in_flight` unanswered commands may send more, now or when the
    /// timetable says so.
    pub fn has_room(&self, in_flight: usize) -> bool {
        let has_commands = self.repeats || self.sent < self.script.command_count;
        has_commands && !self.stopping && in_flight + self.burst_commands() <= self.flow.in_flight
    }

    /// The next commands to send, if they are due.
    pub fn take(&mut self, elapsed: Duration) -> Option<Range<usize>> {
        if self.flow.pace.is_some_and(|pace| elapsed < pace.mul_f64(self.sent as f64)) {
            return None;
        }
        let first = self.sent % self.script.command_count;
        let commands = first..(first + self.burst_commands()).min(self.script.command_count);
        self.sent += commands.len();
        Some(commands)
    }

    /// Counts the answers to the script's keys from `first_key` on.
    pub fn judge(&mut self, first_key: usize, answers: &[bool]) -> Result<()> {
        self.tally.keys += answers.len() as u64;
        let added = self.script.added.get(first_key..).unwrap_or_default();
        let (mut denied, mut absent, mut false_positives) = (false, 0_u32, 0_u32);
        for (&added, &yes) in added.iter().zip(answers) {
            denied |= added & !yes;
            absent += u32::from(!added);
            false_positives += u32::from(!added & yes);
        }
        self.tally.absent_keys += u64::from(absent);
        self.tally.false_positives += u64::from(false_positives);
        ensure!(!denied, "wrong No: the server denied a key that it had acknowledged");
        Ok(())
    }

    /// Half the window at a time, so that the server has work while its replies are being read.
    /// With smaller bursts, this side's system calls would be the limit.
    fn burst_commands(&self) -> usize {
        if self.flow.pace.is_some() { 1 } else { self.flow.in_flight.div_ceil(2) }
    }

    fn is_answered(&self) -> bool {
        self.tally.keys == (self.sent * self.script.keys_per_command) as u64
    }

    fn is_finished(&self) -> bool {
        !self.repeats && self.sent == self.script.command_count && self.is_answered()
    }
}

impl Tally {
    pub fn new() -> Self {
        let latency_ns = Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid");
        Self { keys: 0, elapsed: Duration::ZERO, latency_ns, absent_keys: 0, false_positives: 0 }
    }

    /// The tally of `count` things done in `elapsed`, with no latencies.
    pub fn of(count: u64, elapsed: Duration) -> Self {
        Self { keys: count, elapsed, ..Self::new() }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.keys += other.keys;
        self.elapsed += other.elapsed;
        self.latency_ns += &other.latency_ns;
        self.absent_keys += other.absent_keys;
        self.false_positives += other.false_positives;
    }
}
