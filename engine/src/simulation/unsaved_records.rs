//! Filters whose records are only in the log: replaying them, and keeping them while a filter does
//! not fit in the memory budget.

use std::sync::Arc;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process};
use super::scan::encoded;
use crate::disk::Disk;
use crate::record::{Base, Record, Row};
use crate::recovery::{Directory, repair_disk};
use crate::storage::catalogue::{self, Catalogue};
use crate::storage::log::segment;
use crate::storage::snapshot_file;
use crate::{Error, Journal, Mishap, SimulatedDisk, verify_disk};

const LOW_BYTES: u64 = 16 << 10;

/// `big` has the keys 0 to 9 in its file, and 10 to 19 and a removal of one of two 0s in the log.
fn killed_server() -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    process.must(Operation::Create("big", filter("kind=cuckoo capacity=10000")));
    process.must(Operation::Create("small", filter("kind=cuckoo")));
    process.must(Operation::Add("big", KeyList::new((0..10).chain([0]))));
    process.checkpoints.write().unwrap();
    process.must(Operation::Add("big", KeyList::new(10..20)));
    process.log.roll().unwrap();
    process.must(Operation::Remove("big", KeyList::new([0])));
    process.log.flush(true).unwrap();
    disk
}

/// The same after a start with too little memory, some traffic and checkpoints.
fn squeezed_server() -> (SimulatedDisk, Process) {
    let disk = killed_server();
    let process = Process::boot_in(&disk, LOW_BYTES).unwrap();
    for key in 0..5 {
        process.must(Operation::Add("small", KeyList::new([key])));
        process.checkpoints.write().unwrap();
    }
    (disk, process)
}

fn read_catalogue(disk: &SimulatedDisk) -> Catalogue {
    Directory::read(disk).unwrap().unwrap().catalogue
}

fn log_files(disk: &SimulatedDisk) -> usize {
    segment::starts(disk).unwrap().len()
}

fn assert_is_whole_with_ample_memory(disk: &SimulatedDisk) {
    // The second start has only what the first one saved.
    for _ in 0..2 {
        let process = Process::boot_in(disk, AMPLE_BYTES).unwrap();
        assert!((0..20).all(|key| process.holds("big", key)));
        assert_eq!(process.count("big", 0), Ok(1));
        process.checkpoints.write().unwrap();
        assert_eq!(log_files(disk), 1);
    }
}

#[test]
fn the_rest_of_the_log_is_trimmed_and_no_key_is_lost() {
    let (disk, process) = squeezed_server();
    assert_eq!((log_files(&disk), process.checkpoints.log_bytes()), (3, 0));
    assert!(matches!(process.flush("big"), Err(Error::OutOfMemory { .. })));
    assert!(process.namespace.describe_entry(&process.entry("big").unwrap()).snapshot_failed);

    Process::boot_in(&disk, LOW_BYTES).unwrap().checkpoints.write().unwrap();
    assert_is_whole_with_ample_memory(&disk);
}

#[test]
fn records_on_both_sides_of_a_trimmed_part_are_replayed() {
    let (disk, _) = squeezed_server();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    process.must(Operation::Add("big", KeyList::new([20])));
    process.log.flush(true).unwrap();
    assert!(Process::boot_in(&disk.fork(), AMPLE_BYTES).unwrap().holds("big", 20));
    assert_is_whole_with_ample_memory(&disk);
}

#[test]
fn dropping_the_filter_frees_its_part_of_the_log() {
    let (disk, process) = squeezed_server();
    process.must(Operation::Drop("big"));
    process.checkpoints.write().unwrap();
    assert_eq!(log_files(&disk), 1);
}

#[test]
fn a_mishap_at_any_file_operation_loses_none_of_its_records() {
    let (calm, killed) = (killed_server(), killed_server());
    let work = |disk: &SimulatedDisk| {
        let Ok(process) = Process::boot_in(disk, LOW_BYTES) else { return };
        process.perform(&Operation::Add("small", KeyList::new([1])));
        let _ = process.checkpoints.write();
    };
    work(&calm);
    let operations = killed.platter().operations..calm.platter().operations;
    assert!(operations.clone().count() > 20);
    for mishap in operations.flat_map(|at| [(at, Mishap::Crash), (at, Mishap::Errors(1))]) {
        let disk = killed.fork();
        disk.platter().mishaps = [mishap].into();
        work(&disk);
        disk.platter().cut_power();
        assert_is_whole_with_ample_memory(&disk.fork());
    }
}

#[test]
fn losing_or_altering_an_old_log_file_damages_only_that_filter() {
    let (disk, _) = squeezed_server();
    assert!(verify_disk(&disk).unwrap().damaged.is_empty());
    for path in segment::starts(&disk).unwrap()[..2].iter().map(|start| segment::path(*start)) {
        for is_missing in [true, false] {
            let disk = disk.fork();
            match is_missing {
                true => disk.remove(&path).unwrap(),
                false => disk.platter().contents(&path)[50] ^= 1,
            }
            let report = verify_disk(&disk).unwrap();
            assert_eq!((report.faults.len(), report.damaged.len()), (0, 1));
            let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
            assert!(matches!(process.check("big", &[15]), Err(Error::Damaged { .. })));
            assert!(process.holds("small", 4));
        }
    }
}

#[test]
fn a_repair_of_the_catalogue_neither_loses_nor_repeats_its_records() {
    let (disk, _) = squeezed_server();
    let last = disk.platter().contents(catalogue::PATH).len() - 1;
    for offset in [0, last] {
        let disk = disk.fork();
        disk.platter().contents(catalogue::PATH)[offset] ^= 1;
        repair_disk(&(Arc::new(disk.clone()) as Arc<dyn Disk>)).unwrap();
        assert_is_whole_with_ample_memory(&disk);
    }
}

