//! The local log: every change in order, with group commit.
//!
//! Appending only queues a frame. Whoever calls [`Log::flush`], normally the thread in
//! [`Log::run`], writes and syncs the queue for everyone.
//!
//! Frames are kept in memory until they are synced. After a failure they are written again to a
//! new segment. So nothing that was applied has to be undone, and no sync is ever retried.
//!
//! Lock order: `writer`, then `queue`.

pub mod cursor;
pub mod entries;
mod flow_control;
mod open_segment;
pub mod preemption;
pub mod reserve;
pub mod scan;
pub mod segment;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::flow_control::FlowControl;
use self::preemption::Preemption;
use self::reserve::Reserve;
use self::writer::Writer;
use super::disk::{self, Disk};
use super::frame::Payload;
use crate::clock::millis;
use crate::journal::{Journal, Outage};
use crate::signal::Signal;
use crate::ticket::Ticket;

/// This much is synced without anybody asking.
const MAX_UNSYNCED_BYTES: u64 = 8 << 20;
/// Nothing stays unsynced for longer, and a failed disk is tried again this often.
const SYNC_INTERVAL: Duration = Duration::from_millis(400);
/// A disk that takes this long over one flush is stalled.
const STALL_MS: u64 = 1500;
/// What the reserve gives up beyond the queued frames: room for a new segment and a few drops.
const RESERVE_STEP_BYTES: u64 = 64 << 10;
/// Another program may take the space that the reserve gives up, so it gets a few tries.
const RESERVE_TRIES: usize = 3;
const NOT_FLUSHING: u64 = u64::MAX;

/// Is told how long each sync of the log took, with its write.
pub type SyncObserver = Box<dyn Fn(Duration) + Send + Sync>;

/// The end of the log as recovery found it.
#[derive(Debug, Default)]
pub struct Tail {
    /// Everything before this position is known to be on disk.
    pub synced: u64,
    /// The sound frames after it.
    pub frames: Vec<u8>,
}

/// The log in this node's data directory.
pub struct Log {
    pub(crate) reserve: Reserve,
    queue: Mutex<Queue>,
    work: Condvar,
    writer: Mutex<Writer>,
    flow_control: Mutex<FlowControl>,
    on_sync: Option<SyncObserver>,
    preemption: Preemption,
    // The positions grow, unless a group cuts its log back. They are stored before `progress` fires.
    end: AtomicU64,
    written: AtomicU64,
    synced: AtomicU64,
    failed: AtomicBool,
    progress: Signal,
    /// A copy of the flow control's limit, for writers to read without a lock.
    limit_bytes: AtomicU64,
    /// How long the last sync took, with its write.
    commit_us: AtomicU64,
    opened: Instant,
    /// When the present flush began, in milliseconds after `opened`.
    flushing_since_ms: AtomicU64,
}

#[derive(Default)]
struct Queue {
    frames: Vec<u8>,
    wanted: Ticket,
    failure: Option<String>,
    stopping: bool,
}

