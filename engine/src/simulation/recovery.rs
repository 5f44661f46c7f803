//! What recovery and a start make of directories that are put together record by record.

use maybed_filter::{Action, Change, ChangeRecord, Filter, Summary};

use super::log::open_log;
use super::operation::filter;
use super::process::{AMPLE_BYTES, Process};
use super::scan::encoded;
use crate::disk::{self, Disk};
use crate::record::{Base, Record, Row};
use crate::recovery::{Directory, Recovered};
use crate::storage::catalogue::{self, Globals};
use crate::storage::log::segment;
use crate::storage::snapshot_file;
use crate::{
    Attributes, Durability, FilterId, Journal, Rebuild, SimulatedDisk, Snapshot, StorageError,
};

fn row(id: FilterId, name: &str) -> Row {
    let (definition, attributes) = (filter("").definition, Attributes::new(name.as_bytes()));
    let base = Base::Empty(Filter::first_layer(&definition.settings));
    Row { id, definition, attributes, base, unsaved: Vec::new(), summary: Summary::default() }
}

fn directory(rows: &[Row], records: &[Record]) -> SimulatedDisk {
    let (disk, log) = open_log();
    for record in records {
        log.append(&encoded(record));
    }
    log.flush(true).unwrap();
    disk.create_folder(snapshot_file::FOLDER).unwrap();
    catalogue::write(&disk, 0, rows.to_vec(), &Globals::default()).unwrap();
    disk
}

fn recover(disk: &SimulatedDisk) -> Recovered {
    Directory::read(disk).unwrap().unwrap().recover_offline(disk).unwrap()
}

fn boot(disk: &SimulatedDisk) -> Process {
    Process::boot_in(disk, AMPLE_BYTES).unwrap()
}

#[test]
fn no_id_is_used_again_wherever_it_was_seen() {
    let next_id = |disk: &SimulatedDisk| recover(disk).registry.allocate_id();
    assert_eq!(next_id(&directory(&[row(5, "a")], &[])), 6);
    let come_and_gone = [Record::Create(row(5, "a").into()), Record::Drop { id: 5 }];
    assert_eq!(next_id(&directory(&[], &come_and_gone)), 6);
    assert_eq!(next_id(&directory(&[], &[Record::Chunk { id: 5, length: 0 }])), 6);
    let disk = directory(&[], &[]);
    disk.create(&snapshot_file::path(5)).unwrap();
    assert_eq!(next_id(&disk), 6);
}

#[test]
fn a_missing_catalogue_is_damage_if_anything_was_ever_stored() {
    for (records, has_file) in [(0, false), (1, false), (0, true)] {
        let disk = directory(&[], &vec![Record::Drop { id: 1 }; records]);
        if has_file {
            disk.create(&snapshot_file::path(1)).unwrap();
        }
        disk.remove(catalogue::PATH).unwrap();
        let faults = Directory::read(&disk).unwrap().map(|found| found.faults.as_slice().len());
        assert_eq!(faults, (records > 0 || has_file).then_some(1));
    }
}

#[test]
fn only_key_records_after_the_snapshot_are_unsaved() {
    let action = Action::Change(Change::Add);
    let change = ChangeRecord { action, now_ms: 0, size: 7, digest_count: 0, outcome: None };
    let records = [change.clone(), change].map(|change| Record::Keys { id: 1, change });
    let end = recover(&directory(&[], &records)).log.extent;
    for position in [0, end / 2, end] {
        let row = Row { base: Base::Snapshot(Snapshot { position, at_ms: 0 }), ..row(1, "a") };
        let entry = recover(&directory(&[row], &records)).registry.get(b"a").unwrap();
        let expected = Vec::from_iter(Some(position..end).filter(|range| !range.is_empty()));
        assert_eq!(entry.state.read().local.unsaved, expected);
    }
}

