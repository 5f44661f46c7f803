//! What names mean across restarts, repairs and claims.

use std::sync::Arc;

use maybed_types::Family;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process, Reply};
use crate::disk::Disk;
use crate::recovery::repair_disk;
use crate::storage::log::segment;
use crate::storage::{catalogue, snapshot_file};
use crate::{Blocked, Error, Journal, NewFilter, SimulatedDisk, Status};

fn boot(disk: &SimulatedDisk) -> Process {
    Process::boot_in(disk, AMPLE_BYTES).unwrap()
}

fn create_many(process: &Process, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|number| format!("f{number}")).collect();
    let (mut claim, new) = (process.namespace.claim(&names).ok().unwrap(), filter("capacity=1"));
    assert!(names.iter().all(|name| claim.create(name.as_bytes(), new, None).is_ok()));
    drop(claim);
    process.log.flush(true).unwrap();
    names
}

/// Damages the log's frame that starts at `position`, and repairs the directory.
fn lose_frame(disk: &SimulatedDisk, position: u64) {
    let start = *segment::starts(disk).unwrap().last().unwrap();
    disk.platter().contents(&segment::path(start))[segment::offset(start, position) as usize] ^= 1;
    repair_disk(&(Arc::new(disk.clone()) as Arc<dyn Disk>)).unwrap();
}

#[test]
fn a_drop_removes_a_file_from_this_run_or_an_earlier_one() {
    let (disk, names) = (SimulatedDisk::new(0), ["earlier", "saved", "unsaved"]);
    let make = |process: &Process, name| {
        process.must(Operation::Create(name, filter("")));
        process.must(Operation::Add(name, KeyList::new([1])));
        if name != "unsaved" {
            process.flush(name).unwrap();
        }
    };
    make(&boot(&disk), names[0]);
    let process = boot(&disk);
    names[1..].iter().for_each(|name| make(&process, name));
    assert_eq!(snapshot_file::ids(&disk).unwrap().len(), 2);
    names.iter().for_each(|name| process.must(Operation::Drop(name)));
    process.log.flush(true).unwrap();
    process.checkpoints.remove_dropped();
    assert_eq!(snapshot_file::ids(&disk).unwrap(), [0_u64; 0]);
}

#[test]
fn a_drop_gives_back_a_small_filters_memory_at_once_unless_somebody_holds_it() {
    let process = boot(&SimulatedDisk::new(0));
    let (budget, names) = (process.namespace.budget(), ["alone", "held"]);
    names.iter().for_each(|name| process.must(Operation::Create(name, filter("capacity=10"))));
    let held = process.entry("held").unwrap();
    names.iter().for_each(|name| process.must(Operation::Drop(name)));
    assert_eq!(budget.used(), held.charged_bytes());
    process.pager.free_dropped();
    assert_eq!(budget.used(), 0);
}

/// With the table locked, it would hang.
#[test]
fn prefetching_waits_for_no_listing_and_no_filter() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    assert!(!process.namespace.is_worth_prefetching());
    create_many(&process, 3000);
    process.must(Operation::Drop("f0"));
    process.checkpoints.write().unwrap();
    for process in [process, boot(&disk)] {
        let (namespace, entry) = (&process.namespace, process.entry("f1").unwrap());
        let _locks = (namespace.registry.table.write(), entry.state.write());
        assert!(namespace.is_worth_prefetching() && namespace.filter_count() == 2999);
        namespace.prefetch(&[b"f0", b"f1", b"f2", b"f2"]);
    }
}

#[test]
fn a_scan_that_spans_restarts_meets_every_name_once() {
    let disk = SimulatedDisk::new(0);
    let mut names = create_many(&boot(&disk), 100);
    let (mut found, mut cursor) = (Vec::new(), Some(0));
    while let Some(from) = cursor {
        let page;
        (page, cursor) = boot(&disk).namespace.page(from, 10, None);
        found.extend(page.iter().map(|(name, _)| String::from_utf8_lossy(name).into_owned()));
    }
    found.sort();
    names.sort();
    assert_eq!(found, names);
}

#[test]
fn dropping_thousands_of_filters_takes_one_frame() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    let mut names = create_many(&process, 3000);
    names.extend(["f1".to_owned(), "none".to_owned()]);
    let names = || names.iter().map(String::as_bytes);
    let mut claim = process.namespace.claim_existing(names()).ok().unwrap();
    assert_eq!(claim.drop_existing(names(), |_| {}), Ok(3000));
    assert_eq!(process.filters().len(), 3000, "others see none of it yet");
    claim.release();
    assert_eq!(process.filters().len(), 0);

    process.log.flush(false).unwrap();
    assert_eq!(boot(&disk.fork()).filters().len(), 0);
    let last_byte = segment::offset(0, process.log.end() - 1);
    disk.platter().contents(&segment::path(0)).truncate(last_byte as usize);
    assert_eq!(boot(&disk).filters().len(), 3000);
}

#[test]
fn a_cleared_filter_stays_hidden_from_a_create_of_the_other_family() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    process.close("a").unwrap();
    process.must(Operation::Clear("a"));
    let mut claim = process.namespace.claim(&["a"]).ok().unwrap();
    let outcome = claim.create(b"a", filter("kind=cuckoo"), Some(Family::Cuckoo));
    assert!(matches!(outcome, Err(Blocked::Failed(Error::WrongFamily(_)))));
    drop(claim);
    assert!(process.filters().is_empty());
    process.checkpoints.write().unwrap();
    assert!(boot(&disk).holds("a", 1), "a restart brings it back");
}