impl Log {
    /// Carries on from `tail`. Nothing is written before the first flush.
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        tail: Tail,
        reserve: Reserve,
        on_sync: Option<SyncObserver>,
    ) -> Self {
        // All that is queued when the disk fills up must fit in the reserve.
        let flow_control = FlowControl::new(match reserve.full_bytes() / 3 * 2 {
            0 => flow_control::MAX_BYTES,
            bytes => bytes.min(flow_control::MAX_BYTES),
        });
        Self {
            reserve,
            queue: Mutex::default(),
            work: Condvar::new(),
            on_sync,
            preemption: Preemption::default(),
            end: AtomicU64::new(tail.synced + tail.frames.len() as u64),
            written: AtomicU64::new(tail.synced),
            synced: AtomicU64::new(tail.synced),
            failed: AtomicBool::new(false),
            progress: Signal::default(),
            limit_bytes: flow_control.limit_bytes().into(),
            flow_control: flow_control.into(),
            commit_us: u64::MAX.into(),
            opened: Instant::now(),
            flushing_since_ms: NOT_FLUSHING.into(),
            writer: Mutex::new(Writer::new(disk, tail)),
        }
    }

    /// Writes a log with no frames that starts at `position`.
    pub(crate) fn create(disk: &Arc<dyn Disk>, position: u64) -> io::Result<()> {
        Writer::new(disk.clone(), Tail { synced: position, frames: Vec::new() }).write(false)
    }

    /// Makes `tail` durable, and begins an empty segment after it, whose position it returns.
    pub(crate) fn create_after(disk: &Arc<dyn Disk>, tail: Tail) -> io::Result<u64> {
        let mut writer = Writer::new(disk.clone(), tail);
        writer.write(true)?;
        writer.roll()
    }

    /// Writes what is queued, and syncs it if asked to. It blocks.
    pub fn flush(&self, sync: bool) -> io::Result<()> {
        self.with_writer(|writer| self.flush_with(writer, sync))
    }

    /// Syncs what is queued, and then the marker. It blocks.
    pub(crate) fn sync_with_marker(&self) -> io::Result<()> {
        self.flush(true)?;
        self.with_writer(Writer::sync_marker)
    }

    /// Does the log's writing until [`Log::stop`] is called.
    pub fn run(&self) {
        self.preemption.run(|| self.write_until_stopped());
    }

    fn write_until_stopped(&self) {
        let mut sync_due = Instant::now() + SYNC_INTERVAL;
        loop {
            let mut queue = self.queue.lock();
            let idle = |queue: &mut Queue| {
                !queue.stopping && (queue.failure.is_some() || self.reached().covers(queue.wanted))
            };
            self.work.wait_while_until(&mut queue, idle, sync_due);
            if queue.stopping {
                return;
            }
            let sync = queue.wanted.committed > self.synced();
            drop(queue);
            self.preemption.note_core();
            // A failure reaches callers as an outage, and is tried again when next due.
            if Instant::now() < sync_due {
                let _ = self.flush(sync);
            } else {
                let _ = self.sync_periodically();
                sync_due = Instant::now() + SYNC_INTERVAL;
            }
        }
    }

    /// Makes [`Log::run`] return.
    pub fn stop(&self) {
        self.queue.lock().stopping = true;
        self.work.notify_one();
    }

    /// What [`Log::run`] has been asked to reach.
    #[cfg(any(test, feature = "testing"))]
    pub fn requested(&self) -> Ticket {
        self.queue.lock().wanted
    }

    fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    fn sync_periodically(&self) -> io::Result<()> {
        let started = Instant::now();
        self.flush(true)?;
        // On a slow disk, a sync of the marker would add too much to the next writers' wait.
        if started.elapsed() < SYNC_INTERVAL / 4 {
            self.with_writer(Writer::sync_marker)?;
        }
        self.reserve.refill();
        Ok(())
    }

    fn flush_with(&self, writer: &mut Writer, sync: bool) -> io::Result<()> {
        let began = Instant::now();
        writer.take(&mut self.queue.lock().frames);
        // Replies that only wait for the kernel need not wait for the disk.
        let is_awaited = || self.queue.lock().wanted.written > self.written.load(Ordering::Acquire);
        writer.write(sync && !is_awaited())?;
        if sync && is_awaited() {
            self.publish(writer);
        }
        if sync && writer.unsynced_bytes() > 0 {
            let bytes = writer.unsynced_bytes();
            writer.sync()?;
            let took = began.elapsed();
            self.on_sync.iter().for_each(|observe| observe(took));
            self.commit_us.store(took.as_micros() as u64, Ordering::Relaxed);
            let mut flow_control = self.flow_control.lock();
            flow_control.observe(bytes, took);
            self.limit_bytes.store(flow_control.limit_bytes(), Ordering::Relaxed);
        }
        Ok(())
    }

    fn with_writer<T>(&self, work: impl Fn(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        let mut writer = self.writer.lock();
        self.flushing_since_ms.store(millis(self.opened.elapsed()), Ordering::Relaxed);
        let attempt = |writer: &mut Writer| work(writer).inspect_err(|_| writer.abandon_files());
        let mut outcome = attempt(&mut writer);
        for _ in 0..RESERVE_TRIES {
            if outcome.as_ref().is_err_and(disk::is_out_of_space)
                && self.reserve.release(writer.unsynced_bytes() + RESERVE_STEP_BYTES)
            {
                outcome = attempt(&mut writer);
            }
        }
        // A failure is over only once a new segment is open.
        match (&outcome, self.failed.load(Ordering::Acquire)) {
            (Err(error), false) => self.set_failure(Some(error)),
            (Ok(_), true) if writer.has_segment() => self.set_failure(None),
            _ => {}
        }
        self.flushing_since_ms.store(NOT_FLUSHING, Ordering::Relaxed);
        self.publish(&writer);
        outcome
    }

    fn set_failure(&self, error: Option<&io::Error>) {
        match error {
            Some(error) => tracing::error!("writes are refused until the log works again: {error}"),
            None => tracing::info!("the log works again, and writes resume"),
        }
        self.queue.lock().failure = error.map(io::Error::to_string);
        self.failed.store(error.is_some(), Ordering::Release);
    }

    fn publish(&self, writer: &Writer) {
        self.written.fetch_max(writer.written(), Ordering::Release);
        self.synced.store(writer.synced(), Ordering::Release);
        self.progress.fire();
    }
}

