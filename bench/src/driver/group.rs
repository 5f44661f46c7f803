//! Decides which commands a group of connections sends next, and verifies their answers.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::stats::Stats;
use crate::requests::Requests;
use crate::workload::SendPattern;

/// Connections that share one set of requests.
pub struct ConnectionGroup<'a> {
    pub requests: &'a Requests,
    pub pattern: SendPattern,
    pub stats: Stats,
    repeats: bool,
    sent: usize,
    pub(super) stopping: bool,
}

impl<'a> ConnectionGroup<'a> {
    /// Sends the requests once.
    pub fn once(requests: &'a Requests, pattern: SendPattern) -> Self {
        Self { requests, pattern, stats: Stats::new(), repeats: false, sent: 0, stopping: false }
    }

    /// Sends the requests in a loop.
    pub fn repeating(requests: &'a Requests, pattern: SendPattern) -> Self {
        Self { repeats: true, ..Self::once(requests, pattern) }
    }

    /// Whether a connection with `in_flight` unanswered commands may send more, now or when the
    /// next interval is over.
    pub fn has_room(&self, in_flight: usize) -> bool {
        let has_commands = self.repeats || self.sent < self.requests.command_count;
        has_commands
            && !self.stopping
            && in_flight + self.burst_commands() <= self.pattern.in_flight
    }

    /// The next commands to send, if they are due.
    pub fn take(&mut self, elapsed: Duration) -> Option<Range<usize>> {
        if self
            .pattern
            .interval
            .is_some_and(|interval| elapsed < interval.mul_f64(self.sent as f64))
        {
            return None;
        }
        let first = self.sent % self.requests.command_count;
        let commands = first..(first + self.burst_commands()).min(self.requests.command_count);
        self.sent += commands.len();
        Some(commands)
    }

    /// Counts the answers to the keys from `first_key` on, and fails on a wrong No.
    pub fn verify_answers(&mut self, first_key: usize, answers: &[bool]) -> Result<()> {
        self.stats.verify(self.requests.added.get(first_key..).unwrap_or_default(), answers)
    }

    /// Half the window at a time, so that the server has work while its replies are being read.
    /// With smaller bursts, this side's system calls would be the limit.
    fn burst_commands(&self) -> usize {
        if self.pattern.interval.is_some() { 1 } else { self.pattern.in_flight.div_ceil(2) }
    }

    pub(super) fn is_answered(&self) -> bool {
        self.stats.keys == (self.sent * self.requests.keys_per_command) as u64
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.repeats && self.sent == self.requests.command_count && self.is_answered()
    }
}
