//! `maybed verify` and `maybed repair`: offline work on a data directory.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use maybed_filter::{FileError, Summary};
use maybed_protocol::escape_name;

use super::catalogue::{self, Draft};
use super::disk::{Disk, ROOT};
use super::local_disk::LocalDisk;
use super::log::reader::RecordReader;
use super::log::{Log, Tail, segment};
use super::record::{Durability, FilterId, Listing, Row, Saved};
use super::snapshot_file::{self, SnapshotFile};
use super::survey::{Found, Opening, Survey};
use super::{Fault, StorageError};

/// Why a filter whose records are gone is damaged.
pub const LOST_RECORDS: &str = "some of its records are lost";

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

/// Makes a data directory start again, with every filter that may have lost keys marked damaged.
/// The report's faults are the ones mended.
pub fn repair(directory: &Path) -> Result<Report, StorageError> {
    repair_disk(&(Arc::new(lock(directory, "maybed repair")?) as Arc<dyn Disk>))
}

fn lock(directory: &Path, holder: &str) -> Result<LocalDisk, StorageError> {
    let parts = [catalogue::PATH, segment::FOLDER, snapshot_file::FOLDER];
    if !parts.iter().any(|part| directory.join(part).exists()) {
        return Err(StorageError::NotADataDirectory(directory.to_owned()));
    }
    LocalDisk::lock(directory, holder)
}

pub(crate) fn verify_disk(disk: &dyn Disk) -> Result<Report, StorageError> {
    let Some(opening) = Opening::read(disk)? else { return Ok(Report::default()) };
    let survey = opening.survey(disk)?;
    let mut damaged = Vec::new();
    for found in survey.filters.values() {
        if let Some(cause) = find_damage(disk, found, survey.log_start)? {
            damaged.push((escape_name(&found.row.listing.name).into_owned(), cause));
        }
    }
    let faults = survey.faults.as_slice().to_vec();
    Ok(Report { filter_count: survey.filters.len(), faults, damaged, remarks: survey.log.remarks })
}

fn find_damage(
    disk: &dyn Disk,
    found: &Found,
    log_start: u64,
) -> Result<Option<String>, StorageError> {
    let row = &found.row;
    if row.lost {
        return Ok(Some(LOST_RECORDS.to_owned()));
    }
    if let kept @ [_, ..] = found.kept(log_start) {
        let mut log = RecordReader::new(disk)?;
        for location in kept {
            if log.read(*location)?.is_none() {
                return Ok(Some(LOST_RECORDS.to_owned()));
            }
        }
    }
    let Some(saved) = row.saved else { return Ok(None) };
    let positions = (saved.position, found.keys_position());
    let file = SnapshotFile::open_expecting(disk, row.id, &row.definition, positions);
    match file.and_then(SnapshotFile::verify) {
        Ok(()) => Ok(None),
        Err(FileError::Io(error)) => Err(error.into()),
        Err(error) => Ok(Some(format!("{}: {error}", snapshot_file::path(row.id)))),
    }
}

pub(crate) fn repair_disk(shared: &Arc<dyn Disk>) -> Result<Report, StorageError> {
    let disk = &**shared;
    let Some(mut opening) = Opening::read(disk)? else { return Ok(Report::default()) };
    if !opening.faults.as_slice().is_empty() {
        let known: HashSet<FilterId> = opening.catalogue.rows.iter().map(|row| row.id).collect();
        for id in opening.file_ids.iter().filter(|id| !known.contains(id)) {
            opening.catalogue.rows.extend(open_if_sound(disk, *id)?.map(row_from_file));
        }
    }
    let mut survey = opening.survey(disk)?;
    let faults = survey.faults.as_slice().to_vec();
    if faults.is_empty() {
        return verify_disk(disk);
    }
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    disk.sync_folder(ROOT)?;
    if let Some(doubtful_until) = survey.log.doubtful_until {
        leave_the_log_behind(shared, &mut survey, doubtful_until)?;
    }
    let mut draft = Draft::new(survey.log_start);
    draft.push_clock(survey.wall_lead_ms, survey.reached_ms);
    let mut names = HashSet::new();
    // Newest first: where two filters claim a name, the record that dropped the older is lost.
    for found in survey.filters.values().rev() {
        let mut row = found.row.clone();
        while !names.insert(row.listing.name.clone()) {
            row.listing =
                Listing::new(format!("lost-{}-{}", row.id, names.len()).as_bytes().into());
            row.lost = true;
        }
        draft.push_with(row, found.kept(survey.log_start));
    }
    draft.commit(disk, survey.next_id)?;
    let mut report = verify_disk(disk)?;
    report.faults = faults;
    report.remarks.push(
        "a filter whose only trace was in the damaged part is gone: compare `list` with what you \
         expect"
            .to_owned(),
    );
    Ok(report)
}

/// Starts a new log past the old one. A filter survives only if its file was written after the
/// last fault and holds all its records.
fn leave_the_log_behind(
    disk: &Arc<dyn Disk>,
    survey: &mut Survey,
    doubtful_until: u64,
) -> Result<(), StorageError> {
    let mut start = survey.log.extent;
    for found in survey.filters.values_mut() {
        if found.row.definition.durability == Durability::Memory {
            continue;
        }
        let note = open_if_sound(&**disk, found.row.id)?.map(|file| file.note);
        let whole = note.filter(|note| {
            (doubtful_until..=survey.log.extent).contains(&note.log_end)
                && (found.keys_position()..=note.log_end).contains(&note.position)
        });
        match whole {
            Some(note) => found.row.saved = Some(Saved { position: note.position, at_ms: 0 }),
            None => found.row.lost = true,
        }
        start = start.max(found.keys_position());
        found.pending.clear();
    }
    // One further, so that a crash before the new catalogue still leaves a gap to be noticed.
    survey.log_start = start + 1;
    Ok(Log::new(disk.clone(), Tail { synced: survey.log_start, frames: Vec::new() }).flush(true)?)
}

fn open_if_sound(disk: &dyn Disk, id: FilterId) -> Result<Option<SnapshotFile>, StorageError> {
    match SnapshotFile::open(disk, id) {
        Err(FileError::Io(error)) => Err(error.into()),
        other => Ok(other.ok()),
    }
}

/// The file's name for the filter may be out of date, and it may have been loading, so it cannot
/// be trusted to say No.
fn row_from_file(file: SnapshotFile) -> Row {
    let definition = file.definition();
    Row {
        id: file.note.id,
        definition,
        listing: Listing::new(file.note.name),
        saved: None,
        summary: Summary { capacity: definition.settings.capacity, ..Summary::default() },
        lost: true,
    }
}
