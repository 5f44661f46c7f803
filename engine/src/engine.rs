//! Opening a data directory, and the parts that serve it.

use std::io;
use std::sync::Arc;

use maybed_filter::Budget;
use maybed_types::SyncMode;
use parking_lot::RwLock;

use crate::checkpoint::{Checkpoints, Leftovers};
use crate::clock::{Clock, TimeSource};
use crate::journal::Journal;
use crate::keys::KeyPath;
use crate::mirrors::Mirrors;
use crate::moving::Moves;
use crate::namespace::{Namespace, Quotas, Role, SyncPolicy};
use crate::paging::{Pager, Reader, Snapshots};
use crate::record::Record;
use crate::recovery::{self, Directory, Recovered};
use crate::storage::catalogue::{self, Globals};
use crate::storage::disk::{self, Disk};
use crate::storage::fenced_disk::FencedDisk;
use crate::storage::log::reserve::Reserve;
use crate::storage::log::{Log, SyncObserver, segment};
use crate::storage::{StorageError, snapshot_file};
use crate::transfer::{Algebra, Copies, Transfers};

/// One shard's filters, in memory and on disk.
pub struct Engine {
    /// Which filters exist. It never blocks.
    pub namespace: Arc<Namespace>,
    /// Checks and adds. It never blocks.
    pub keys: KeyPath,
    /// Paging, and the other work that unblocks those two. It blocks, like all that follow.
    pub pager: Arc<Pager>,
    /// Snapshots and the catalogue.
    pub checkpoints: Checkpoints,
    /// Exports and imports.
    pub transfers: Transfers,
    /// Merging, shrinking and comparing.
    pub algebra: Algebra,
    /// Copies in callers' processes.
    pub mirrors: Mirrors,
    /// Sending filters to another group, and taking in its.
    pub moves: Moves,
    /// The log in the data directory. It needs a thread: see [`Log::run`].
    pub log: Arc<Log>,
    pub(crate) disk: Arc<FencedDisk>,
}

/// A node's engine. A member of a group opens a new one when it must take changes back.
#[derive(Clone)]
pub struct EngineSlot(Arc<RwLock<Arc<Engine>>>);

/// How an engine runs.
pub struct EngineOptions {
    /// The memory that its filters may use.
    pub budget: Budget,
    /// When the writes of a filter with no `sync` of its own are acknowledged.
    pub default_sync: SyncMode,
    /// What its clock reads.
    pub time: TimeSource,
    /// Is told how long each sync of the log took.
    pub on_sync: Option<SyncObserver>,
}

/// Makes a replicated journal on top of the local log.
pub(crate) type JournalFactory = dyn FnOnce(Arc<Log>) -> Arc<dyn Journal>;

impl EngineOptions {
    /// Those of a single node.
    pub fn new(budget: Budget, default_sync: SyncMode) -> Self {
        Self { budget, default_sync, time: TimeSource::System, on_sync: None }
    }
}

impl Engine {
    /// Reads the catalogue and the log, which blocks. No filter's file is read until it is needed.
    pub fn open(disk: Arc<dyn Disk>, options: EngineOptions) -> Result<Self, StorageError> {
        Self::open_as(Role::Leader, None, disk, options)
    }

    /// The simulation also opens followers, and engines that share their records, with no Raft.
    pub(crate) fn open_as(
        role: Role,
        replicated_journal: Option<Box<JournalFactory>>,
        disk: Arc<dyn Disk>,
        EngineOptions { budget, default_sync, time, on_sync }: EngineOptions,
    ) -> Result<Self, StorageError> {
        recovery::require_no_marker(&*disk)?;
        let directory = match Directory::read(&*disk)? {
            Some(directory) => directory,
            None => initialise(&disk)?,
        };
        let has_format1_rows = directory.catalogue.has_format1_rows;
        let sync_policy =
            SyncPolicy { default: default_sync, is_replicated: replicated_journal.is_some() };
        let mut recovered = directory.recover(&*disk, budget, sync_policy, None)?;
        recovered.faults.require_none()?;
        recovered.log.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
        tidy(&*disk, &[segment::FOLDER, snapshot_file::FOLDER])?;
        let has_old_segments = segment::starts(&*disk)?.first() != Some(&recovered.log_start);

        let tail = std::mem::take(&mut recovered.log.tail);
        let log = Arc::new(Log::new(disk.clone(), tail, Reserve::open(disk.clone())?, on_sync));
        // If this fails, the log says so and tries again. Checks are served meanwhile.
        let _ = log.flush(true);
        let journal = replicated_journal.map_or(log.clone() as _, |make| make(log.clone()));
        let is_untidy = has_old_segments || has_format1_rows;
        let engine = Self::assemble(disk, (log, journal), recovered, time, is_untidy);
        if role == Role::Leader {
            engine.lead();
            restore_cleared(&engine.namespace);
        }
        Ok(engine)
    }

