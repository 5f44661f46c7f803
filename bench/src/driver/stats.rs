//! The counts and latencies of one round.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

/// What was measured while one set of requests was sent.
pub struct Stats {
    pub keys: u64,
    pub elapsed: Duration,
    pub latency_ns: Histogram<u64>,
    pub absent_keys: u64,
    pub false_positives: u64,
}

impl Stats {
    pub fn new() -> Self {
        let latency_ns = Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid");
        Self { keys: 0, elapsed: Duration::ZERO, latency_ns, absent_keys: 0, false_positives: 0 }
    }

    /// The stats of `count` operations done in `elapsed`, with no latencies.
    pub fn of(count: u64, elapsed: Duration) -> Self {
        Self { keys: count, elapsed, ..Self::new() }
    }

    /// Counts answers, and fails on a No for a key that was `added`.
    pub fn verify(&mut self, added: &[bool], answers: &[bool]) -> Result<()> {
        self.keys += answers.len() as u64;
        let (mut denied, mut absent, mut false_positives) = (false, 0_u32, 0_u32);
        for (&added, &yes) in added.iter().zip(answers) {
            denied |= added & !yes;
            absent += u32::from(!added);
            false_positives += u32::from(!added & yes);
        }
        self.absent_keys += u64::from(absent);
        self.false_positives += u64::from(false_positives);
        ensure!(!denied, "wrong No: the server denied a key that it had acknowledged");
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) {
        self.keys += other.keys;
        self.elapsed += other.elapsed;
        self.latency_ns += &other.latency_ns;
        self.absent_keys += other.absent_keys;
        self.false_positives += other.false_positives;
    }
}
