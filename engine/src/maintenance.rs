//! What the engine does by itself: expiry, paging out idle filters, and periodic checkpoints.
//!
//! It takes two threads. The sweeper never waits for the disk, so that a long snapshot holds up
//! neither expiry nor the clock. It hands all such work to the other thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use maybed_filter::Filter;
use parking_lot::{Condvar, Mutex};

use crate::clock::millis;
use crate::engine::{Engine, EngineSlot};
use crate::journal::Outage;
use crate::keys;
use crate::namespace::{Entry, Role};
use crate::paging::prefault;

const TICK: Duration = Duration::from_millis(100);
/// A sweep visits every filter, so with many of them it runs less often: at most this share of
/// the time.
const SWEEP_SHARE: u32 = 100;
/// A log smaller than this replays too quickly to be worth a checkpoint before its time.
const MIN_OUTGROWN_LOG_BYTES: u64 = 256 << 20;
/// Filters that nobody has asked this node for leave this share of the budget free.
const SPARE_SHARE: u64 = 8;
/// How long the sweeper may spend on zeroing new layers at each tick.
const PREFAULT_TIME: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// An engine's background work.
pub struct Maintenance {
    engine: EngineSlot,
    /// Zero means never, for both.
    snapshot_interval: Duration,
    cold_interval: Duration,
    last_sweep: Mutex<Sweep>,
    checkpoint_requested: AtomicBool,
    stopping: Mutex<bool>,
    wake: Condvar,
}

/// What a sweep found.
#[derive(Default)]
struct Sweep {
    /// The filters that have been idle for the cold interval.
    cold: Vec<Arc<Entry>>,
    /// On a follower, the paged-out filters that the leader is writing to.
    written: Vec<Arc<Entry>>,
    /// The filters that have been written to without waiting for all their memory.
    unfaulted: Vec<Arc<Entry>>,
    /// The size of the filters that a checkpoint would write, and of the largest of them.
    changed_bytes: u64,
    largest_changed_bytes: u64,
}

impl Maintenance {
    /// Nothing happens until its two threads run.
    pub fn new(engine: EngineSlot, snapshot_interval: Duration, cold_interval: Duration) -> Self {
        Self {
            // The first one trims what the last run left in the log.
            checkpoint_requested: AtomicBool::new(engine.get().checkpoints.is_needed()),
            engine,
            snapshot_interval,
            cold_interval,
            last_sweep: Mutex::default(),
            stopping: Mutex::new(false),
            wake: Condvar::new(),
        }
    }

    /// Asks for a checkpoint, and does not wait for it.
    pub fn request_checkpoint(&self) {
        self.checkpoint_requested.store(true, Relaxed);
    }

    /// Makes both threads return, and keeps this and later checkpoints short.
    pub fn stop(&self) {
        self.engine.get().checkpoints.begin_stop();
        *self.stopping.lock() = true;
        self.wake.notify_all();
    }

    /// The sweeper's thread. It calls `on_tick` ten times a second.
    pub fn run_sweeps(&self, on_tick: impl Fn()) {
        let mut due = Instant::now();
        while self.tick() {
            let engine = self.engine.get();
            engine.namespace.update_coarse_time();
            engine.namespace.log_clock_step();
            engine.pager.free_dropped();
            engine.transfers.end_idle_exports();
            engine.mirrors.sweep();
            on_tick();
            if Instant::now() >= due {
                let started = Instant::now();
                self.sweep();
                due = started + started.elapsed().min(TICK) * SWEEP_SHARE;
            }
            self.prefault_written();
        }
    }

    /// The thread that does the disk work.
    pub fn run_checkpoints(&self) {
        self.look_for_damage();
        let (mut last_checkpoint, mut paging_resumes) = (Instant::now(), Instant::now());
        let mut quotas_due = Instant::now();
        while self.tick() {
            let engine = self.engine.get();
            if Instant::now() >= quotas_due && !engine.pager.enforce_quotas() {
                quotas_due = Instant::now() + RETRY_INTERVAL;
            }
            engine.checkpoints.remove_dropped();
            engine.transfers.end_idle_imports();
            if self.checkpoint_requested.swap(false, Relaxed) || self.is_due(last_checkpoint) {
                // A failure is logged, and shows in the status.
                let _ = engine.checkpoints.write();
                last_checkpoint = Instant::now();
            }
            self.page_in_written();
            // A failure shows in `info`, and the filters are found cold again.
            let cold = std::mem::take(&mut self.last_sweep.lock().cold);
            if Instant::now() >= paging_resumes && engine.pager.page_out(&cold).is_err() {
                paging_resumes = Instant::now() + RETRY_INTERVAL;
            }
        }
    }

