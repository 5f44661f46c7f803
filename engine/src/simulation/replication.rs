//! Records alone decide the state: an engine that is fed them ends with the leader's very bytes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::Outcome;

use super::follower::Sabotage;
use super::operation::{KeyList, Operation, filter};
use super::process::{self, AMPLE_BYTES, Process, Reply};
use super::run::{Plan, Run};
use super::{seeds, stormy_plan, wait_until};
use crate::namespace::PendingFrame;
use crate::record::Record;
use crate::storage::log::cursor::{Cursor, Step};
use crate::{ApplyError, Error, Journal, Role, SimulatedDisk};

fn plan(seed: u64) -> Plan {
    Plan { has_follower: true, steps: 200, ..stormy_plan(seed) }
}

#[test]
fn a_follower_ends_with_the_leaders_bytes() {
    let (mut seen, mut transacted) = (BTreeSet::new(), BTreeSet::new());
    for seed in seeds(100) {
        let mut run = Run::new(&plan(seed));
        run.play_to_the_end().unwrap();
        seen.append(&mut run.follower.as_mut().unwrap().seen);
        transacted.append(&mut run.callers.lock().transacted);
    }
    for what in ["bloom", "cuckoo", "counting", "window", "recent", "chunks"] {
        for place in ["in memory", "paged out"] {
            assert!(seen.contains(&format!("{what} {place}")), "no {what} {place}: {seen:?}");
        }
    }
    assert!(seen.contains("out of memory"), "{seen:?}");
    for step in ["Add", "Remove", "Expire", "Rebuild", "Promote", "Rename", "Clear", "Drop"] {
        assert!(transacted.contains(step), "no transaction had {step}: {transacted:?}");
    }
}

#[test]
fn the_comparison_catches_changes_without_records_and_altered_records() {
    use Sabotage::*;
    for sabotage in [UnloggedRelease, UnloggedClear, AlteredDigests, AlteredChunks] {
        let is_caught = |seed| {
            let outcome =
                Run::check(&Plan { sabotage: Some(sabotage), mishaps: [].into(), ..plan(seed) });
            outcome.is_err_and(|problem| problem.contains("the follower"))
        };
        assert!((0..100).any(is_caught), "nothing noticed {sabotage:?}");
    }
}

/// The frames of a leader that does `work`.
fn frames_of(work: impl FnOnce(&Process)) -> Vec<Vec<u8>> {
    let disk = SimulatedDisk::new(0);
    let leader = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    work(&leader);
    leader.log.flush(true).unwrap();
    let mut cursor = Cursor::new(&disk, std::iter::once(0..leader.log.end()).collect()).unwrap();
    let next =
        || matches!(cursor.advance().unwrap()?, Step::Frame(_)).then(|| cursor.payload().to_vec());
    std::iter::from_fn(next).collect()
}

fn follower(disk: &SimulatedDisk) -> Process {
    let options = process::options(&Arc::new((1 << 40).into()), AMPLE_BYTES);
    Process::boot_as(Role::Follower, None, disk, options).unwrap()
}

#[test]
fn a_record_whose_result_differs_marks_its_filter_damaged() {
    let mut frames = frames_of(|leader| {
        leader.must(Operation::Create("a", filter("")));
        leader.must(Operation::Add("a", KeyList::new(0..5)));
    });
    let (Record::Keys { id, mut change }, digests) = Record::decode(&mut &frames[1][..]).unwrap()
    else {
        panic!()
    };
    change.outcome =
        change.outcome.map(|outcome| Outcome { fingerprint: !outcome.fingerprint, ..outcome });
    let mut altered = Vec::new();
    Record::Keys { id, change }.encode(&mut altered);
    frames[1] = [&altered, digests].concat();

    for is_in_memory in [false, true] {
        let disk = SimulatedDisk::new(0);
        let process = follower(&disk);
        process.follow(&frames[0]).unwrap();
        if is_in_memory {
            assert_eq!(process.check("a", &[0]), Ok(false));
        }
        process.follow(&frames[1]).unwrap();
        assert!(matches!(process.check("a", &[0]), Err(Error::Damaged { .. })));
        process.checkpoints.write().unwrap();
        assert!(matches!(follower(&disk).check("a", &[0]), Err(Error::Damaged { .. })));
    }
}

