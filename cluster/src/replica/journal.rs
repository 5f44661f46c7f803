//! The journal of one engine in a group. On the leader it gathers frames into batches for Raft.
//!
//! An engine leads at most once, for one *epoch*. After that its journal commits nothing more, so
//! the positions that it gave out are never confused with those of the next.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use maybed_engine::replica::{Payload, only_adds};
use maybed_engine::{Journal, Outage, Signal, Ticket};
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::store::Store;
use crate::types::{Batch, LeaderId};

/// A batch is closed once it has this much.
const BATCH_BYTES: usize = 512 << 10;
/// Writers wait while this much is uncommitted.
const MAX_UNCOMMITTED_BYTES: u64 = 4 << 20;
const ENDED: &str = "this node has lost the lead of its group";

pub struct GroupJournal {
    /// Set when its engine begins to lead.
    pub leader: OnceLock<LeaderId>,
    /// Fires when there may be a batch to take.
    pub work: Notify,
    pub(crate) store: Arc<Store>,
    queue: Mutex<Queue>,
    /// For threads, what `progress` is for tasks.
    changed: Condvar,
    progress: Signal,
    end: AtomicU64,
    committed: AtomicU64,
    last_removal: AtomicU64,
    has_ended: AtomicBool,
    was_interrupted: AtomicBool,
}

#[derive(Default)]
struct Queue {
    closed: VecDeque<Batch>,
    /// The frames after those, up to the journal's end.
    open: Vec<u8>,
    wanted: u64,
}

impl GroupJournal {
    /// That of a follower that has applied all that the store has.
    pub fn new(store: Arc<Store>) -> Self {
        let position = store.applied_position();
        Self {
            leader: OnceLock::new(),
            work: Notify::new(),
            store,
            queue: Mutex::default(),
            changed: Condvar::new(),
            progress: Signal::default(),
            end: position.into(),
            committed: position.into(),
            last_removal: 0.into(),
            has_ended: false.into(),
            was_interrupted: false.into(),
        }
    }

    /// The next batch to propose. One that is not full is only closed if `may_close`, and somebody
    /// waits for it or `is_overdue`. It may be empty: its commit still proves who leads.
    pub fn take_batch(&self, may_close: bool, is_overdue: bool) -> Option<Batch> {
        let mut queue = self.queue.lock();
        let is_wanted = queue.wanted > self.end() - queue.open.len() as u64;
        let is_due = is_wanted || is_overdue && !queue.open.is_empty();
        if queue.closed.is_empty() && may_close && is_due {
            self.close_batch(&mut queue);
        }
        queue.closed.pop_front()
    }

    pub fn commit(&self, position: u64) {
        self.end.fetch_max(position, SeqCst);
        self.committed.store(position, SeqCst);
        self.wake();
    }

    /// Fails all that is not committed yet.
    pub fn end_epoch(&self) {
        self.has_ended.store(true, SeqCst);
        self.queue.lock().closed.clear();
        self.work.notify_one();
        self.wake();
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    fn close_batch(&self, queue: &mut Queue) {
        let frames = std::mem::take(&mut queue.open);
        let batch = Batch { start: self.end() - frames.len() as u64, frames: frames.into() };
        self.end.store(batch.end(), SeqCst);
        queue.closed.extend(Some(batch).filter(|_| !self.has_ended()));
    }

    fn interrupt(&self, cause: &'static str) -> io::Error {
        self.was_interrupted.store(true, SeqCst);
        io::Error::other(cause)
    }

    fn wake(&self) {
        drop(self.queue.lock());
        self.changed.notify_all();
        self.progress.fire();
    }
}

impl Journal for GroupJournal {
    fn append(&self, records: &[u8]) -> Range<u64> {
        assert!(self.leader.get().is_some(), "a follower makes no records");
        let (payload, only_adds) = (Payload::new(records), only_adds(records));
        let mut queue = self.queue.lock();
        let start = self.end();
        let end = payload.write(start, &mut queue.open);
        self.end.store(end, SeqCst);
        if !only_adds {
            self.last_removal.store(end, SeqCst);
        }
        if queue.open.len() >= BATCH_BYTES {
            self.close_batch(&mut queue);
            self.work.notify_one();
        }
        start..end
    }

    fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    /// What has only been written could be lost after others have applied it, so it never counts.
    fn reached(&self) -> Ticket {
        Ticket::committed(self.committed.load(SeqCst))
    }

    fn request(&self, ticket: Ticket) {
        let mut queue = self.queue.lock();
        queue.wanted = queue.wanted.max(ticket.written).max(ticket.committed);
        drop(queue);
        self.work.notify_one();
    }

    fn progress(&self) -> &Signal {
        &self.progress
    }

    fn commit_blocking(&self, position: u64) -> io::Result<()> {
        let is_committed = || self.committed.load(SeqCst) >= position;
        #[cfg(test)]
        if !is_committed() && crate::probe::IS_SENDING_CHUNKS.get() {
            self.close_batch(&mut self.queue.lock());
            return Ok(());
        }
        if !is_committed() {
            // A follower's wish must not make an entry once it leads.
            self.request(Ticket::committed(position.min(self.end())));
            let is_pending = |_: &mut Queue| !is_committed() && !self.has_ended();
            let limit = self.store.threads.commit_wait();
            self.changed.wait_while_for(&mut self.queue.lock(), is_pending, limit);
        }
        match is_committed() {
            true => self.store.save_through(position),
            false => Err(self.interrupt("the group has not committed the last changes")),
        }
    }

    fn roll(&self) -> io::Result<u64> {
        let restarts = self.store.restarts.load(SeqCst);
        let position = self.store.log.roll()?;
        self.commit_blocking(position)?;
        match self.store.restarts.load(SeqCst) == restarts {
            true => Ok(position),
            false => Err(self.interrupt("the group took back the end of the log")),
        }
    }

    fn kept_from(&self) -> u64 {
        self.store.kept_from()
    }

    fn last_removal(&self) -> Ticket {
        Ticket::committed(self.last_removal.load(SeqCst))
    }

    fn backlog(&self) -> Option<Ticket> {
        let ticket = Ticket::committed(self.end().saturating_sub(MAX_UNCOMMITTED_BYTES));
        (!self.reached().covers(ticket)).then_some(ticket)
    }

    fn is_stalled(&self) -> bool {
        self.store.log.is_stalled()
    }

    fn outage(&self) -> Option<Outage> {
        if self.has_ended() {
            Some(Outage::Failed(ENDED.to_owned()))
        } else {
            self.store.log.outage()
        }
    }

    fn is_replicated(&self) -> bool {
        true
    }

    fn take_interruption(&self) -> bool {
        self.was_interrupted.swap(false, SeqCst) || self.has_ended()
    }
}
