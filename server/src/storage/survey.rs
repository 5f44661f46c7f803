//! Works out what a data directory holds from its catalogue and log. It changes nothing, reads no
//! filter's file, and reads on past damage, so that start-up, `verify` and `repair` can share it.

use std::collections::{BTreeMap, HashMap};

use super::disk::Disk;
use super::log::reader::{self, Location, Scan};
use super::log::segment;
use super::record::{FilterId, Name, Rebuild, Record, Row};
use super::{Faults, StorageError, catalogue, snapshot_file};

/// A filter, as of the end of the log.
pub struct Found {
    pub row: Row,
    /// Its key records that the catalogue does not know to be in its file.
    pub pending: Vec<Location>,
}

impl Found {
    /// Where its last key record ends.
    pub fn keys_position(&self) -> u64 {
        let saved = self.row.saved.map_or(0, |saved| saved.position);
        self.pending.last().map_or(saved, |location| location.frame_end)
    }

    /// Those of its pending records that a scan from `log_start` does not meet.
    pub fn kept(&self, log_start: u64) -> &[Location] {
        &self.pending[..self.pending.partition_point(|at| at.frame_end <= log_start)]
    }
}

pub struct Survey {
    pub filters: BTreeMap<FilterId, Found>,
    pub next_id: FilterId,
    /// How far the wall clock is ahead of the stored times.
    pub wall_lead_ms: u64,
    /// The latest time that the server's clock is known to have reached.
    pub reached_ms: u64,
    /// The log position from which the catalogue carries on.
    pub log_start: u64,
    pub log: Scan,
    /// Files that belong to no filter: a crash came between a drop and their removal.
    pub orphans: Vec<FilterId>,
    pub faults: Faults,
}

/// A directory's catalogue, read but not yet brought up to date.
pub struct Opening {
    pub catalogue: catalogue::Catalogue,
    pub file_ids: Vec<FilterId>,
    pub faults: Faults,
}

impl Opening {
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
                catalogue::Catalogue::default()
            }
        };
        Ok(Some(Self { catalogue, file_ids, faults }))
    }

    /// Replays the log over the catalogue.
    pub fn survey(self, disk: &dyn Disk) -> Result<Survey, StorageError> {
        let Self { mut catalogue, file_ids, mut faults } = self;
        let log_start = match catalogue.log_position {
            Some(position) => position,
            None => {
                // Kept records must not be met a second time.
                let kept = catalogue.kept.values().flatten();
                let kept_end = kept.map(|at| at.frame_end).max().unwrap_or(0);
                segment::starts(disk)?.into_iter().find(|at| *at >= kept_end).unwrap_or(kept_end)
            }
        };
        let saved = catalogue.rows.iter().filter_map(|row| Some(row.saved?.position)).max();
        let found = |row: Row| {
            let mut pending = catalogue.kept.remove(&row.id).unwrap_or_default();
            pending.retain(|at| row.saved.is_none_or(|saved| saved.position < at.frame_end));
            (row.id, Found { row, pending })
        };
        let mut filters: BTreeMap<_, _> = catalogue.rows.into_iter().map(found).collect();
        let mut last_id = filters.keys().last().max(file_ids.last()).copied().unwrap_or(0);
        let (mut wall_lead_ms, mut reached_ms) = (catalogue.wall_lead_ms, catalogue.reached_ms);
        let mut visit = |record: Record, location| {
            match &record {
                Record::Create(row) => last_id = last_id.max(row.id),
                Record::WallLead { ms } => wall_lead_ms = *ms,
                Record::Keys(keys) => reached_ms = reached_ms.max(keys.now_ms),
                Record::Relist { .. } | Record::Drop { .. } => {}
            }
            apply(&mut filters, record, location);
        };
        let log = reader::scan(disk, log_start, saved.unwrap_or(0), &mut faults, &mut visit)?;
        call_off_broken_rebuilds(&mut filters);
        let orphans = file_ids.into_iter().filter(|id| !filters.contains_key(id)).collect();
        let next_id = catalogue.next_id.max(last_id + 1);
        Ok(Survey { filters, next_id, wall_lead_ms, reached_ms, log_start, log, orphans, faults })
    }
}

fn log_is_empty(disk: &dyn Disk) -> Result<bool, StorageError> {
    Ok(reader::scan(disk, 0, 0, &mut Faults::default(), &mut |_, _| {})?.extent == 0)
}

/// The catalogue may already show a record's effect, and may already lack a filter that a later
/// record drops.
fn apply(filters: &mut BTreeMap<FilterId, Found>, record: Record, location: Location) {
    match record {
        Record::Create(row) => match filters.get_mut(&row.id) {
            Some(found) => found.row.listing = row.listing,
            None => drop(filters.insert(row.id, Found { row: *row, pending: Vec::new() })),
        },
        Record::Relist { id, listing } => {
            if let Some(found) = filters.get_mut(&id) {
                found.row.listing = listing;
            }
        }
        Record::Drop { id } => drop(filters.remove(&id)),
        Record::WallLead { .. } => {}
        Record::Keys(keys) => {
            let Some(found) = filters.get_mut(&keys.id) else { return };
            if found.row.saved.is_none_or(|saved| saved.position < location.frame_end) {
                found.row.summary.size = keys.size;
                found.pending.push(location);
            }
        }
    }
}

/// Only damage leaves half a rebuild. Without its link, the new filter can never be promoted.
fn call_off_broken_rebuilds(filters: &mut BTreeMap<FilterId, Found>) {
    let links: HashMap<Name, Rebuild> = filters
        .values()
        .filter_map(|found| {
            Some((found.row.listing.name.clone(), found.row.listing.rebuild.clone()?))
        })
        .collect();
    for Found { row, .. } in filters.values_mut() {
        let name = row.listing.name.clone();
        row.listing.rebuild.take_if(|link| match link {
            Rebuild::Into(next) => links.get(next) != Some(&Rebuild::Of(name)),
            Rebuild::Of(live) => links.get(live) != Some(&Rebuild::Into(name)),
        });
    }
}
