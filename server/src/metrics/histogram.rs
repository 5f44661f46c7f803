//! Durations in buckets. The library's histogram takes a lock and cannot be summed over shards.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// Each bucket's upper bound in seconds. The library writes the last as `+Inf`.
const BOUNDS: [f64; 16] = [
    1e-6,
    3e-6,
    1e-5,
    3e-5,
    1e-4,
    3e-4,
    1e-3,
    3e-3,
    0.01,
    0.03,
    0.1,
    0.3,
    1.0,
    3.0,
    10.0,
    f64::MAX,
];

#[derive(Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len()],
    total_ns: AtomicU64,
}

/// The sum of some histograms.
#[derive(Debug)]
pub struct Distribution {
    buckets: [(f64, u64); BOUNDS.len()],
    total_seconds: f64,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.counts[BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        self.total_ns.fetch_add(duration.as_nanos() as u64, Relaxed);
    }
}

impl Distribution {
    pub fn of<'a>(histograms: impl IntoIterator<Item = &'a Histogram>) -> Self {
        let mut sum = Self { buckets: BOUNDS.map(|bound| (bound, 0)), total_seconds: 0.0 };
        for histogram in histograms {
            for ((_, total), count) in sum.buckets.iter_mut().zip(&histogram.counts) {
                *total += count.load(Relaxed);
            }
            sum.total_seconds += histogram.total_ns.load(Relaxed) as f64 / 1e9;
        }
        sum
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }
}

impl EncodeMetric for Distribution {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_histogram::<NoLabelSet>(
            self.total_seconds,
            self.count(),
            &self.buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_counts_in_the_first_bucket_that_holds_it() {
        let shards = [Histogram::default(), Histogram::default()];
        shards[0].observe(Duration::from_millis(1));
        shards[1].observe(Duration::from_micros(301));
        shards[1].observe(Duration::from_secs(11));
        let sum = Distribution::of(&shards);
        let used: Vec<_> = sum.buckets.into_iter().filter(|(_, count)| *count > 0).collect();
        assert_eq!(used, [(1e-3, 2), (f64::MAX, 1)]);
        assert!((sum.total_seconds - 11.001_301).abs() < 1e-9);
    }
}
