//! Making room in the memory budget: when a request pages others out, waits, or is refused.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process};
use super::races::{ends_despite, with_a_closed_filter};
use crate::paging::Room;
use crate::{Blocked, Durability, Journal, NewFilter, Quotas, Retry, SimulatedDisk};

fn never_saved(options: &str) -> NewFilter {
    let mut new = filter(options);
    new.definition.durability = Durability::Memory;
    new
}

fn set_quota(process: &Process, prefix: &str, bytes: u64) {
    let mut quotas = Quotas::default();
    quotas.add(process.namespace.budget(), [prefix.as_bytes()].into_iter(), bytes);
    process.namespace.set_quotas(Arc::new(quotas));
}

#[test]
fn memory_that_another_caller_has_for_the_moment_is_waited_for() {
    let process = with_a_closed_filter();
    let (pager, budget) = (&process.pager, process.namespace.budget());
    let free_bytes = budget.limit() - budget.used();
    let copy_of_a_merge = budget.reserve(1000).unwrap();
    assert_eq!(Retry::default().try_room(pager, free_bytes), Ok(Room::Later));
    assert_eq!(Retry::default().try_room(pager, free_bytes + 1), Ok(Room::Never));
    assert_eq!(Retry::holding(None, 1000).try_room(pager, free_bytes), Ok(Room::Never));
    drop(copy_of_a_merge);
    let _chunks_of_a_dump = pager.reserve_long(b"", 1000, None).unwrap();
    assert_eq!(Retry::default().try_room(pager, free_bytes), Ok(Room::Never));
}

#[test]
fn a_dropped_filters_memory_is_waited_for() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", never_saved("capacity=100000")));
    let (pager, bytes) = (&process.pager, process.namespace.budget().free());
    let old = process.entry("a").unwrap();
    let mut claim = process.retry(|| process.namespace.claim(&["a"])).unwrap();
    process.retry(|| claim.reset(b"a")).unwrap();
    assert_eq!(Retry::default().try_room(pager, bytes), Ok(Room::Later));
    claim.release();

    // The sweeper has taken its bits, and is still unmapping them.
    let bits = old.state.write().local.page_out(0);
    assert_eq!(Retry::default().try_room(pager, bytes), Ok(Room::Later));
    drop(bits);
    assert_eq!(Retry::default().try_room(pager, bytes), Ok(Room::Made));
}

#[test]
fn a_crash_brings_back_a_filter_that_an_unfinished_transaction_has_dropped_and_freed() {
    let disk = SimulatedDisk::new(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    process.checkpoints.write().unwrap();
    process.must(Operation::Add("a", KeyList::new([2])));
    process.log.flush(true).unwrap();

    let bytes = process.namespace.budget().free() + 1;
    let mut claim = process.retry(|| process.namespace.claim(&["a"])).unwrap();
    claim.drop_filter(b"a").unwrap();
    assert_eq!(Retry::holding(Some(&claim), 0).try_room(&process.pager, bytes), Ok(Room::Made));
    let crashed = std::thread::scope(|scope| {
        let checkpoint = scope.spawn(|| process.checkpoints.write());
        // It must not end before the claim does, so this is only the time that it gets to go wrong.
        let patience = Instant::now() + Duration::from_millis(200);
        while !checkpoint.is_finished() && Instant::now() < patience {
            std::thread::yield_now();
        }
        let crashed = disk.fork();
        claim.release();
        crashed
    });
    crashed.platter().cut_power();
    let process = Process::boot_in(&crashed, AMPLE_BYTES).unwrap();
    assert!(process.holds("a", 1) && process.holds("a", 2));
}

#[test]
fn a_filter_that_is_made_during_a_reload_comes_under_the_new_quota() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    let mut claim = process.retry(|| process.namespace.claim(&["a"])).unwrap();
    process.retry(|| claim.create(b"a", never_saved(""), None)).unwrap();
    set_quota(&process, "a", 1 << 20);
    claim.release();
    let charged_bytes = process.entry("a").unwrap().charged_bytes();
    assert_eq!(process.namespace.budget_for(b"a").used(), charged_bytes);
}

#[test]
fn a_rename_does_not_get_the_room_that_a_filter_in_the_making_has() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("b", never_saved("")));
    let bytes = process.entry("b").unwrap().charged_bytes();
    set_quota(&process, "a", bytes * 3 / 2);
    let quota = process.namespace.budget_for(b"a");
    let in_the_making = quota.reserve(bytes).unwrap();
    let mut claim = process.retry(|| process.namespace.claim(&["b", "a"])).unwrap();
    assert!(matches!(claim.rename(b"b", b"a", false), Err(Blocked::Needs(_))));
    drop(in_the_making);
    assert!(claim.rename(b"b", b"a", false).is_ok());
    assert_eq!(quota.used(), bytes);
    claim.release();

    // The filter that it replaces leaves it the room.
    process.must(Operation::Create("b", never_saved("")));
    process.must(Operation::Rename("b", "a"));
}

