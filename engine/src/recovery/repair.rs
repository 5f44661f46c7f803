//! `maybed repair`: makes a damaged data directory start again, without a wrong No.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use maybed_filter::FileError;

use super::Directory;
use super::verify::{Report, lock, verify_disk};
use crate::namespace::empty_summary;
use crate::record::{Attributes, Base, Durability, FilterId, Row, Snapshot, Status};
use crate::storage::disk::{Disk, ROOT};
use crate::storage::log::scan::Scan;
use crate::storage::log::{Log, segment};
use crate::storage::snapshot_file::{self, SnapshotFile};
use crate::storage::{StorageError, catalogue};

/// Marks every filter that may have lost keys as damaged, and makes unknown names an error, since a
/// filter may be gone without a trace. The report's faults are the ones mended.
pub fn repair(directory: &Path) -> Result<Report, StorageError> {
    repair_disk(&(Arc::new(lock(directory, "maybed repair")?) as Arc<dyn Disk>))
}

pub fn repair_disk(shared: &Arc<dyn Disk>) -> Result<Report, StorageError> {
    let disk = &**shared;
    // A repair rewrites the log, which must be the same on all members.
    if disk.list(ROOT)?.iter().any(|name| name == super::MEMBER_FILE) {
        return Err(StorageError::IsMember);
    }
    let Some(mut directory) = Directory::read(disk)? else { return Ok(Report::default()) };
    if !directory.faults.as_slice().is_empty() {
        let known: HashSet<FilterId> = directory.catalogue.rows.iter().map(|row| row.id).collect();
        for id in directory.file_ids.iter().filter(|id| !known.contains(id)) {
            directory.catalogue.rows.extend(open_if_sound(disk, *id)?.map(row_from_file));
        }
    }
    let recovered = directory.recover_offline(disk)?;
    let faults = recovered.faults.as_slice().to_vec();
    if faults.is_empty() {
        return verify_disk(disk);
    }
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    disk.sync_folder(ROOT)?;
    let (mut rows, mut globals) = recovered.rows_and_globals();
    // The new catalogue comes after every record, so that none of them undoes the repair.
    let log_start = match recovered.log.doubtful_until {
        Some(doubtful_until) => {
            globals.incoming.clear();
            abandon_log(shared, &mut rows, &recovered.log, doubtful_until)?
        }
        None => Log::create_after(shared, recovered.log.tail)?,
    };
    let mut names = HashSet::new();
    // Where two filters have a name, the record that dropped the older one is lost.
    for row in rows.iter_mut().rev() {
        while !names.insert(row.attributes.name.clone()) {
            row.attributes = Attributes::new(format!("lost-{}-{}", row.id, names.len()).as_bytes());
            row.base = Base::Lost;
        }
    }
    globals.lost_names = true;
    catalogue::write(disk, log_start, rows, &globals)?;
    Ok(Report { faults, ..verify_disk(disk)? })
}

/// Starts a new log past the old one, and returns its position. A filter survives only if its
/// file was written after the last fault and holds all its records.
fn abandon_log(
    disk: &Arc<dyn Disk>,
    rows: &mut [Row],
    log: &Scan,
    doubtful_until: u64,
) -> Result<u64, StorageError> {
    let mut start = log.extent;
    for row in rows.iter_mut().filter(|row| row.definition.durability != Durability::Memory) {
        let keys_position = row.unsaved.last().map_or(row.base.position(), |range| range.end);
        let header = open_if_sound(&**disk, row.id)?.map(|file| file.header).filter(|header| {
            (doubtful_until..=log.extent).contains(&header.log_end)
                && (keys_position..=header.log_end).contains(&header.position)
                && row.base != Base::Lost
        });
        // The lost record may have made it loading, or renamed it and given its name to another.
        let name = &row.attributes.name;
        if header.as_ref().is_some_and(|header| header.loading || header.name != *name)
            && row.attributes.status.is_complete()
        {
            row.attributes.status = Status::Loading;
        }
        row.attributes.remove_tag();
        let snapshot = header.map(|header| Snapshot { position: header.position, at_ms: 0 });
        (row.base, row.unsaved) = (snapshot.map_or(Base::Lost, Base::Snapshot), Vec::new());
        start = start.max(keys_position);
    }
    // One further, so that a crash before the new catalogue still leaves a gap to be noticed.
    Log::create(disk, start + 1)?;
    Ok(start + 1)
}

fn open_if_sound(disk: &dyn Disk, id: FilterId) -> Result<Option<SnapshotFile>, StorageError> {
    match SnapshotFile::open(disk, id) {
        Err(FileError::Io(error)) => Err(error.into()),
        other => Ok(other.ok()),
    }
}

/// The file's name for the filter may be out of date, and the filter may have been loading since,
/// so it cannot be trusted to say No.
fn row_from_file(file: SnapshotFile) -> Row {
    let definition = file.definition();
    Row {
        id: file.header.id,
        definition,
        attributes: Attributes::new(&file.header.name),
        base: Base::Lost,
        unsaved: Vec::new(),
        summary: empty_summary(&definition),
    }
}
