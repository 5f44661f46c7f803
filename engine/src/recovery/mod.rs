//! Working out what a data directory holds, and the offline tools that build on that.
//!
//! Recovery changes nothing, reads no filter's file, and reads on past damage, so that a start,
//! `verify` and `repair` can share it.

mod backup;
mod repair;
mod restore;
mod verify;

use std::collections::HashMap;
use std::sync::Arc;

use maybed_filter::Budget;
use maybed_types::SyncMode;

pub use self::backup::Backup;
pub use self::repair::repair;
#[cfg(test)]
pub(crate) use self::repair::repair_disk;
pub(crate) use self::restore::require_no_marker;
pub use self::restore::{MEMBER_FILE, restore};
pub use self::verify::{Report, verify, verify_disk};
use crate::namespace::{ApplyError, Entry, PendingFrame, Registry, SyncPolicy};
use crate::record::{FilterId, Name, Rebuild, Row};
use crate::storage::catalogue::{self, Catalogue, Globals};
use crate::storage::disk::Disk;
use crate::storage::log::scan::{self, Scan};
use crate::storage::log::segment;
use crate::storage::{Faults, StorageError, snapshot_file};

/// A directory's catalogue, before the log has been replayed over it.
pub(crate) struct Directory {
    pub catalogue: Catalogue,
    pub file_ids: Vec<FilterId>,
    pub faults: Faults,
}

/// A directory's state as of the end of its log.
pub(crate) struct Recovered {
    pub registry: Registry,
    /// The catalogue's position.
    pub log_start: u64,
    pub log: Scan,
    /// Files that belong to no filter: a crash came between a drop and their removal.
    pub orphans: Vec<FilterId>,
    pub faults: Faults,
}

impl Directory {
    /// `None` means that nothing was ever stored in the directory.
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>, StorageError> {
        let mut faults = Faults::default();
        let file_ids = snapshot_file::ids(disk)?;
        let catalogue = match catalogue::read(disk, &mut faults)? {
            Some(catalogue) => catalogue,
            // The first start writes the catalogue last, so a crash may leave an empty log.
            None if file_ids.is_empty() && log_is_empty(disk)? => return Ok(None),
            None => {
                faults.note(catalogue::PATH, 0, "the file is missing");
                Catalogue::default()
            }
        };
        Ok(Some(Self { catalogue, file_ids, faults }))
    }

    /// Replays the log over the catalogue, for a tool that serves nothing.
    pub fn recover_offline(self, disk: &dyn Disk) -> Result<Recovered, StorageError> {
        let sync_policy = SyncPolicy { default: SyncMode::Disk, is_replicated: false };
        self.recover(disk, Budget::unlimited(), sync_policy, None)
    }

    /// Replays the log over the catalogue, up to `until` or else to its end. Every filter is left
    /// paged out.
    pub fn recover(
        self,
        disk: &dyn Disk,
        budget: Budget,
        sync_policy: SyncPolicy,
        until: Option<u64>,
    ) -> Result<Recovered, StorageError> {
        let Self { catalogue, file_ids, mut faults } = self;
        let Catalogue { log_position, rows, globals, .. } = catalogue;
        let log_start = match log_position {
            Some(position) => position,
            // The log files that rows refer to are from before the position, and have holes.
            None => {
                let unsaved =
                    rows.iter().flat_map(|row| &row.unsaved).chain(globals.incoming.values());
                let end = unsaved.map(|range| range.end).max().unwrap_or(0);
                segment::starts(disk)?.into_iter().find(|start| *start >= end).unwrap_or(end)
            }
        };
        let newest_snapshot = rows.iter().map(|row| row.base.position()).max().unwrap_or(0);
        let registry = Registry::new(log_start, rows, globals, budget, sync_policy);
        file_ids.iter().for_each(|id| registry.note_id(*id));

        let mut pending = PendingFrame::default();
        let mut apply = |records: &[u8], frame| {
            let outcome = pending.apply_frame(&registry, records, frame);
            // The files of dropped filters are found below, as orphans.
            registry.table.write().dropped.clear();
            // An unknown filter is no fault: the catalogue may lack one that a later record drops.
            outcome != Err(ApplyError::Undecodable)
        };
        let log = match until {
            None => scan::scan(disk, log_start, newest_snapshot, &mut faults, &mut apply)?,
            Some(until) if until < log_start.max(newest_snapshot) => {
                faults.note(catalogue::PATH, 0, "it is newer than the group's state");
                Scan::default()
            }
            Some(until) => scan::scan_range(disk, log_start..until, &mut faults, &mut apply)?,
        };
        call_off_broken_rebuilds(&registry);
        let table = registry.table.read();
        // The end of the log may not be synced yet, and no reply may rely on it before it is.
        let end = log.end();
        registry.names.lock().changed_at = end;
        table.by_id.values().for_each(|entry| entry.state.write().logged.position = end);
        let orphans = file_ids.into_iter().filter(|id| !table.by_id.contains_key(id)).collect();
        drop(table);
        Ok(Recovered { registry, log_start, log, orphans, faults })
    }
}

impl Recovered {
    /// What a catalogue at the end of the log would hold.
    fn rows_and_globals(&self) -> (Vec<Row>, Globals) {
        let (entries, globals) = self.registry.entries_and_globals();
        (entries.iter().map(|entry| entry.row(&entry.state.read(), 0)).collect(), globals)
    }
}

fn log_is_empty(disk: &dyn Disk) -> Result<bool, StorageError> {
    Ok(scan::scan(disk, 0, 0, &mut Faults::default(), &mut |_, _| true)?.extent == 0)
}

/// Only damage leaves half a rebuild. Without its link, the new filter can never be promoted.
fn call_off_broken_rebuilds(registry: &Registry) {
    let entries = registry.entries();
    let link = |entry: &Arc<Entry>| {
        let attributes = &entry.state.read().logged.attributes;
        Some((attributes.name.clone(), attributes.rebuild.clone()?))
    };
    let links: HashMap<Name, Rebuild> = entries.iter().filter_map(link).collect();
    for entry in entries {
        let attributes = &mut entry.state.write().logged.attributes;
        // The two filters come from another group one after the other.
        if registry.ownership().is_some_and(|own| !own.served.contains_name(&attributes.name)) {
            continue;
        }
        attributes.rebuild.take_if(|own| match (&*own, links.get(own.partner())) {
            (Rebuild::Into(_), Some(Rebuild::Of(name, _)))
            | (Rebuild::Of(..), Some(Rebuild::Into(name))) => *name != attributes.name,
            _ => true,
        });
    }
}
