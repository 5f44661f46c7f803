//! Starting on a data directory. No filter's file is read here: filters open when first used.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use maybed_filter::{Budget, Summary};
use maybed_protocol::SyncMode;
use parking_lot::Mutex;

use super::checkpoint::Checkpoints;
use super::entry::{Body, Damage, OVERHEAD_BYTES, Unloaded};
use super::registry::Registry;
use super::signal::Signal;
use super::{CheckpointStatus, Entry, Store};
use crate::clock::{Clock, Source};
use crate::storage::catalogue::Draft;
use crate::storage::disk::{self, Disk};
use crate::storage::inspect::LOST_RECORDS;
use crate::storage::log::{Log, Tail, segment};
use crate::storage::record::Durability;
use crate::storage::survey::{Found, Opening, Survey};
use crate::storage::{StorageError, snapshot_file};

impl Store {
    /// Blocks while it reads the catalogue and the log.
    pub fn recover(
        disk: Arc<dyn Disk>,
        budget: Budget,
        time: Source,
        default_sync: SyncMode,
    ) -> Result<Self, StorageError> {
        let opening = match Opening::read(&*disk)? {
            Some(opening) => opening,
            None => {
                initialise(&disk)?;
                Opening::read(&*disk)?.ok_or_else(|| io::Error::other("the catalogue vanished"))?
            }
        };
        let Survey { filters, next_id, wall_lead_ms, reached_ms, log_start, log, orphans, faults } =
            opening.survey(&*disk)?;
        if let Some(fault) = faults.as_slice().first() {
            return Err(StorageError::Damaged(fault.clone()));
        }
        log.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
        // Copying a directory with some tools loses an empty folder.
        disk.create_folder(snapshot_file::FOLDER)?;
        // The last process may have died between renaming the catalogue and syncing that.
        disk.sync_folder(disk::ROOT)?;
        remove_unfinished_files(&*disk)?;
        let untrimmed = segment::starts(&*disk)?.first() != Some(&log_start);

        let log = Log::new(disk.clone(), log.tail);
        // If this fails, the log says so and tries again; checks are served meanwhile.
        let _ = log.flush(true);
        let registry = Registry::default();
        let mut table = registry.lock();
        table.position = log.end();
        for found in filters.into_values() {
            let name = found.row.listing.name.clone();
            registry.bind(&mut table, name, Some(Arc::new(entry(found, log.end(), &budget))));
        }
        drop(table);
        let clock = Clock::start(time, wall_lead_ms, reached_ms);
        Ok(Self {
            log,
            budget,
            coarse_now_ms: AtomicU64::new(clock.now_ms()),
            clock,
            logged_lead_ms: Mutex::new(wall_lead_ms),
            progress: Signal::default(),
            page_ins: 0.into(),
            page_outs: 0.into(),
            disk,
            registry,
            default_sync,
            next_id: AtomicU64::new(next_id),
            checkpoints: Mutex::new(Checkpoints {
                owed: untrimmed || !orphans.is_empty(),
                orphans,
            }),
            checkpoint_status: Mutex::new(CheckpointStatus { log_start, ..Default::default() }),
            files: Mutex::default(),
            transfers: Mutex::default(),
            loads: Mutex::default(),
            dropped: Mutex::default(),
        })
    }
}

/// The catalogue comes last: from then on, a missing log is damage.
fn initialise(disk: &Arc<dyn Disk>) -> io::Result<()> {
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    disk.sync_folder(disk::ROOT)?;
    Log::new(disk.clone(), Tail::default()).flush(true)?;
    Draft::new(0).commit(&**disk, 1).map(drop)
}

fn remove_unfinished_files(disk: &dyn Disk) -> io::Result<()> {
    for folder in [segment::FOLDER, snapshot_file::FOLDER] {
        for name in disk.list(folder)?.iter().filter(|name| name.ends_with(disk::ASIDE_SUFFIX)) {
            disk::discard(disk, &format!("{folder}/{name}"));
        }
    }
    Ok(())
}

fn entry(Found { row, pending }: Found, log_end: u64, budget: &Budget) -> Entry {
    let summary = match row.definition.durability {
        Durability::Memory => Summary { size: 0, ..row.summary },
        _ => row.summary,
    };
    let body = if row.lost {
        Body::Damaged(Box::new(Damage { summary, cause: LOST_RECORDS.to_owned(), lost: true }))
    } else {
        Unloaded { summary, pending, opening: false, verified: row.saved.is_none() }.into()
    };
    // A budget that has been lowered must not make filters vanish.
    let overhead = budget.reserve(OVERHEAD_BYTES + row.listing.name.len() as u64).ok();
    Entry::new(row, body, log_end, overhead)
}