impl Journal for Log {
    fn append(&self, records: &[u8]) -> Range<u64> {
        let payload = Payload::new(records);
        let mut queue = self.queue.lock();
        let start = self.end();
        let end = payload.write(start, &mut queue.frames);
        self.end.store(end, Ordering::Release);
        if end - self.synced() >= MAX_UNSYNCED_BYTES {
            queue.wanted.committed = end;
            self.work.notify_one();
        }
        start..end
    }

    fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    fn reached(&self) -> Ticket {
        let synced = self.synced();
        Ticket::new(self.written.load(Ordering::Acquire), synced)
    }

    fn request(&self, ticket: Ticket) {
        // Whoever waits for a sync would be woken in vain by the write before it.
        let written = if ticket.written > ticket.committed { ticket.written } else { 0 };
        self.queue.lock().wanted.merge(Ticket::new(written, ticket.committed));
        self.work.notify_one();
    }

    fn commit_time(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.commit_us.load(Ordering::Relaxed)))
    }

    fn preemption(&self) -> Option<&Preemption> {
        Some(&self.preemption)
    }

    fn progress(&self) -> &Signal {
        &self.progress
    }

    fn commit_blocking(&self, position: u64) -> io::Result<()> {
        if self.synced() >= position { Ok(()) } else { self.flush(true) }
    }

    fn roll(&self) -> io::Result<u64> {
        self.with_writer(|writer| {
            self.flush_with(writer, true)?;
            writer.roll()
        })
    }

    fn backlog(&self) -> Option<Ticket> {
        let (end, synced) = (self.end(), self.synced());
        // A stalled disk is given nothing more until it has synced what it has.
        let limit_bytes = match end > synced && self.is_stalled() {
            true => 0,
            false => self.limit_bytes.load(Ordering::Relaxed),
        };
        let position = end.saturating_sub(limit_bytes);
        (synced < position).then_some(Ticket::new(0, position))
    }

    fn is_stalled(&self) -> bool {
        let since_ms = self.flushing_since_ms.load(Ordering::Relaxed);
        since_ms != NOT_FLUSHING && millis(self.opened.elapsed()) >= since_ms + STALL_MS
    }

    fn outage(&self) -> Option<Outage> {
        if self.failed.load(Ordering::Acquire) {
            return self.queue.lock().failure.clone().map(Outage::Failed);
        }
        self.reserve.is_in_use().then_some(Outage::DiskFull)
    }

    fn is_replicated(&self) -> bool {
        false
    }
}
