//! What a survey and a start make of directories that are put together record by record.

use std::sync::Arc;

use maybed_filter::{Change, Summary};

use super::disk::SimulatedDisk;
use super::log::open_log;
use super::process::Process;
use super::scan::encoded;
use crate::storage::catalogue::{self, Draft};
use crate::storage::disk::{self, Disk};
use crate::storage::log::segment;
use crate::storage::record::{
    Definition, Durability, FilterId, KeysRecord, Listing, Rebuild, Record, Row, Saved,
};
use crate::storage::snapshot_file;
use crate::storage::survey::{Opening, Survey};

fn row(id: FilterId, name: &str) -> Row {
    let definition = Definition { settings: Definition::PLACEHOLDER, durability: Durability::Disk };
    let listing = Listing::new(name.as_bytes().into());
    Row { id, definition, listing, saved: None, summary: Summary::default(), lost: false }
}

fn directory(rows: &[Row], records: &[Record]) -> SimulatedDisk {
    let (disk, log) = open_log();
    for record in records {
        log.append(&encoded(record));
    }
    log.flush(true).unwrap();
    disk.create_folder(snapshot_file::FOLDER).unwrap();
    let mut draft = Draft::new(0);
    rows.iter().for_each(|row| draft.push(row.clone()));
    draft.commit(&disk, 1).unwrap();
    disk
}

fn survey(disk: &SimulatedDisk) -> Survey {
    Opening::read(disk).unwrap().unwrap().survey(disk).unwrap()
}

fn boot(disk: &SimulatedDisk) -> Process {
    Process::boot(disk, &Arc::new(1.into())).unwrap()
}

#[test]
fn no_id_is_used_again_wherever_it_was_seen() {
    assert_eq!(survey(&directory(&[row(5, "a")], &[])).next_id, 6);
    let come_and_gone = [Record::Create(row(5, "a").into()), Record::Drop { id: 5 }];
    assert_eq!(survey(&directory(&[], &come_and_gone)).next_id, 6);
    let disk = directory(&[], &[]);
    disk.create(&snapshot_file::path(5)).unwrap();
    assert_eq!(survey(&disk).next_id, 6);
}

#[test]
fn a_missing_catalogue_is_damage_if_anything_was_ever_stored() {
    for (records, has_file) in [(0, false), (1, false), (0, true)] {
        let disk = directory(&[], &vec![Record::Drop { id: 1 }; records]);
        if has_file {
            disk.create(&snapshot_file::path(1)).unwrap();
        }
        disk.remove(catalogue::PATH).unwrap();
        let faults = Opening::read(&disk).unwrap().map(|opening| opening.faults.as_slice().len());
        assert_eq!(faults, (records > 0 || has_file).then_some(1));
    }
}

#[test]
fn only_key_records_after_the_snapshot_are_pending() {
    let keys = KeysRecord { id: 1, change: Change::Add, now_ms: 0, size: 7, digest_count: 0 };
    let records = [Record::Keys(keys), Record::Keys(keys)];
    let end = survey(&directory(&[], &records)).log.extent;
    for (position, pending) in [(0, 2), (end / 2, 1), (end, 0)] {
        let row = Row { saved: Some(Saved { position, at_ms: 0 }), ..row(1, "a") };
        let found = &survey(&directory(&[row], &records)).filters[&1];
        assert_eq!((found.pending.len(), found.keys_position()), (pending, end));
    }
}

#[test]
fn half_a_rebuild_is_called_off_and_a_whole_one_is_kept() {
    let into = |name: &str| Some(Rebuild::Into(name.as_bytes().into()));
    let of = |name: &str| Some(Rebuild::Of(name.as_bytes().into()));
    let links = [("a", into("b")), ("b", of("a")), ("c", into("b")), ("d", of("gone"))];
    let mut rows = Vec::new();
    for (id, (name, rebuild)) in (1..).zip(links) {
        let row = row(id, name);
        rows.push(Row { listing: Listing { rebuild, ..row.listing }, ..row });
    }
    let filters = survey(&directory(&rows, &[])).filters;
    let left: Vec<_> = filters.into_values().map(|found| found.row.listing.rebuild).collect();
    assert_eq!(left, [into("b"), of("a"), None, None]);
}

#[test]
fn a_start_removes_unfinished_files() {
    let disk = directory(&[], &[]);
    let paths = disk.platter().paths();
    for path in [segment::path(7), snapshot_file::path(7)] {
        disk.create(&disk::aside(&path)).unwrap();
    }
    boot(&disk);
    assert_eq!(disk.platter().paths(), paths);
}

#[test]
fn a_start_owes_a_checkpoint_only_for_what_a_crash_left_behind() {
    let checkpoints = |disk: &SimulatedDisk| {
        let process = boot(disk);
        process.store().checkpoint().unwrap();
        process.store().checkpoint_status().succeeded_at_ms.is_some()
    };
    let disk = directory(&[], &[Record::Drop { id: 1 }]);
    assert!(checkpoints(&disk) && !checkpoints(&disk));
    let paths = disk.platter().paths();
    for left_behind in [snapshot_file::path(1), segment::path(0)] {
        disk.create(&left_behind).unwrap();
        assert!(checkpoints(&disk), "{left_behind}");
        assert_eq!(disk.platter().paths(), paths);
    }
}

#[test]
fn each_filter_is_charged_for_its_name_from_the_start() {
    let used = |name| boot(&directory(&[row(1, name)], &[])).store().budget.used();
    assert!(used("a") > 1);
    assert_eq!(used("abcd") - used("a"), 3);
}

#[test]
fn a_filter_that_is_never_saved_starts_with_no_keys() {
    let mut row = Row { summary: Summary { size: 7, ..Summary::default() }, ..row(1, "a") };
    for (durability, size) in [(Durability::Memory, 0), (Durability::Disk, 7)] {
        row.definition.durability = durability;
        let process = boot(&directory(std::slice::from_ref(&row), &[]));
        let (filters, _) = process.store().page(0, 1, None);
        assert_eq!(process.store().glance(&filters[0].1).summary.size, size);
    }
}
