//! Raft's log and state on this node's disk. The engine's log holds the entries with records, so
//! each record is written once.
//!
//! Lock order: `saved_position`, then `inner`, then `waiting`.

mod index;
mod raft_log;
mod reading;
mod state_file;
mod syncs;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use maybed_engine::disk::Disk;
use maybed_engine::replica::{self, IncomingCopy};
use maybed_engine::{Journal, Log, StorageError, SyncObserver};
use openraft::storage::IOFlushed;
use openraft::{EntryPayload, LogIdOptionExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::index::{Body, Index, IndexedEntry};
pub use self::raft_log::RaftLog;
pub use self::state_file::State;
#[cfg(test)]
use crate::probe::{self, Event};
use crate::threads::Threads;
use crate::types::{
    Applied, Batch, Entry, GroupId, LeaderId, LogId, Membership, NodeId, StoredMembership, Types,
    Vote,
};

/// Each kept entry takes memory, so a small one counts for this much.
const MIN_ENTRY_COST_BYTES: u64 = 512;

pub struct Store {
    pub node: NodeId,
    pub disk: Arc<dyn Disk>,
    pub log: Arc<Log>,
    pub threads: Threads,
    inner: Mutex<Inner>,
    /// The applied position that the state file has. It is held while that is written.
    saved_position: Mutex<u64>,
    /// The purged position that the state file has.
    saved_start: AtomicU64,
    /// Appends that Raft is to hear of once the log is synced up to their position.
    waiting: Mutex<VecDeque<(u64, IOFlushed<Types>)>>,
    /// Grows before positions are taken back, and again afterwards. Whoever finds it changed after
    /// using the log's files must not trust what it has learnt from them.
    pub restarts: AtomicU64,
    copies: AtomicUsize,
    /// The last index that this node has told another to be committed.
    announced_commit: AtomicU64,
    /// Changes when this node begins to save its first vote in a term.
    pub voted_term: watch::Sender<u64>,
    vote_save_time: Mutex<Duration>,
}

struct Inner {
    /// Its own entries are in the index instead.
    state: State,
    index: Index,
}

/// Keeps all of the log's files while the directory is being copied.
pub struct KeptLog(Arc<Store>);

impl Store {
    /// It blocks.
    pub fn open(
        disk: Arc<dyn Disk>,
        mut state: State,
        threads: Threads,
        on_sync: Option<SyncObserver>,
    ) -> Result<Self, StorageError> {
        if std::mem::take(&mut state.is_installing) {
            replica::install_copy(&disk, None, state.applied.position)?;
            state.write(&*disk)?;
        }
        IncomingCopy::discard(&*disk)?;
        let (log, in_log) = Log::open_entries(disk.clone(), state.purged_position, on_sync)?;
        let own = std::mem::take(&mut state.own_entries);
        let index = Index::recover(state.purged, state.purged_position, own, in_log);
        let store = Self {
            node: state.node,
            disk,
            log: Arc::new(log),
            threads,
            saved_position: state.applied.position.into(),
            saved_start: state.purged_position.into(),
            inner: Mutex::new(Inner { state, index }),
            waiting: Mutex::default(),
            restarts: 0.into(),
            copies: 0.into(),
            voted_term: watch::Sender::default(),
            vote_save_time: Mutex::default(),
            announced_commit: 0.into(),
        };
        if store.last_log_id() < store.applied().log_id {
            return Err(io::Error::other("its log lacks entries that it has applied").into());
        }
        // What a crash has left after the last whole entry must not come back.
        store.truncate(u64::MAX)?;
        Ok(store)
    }

    pub fn group(&self) -> Option<GroupId> {
        self.inner.lock().state.group
    }

    pub fn vote(&self) -> Option<Vote> {
        self.inner.lock().state.vote
    }

    /// How long the last vote took to save.
    pub fn vote_save_time(&self) -> Duration {
        *self.vote_save_time.lock()
    }

    pub fn applied(&self) -> Applied {
        self.inner.lock().state.applied.clone()
    }

    pub fn applied_position(&self) -> u64 {
        self.inner.lock().state.applied.position
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        let inner = self.inner.lock();
        inner.index.last().map(|indexed| indexed.log_id).or(inner.state.purged)
    }

    /// Precedes telling another node of a commit, which that may apply before this one does.
    pub fn announce_commit(&self, log_id: Option<LogId>) {
        self.announced_commit.fetch_max(log_id.index().unwrap_or(0), SeqCst);
    }

    /// The last index that this node has applied or announced, and the members. `None` while the
    /// log has a change of the members that is not applied.
    pub fn settled_commit(&self) -> Option<(u64, StoredMembership)> {
        let Inner { state, index } = &*self.inner.lock();
        let applied = state.applied.log_id?.index;
        let last = applied.max(self.announced_commit.load(SeqCst));
        let is_settled = !index.range(applied + 1..).any(IndexedEntry::changes_members);
        is_settled.then(|| (last, state.applied.membership.clone()))
    }

    /// Makes this node a member of a group. It blocks.
    pub fn join(&self, group: GroupId) -> io::Result<()> {
        self.inner.lock().state.group = Some(group);
        self.save()?;
        state_file::forget_applicant(&*self.disk)
    }

    /// Begins a group whose first state is this node's. That counts as purged from the log, so
    /// every other member begins with a copy of this directory. It blocks.
    pub fn found(&self, group: GroupId, membership: Membership) -> io::Result<()> {
        let first = Some(LogId::new(LeaderId { term: 0, node_id: 0 }, 0));
        let mut inner = self.inner.lock();
        (inner.state.purged, inner.state.applied.log_id) = (first, first);
        inner.state.applied.membership = StoredMembership::new(first, membership);
        drop(inner);
        self.join(group)
    }

    /// Refuses every later start. It blocks.
    pub fn note_displaced(&self) -> io::Result<()> {
        state_file::note_displaced(&*self.disk)
    }

    /// Notes that an entry is committed, and is about to be applied.
    pub fn set_applied(&self, entry: &Entry) {
        let applied = &mut self.inner.lock().state.applied;
        applied.log_id = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(batch) => applied.position = batch.end(),
            EntryPayload::Membership(membership) => {
                applied.membership = StoredMembership::new(applied.log_id, membership.clone());
            }
        }
    }

    /// Makes sure that a start would apply the log up to `position`. It blocks.
    pub fn save_through(&self, position: u64) -> io::Result<()> {
        if *self.saved_position.lock() >= position { Ok(()) } else { self.save() }
    }

    /// Syncs the log and writes the state file. It blocks.
    pub fn save(&self) -> io::Result<()> {
        self.save_locked(&mut self.saved_position.lock())
    }

    /// Replaces all with the copy that has been received. It blocks.
    pub fn install(&self, applied: Applied) -> io::Result<()> {
        let mut saved_position = self.saved_position.lock();
        #[cfg(test)]
        if self.applied().log_id.is_some() {
            Event::DirectoryCopy.note();
        }
        let (position, mut inner) = (applied.position, self.inner.lock());
        inner.index = Index::default();
        let state = &mut inner.state;
        (state.purged, state.purged_position) = (applied.log_id, position);
        (state.applied, state.is_installing) = (applied, true);
        drop(inner);
        self.save_locked(&mut saved_position)?;
        self.restarts.fetch_add(1, SeqCst);
        replica::install_copy(&self.disk, Some(&self.log), position)?;
        self.restarts.fetch_add(1, SeqCst);
        self.inner.lock().state.is_installing = false;
        self.save_locked(&mut saved_position)
    }

    /// Whether the log has this very entry.
    pub fn contains(&self, log_id: LogId) -> bool {
        self.inner.lock().index.get(log_id.index).is_some_and(|indexed| indexed.log_id == log_id)
    }

    /// The last entry that need not be kept for members that are up to `kept_bytes` behind.
    pub fn last_purgeable(&self, kept_bytes: u64) -> Option<u64> {
        let Inner { state, index } = &*self.inner.lock();
        let applied = state.applied.log_id?.index;
        let position = state.applied.position.checked_sub(kept_bytes);
        let by_size =
            position.and_then(|at| index.last_before(at)).map(|indexed| indexed.log_id.index);
        let by_count = applied.checked_sub(kept_bytes / MIN_ENTRY_COST_BYTES);
        Some(by_size.max(by_count)?.min(applied)).filter(|_| self.copies.load(SeqCst) == 0)
    }

    /// From where on the log's files must stay.
    pub fn kept_from(&self) -> u64 {
        if self.copies.load(SeqCst) > 0 { 0 } else { self.saved_start.load(SeqCst) }
    }

    pub fn keep_log(self: &Arc<Self>) -> KeptLog {
        self.copies.fetch_add(1, SeqCst);
        KeptLog(self.clone())
    }

    /// Queues entries. Returns whether any is one of Raft's own, which only a save makes durable.
    fn append(&self, entries: impl IntoIterator<Item = Entry>) -> io::Result<bool> {
        let (index, mut has_own) = (&mut self.inner.lock().index, false);
        for mut entry in entries {
            let (log_id, position) = (entry.log_id, self.log.end());
            #[cfg(test)]
            probe::close_gap(&mut entry, position);
            match entry.payload {
                EntryPayload::Normal(Batch { start, frames }) if start == position => {
                    let end = self.log.append_entry(&frames, index::encode_id(log_id));
                    index.push(IndexedEntry {
                        log_id,
                        range: start..end,
                        body: Body::Cached(frames),
                    });
                    continue;
                }
                // Raft has rejected a batch before this one, and this one builds on that.
                EntryPayload::Normal(_) if log_id.leader_id.node_id == self.node => {
                    entry.payload = EntryPayload::Blank;
                }
                EntryPayload::Normal(Batch { start, .. }) => {
                    let cause =
                        format!("entry {log_id} starts at {start}, and its log ends at {position}");
                    return Err(io::Error::other(cause));
                }
                EntryPayload::Blank | EntryPayload::Membership(_) => {}
            }
            index.push(IndexedEntry::own(entry, position));
            has_own = true;
        }
        index.shrink_cache(self.log.reached().committed);
        Ok(has_own)
    }

    /// Removes the entries from `index` on. It blocks.
    fn truncate(&self, index: u64) -> io::Result<()> {
        let mut saved_position = self.saved_position.lock();
        let mut inner = self.inner.lock();
        inner.index.truncate(index);
        let end =
            inner.index.last().map_or(inner.state.purged_position, |indexed| indexed.range.end);
        drop(inner);
        self.save_locked(&mut saved_position)?;
        if end == self.log.end() {
            return Ok(());
        }
        #[cfg(test)]
        Event::Truncation.note();
        self.restarts.fetch_add(1, SeqCst);
        self.log.truncate(end)?;
        self.restarts.fetch_add(1, SeqCst);
        Ok(())
    }

    /// Removes the entries up to this one. The next checkpoint removes their files. It blocks.
    fn purge(&self, log_id: LogId) -> io::Result<()> {
        let mut inner = self.inner.lock();
        if inner.state.purged.next_index() > log_id.index {
            return Ok(());
        }
        inner.state.purged = Some(log_id);
        if let Some(end) = inner.index.purge(log_id.index) {
            inner.state.purged_position = end;
            #[cfg(test)]
            Event::Purge.note();
        }
        drop(inner);
        self.save()
    }

    fn save_locked(&self, saved_position: &mut u64) -> io::Result<()> {
        let inner = self.inner.lock();
        let state = State { own_entries: inner.index.own_entries(), ..inner.state.clone() };
        drop(inner);
        // The file must not refer to a part of the log that a crash could take.
        self.log.flush(true)?;
        self.report_synced();
        if state.group.is_some() {
            self.log.write_with_reserve(|| state.write(&*self.disk))?;
        }
        *saved_position = state.applied.position;
        self.saved_start.store(state.purged_position, SeqCst);
        Ok(())
    }
}

impl Drop for KeptLog {
    fn drop(&mut self) {
        self.0.copies.fetch_sub(1, SeqCst);
    }
}
