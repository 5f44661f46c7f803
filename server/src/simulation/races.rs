//! Interleavings that need a second thread, played in a fixed order.

use std::sync::Arc;

use maybed_protocol::{ErrorCode, KeyOp, Options, Reply, Request, State};
use parking_lot::Mutex;

use super::disk::SimulatedDisk;
use super::operation::Operation;
use super::process::{KeyList, Process};
use crate::store::{Holdings, Room};

fn with_a_closed_filter() -> Process {
    let process = Process::boot(&SimulatedDisk::new(0), &Arc::new(1.into())).unwrap();
    process.perform(&Operation::Create("a", Options { capacity: Some(10), ..Options::default() }));
    process.keys(KeyOp::Add, "a", &KeyList::new(0..5));
    process.execute(&Request::Close { name: b"a" });
    process
}

#[test]
fn a_filter_that_is_dropped_before_its_file_is_read_is_not_called_damaged() {
    let process = with_a_closed_filter();
    let store = process.store();
    let (entry, _) = store.find(b"a", None).ok().unwrap();
    process.perform(&Operation::Drop("a"));
    store.checkpoint().unwrap();
    assert!(store.page_in(&entry).is_ok());
    assert_eq!(store.glance(&entry).state, State::Ready);
}

#[test]
fn memory_that_another_caller_has_for_the_moment_is_waited_for() {
    let process = with_a_closed_filter();
    let store = process.store();
    let free_bytes = store.budget.limit() - store.budget.used();
    let _copy_of_a_merge = store.budget.reserve(1000).unwrap();
    assert_eq!(store.make_room(free_bytes, Holdings::default()), Ok(Room::Later));
    assert_eq!(store.make_room(free_bytes + 1, Holdings::default()), Ok(Room::Never));
    let own = Holdings { copy_bytes: 1000, ..Holdings::default() };
    assert_eq!(store.make_room(free_bytes, own), Ok(Room::Never));
}

/// Performs `replacement` while `a` is being copied for the first time, as `read` runs.
fn replace_during<T>(
    replacement: Operation,
    read: impl FnOnce(&Process) -> T,
) -> (Arc<Process>, T) {
    let disk = SimulatedDisk::new(0);
    let process = Arc::new(Process::boot(&disk, &Arc::new(1.into())).unwrap());
    process.perform(&Operation::Create("a", Options { capacity: Some(10), ..Options::default() }));
    process.perform(&Operation::Rebuild("a", "b", Options::default()));
    process.keys(KeyOp::Add, "a", &KeyList::new([1]));
    let (other, replacement) = (process.clone(), Mutex::new(Some(replacement)));
    disk.platter().interleaver = Some(Arc::new(move || {
        let Some(replacement) = replacement.lock().take() else { return };
        assert_eq!(other.perform(&replacement).0, Reply::Done);
        other.store().remove_dropped();
    }));
    let outcome = read(&process);
    disk.platter().interleaver = None;
    (process, outcome)
}

#[test]
fn a_filter_that_is_replaced_while_it_is_copied_gives_way_to_its_successor() {
    let merge = Operation::Merge("c", "a", KeyList::new(*b"a"));
    for copy in [Operation::Copy("c", "a"), merge] {
        let (process, reply) = replace_during(Operation::Promote("b"), |p| p.perform(&copy).0);
        assert_eq!(reply, Reply::Done, "{copy:?}");
        assert!(process.holds("c", 1));
    }
    replace_during(Operation::Reset("a"), |p| p.store().compare(b"a", b"a")).1.unwrap();
}

/// A backup goes on after this error, and after no other.
#[test]
fn a_filter_that_is_dropped_while_it_is_exported_does_not_exist() {
    let (_, outcome) = replace_during(Operation::Drop("a"), |p| p.store().begin_export(b"a"));
    assert_eq!(outcome.unwrap_err().code, ErrorCode::NoSuchFilter);
}
