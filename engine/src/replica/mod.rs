//! The engine as one member of a group: following, and giving way to another engine.
//!
//! An engine never takes a change back. A leader whose records may not be committed *retires* its
//! engine, and opens a new one from the committed part of the log.

mod directory_copy;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Budget, Filter};
use maybed_types::SyncMode;
use parking_lot::MutexGuard;

pub use self::directory_copy::{IncomingCopy, OutgoingCopy, install_copy};
use crate::clock::TimeSource;
use crate::engine::{Engine, tidy};
use crate::journal::Journal;
use crate::namespace::{ApplyError, Body, Namespace, PendingFrame, SyncPolicy};
use crate::record::FilterId;
use crate::recovery::Directory;
pub use crate::recovery::MEMBER_FILE;
use crate::storage::disk::{self, Disk};
pub use crate::storage::frame::Payload;
use crate::storage::log::Log;
pub use crate::storage::log::entries::{
    ENTRY_END_BYTES, EntryId, are_sound, frames, only_adds, read_frames,
};
use crate::storage::{Fault, StorageError, catalogue, snapshot_file};

/// What all the engines of one member share.
#[derive(Clone)]
pub struct Parts {
    /// Its data directory.
    pub disk: Arc<dyn Disk>,
    /// The log in that.
    pub log: Arc<Log>,
    /// The memory that its filters may use.
    pub budget: Budget,
    /// What its clock reads.
    pub time: TimeSource,
}

/// The right to apply committed frames. Checkpoints and page-ins wait for its end.
pub struct Following<'a> {
    namespace: &'a Namespace,
    pending: PendingFrame,
    _applying: MutexGuard<'a, ()>,
}

/// The bits of a retired engine's filters that hold only committed changes.
#[derive(Default)]
pub struct KeptFilters(Vec<(FilterId, Filter)>);

impl Engine {
    /// Opens a follower from the log up to the journal's end, which must be committed and synced.
    /// The `kept` filters need not be read again. It blocks.
    pub fn open_replica(
        Parts { disk, log, budget, time }: Parts,
        journal: Arc<dyn Journal>,
        kept: KeptFilters,
    ) -> Result<Self, StorageError> {
        let missing =
            || Fault { path: catalogue::PATH.to_owned(), offset: 0, cause: "the file is missing" };
        let directory = Directory::read(&*disk)?.ok_or_else(|| StorageError::Damaged(missing()))?;
        let sync_policy = SyncPolicy { default: SyncMode::Disk, is_replicated: true };
        let recovered = directory.recover(&*disk, budget, sync_policy, Some(journal.end()))?;
        recovered.faults.require_none()?;
        tidy(&*disk, &[snapshot_file::FOLDER])?;
        // A retired engine may still have this file open, and must not write into the next one.
        disk::discard(&*disk, &disk::temporary_path(catalogue::PATH));
        let table = recovered.registry.table.read();
        for (id, filter) in kept.0 {
            if let Some(entry) = table.by_id.get(&id)
                && let state = &mut *entry.state.write()
                && matches!(state.local.body, Body::PagedOut(_))
            {
                state.local.body = filter.into();
                recovered.registry.charge(entry, state);
            }
        }
        drop(table);
        let engine = Self::assemble(disk, (log, journal), recovered, time, false);
        let entries = engine.namespace.registry.entries();
        let in_memory = entries.iter().filter(|entry| entry.state.read().local.filter().is_some());
        in_memory.for_each(|entry| engine.namespace.touch(entry));
        Ok(engine)
    }

    /// Waits until no page-in is at its last step.
    pub fn follow(&self) -> Following<'_> {
        Following::new(&self.namespace, self.namespace.applying.lock())
    }

    /// Does the same, unless that would block.
    pub fn try_follow(&self) -> Option<Following<'_>> {
        Some(Following::new(&self.namespace, self.namespace.applying.try_lock()?))
    }

    /// Takes its disk and its filters away, so that whatever still uses it fails. The journal is
    /// committed up to `position`. It blocks.
    pub fn retire(&self, position: u64) -> KeptFilters {
        self.disk.fence();
        self.pager.free_dropped();
        let mut kept = KeptFilters::default();
        for entry in self.namespace.registry.entries() {
            let mut state = entry.state.write();
            let is_committed = state.logged.position <= position && state.local.claim.is_none();
            let body = state.local.page_out(0);
            state.local.set_damaged("this node is reloading it".to_owned());
            state.local.overhead = None;
            drop(state);
            if let (Body::InMemory(memory), true) = (body, is_committed) {
                let mut filter = memory.filter;
                filter.thaw();
                kept.0.push((entry.id, filter));
            }
        }
        self.namespace.progress.fire();
        kept
    }

    /// Counts on from the engine that it replaces, so that the node's totals never fall.
    pub fn inherit_counters(&self, retired: &Self) {
        self.pager.page_ins.fetch_add(retired.pager.page_ins.load(Relaxed), Relaxed);
        self.pager.page_outs.fetch_add(retired.pager.page_outs.load(Relaxed), Relaxed);
        self.mirrors.checks.fetch_add(retired.mirrors.checks(), Relaxed);
        self.mirrors.snapshots.fetch_add(retired.mirrors.snapshots(), Relaxed);
        self.checkpoints.inherit_status(&retired.checkpoints);
    }

    /// Whether it has been retired. Then no answer that it has given since is of use.
    pub fn is_retired(&self) -> bool {
        self.disk.is_fenced()
    }

    /// The filters that are known to be damaged on this node.
    pub fn damaged_filters(&self) -> Vec<FilterId> {
        let mut entries = self.namespace.registry.entries();
        entries.retain(|entry| matches!(entry.state.read().local.body, Body::Damaged(_)));
        entries.iter().map(|entry| entry.id).collect()
    }

    /// Whether this node has a sound copy of a filter. It blocks while it reads the filter.
    pub fn holds(&self, id: FilterId) -> bool {
        let entry = self.namespace.registry.get_by_id(id);
        entry.is_some_and(|entry| self.pager.require_sound(&entry).is_ok())
    }
}

impl<'a> Following<'a> {
    fn new(namespace: &'a Namespace, applying: MutexGuard<'a, ()>) -> Self {
        Self { namespace, pending: PendingFrame::default(), _applying: applying }
    }

    /// Applies the next frame, which is in the log already.
    pub fn apply(&mut self, frame: Range<u64>, records: &[u8]) -> Result<(), ApplyError> {
        self.pending.apply_frame(&self.namespace.registry, records, frame)
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.namespace.progress.fire();
    }
}