#[test]
fn rows_that_are_newer_than_the_log_end_with_their_last_names() {
    let rename =
        |id, name: &str| Record::SetAttributes { id, attributes: Attributes::new(name.as_bytes()) };
    // 3 had the name before 2, which had it before 1.
    let records = [
        Record::Create(row(3, "x").into()),
        Record::Drop { id: 3 },
        rename(2, "x"),
        rename(2, "y"),
        rename(1, "x"),
    ];
    for names in [["a", "b"], ["x", "b"], ["x", "x"], ["x", "y"], ["a", "x"]] {
        let registry =
            recover(&directory(&[row(1, names[0]), row(2, names[1])], &records)).registry;
        let (page, _) = registry.page(|_| true, 0, usize::MAX, 0);
        let id = |name: &[u8]| registry.get(name).map(|entry| entry.id);
        assert_eq!((page.len(), id(b"x"), id(b"y")), (2, Some(1), Some(2)), "{names:?}");
    }
}

#[test]
fn half_a_rebuild_is_called_off_and_a_whole_one_is_kept() {
    let into = |name: &str| Some(Rebuild::Into(name.as_bytes().into()));
    let of = |name: &str| Some(Rebuild::Of(name.as_bytes().into(), None));
    let links = [("a", into("b")), ("b", of("a")), ("c", into("b")), ("d", of("gone"))];
    let mut rows = Vec::new();
    for (id, (name, rebuild)) in (1..).zip(links) {
        let row = row(id, name);
        rows.push(Row { attributes: Attributes { rebuild, ..row.attributes }, ..row });
    }
    let entries = recover(&directory(&rows, &[])).registry.entries();
    let left: Vec<_> =
        entries.iter().map(|e| e.state.read().logged.attributes.rebuild.clone()).collect();
    assert_eq!(left, [into("b"), of("a"), None, None]);
}

#[test]
fn a_start_removes_unfinished_files() {
    let disk = directory(&[], &[]);
    let paths = disk.platter().paths();
    for path in [segment::path(7), snapshot_file::path(7)] {
        disk.create(&disk::temporary_path(&path)).unwrap();
    }
    boot(&disk);
    assert_eq!(disk.platter().paths(), paths);
}

#[test]
fn a_start_gives_up_the_chunks_of_a_filter_that_was_never_created() {
    let disk = directory(&[], &[Record::Chunk { id: 5, length: 0 }]);
    boot(&disk).checkpoints.write().unwrap();
    assert_eq!(segment::starts(&disk).unwrap().len(), 1);
}

#[test]
fn no_engine_starts_on_a_backup_or_on_half_a_restore() {
    for marker in ["backup", "restoring"] {
        let disk = directory(&[], &[]);
        disk.create(marker).unwrap();
        let written_bytes = disk.platter().written_bytes;
        let error = Process::boot_in(&disk, AMPLE_BYTES).err().unwrap();
        assert!(matches!(error, StorageError::IsBackup | StorageError::UnfinishedRestore));
        assert_eq!(disk.platter().written_bytes, written_bytes);
    }
}

#[test]
fn a_start_needs_a_checkpoint_only_for_what_a_crash_left_behind() {
    let checkpoints = |disk: &SimulatedDisk| {
        let process = boot(disk);
        process.checkpoints.write().unwrap();
        process.checkpoints.status().succeeded_at_ms.is_some()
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
    let used = |name| boot(&directory(&[row(1, name)], &[])).namespace.budget().used();
    assert!(used("a") > 1);
    assert_eq!(used("abcd") - used("a"), 3);
}

#[test]
fn a_filter_that_is_never_saved_starts_with_no_keys() {
    let mut row = Row { summary: Summary { size: 7, ..Summary::default() }, ..row(1, "a") };
    for (durability, size) in [(Durability::Memory, 0), (Durability::Disk, 7)] {
        row.definition.durability = durability;
        let process = boot(&directory(std::slice::from_ref(&row), &[]));
        assert_eq!(
            process.namespace.describe_entry(&process.entry("a").unwrap()).summary.size,
            size
        );
    }
}

#[test]
fn a_new_volume_takes_a_backup_or_a_restore() {
    let [backup, restored] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for volume in [&backup, &restored] {
        std::fs::create_dir(volume.path().join("lost+found")).unwrap();
    }
    assert!(crate::Backup::create(backup.path()).unwrap().finish().unwrap());
    std::fs::create_dir(backup.path().join("filters/lost+found")).unwrap();
    assert_eq!(crate::restore(backup.path(), restored.path()).unwrap().faults, []);
    assert!(crate::restore(backup.path(), restored.path()).is_err(), "it is no longer empty");
}