    /// Makes a follower the leader, once it has applied its whole log. Filters that were on their
    /// way in are given up, since whoever was sending them is gone.
    pub fn lead(&self) {
        self.namespace.become_leader();
        let incoming: Vec<_> =
            self.namespace.registry.table.read().incoming.keys().copied().collect();
        for id in incoming {
            self.namespace.log(Record::Drop { id }, &[]);
        }
    }

    /// Puts a follower together. One that `is_untidy` takes a checkpoint soon.
    pub(crate) fn assemble(
        disk: Arc<dyn Disk>,
        (log, journal): (Arc<Log>, Arc<dyn Journal>),
        Recovered { registry, log_start, orphans, .. }: Recovered,
        time: TimeSource,
        is_untidy: bool,
    ) -> Self {
        let (_, globals) = registry.entries_and_globals();
        let clock = Clock::start(time, globals.wall_lead_ms, globals.time_ms);
        let namespace = Arc::new(Namespace::new(registry, journal, clock));
        let disk = Arc::new(FencedDisk::new(disk));
        let reader = Reader::new(namespace.clone(), disk.clone());
        let snapshots = Snapshots::new(namespace.clone(), disk.clone(), log.clone());
        let pager = Arc::new(Pager::new(namespace.clone(), reader, snapshots));
        let copies = Arc::new(Copies::new(pager.clone()));
        let leftovers = Leftovers { needs_checkpoint: is_untidy || !orphans.is_empty(), orphans };
        Self {
            keys: KeyPath::new(namespace.clone()),
            checkpoints: Checkpoints::new(pager.clone(), log_start, leftovers),
            transfers: Transfers::new(copies.clone()),
            mirrors: Mirrors::new(copies.clone()),
            moves: Moves::new(copies.clone()),
            algebra: Algebra::new(copies),
            namespace,
            pager,
            log,
            disk,
        }
    }
}

impl EngineSlot {
    /// The engine that serves now.
    pub fn get(&self) -> Arc<Engine> {
        self.0.read().clone()
    }

    /// Puts another in its place.
    pub fn set(&self, engine: Arc<Engine>) {
        let mut present = self.0.write();
        engine.namespace.set_quotas(present.namespace.quotas());
        *present = engine;
    }

    /// Puts quotas in force, for later engines too. They must be parts of the engine's budget.
    pub fn set_quotas(&self, quotas: Quotas) {
        let engine = self.0.read();
        engine.namespace.set_quotas(Arc::new(quotas));
        engine.pager.charge_long_reservations();
    }
}

impl From<Arc<Engine>> for EngineSlot {
    fn from(engine: Arc<Engine>) -> Self {
        Self(Arc::new(engine.into()))
    }
}

/// The catalogue comes last: from then on, a missing log is damage.
fn initialise(disk: &Arc<dyn Disk>) -> Result<Directory, StorageError> {
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    disk.sync_folder(disk::ROOT)?;
    Log::create(disk, 0)?;
    catalogue::write(&**disk, 0, [], &Globals::default())?;
    Ok(Directory::read(&**disk)?.ok_or_else(|| io::Error::other("the catalogue vanished"))?)
}

/// Finishes or removes what the last process left half done.
pub(crate) fn tidy(disk: &dyn Disk, folders: &[&str]) -> io::Result<()> {
    // Copying a directory with some tools loses an empty folder.
    disk.create_folder(snapshot_file::FOLDER)?;
    // The process may have died between renaming the catalogue and syncing that.
    disk.sync_folder(disk::ROOT)?;
    for folder in folders {
        for name in disk.list(folder)?.iter().filter(|name| name.ends_with(disk::TEMPORARY_SUFFIX))
        {
            disk::discard(disk, &format!("{folder}/{name}"));
        }
    }
    Ok(())
}

/// Cleared filters come back at a start, as in bloomd.
fn restore_cleared(namespace: &Arc<Namespace>) {
    let entries = namespace.registry.entries();
    let attributes = entries.iter().map(|entry| entry.state.read().logged.attributes.clone());
    let cleared: Vec<_> = attributes.filter(|a| a.cleared).map(|a| a.name).collect();
    if let Ok(mut claim) = namespace.claim_now(&cleared) {
        claim.restore_cleared();
    }
}