    /// Drops expired filters, frees aged-out keys, and notes the work for the other thread.
    pub(crate) fn sweep(&self) {
        let namespace = &self.engine.get().namespace;
        let (now_ms, is_leader) = (namespace.clock.now_ms(), namespace.role() == Role::Leader);
        let idle_limit_ms = Some(millis(self.cold_interval)).filter(|ms| *ms > 0);
        let mut sweep = Sweep::default();
        for entry in namespace.registry.entries() {
            // A filter on its way here changes only as its source says.
            let may_change = is_leader
                && namespace.ownership().is_none_or(|ownership| {
                    ownership.served.contains_name(&entry.state.read().logged.attributes.name)
                });
            if may_change && entry.window_ms().is_some() {
                keys::release_expired(namespace, &entry);
            }
            let state = entry.state.read();
            let expired =
                namespace.has_expired(&state).then(|| state.logged.attributes.name.clone());
            if state.needs_snapshot() {
                let bytes = state.local.summary(now_ms).bytes;
                sweep.changed_bytes = sweep.changed_bytes.saturating_add(bytes);
                sweep.largest_changed_bytes = sweep.largest_changed_bytes.max(bytes);
            }
            if state.needs_snapshot() && !is_leader {
                namespace.touch(&entry);
                sweep.written.extend(state.local.filter().is_none().then(|| entry.clone()));
            }
            if state.local.filter().is_some_and(Filter::needs_late_prefault) {
                sweep.unfaulted.push(entry.clone());
            }
            let may_page_out = state.local.filter().is_some() && entry.is_durable();
            drop(state);
            let idle_ms = now_ms.saturating_sub(entry.usage.used_at.ms());
            if let Some(name) = expired.filter(|_| may_change) {
                // Callers already find it gone, so a claim or a failed journal may delay this.
                let _ = namespace.claim_now(&[&name]).map(|mut claim| claim.drop_if_expired(&name));
            } else if may_page_out
                && !entry.is_pinned()
                && idle_limit_ms.is_some_and(|ms| idle_ms > ms)
            {
                sweep.cold.push(entry);
            }
        }
        *self.last_sweep.lock() = sweep;
    }

    /// Gives large new layers their huge pages, behind the writes.
    pub(crate) fn prefault_written(&self) {
        let (entries, until) =
            (self.last_sweep.lock().unfaulted.clone(), Instant::now() + PREFAULT_TIME);
        let namespace = &self.engine.get().namespace;
        let step_of = |filter: &Filter| {
            // The coarse clock must not fall behind meanwhile.
            namespace.update_coarse_time();
            (Instant::now() < until).then(|| filter.late_prefault_step())?
        };
        entries.iter().for_each(|entry| prefault(entry, step_of));
    }

    /// Keeps a follower ready to take over, as far as that takes no eviction.
    pub(crate) fn page_in_written(&self) {
        let engine = self.engine.get();
        let (budget, written) =
            (engine.namespace.budget(), std::mem::take(&mut self.last_sweep.lock().written));
        for entry in written {
            let state = entry.state.read();
            let (bytes, quota) = (
                state.local.summary(0).bytes,
                engine.namespace.budget_for(&state.logged.attributes.name),
            );
            drop(state);
            if bytes <= quota.free()
                && budget.used().saturating_add(bytes)
                    <= budget.limit() - budget.limit() / SPARE_SHARE
                && !*self.stopping.lock()
            {
                // Whoever needs the filter will meet a failure again.
                let _ = engine.pager.page_in(&entry);
            }
        }
    }

    fn is_due(&self, last_checkpoint: Instant) -> bool {
        let Engine { checkpoints, pager, namespace, .. } = &*self.engine.get();
        let (status, log_bytes) = (checkpoints.status(), checkpoints.log_bytes());
        if status.last_failed {
            return last_checkpoint.elapsed() >= RETRY_INTERVAL;
        }
        let (changed_bytes, largest_bytes) = {
            let sweep = self.last_sweep.lock();
            (sweep.changed_bytes, sweep.largest_changed_bytes)
        };
        let has_outgrown = log_bytes
            > changed_bytes.saturating_add(status.catalogue_bytes).max(MIN_OUTGROWN_LOG_BYTES);
        // The log must not take the room that the snapshots which replace it will need.
        let crowds_the_disk = || {
            let room_bytes = pager.snapshots.room_bytes().unwrap_or(u64::MAX);
            log_bytes > room_bytes.saturating_sub(largest_bytes)
                || namespace.journal.outage() == Some(Outage::DiskFull)
        };
        !self.snapshot_interval.is_zero() && last_checkpoint.elapsed() >= self.snapshot_interval
            || has_outgrown
            || log_bytes > 0 && crowds_the_disk()
    }

    /// Reports missing and cut files soon after a start, not when they are first needed.
    fn look_for_damage(&self) {
        let engine = self.engine.get();
        for entry in engine.namespace.registry.entries() {
            if *self.stopping.lock() {
                return;
            }
            // A file that cannot be read now is tried again by whoever needs it.
            let _ = engine.pager.reader.check_header(&entry);
        }
    }

    /// Sleeps for a tick. Returns false when it is time to stop.
    fn tick(&self) -> bool {
        let mut stopping = self.stopping.lock();
        self.wake.wait_while_for(&mut stopping, |stopping| !*stopping, TICK);
        !*stopping
    }
}
