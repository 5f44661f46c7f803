//! A filter that has records in the log and no longer fits in the memory budget.

use std::sync::Arc;

use maybed_protocol::{ErrorCode, KeyOp, Kind, Options, Reply, Request};

use super::disk::{Mishap, SimulatedDisk};
use super::operation::Operation;
use super::process::{KeyList, Process};
use crate::clock::Source;
use crate::storage::disk::Disk;
use crate::storage::inspect::{repair_disk, verify_disk};
use crate::storage::log::segment;
use crate::storage::survey::Opening;
use crate::storage::{StorageError, catalogue};

const LOW_BYTES: u64 = 16 << 10;
const AMPLE_BYTES: u64 = 1 << 30;

fn boot(disk: &SimulatedDisk, budget_bytes: u64) -> Result<Process, StorageError> {
    let source = Source::Manual { steady_ms: Arc::new(1.into()), step_ms: Arc::default() };
    Process::boot_with(disk, source, budget_bytes)
}

/// `big` has the keys 0 to 9 in its file, and 10 to 19 and a removal of one of two 0s in the log.
fn killed_server() -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk, AMPLE_BYTES).unwrap();
    for (name, capacity) in [("big", 10_000), ("small", 100)] {
        let options =
            Options { kind: Some(Kind::Cuckoo), capacity: Some(capacity), ..Options::default() };
        process.perform(&Operation::Create(name, options));
    }
    process.perform(&Operation::Add("big", KeyList::new((0..10).chain([0]))));
    process.store().checkpoint().unwrap();
    process.perform(&Operation::Add("big", KeyList::new(10..20)));
    process.store().log.roll().unwrap();
    process.perform(&Operation::Remove("big", KeyList::new([0])));
    process.store().log.flush(true).unwrap();
    disk
}

/// The same after a start with too little memory, some traffic and checkpoints.
fn squeezed_server() -> (SimulatedDisk, Process) {
    let disk = killed_server();
    let process = boot(&disk, LOW_BYTES).unwrap();
    for key in 0..5 {
        process.perform(&Operation::Add("small", KeyList::new([key])));
        process.store().checkpoint().unwrap();
    }
    (disk, process)
}

fn read_catalogue(disk: &SimulatedDisk) -> catalogue::Catalogue {
    Opening::read(disk).unwrap().unwrap().catalogue
}

fn log_files(disk: &SimulatedDisk) -> usize {
    segment::starts(disk).unwrap().len()
}

fn assert_is_whole_with_ample_memory(disk: &SimulatedDisk) {
    // The second start has only what the first one saved.
    for _ in 0..2 {
        let process = boot(disk, AMPLE_BYTES).unwrap();
        assert!((0..20).all(|key| process.holds("big", key)));
        assert_eq!(process.keys(KeyOp::Count, "big", &KeyList::new([0])), Reply::Number(1));
        process.store().checkpoint().unwrap();
        assert_eq!(log_files(disk), 1);
    }
}

#[test]
fn the_rest_of_the_log_is_trimmed_and_no_key_is_lost() {
    let (disk, process) = squeezed_server();
    assert_eq!((log_files(&disk), process.store().log_bytes()), (3, 0));
    let refusal = process.execute(&Request::Flush { name: Some(b"big") }).0;
    assert!(matches!(refusal, Reply::Error(error) if error.code == ErrorCode::OutOfMemory));
    let (entry, _) = process.store().find(b"big", None).ok().unwrap();
    assert!(process.store().glance(&entry).snapshot_failed);

    boot(&disk, LOW_BYTES).unwrap().store().checkpoint().unwrap();
    assert_is_whole_with_ample_memory(&disk);
}

#[test]
fn dropping_the_filter_frees_its_part_of_the_log() {
    let (disk, process) = squeezed_server();
    process.perform(&Operation::Drop("big"));
    process.store().checkpoint().unwrap();
    assert_eq!(log_files(&disk), 1);
}

#[test]
fn a_mishap_at_any_file_operation_loses_none_of_its_records() {
    let (calm, killed) = (killed_server(), killed_server());
    let work = |disk: &SimulatedDisk| {
        let Ok(process) = boot(disk, LOW_BYTES) else { return };
        process.perform(&Operation::Add("small", KeyList::new([1])));
        let _ = process.store().checkpoint();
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
fn losing_a_kept_log_file_damages_only_that_filter() {
    let (disk, _) = squeezed_server();
    assert!(verify_disk(&disk).unwrap().damaged.is_empty());
    for start in &segment::starts(&disk).unwrap()[..2] {
        let disk = disk.fork();
        disk.remove(&segment::path(*start)).unwrap();
        let report = verify_disk(&disk).unwrap();
        assert_eq!((report.faults.len(), report.damaged.len()), (0, 1));
        let process = boot(&disk, AMPLE_BYTES).unwrap();
        let refusal = process.keys(KeyOp::Check, "big", &KeyList::new([15]));
        assert!(matches!(refusal, Reply::Error(error) if error.code == ErrorCode::Damaged));
        assert!(process.holds("small", 4));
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
fn records_that_were_saved_while_the_catalogue_listed_them_are_not_repeated() {
    let (disk, _) = squeezed_server();
    let listed = read_catalogue(&disk).kept;
    boot(&disk, AMPLE_BYTES).unwrap().store().checkpoint().unwrap();
    let mut saved = read_catalogue(&disk);
    let mut draft = catalogue::Draft::new(saved.log_position.unwrap());
    let mut big = saved.rows.remove(0);
    let kept = &listed[&big.id];
    // The least position that holds them all.
    big.saved.as_mut().unwrap().position = kept.last().unwrap().frame_end;
    let id = big.id;
    draft.push_with(big, kept);
    draft.commit(&disk, saved.next_id).unwrap();
    let survey = Opening::read(&disk).unwrap().unwrap().survey(&disk).unwrap();
    assert!(survey.filters[&id].pending.is_empty());
}

#[test]
fn a_kept_record_at_an_impossible_place_is_damage() {
    let (disk, _) = squeezed_server();
    let sound = read_catalogue(&disk);
    for (start, frame_end, faults) in [(5_u64, 6, 0), (5, 5, 1), (5, u64::MAX, 1)] {
        let stored = postcard::to_stdvec(&(start, 1_u32, 0_u32, frame_end)).unwrap();
        let mut draft = catalogue::Draft::new(0);
        draft.push_with(sound.rows[0].clone(), &[postcard::from_bytes(&stored).unwrap()]);
        draft.commit(&disk, sound.next_id).unwrap();
        let found = Opening::read(&disk).unwrap().unwrap().faults;
        assert_eq!(found.as_slice().len(), faults, "{start} to {frame_end}");
    }
}
