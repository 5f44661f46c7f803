//! Interleavings that need a second thread, played in a fixed order.

use std::sync::Arc;

use maybed_protocol::{KeyOp, Options, Request, State};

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
