//! How much the log lets writers queue: about what the disk can sync in a short time.
//!
//! With a fixed limit, a bulk load on a slow disk would keep every write waiting for many seconds.
//! Clients would take that for a dead server, and send their writes again.

use std::time::Duration;

/// The time that a sync should spend on its bytes, beyond what an empty one takes.
const TARGET: Duration = Duration::from_millis(300);
const MIN_BYTES: u64 = 256 << 10;
pub const MAX_BYTES: u64 = 32 << 20;
/// A sync of less than this shows the disk's latency, and nothing of its throughput.
const SMALL_BYTES: u64 = 16 << 10;
/// A sync is tried with twice the bytes only if twice its time would meet a write's deadline.
const MAX_TRIAL: Duration = Duration::from_millis(900);
/// One quick sync may be luck, so it raises the limit by at most this factor.
const MAX_GROWTH: u64 = 4;

pub struct FlowControl {
    limit_bytes: u64,
    max_bytes: u64,
    /// What a sync takes however little it writes.
    latency: Duration,
    /// What the smallest queue took, while twice that much is being tried.
    trial: Option<Duration>,
}

impl FlowControl {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            limit_bytes: MIN_BYTES.min(max_bytes),
            max_bytes,
            latency: Duration::ZERO,
            trial: None,
        }
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    /// Learns from the time that it took to write and sync `bytes`.
    pub fn observe(&mut self, bytes: u64, took: Duration) {
        let trial = self.trial.take();
        // Even the smallest queue is slow. Only a larger one shows whether that is latency.
        if self.limit_bytes == MIN_BYTES && took > self.latency + TARGET && took < MAX_TRIAL {
            (self.trial, self.limit_bytes) = (Some(took), self.max_bytes.min(2 * MIN_BYTES));
            return;
        }
        if let Some(took_for_half) = trial.filter(|_| bytes >= self.limit_bytes) {
            self.latency = (2 * took_for_half).saturating_sub(took);
        }
        self.latency = if bytes < SMALL_BYTES { took } else { self.latency.min(took) };
        let transfer = took - self.latency;
        // A quick sync of little says nothing about a full queue.
        if bytes >= self.limit_bytes / MAX_GROWTH || transfer > TARGET {
            let fitting_bytes = (bytes as f64 * TARGET.div_duration_f64(transfer)) as u64;
            self.limit_bytes =
                fitting_bytes.clamp(MIN_BYTES, MIN_BYTES.max(self.limit_bytes * MAX_GROWTH));
            self.limit_bytes = self.limit_bytes.min(self.max_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of each sync of a full queue, after one small sync.
    fn bulk_load(flow: &mut FlowControl, latency_ms: u64, bytes_per_second: f64) -> Vec<Duration> {
        let latency = Duration::from_millis(latency_ms);
        flow.observe(100, latency);
        let sync = |_| {
            let bytes = flow.limit_bytes();
            let took = latency + Duration::from_secs_f64(bytes as f64 / bytes_per_second);
            flow.observe(bytes, took);
            took
        };
        (0..10).map(sync).collect()
    }

    #[test]
    fn a_disk_with_little_throughput_gets_short_syncs() {
        for bytes_per_second in [1e6, 5e6, 40e6] {
            let times = bulk_load(&mut FlowControl::new(MAX_BYTES), 5, bytes_per_second);
            assert!(times.iter().all(|took| *took < TARGET * 11 / 10), "{times:?}");
            assert!(times[9] > TARGET * 9 / 10, "{times:?}");
        }
    }

    #[test]
    fn a_disk_that_is_only_slow_to_answer_gets_the_whole_queue() {
        for latency_ms in [0, 500] {
            let mut flow = FlowControl::new(MAX_BYTES);
            bulk_load(&mut flow, latency_ms, 1e9);
            assert_eq!(flow.limit_bytes(), MAX_BYTES);
        }
    }

    #[test]
    fn a_bulk_load_learns_of_a_latency_that_no_small_sync_has_shown() {
        let (mut flow, latency) = (FlowControl::new(MAX_BYTES), Duration::from_millis(700));
        (0..4).for_each(|_| flow.observe(flow.limit_bytes(), latency));
        assert_eq!(flow.limit_bytes(), MAX_BYTES);

        for bytes_per_second in [0.3e6, 0.4e6, 0.6e6, 0.8e6] {
            let times = bulk_load(&mut FlowControl::new(MAX_BYTES), 0, bytes_per_second);
            assert!(times.iter().all(|took| *took < 2 * MAX_TRIAL), "{times:?}");
        }
    }

    #[test]
    fn the_limit_follows_a_disk_that_slows_down_and_recovers() {
        let mut flow = FlowControl::new(MAX_BYTES);
        bulk_load(&mut flow, 0, 1e9);
        assert!(bulk_load(&mut flow, 0, 2e6)[1] < TARGET * 11 / 10);
        bulk_load(&mut flow, 0, 1e9);
        assert_eq!(flow.limit_bytes(), MAX_BYTES);
    }
}
