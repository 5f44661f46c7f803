//! What the store does by itself: expiry, paging out idle filters, and periodic checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::entry::Body;
use super::{Entry, Store};
use crate::clock::millis;

const TICK: Duration = Duration::from_millis(100);
/// A sweep visits every filter, so with many of them it runs less often: at most this share of
/// the time.
const SWEEP_SHARE: u32 = 100;
/// A log smaller than this replays too quickly to be worth a snapshot before its time.
const MIN_OUTGROWN_LOG_BYTES: u64 = 256 << 20;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The store's background work. Sweeping and checkpointing each need a thread, so that a long
/// snapshot does not hold up expiry.
pub struct Upkeep {
    store: Arc<Store>,
    /// Zero means never, for both.
    snapshot_interval: Duration,
    cold_interval: Duration,
    /// The size of the filters that a checkpoint would write, as of the last sweep.
    changed_bytes: Mutex<u64>,
    checkpoint_requested: AtomicBool,
    stopping: Mutex<bool>,
    wake: Condvar,
}

impl Upkeep {
    pub fn new(store: Arc<Store>, snapshot_interval: Duration, cold_interval: Duration) -> Self {
        Self {
            // The first one trims what the last run left in the log.
            checkpoint_requested: AtomicBool::new(store.needs_checkpoint()),
            store,
            snapshot_interval,
            cold_interval,
            changed_bytes: Mutex::new(0),
            stopping: Mutex::new(false),
            wake: Condvar::new(),
        }
    }

    pub fn request_checkpoint(&self) {
        self.checkpoint_requested.store(true, Ordering::Relaxed);
    }

    pub fn stop(&self) {
        *self.stopping.lock() = true;
        self.wake.notify_all();
    }

    pub fn run_sweeps(&self) {
        let mut due = Instant::now();
        while self.tick() {
            self.store.coarse_now_ms.store(self.store.clock.now_ms(), Ordering::Relaxed);
            self.store.log_clock_step();
            self.store.free_dropped();
            self.store.end_idle_transfers();
            self.store.end_idle_loads();
            if Instant::now() >= due {
                let started = Instant::now();
                let cold = self.sweep();
                due = started + started.elapsed().min(TICK) * SWEEP_SHARE;
                // A failure shows in `info`, and the filters stay for the next sweep.
                if self.store.page_out(&cold).is_err() {
                    due = due.max(Instant::now() + RETRY_INTERVAL);
                }
            }
            self.store.remove_dropped();
        }
    }

    pub fn run_checkpoints(&self) {
        self.look_for_damage();
        let mut last = Instant::now();
        while self.tick() {
            let status = self.store.checkpoint_status();
            let replaced_bytes = *self.changed_bytes.lock() + status.catalogue_bytes;
            let due = if status.last_failed {
                last.elapsed() >= RETRY_INTERVAL
            } else {
                !self.snapshot_interval.is_zero() && last.elapsed() >= self.snapshot_interval
                    || self.store.log_bytes() > replaced_bytes.max(MIN_OUTGROWN_LOG_BYTES)
            };
            if self.checkpoint_requested.swap(false, Ordering::Relaxed) || due {
                // A failure is logged, and shows in the status.
                let _ = self.store.checkpoint();
                last = Instant::now();
            }
        }
    }

    /// Drops expired filters and frees aged-out keys. Returns the filters that have gone cold.
    pub fn sweep(&self) -> Vec<Arc<Entry>> {
        let store = &self.store;
        let now_ms = store.clock.now_ms();
        let idle_limit_ms = Some(millis(self.cold_interval)).filter(|ms| *ms > 0);
        let (mut cold, mut changed_bytes) = (Vec::new(), 0);
        for entry in store.registry.entries() {
            if entry.filter_time_ms(&store.clock) > 0
                && let Body::Loaded(filter) = &mut entry.state.write().body
            {
                filter.release_expired(now_ms);
            }
            let state = entry.state.read();
            let expired = state.has_expired(&store.clock).then(|| state.listing.name.clone());
            let idle_ms = now_ms.saturating_sub(entry.used_at_ms());
            if state.needs_snapshot() {
                changed_bytes += state.summary(now_ms).bytes;
            }
            let loaded = matches!(state.body, Body::Loaded(_));
            drop(state);
            if let Some(name) = expired {
                // Callers already find it gone, so a claim or a failed log can delay this.
                let _ = store.claim(&[&name]).map(|mut claim| claim.drop_if_expired(&name));
            } else if loaded
                && entry.is_durable()
                && !entry.is_pinned()
                && idle_limit_ms.is_some_and(|limit_ms| idle_ms > limit_ms)
            {
                cold.push(entry);
            }
        }
        *self.changed_bytes.lock() = changed_bytes;
        cold
    }

    /// Reports missing and cut files soon after start-up, not when they are first needed.
    fn look_for_damage(&self) {
        for entry in self.store.registry.entries() {
            if *self.stopping.lock() {
                return;
            }
            // A file that cannot be read now is tried again by whoever needs it.
            let _ = self.store.glance_at_file(&entry);
        }
    }

    /// Sleeps for a tick. Returns false when it is time to stop.
    fn tick(&self) -> bool {
        let mut stopping = self.stopping.lock();
        self.wake.wait_while_for(&mut stopping, |stopping| !*stopping, TICK);
        !*stopping
    }
}