#[test]
fn two_renames_at_once_do_not_both_get_the_last_room_in_a_quota() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    for name in ["b", "c"] {
        process.must(Operation::Create(name, never_saved("")));
    }
    let entries = ["b", "c"].map(|name| process.entry(name).unwrap());
    set_quota(&process, "a", entries[0].charged_bytes() * 3 / 2);
    let claims = [["b", "a1"], ["c", "a2"]]
        .map(|names| (process.retry(|| process.namespace.claim(&names)).unwrap(), names));
    std::thread::scope(|scope| {
        // These stop each rename between its look at the quota and its move.
        let locks = entries.each_ref().map(|entry| entry.state.read());
        let renames = claims.map(|(mut claim, [from, to])| {
            scope.spawn(move || claim.rename(from.as_bytes(), to.as_bytes(), false).is_ok())
        });
        // This is only the time that they get to go wrong.
        std::thread::sleep(Duration::from_millis(200));
        drop(locks);
        assert_eq!(renames.map(|it| u8::from(it.join().unwrap())).iter().sum::<u8>(), 1);
    });
}

#[test]
fn a_merge_needs_no_room_in_its_quota_for_the_copy_of_anothers_filter() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    for (name, keys) in [("a", 0..20_000), ("b", 20_000..40_000)] {
        process.must(Operation::Create(name, filter("prob=0.001")));
        process.must(Operation::Add(name, KeyList::numbers(keys)));
    }
    set_quota(&process, "a", process.entry("a").unwrap().charged_bytes() * 42 / 10);
    process.must(Operation::Merge("a", "b", Some(0.01)));
}

#[test]
fn making_room_looks_at_no_filter_that_it_cannot_page_out() {
    let process = with_a_closed_filter();
    process.must(Operation::Create("never saved", never_saved("")));
    let (pager, budget) = (&process.pager, process.namespace.budget());
    let free_bytes = budget.limit() - budget.used();
    for name in ["b", "c"] {
        process.must(Operation::Create(name, filter("")));
    }
    let make_room = |bytes| Retry::default().try_room(pager, bytes);
    let [closed, never_saved, open] =
        ["a", "never saved", "c"].map(|it| process.entry(it).unwrap());
    let patience = Duration::from_secs(30);
    // A refusal looks at none at all.
    let locks = [&closed, &never_saved, &open].map(|it| it.state.write());
    assert!(ends_despite(locks, patience, || assert_eq!(make_room(free_bytes), Ok(Room::Never))));

    // The first search learns that one has been closed.
    process.namespace.registry.visit_pageable(|_, _| ());
    let locks = [&closed, &never_saved].map(|it| it.state.write());
    let page_out = || assert_eq!(make_room(budget.free() + 1), Ok(Room::Made));
    assert!(ends_despite(locks, patience, page_out));
}

#[test]
fn a_writer_that_waits_for_an_eviction_is_woken() {
    let disk = SimulatedDisk::new(0);
    let process = Arc::new(Process::boot_in(&disk, AMPLE_BYTES).unwrap());
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    let blocked_at = Arc::new(Mutex::new(None));
    let (other, noted) = (process.clone(), blocked_at.clone());
    disk.platter().interleaver = Some(Arc::new(move || {
        assert!(matches!(other.namespace.claim(&["a"]), Err(Blocked::Busy)));
        *noted.lock() = Some(other.namespace.progress.count());
    }));
    let budget = process.namespace.budget();
    let room = Retry::default().try_room(&process.pager, budget.limit() - budget.used() + 1);
    disk.platter().interleaver = None;
    assert_eq!(room, Ok(Room::Made));
    assert!(process.namespace.progress.count() > blocked_at.lock().unwrap());
}

#[test]
fn on_a_stalled_disk_a_clean_filter_makes_room_before_an_older_changed_one() {
    let disk = SimulatedDisk::new(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    for name in ["changed", "clean"] {
        process.must(Operation::Create(name, filter("")));
    }
    process.must(Operation::Add("changed", KeyList::new([1])));
    let (budget, stall) = (process.namespace.budget(), disk.platter().stall.clone());
    std::thread::scope(|scope| {
        let _stall = stall.write();
        scope.spawn(|| process.log.flush(true).unwrap());
        while !process.log.is_stalled() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let bytes = budget.limit() - budget.used() + 1;
        let pager = &process.pager;
        let room = scope.spawn(move || Retry::default().try_room(pager, bytes));
        let changed = process.entry("changed").unwrap();
        while !room.is_finished() {
            assert!(!changed.state.read().local.evicting, "it waits for the disk");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(room.join().unwrap(), Ok(Room::Made));
    });
}