#[test]
fn after_a_repair_unknown_names_are_an_error_until_the_loss_is_accepted() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    process.must(Operation::Create("lost", filter("")));
    process.must(Operation::Create("other", filter("")));
    process.log.flush(true).unwrap();
    lose_frame(&disk, 0);

    let may_be_lost = Error::NameMayBeLost("lost".into());
    for _ in 0..2 {
        let process = boot(&disk);
        process.must(Operation::Reset("other"));
        assert_eq!(process.check("lost", &[1]), Err(may_be_lost.clone()));
        for operation in [
            Operation::Add("lost", KeyList::new([1])),
            Operation::Create("lost", filter("")),
            Operation::Merge("lost", "other", None),
        ] {
            assert_eq!(process.perform(&operation).0, Reply::Error(may_be_lost.clone()));
        }
        process.checkpoints.write().unwrap();
    }
    let process = boot(&disk);
    process.must(Operation::Create("loaded", NewFilter { status: Status::Loading, ..filter("") }));
    process.namespace.claim(&[""; 0]).ok().unwrap().accept_loss().unwrap();
    process.log.flush(true).unwrap();
    assert_eq!(boot(&disk).check("lost", &[1]), Err(Error::NoSuchFilter("lost".into())));
}

#[test]
fn a_repair_does_not_make_ready_a_filter_whose_unready_it_lost() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    process.must(Operation::Create("a", filter("")));
    let position = process.log.end();
    process.must(Operation::Unready("a"));
    process.must(Operation::Add("a", KeyList::new([1])));
    process.flush("a").unwrap();
    lose_frame(&disk, position);
    assert!(boot(&disk).holds("a", 2));
}

#[test]
fn a_filter_whose_rename_a_repair_lost_denies_no_key_under_its_old_name() {
    let disk = SimulatedDisk::new(0);
    let process = boot(&disk);
    process.must(Operation::Create("today", filter("")));
    process.must(Operation::Add("today", KeyList::new([1])));
    let position = process.log.end();
    let mut claim = process.namespace.claim(&["today", "yesterday"]).ok().unwrap();
    assert!(claim.rename(b"today", b"yesterday", false).is_ok());
    assert!(claim.create(b"today", filter(""), None).is_ok());
    drop(claim);
    process.must(Operation::Add("today", KeyList::new([2])));
    process.flush("yesterday").unwrap();
    lose_frame(&disk, position);
    assert!(boot(&disk).holds("today", 2));
}

#[test]
fn accepting_the_loss_of_one_repair_does_not_accept_that_of_the_next() {
    let disk = SimulatedDisk::new(0);
    let lose_catalogue = || {
        disk.remove(catalogue::PATH).unwrap();
        repair_disk(&(Arc::new(disk.clone()) as Arc<dyn Disk>)).unwrap();
    };
    create_many(&boot(&disk), 1);
    lose_catalogue();
    let process = boot(&disk);
    process.namespace.claim(&[""; 0]).ok().unwrap().accept_loss().unwrap();
    process.log.flush(true).unwrap();
    lose_catalogue();
    assert_eq!(boot(&disk).check("lost", &[1]), Err(Error::NameMayBeLost("lost".into())));
}

#[test]
fn a_cleared_filter_that_is_created_as_loading_comes_back_loading() {
    let process = boot(&SimulatedDisk::new(0));
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    process.close("a").unwrap();
    process.must(Operation::Clear("a"));
    process.must(Operation::Create("a", NewFilter { status: Status::Loading, ..filter("") }));
    assert!(process.holds("a", 2));
    process.must(Operation::Ready("a"));
    assert_eq!([1, 2].map(|key| process.holds("a", key)), [true, false]);
}

#[test]
fn a_claim_of_many_names_holds_each_filter_and_the_other_of_each_rebuild() {
    let process = boot(&SimulatedDisk::new(0));
    let filters = create_many(&process, 70);
    process.must(Operation::Rebuild("f0", "next", filter("")));
    for place in 0..filters.len() {
        let mut names = filters.clone();
        names.swap(0, place);
        names.extend(["free", "f3"].map(String::from));
        let claim = process.namespace.claim(&names).ok().unwrap();
        assert_eq!(claim.names().len(), filters.len() + 2);
        assert!(claim.has_name(b"free") && claim.get(b"free").is_none());
        for name in filters.iter().map(String::as_str).chain(["next"]) {
            let entry = claim.get(name.as_bytes()).unwrap();
            assert!(*entry.name() == *name.as_bytes() && entry.state.read().local.claim.is_some());
        }
    }
}

#[test]
fn a_claim_waits_for_a_filter_that_is_being_evicted_or_that_a_frame_holds() {
    let process = boot(&SimulatedDisk::new(0));
    process.must(Operation::Create("a", filter("")));
    let (entry, claim) = (process.entry("a").unwrap(), process.namespace.claim(&["a"]));
    let hold = entry.state.read().local.claim;
    drop(claim);
    for (evicting, hold, is_busy) in [(true, None, true), (false, hold, true), (false, None, false)]
    {
        let mut state = entry.state.write();
        (state.local.evicting, state.local.claim) = (evicting, hold);
        drop(state);
        assert_eq!(matches!(process.namespace.claim(&["a"]), Err(Blocked::Busy)), is_busy);
    }
}
