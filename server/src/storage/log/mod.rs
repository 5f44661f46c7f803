//! The log: every change in order, with group commit.
//!
//! A *position* counts the bytes of all frames ever appended. Appending only queues a frame.
//! Whoever calls [`Log::flush`], normally the thread in [`Log::run`], writes and syncs the queue
//! for everyone.
//!
//! Frames are kept in memory until they are synced. After a failure they are written again to a
//! new segment, so memory never gets ahead of the log for good, and no sync is ever retried.
//!
//! Lock order: `writer`, then `queue`.

pub mod reader;
pub mod segment;
mod writer;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use self::writer::Writer;
use super::disk::Disk;
use super::frame::Payload;
use crate::metrics::Histogram;

/// Writers wait while this much is queued.
const MAX_QUEUED_BYTES: u64 = 32 << 20;
/// This much is synced without anybody asking.
const MAX_UNSYNCED_BYTES: u64 = 8 << 20;
/// Nothing stays unsynced for longer, and a failed disk is tried again this often.
const SYNC_INTERVAL: Duration = Duration::from_millis(400);

/// What must be true of the log before a reply may be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// The kernel has everything before this position.
    pub written: u64,
    /// The disk has everything before this position.
    pub synced: u64,
}

impl Ticket {
    pub fn merge(&mut self, other: Self) {
        self.written = self.written.max(other.written);
        self.synced = self.synced.max(other.synced);
    }
}

/// The end of the log as recovery found it.
#[derive(Debug, Default)]
pub struct Tail {
    /// Everything before this position is known to be on disk.
    pub synced: u64,
    /// The sound frames after it.
    pub frames: Vec<u8>,
}

pub struct Log {
    pub sync_times: Histogram,
    queue: Mutex<Queue>,
    work: Condvar,
    writer: Mutex<Writer>,
    // The positions only grow. They are stored before `progress` is notified.
    end: AtomicU64,
    written: AtomicU64,
    synced: AtomicU64,
    failed: AtomicBool,
    progress: Notify,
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
    pub fn new(disk: Arc<dyn Disk>, tail: Tail) -> Self {
        Self {
            sync_times: Histogram::default(),
            queue: Mutex::default(),
            work: Condvar::new(),
            end: AtomicU64::new(tail.synced + tail.frames.len() as u64),
            written: AtomicU64::new(tail.synced),
            synced: AtomicU64::new(tail.synced),
            failed: AtomicBool::new(false),
            progress: Notify::new(),
            writer: Mutex::new(Writer::new(disk, tail)),
        }
    }

    /// Queues encoded records as one frame, and returns the position after it.
    pub fn append(&self, records: &[u8]) -> u64 {
        let payload = Payload::new(records);
        let mut queue = self.queue.lock();
        let end = payload.write(self.end(), &mut queue.frames);
        self.end.store(end, Ordering::Release);
        if end - self.synced() >= MAX_UNSYNCED_BYTES {
            queue.wanted.synced = end;
            self.work.notify_one();
        }
        end
    }

    /// Asks the log's thread to honour a ticket. Callers ask once for all that they have
    /// appended, so that a pipeline pays for few syncs.
    pub fn request(&self, ticket: Ticket) {
        self.queue.lock().wanted.merge(ticket);
        self.work.notify_one();
    }

    pub fn honours(&self, ticket: Ticket) -> bool {
        ticket.synced <= self.synced() && ticket.written <= self.written.load(Ordering::Acquire)
    }

    /// Waits until a ticket is honoured or the disk has failed.
    pub async fn settled(&self, ticket: Ticket) {
        loop {
            let progress = self.progress.notified();
            if self.honours(ticket) || self.failed.load(Ordering::Acquire) {
                return;
            }
            progress.await;
        }
    }

    /// If the disk has fallen too far behind, what writers should wait for.
    pub fn backlog(&self) -> Option<Ticket> {
        let limit = self.end().saturating_sub(MAX_QUEUED_BYTES);
        (self.synced() < limit).then_some(Ticket { written: 0, synced: limit })
    }

    /// Why writes must be refused, if they must.
    pub fn failure(&self) -> Option<String> {
        if self.failed.load(Ordering::Acquire) { self.queue.lock().failure.clone() } else { None }
    }

    pub fn end(&self) -> u64 {
        self.end.load(Ordering::Acquire)
    }

    pub fn synced(&self) -> u64 {
        self.synced.load(Ordering::Acquire)
    }

    /// Blocks until everything before `position` is on disk.
    pub fn sync_through(&self, position: u64) -> io::Result<()> {
        if self.synced() >= position { Ok(()) } else { self.flush(true) }
    }

    /// Writes what is queued, and syncs it if asked to.
    pub fn flush(&self, sync: bool) -> io::Result<()> {
        self.with_writer(|writer| self.flush_with(writer, sync))
    }

    /// Syncs the log and begins a new segment, whose position it returns.
    pub fn roll(&self) -> io::Result<u64> {
        self.with_writer(|writer| {
            self.flush_with(writer, true)?;
            writer.roll()
        })
    }

    /// Does the log's writing until [`Log::stop`] is called.
    pub fn run(&self) {
        let mut sync_due = Instant::now() + SYNC_INTERVAL;
        loop {
            let mut queue = self.queue.lock();
            let idle = |queue: &mut Queue| {
                !queue.stopping && (queue.failure.is_some() || self.honours(queue.wanted))
            };
            self.work.wait_while_until(&mut queue, idle, sync_due);
            if queue.stopping {
                return;
            }
            let sync = queue.wanted.synced > self.synced();
            drop(queue);
            // A failure reaches callers through `failure`, and is tried again when next due.
            if Instant::now() < sync_due {
                let _ = self.flush(sync);
            } else {
                let _ = self.flush(true).and_then(|()| self.with_writer(Writer::sync_mark));
                sync_due = Instant::now() + SYNC_INTERVAL;
            }
        }
    }

    pub fn stop(&self) {
        self.queue.lock().stopping = true;
        self.work.notify_one();
    }

    fn flush_with(&self, writer: &mut Writer, sync: bool) -> io::Result<()> {
        writer.take(&mut self.queue.lock().frames);
        writer.write()?;
        let awaited = self.queue.lock().wanted.written > self.written.load(Ordering::Acquire);
        if sync && awaited {
            self.publish(writer);
        }
        if sync && writer.written() > writer.synced() {
            let started = Instant::now();
            writer.sync()?;
            self.sync_times.observe(started.elapsed());
        }
        Ok(())
    }

    fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> io::Result<T>) -> io::Result<T> {
        let mut writer = self.writer.lock();
        let outcome = work(&mut writer);
        if outcome.is_err() {
            writer.abandon_files();
        }
        // Success means little unless the writer has a segment again.
        if writer.has_segment() == self.failed.load(Ordering::Acquire) {
            self.set_failure(outcome.as_ref().err());
        }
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
        self.progress.notify_waiters();
    }
}