#[test]
fn a_follower_goes_by_logged_time_and_takes_no_writes() {
    let frames = frames_of(|leader| {
        leader.must(Operation::Create("w", filter("kind=window window=1s")));
        leader.must(Operation::Add("w", KeyList::new([1])));
        leader.must(Operation::Expire("w", 5000));
    });
    let process = follower(&SimulatedDisk::new(0));
    frames.iter().for_each(|frame| process.follow(frame).unwrap());
    process.maintenance.sweep();
    assert!(process.holds("w", 1));
    for operation in [Operation::Add("w", KeyList::new([2])), Operation::Drop("w")] {
        assert_eq!(process.perform(&operation).0, Reply::Error(Error::NotLeader));
    }
    process.namespace.registry.logged_time_ms.store(2000, Relaxed);
    assert_eq!(process.check("w", &[1]), Ok(false));
}

#[test]
fn a_follower_reports_a_frame_that_does_not_fit_its_state() {
    let frames = frames_of(|leader| {
        leader.must(Operation::Create("a", filter("")));
        leader.must(Operation::Add("a", KeyList::new([1])));
    });
    let process = follower(&SimulatedDisk::new(0));
    assert_eq!(process.follow(&frames[1][..9]), Err(ApplyError::Undecodable));
    assert_eq!(process.follow(&frames[1]), Err(ApplyError::UnknownFilter(1)));
}

#[test]
fn a_page_in_on_a_follower_takes_the_records_that_come_meanwhile() {
    let frames = frames_of(|leader| {
        leader.must(Operation::Create("a", filter("")));
        leader.must(Operation::Add("a", KeyList::new([1])));
    });
    let process = follower(&SimulatedDisk::new(0));
    process.follow(&frames[0]).unwrap();
    let (namespace, entry) = (&process.namespace, process.entry("a").unwrap());
    std::thread::scope(|scope| {
        // These are the steps of `follow`, with a page-in that begins among them.
        let _applying = namespace.applying.lock();
        scope.spawn(|| assert!(process.pager.page_in(&entry).is_ok()));
        let is_reading = || entry.state.write().local.paged_out_mut().unwrap().reading;
        wait_until("the page-in has begun", is_reading);
        let frame = namespace.journal.append(&frames[1]);
        PendingFrame::default().apply_frame(&namespace.registry, &frames[1], frame).unwrap();
    });
    assert!(process.holds("a", 1));
}

#[test]
fn a_follower_keeps_in_memory_what_the_leader_writes_if_it_has_room() {
    let frames = frames_of(|leader| {
        for name in ["idle", "written"] {
            leader.must(Operation::Create(name, filter("capacity=100000")));
        }
        leader.must(Operation::Add("written", KeyList::new([1])));
    });
    for (budget_bytes, expected) in [(AMPLE_BYTES, [false, true]), (64 << 10, [false, false])] {
        let options = process::options(&Arc::new(1.into()), budget_bytes);
        let process =
            Process::boot_as(Role::Follower, None, &SimulatedDisk::new(0), options).unwrap();
        frames.iter().for_each(|frame| process.follow(frame).unwrap());
        process.maintenance.sweep();
        process.maintenance.page_in_written();
        let in_memory = |name| process.entry(name).unwrap().state.read().local.filter().is_some();
        assert_eq!(["idle", "written"].map(in_memory), expected);
    }
}

#[test]
fn a_new_filter_with_nan_in_any_place_is_refused_or_gives_a_reply() {
    for kind in ["kind=bloom", "kind=cuckoo", "kind=counting", "kind=window window=1s"] {
        let frames = frames_of(|leader| leader.must(Operation::Create("a", filter(kind))));
        for at in 0..=frames[0].len() - 8 {
            let mut records = frames[0].clone();
            records[at..at + 8].copy_from_slice(&f64::NAN.to_le_bytes());
            let process = follower(&SimulatedDisk::new(0));
            if process.follow(&records).is_ok() {
                // This panics if the page-in is tried again without end.
                assert_ne!(process.check("a", &[0]), Ok(true), "{kind}, at {at}");
            }
        }
    }
}
