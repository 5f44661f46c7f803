//! A count that many threads raise without sharing a cache line.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Threads beyond this many share stripes, which costs speed and loses nothing.
const STRIPES: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Counter([Stripe; STRIPES]);

/// Aligned so that no two share a pair of lines that is fetched together.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Stripe(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed));
        self.0[INDEX.with(|index| *index) % STRIPES].0.fetch_add(count, Relaxed);
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Relaxed)).sum()
    }
}