#[test]
fn records_that_the_file_holds_are_not_repeated_though_the_row_names_them() {
    let (disk, _) = squeezed_server();
    let unsaved = read_catalogue(&disk).rows.remove(0).unsaved;
    Process::boot_in(&disk, AMPLE_BYTES).unwrap().checkpoints.write().unwrap();
    let Catalogue { log_position, mut rows, globals, .. } = read_catalogue(&disk);
    assert_eq!(rows[0].base.position(), unsaved.last().unwrap().end);
    rows[0].unsaved = unsaved;
    catalogue::write(&disk, log_position.unwrap(), rows, &globals).unwrap();
    assert_is_whole_with_ample_memory(&disk);
}

#[test]
fn ranges_that_make_no_sense_are_damage() {
    let row = read_catalogue(&squeezed_server().0).rows.remove(0);
    assert!(matches!(row.base, Base::Snapshot(_)));
    let ranges = [
        ([5, 6, 6, 7], true),
        ([5, 5, 6, 7], false),
        ([5, 7, 6, 8], false),
        ([5, 6, 7, u64::MAX], false),
    ];
    for ([a, b, c, d], is_plausible) in ranges {
        assert_eq!(Row { unsaved: vec![a..b, c..d], ..row.clone() }.is_plausible(), is_plausible);
    }
}

/// A killed server whose log has 20,000 single adds, which go round `filter_count` filters.
fn interleaved(filter_count: u32) -> (SimulatedDisk, Vec<&'static str>, u64) {
    let disk = SimulatedDisk::new(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    let names: Vec<_> = (0..filter_count).map(|number| &*format!("f{number}").leak()).collect();
    let new = filter(&format!("capacity={} prob=0.0001", 40_000 / filter_count));
    names.iter().for_each(|name| process.must(Operation::Create(name, new)));
    for key in 0..20_000 {
        process.must(Operation::Add(names[(key % filter_count) as usize], KeyList::numbers([key])));
    }
    process.log.flush(true).unwrap();
    (disk, names, process.log.end())
}

#[test]
fn interleaved_filters_are_replayed_in_few_passes_and_constant_memory() {
    for (filter_count, spare_bytes, most_passes) in
        [(2, AMPLE_BYTES, 2), (500, AMPLE_BYTES, 2), (500, 30 << 10, 6)]
    {
        let (disk, names, log_bytes) = interleaved(filter_count);
        let overhead_bytes =
            Process::boot_in(&disk, AMPLE_BYTES).unwrap().namespace.budget().used();
        let process = Process::boot_in(&disk, overhead_bytes + spare_bytes).unwrap();
        for entry in process.namespace.registry.entries() {
            assert!(entry.state.read().local.unsaved.capacity() <= 8);
        }
        let before = disk.platter().read_bytes;
        process.checkpoints.write().unwrap();
        let passes = (disk.platter().read_bytes - before).div_ceil(log_bytes);
        assert!(passes <= most_passes, "{passes} passes for {filter_count} filters");
        for key in (0..20_000).step_by(7) {
            assert_eq!(
                process.check(names[(key % filter_count) as usize], &key.to_le_bytes()),
                Ok(true)
            );
        }
    }
}

#[test]
fn checks_after_a_crash_share_their_pass_over_the_log() {
    let (disk, names, log_bytes) = interleaved(500);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    let before = disk.platter().read_bytes;
    assert!(
        (0_u32..).zip(names).all(|(key, name)| process.check(name, &key.to_le_bytes()) == Ok(true))
    );
    assert!(disk.platter().read_bytes - before <= 2 * log_bytes);
}

#[test]
fn a_stop_leaves_very_many_filters_to_the_next_start() {
    for (filter_count, is_full, file_count) in
        [(50, false, 50), (50, true, 0), (5000, false, 0), (5000, true, 0)]
    {
        let disk = SimulatedDisk::new(0);
        let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        let names: Vec<_> = (0..filter_count).map(|number| &*format!("f{number}").leak()).collect();
        for (key, name) in names.iter().enumerate() {
            process.must(Operation::Create(name, filter("capacity=10")));
            process.must(Operation::Add(name, KeyList::new([key as u8])));
        }
        // As with `sync=os`, the last record is not synced yet.
        let end = process.log.append(&encoded(&Record::Drop { id: 1 << 40 })).end;
        process.log.flush(false).unwrap();
        assert!(process.log.reached().committed < end);
        if is_full {
            disk.platter().capacity_bytes = Some(1 << 30);
            disk.platter().fill_but(1000);
        }
        process.maintenance.stop();
        if filter_count == 5000 {
            assert!(matches!(process.checkpoints.write(), Err(Error::SnapshotFailed(_))));
        }
        assert_eq!(process.checkpoints.write_at_stop().is_ok(), !is_full || filter_count == 5000);
        assert!(process.log.reached().committed >= end);
        assert_eq!(snapshot_file::ids(&disk).unwrap().len(), file_count);

        disk.platter().cut_power();
        let disk = disk.fork();
        let report = verify_disk(&disk).unwrap();
        assert!(report.faults.is_empty() && report.damaged.is_empty());
        let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        assert!(file_count > 0 || process.checkpoints.is_needed());
        assert!(names.iter().enumerate().all(|(key, name)| process.holds(name, key as u8)));
    }
}
