//! A rebuild is promoted only if it was given at least half of the live filter's keys.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process, Reply};
use crate::disk::Disk;
use crate::storage::snapshot_file;
use crate::{Durability, Error, Mishap, SimulatedDisk};

/// The filter `live` with the keys 0 to 999, and its empty rebuild `next`.
fn begin(disk: &SimulatedDisk, live: &str, next: &str) -> Process {
    let process = Process::boot_in(disk, AMPLE_BYTES).unwrap();
    process.must(Operation::Create("live", filter(&format!("capacity=1000 {live}"))));
    add(&process, "live", 0..1000);
    process.must(Operation::Rebuild("live", "next", filter(&format!("capacity=1000 {next}"))));
    process
}

fn add(process: &Process, name: &'static str, keys: Range<u32>) {
    process.must(Operation::Add(name, KeyList::numbers(keys)));
}

/// The figures of the refusal, if there is one.
fn promote(process: &Process) -> Result<(), (u64, u64)> {
    match process.perform(&Operation::Promote { next: "next", force: false }).0 {
        Reply::Done => Ok(()),
        Reply::Error(Error::RebuildLacksKeys { given, held, .. }) => Err((given, held)),
        other => panic!("{other:?}"),
    }
}

#[test]
fn half_of_the_keys_is_enough_and_fewer_are_not() {
    for kind in ["kind=bloom", "kind=cuckoo", "kind=counting", "kind=window window=1h"] {
        let process = begin(&SimulatedDisk::new(0), kind, "");
        assert_eq!(promote(&process), Err((0, 1000)), "{kind}");
        add(&process, "next", 0..499);
        assert_eq!(promote(&process), Err((499, 1000)), "{kind}");
        add(&process, "next", 499..500);
        assert_eq!(promote(&process), Ok(()), "{kind}");
    }
}

#[test]
fn force_overrides_the_refusal() {
    let process = begin(&SimulatedDisk::new(0), "", "");
    process.must(Operation::Promote { next: "next", force: true });
    assert_eq!(process.check("live", &0_u32.to_le_bytes()), Ok(false));
}

#[test]
fn repeated_keys_other_keys_and_later_adds_do_not_count() {
    let process = begin(&SimulatedDisk::new(0), "", "kind=cuckoo");
    (0..10).for_each(|_| add(&process, "next", 0..100));
    add(&process, "next", 10_000..15_000);
    add(&process, "live", 20_000..25_000);
    add(&process, "next", 20_000..25_000);
    assert_eq!(promote(&process), Err((100, 1000)));
}

#[test]
fn old_keys_that_writers_add_again_do_count() {
    let process = begin(&SimulatedDisk::new(0), "", "");
    add(&process, "live", 0..600);
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn false_positives_of_the_live_filter_do_not_pass_for_its_keys() {
    let process = begin(&SimulatedDisk::new(0), "prob=0.1", "");
    add(&process, "next", 10_000..60_000);
    let rebuild = process.namespace.describe_entry(&process.entry("next").unwrap());
    assert!(rebuild.attributes.rebuild_progress().unwrap().coverage.matched > 1000);
    assert!(promote(&process).is_err());
    add(&process, "next", 0..1000);
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn copies_count_where_both_filters_hold_copies() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("live", filter("kind=cuckoo")));
    (0..3).for_each(|_| add(&process, "live", 0..100));
    process.must(Operation::Rebuild("live", "next", filter("kind=cuckoo")));
    (0..3).for_each(|_| add(&process, "next", 0..100));
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn copies_beyond_those_of_the_live_filter_do_not_count() {
    for kind in ["kind=cuckoo", "kind=counting"] {
        let process = begin(&SimulatedDisk::new(0), kind, kind);
        // A load that breaks off at the same place each time.
        (0..3).for_each(|_| add(&process, "next", 0..300));
        add(&process, "live", 2000..2600);
        add(&process, "next", 2000..2600);
        assert_eq!(promote(&process), Err((300, 1000)), "{kind}");
    }
}

#[test]
fn a_load_goes_on_when_memory_that_cannot_be_freed_keeps_the_live_filter_out() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    process.checkpoints.write().unwrap();
    process.close("live").unwrap();
    let budget = process.namespace.budget();
    let _in_use = process.pager.reserve_long(b"", budget.limit() - budget.used(), None).unwrap();
    add(&process, "next", 0..400);
    assert_eq!(promote(&process), Err((400, 1000)));
}

#[test]
fn a_load_is_compared_with_a_live_filter_that_was_paged_out() {
    let process = begin(&SimulatedDisk::new(0), "", "");
    process.close("live").unwrap();
    add(&process, "next", 900..2000);
    assert_eq!(promote(&process), Err((100, 1000)));
}

#[test]
fn a_load_goes_on_when_the_live_filter_cannot_be_read() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    process.close("live").unwrap();
    let operation = disk.platter().operations;
    disk.platter().mishaps = [(operation, Mishap::Errors(1))].into();
    add(&process, "next", 0..400);
    assert_eq!(promote(&process), Err((400, 1000)));
}

#[test]
fn the_count_outlives_a_crash_and_a_checkpoint() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    add(&process, "next", 0..300);
    process.log.flush(true).unwrap();
    for _ in 0..2 {
        let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        assert_eq!(promote(&process), Err((300, 1000)));
        process.checkpoints.write().unwrap();
    }
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    add(&process, "next", 300..500);
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn a_rebuild_that_a_restart_has_emptied_is_refused() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    let mut next = filter("");
    next.definition.durability = Durability::Memory;
    process.must(Operation::Drop("next"));
    process.must(Operation::Rebuild("live", "next", next));
    add(&process, "next", 0..1000);
    process.checkpoints.write().unwrap();
    assert_eq!(promote(&Process::boot_in(&disk, AMPLE_BYTES).unwrap()), Err((0, 1000)));
}

#[test]
fn a_damaged_filter_is_replaced_by_any_keys_but_not_by_none() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    add(&process, "live", 1000..1010);
    process.checkpoints.write().unwrap();
    disk.remove(&snapshot_file::path(1)).unwrap();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    assert_eq!(promote(&process), Err((0, 1000)));
    add(&process, "next", 5000..5001);
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn a_window_needs_no_load_once_its_old_keys_have_aged_out() {
    let now_ms = Arc::new(AtomicU64::new(1_000_000));
    let process = Process::boot(&SimulatedDisk::new(0), &now_ms).unwrap();
    let window = filter("kind=window window=1s");
    process.must(Operation::Create("live", window));
    add(&process, "live", 0..100);
    process.must(Operation::Rebuild("live", "next", window));
    now_ms.fetch_add(999, Relaxed);
    add(&process, "live", 100..200);
    assert_eq!(promote(&process), Err((0, 100)));
    now_ms.fetch_add(1, Relaxed);
    assert_eq!(promote(&process), Ok(()));
}

#[test]
fn a_load_goes_on_when_both_filters_do_not_fit_in_memory() {
    let disk = SimulatedDisk::new(0);
    let process = begin(&disk, "", "");
    process.checkpoints.write().unwrap();
    let bytes = process.namespace.describe_entry(&process.entry("live").unwrap()).summary.bytes;
    let process = Process::boot_in(&disk, bytes + (3 << 10)).unwrap();
    add(&process, "next", 0..400);
    assert_eq!(promote(&process), Err((400, 1000)));
}
