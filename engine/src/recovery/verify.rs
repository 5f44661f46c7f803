//! `maybed verify`: reads every checksum of a data directory.

use std::path::Path;

use maybed_filter::FileError;
use maybed_types::escape_name;

use super::Directory;
use crate::namespace::{Entry, LOST_RECORDS};
use crate::record::Base;
use crate::storage::disk::Disk;
use crate::storage::local_disk::LocalDisk;
use crate::storage::log::cursor::{Cursor, Step};
use crate::storage::log::segment;
use crate::storage::snapshot_file::{self, SnapshotFile};
use crate::storage::{Fault, StorageError, catalogue};

/// The state of a data directory.
#[derive(Debug, Default)]
pub struct Report {
    /// How many filters it has.
    pub filter_count: usize,
    /// Damage to the log or the catalogue, which stops start-up until it is repaired.
    pub faults: Vec<Fault>,
    /// The names of the damaged filters, escaped, each with the cause.
    pub damaged: Vec<(String, String)>,
    /// What is worth telling, but lost nothing that was acknowledged.
    pub remarks: Vec<String>,
}

/// Checks every checksum in a data directory that no server is using.
pub fn verify(directory: &Path) -> Result<Report, StorageError> {
    verify_disk(&lock(directory, "maybed verify")?)
}

/// Does the same for a directory that the caller has locked.
pub fn verify_disk(disk: &dyn Disk) -> Result<Report, StorageError> {
    let Some(directory) = Directory::read(disk)? else { return Ok(Report::default()) };
    let recovered = directory.recover_offline(disk)?;
    let (entries, globals) = recovered.registry.entries_and_globals();
    let mut damaged = Vec::new();
    for entry in &entries {
        if let Some(cause) = find_damage(disk, entry, recovered.log_start)? {
            damaged.push((escape_name(&entry.state.read().logged.attributes.name).into(), cause));
        }
    }
    let mut remarks = recovered.log.remarks;
    if globals.lost_names {
        remarks.push(
            "a repair may have lost filters, so unknown names are an error: compare `maybed list` \
             with what you expect, load what is missing, and run `maybed accept-loss`"
                .to_owned(),
        );
    }
    let faults = recovered.faults.as_slice().to_vec();
    Ok(Report { filter_count: entries.len(), faults, damaged, remarks })
}

pub(super) fn lock(directory: &Path, holder: &str) -> Result<LocalDisk, StorageError> {
    let parts = [catalogue::PATH, segment::FOLDER, snapshot_file::FOLDER];
    if !parts.iter().any(|part| directory.join(part).exists()) {
        return Err(StorageError::NotADataDirectory(directory.to_owned()));
    }
    LocalDisk::lock(directory, holder)
}

fn find_damage(
    disk: &dyn Disk,
    entry: &Entry,
    log_start: u64,
) -> Result<Option<String>, StorageError> {
    let local = &entry.state.read().local;
    if local.base == Base::Lost {
        return Ok(Some(LOST_RECORDS.to_owned()));
    }
    // Recovery has read the log from its start on.
    let earlier = local.unsaved.iter().map(|range| range.start..range.end.min(log_start));
    let mut cursor = Cursor::new(disk, earlier.collect())?;
    while let Some(step) = cursor.advance()? {
        if matches!(step, Step::Gap(_)) {
            return Ok(Some(LOST_RECORDS.to_owned()));
        }
    }
    let Some(snapshot) = local.base.snapshot() else { return Ok(None) };
    let positions = snapshot.position..=local.keys_position();
    let file = SnapshotFile::open_expecting(disk, entry.id, &entry.definition, positions);
    match file.and_then(SnapshotFile::verify) {
        Ok(()) => Ok(None),
        Err(FileError::Io(error)) => Err(error.into()),
        Err(error) => Ok(Some(format!("{}: {error}", snapshot_file::path(entry.id)))),
    }
}
