//! A leader's journal by itself: its batches, its tickets and the end of its epoch.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use maybed_engine::replica::{ENTRY_END_BYTES, frames};
use maybed_engine::{Journal, Outage, SimulatedDisk, Ticket};

use crate::replica::{GroupJournal, Replica};
use crate::store::{State, Store};
use crate::threads::Threads;
use crate::types::LeaderId;

const HEADER_BYTES: u64 = 12;

fn journal() -> GroupJournal {
    journal_on(SimulatedDisk::new(0), Threads::One)
}

fn journal_on(disk: SimulatedDisk, threads: Threads) -> GroupJournal {
    Replica::open_simulated(&disk).unwrap();
    let state = State::read(&disk).unwrap().unwrap();
    let store = Store::open(Arc::new(disk), state, threads, None).unwrap();
    let journal = GroupJournal::new(Arc::new(store));
    journal.leader.set(LeaderId { term: 1, node_id: 0 }).unwrap();
    journal
}

fn has_work(journal: &GroupJournal) -> bool {
    journal.work.notified().now_or_never().is_some()
}

#[test]
fn a_batch_is_closed_once_it_is_wanted_or_overdue_and_there_is_room() {
    let journal = journal();
    assert!(journal.take_batch(true, true).is_none());
    for is_wanted in [true, false] {
        let (first, second) = (journal.append(b"first"), journal.append(b"second"));
        journal.request(Ticket::committed(first.start + u64::from(is_wanted)));
        assert!(has_work(&journal));
        assert!(journal.take_batch(false, true).is_none());
        assert!(is_wanted || journal.take_batch(true, false).is_none());
        let batch = journal.take_batch(true, !is_wanted).unwrap();
        let found: Vec<_> = frames(batch.start, &batch.frames).collect();
        assert_eq!(found, [(first, &b"first"[..]), (second, b"second")]);
        assert_eq!(journal.end(), batch.end());
    }
}

#[test]
fn a_reply_without_a_record_gets_an_empty_batch() {
    let journal = journal();
    journal.request(Ticket::committed(journal.end() + 1));
    assert_eq!(journal.take_batch(true, false).unwrap().end(), ENTRY_END_BYTES);
    assert!(journal.take_batch(true, true).is_none());
}

#[test]
fn full_batches_go_unasked_and_writers_wait_once_eight_are_uncommitted() {
    let (journal, half) = (journal(), vec![0; (256 << 10) - HEADER_BYTES as usize]);
    for count in 1..=8 {
        journal.append(&half);
        assert!(!has_work(&journal) && journal.take_batch(true, false).is_none());
        journal.append(&half);
        assert!(has_work(&journal) && journal.take_batch(false, false).is_some());
        assert_eq!(journal.backlog().is_some(), count == 8);
    }
    journal.commit(journal.backlog().unwrap().committed);
    assert_eq!(journal.backlog(), None);
}

#[test]
fn an_epochs_end_fails_what_is_uncommitted_and_proposes_nothing_more() {
    let group = journal();
    let journal: &dyn Journal = &group;
    let [committed, lost] = [1, 1 << 20].map(|bytes| journal.append(&vec![0; bytes]).end);
    let mut waits = [committed, lost].map(|end| journal.wait(Ticket::committed(end)).boxed());
    let mut have_ended = |first: usize| (&mut waits[first]).now_or_never().is_some();
    assert!(!have_ended(0) && !have_ended(1));
    group.commit(committed);
    assert!(have_ended(0) && !have_ended(1) && journal.outage().is_none());
    group.end_epoch();
    assert!(have_ended(1) && matches!(journal.outage(), Some(Outage::Failed(_))));
    assert_eq!(journal.reached(), Ticket::committed(committed));
    journal.append(b"late");
    assert!(group.take_batch(true, true).is_none());
}

#[test]
fn a_commit_that_the_group_does_not_make_is_no_fault_of_this_node() {
    let journal = journal();
    let end = journal.append(b"records").end;
    assert!(!journal.take_interruption());
    assert!(journal.commit_blocking(end).is_err());
    assert_eq!([(); 2].map(|()| journal.take_interruption()), [true, false]);
    assert!(journal.take_batch(true, false).is_some(), "it has asked for the commit");
    journal.end_epoch();
    assert!(journal.take_interruption());
}

#[test]
fn a_thread_waits_for_a_commit_or_the_epochs_end() {
    for is_committed in [true, false] {
        let journal = journal_on(SimulatedDisk::new(0), Threads::Many);
        let end = journal.append(b"records").end;
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| journal.commit_blocking(end));
            while journal.take_batch(true, false).is_none() && !waiter.is_finished() {
                std::thread::yield_now();
            }
            if is_committed {
                journal.commit(end)
            } else {
                journal.end_epoch()
            }
            assert_eq!(waiter.join().unwrap().is_ok(), is_committed);
        });
    }
}

#[test]
fn it_is_stalled_while_its_own_disk_is() {
    let disk = SimulatedDisk::new(0);
    let stall = disk.platter().stall.clone();
    let journal = journal_on(disk, Threads::Many);
    let log = &journal.store.log;
    assert!(!journal.is_stalled());
    log.append(b"records");
    std::thread::scope(|scope| {
        let _stalled = stall.write();
        scope.spawn(|| log.flush(true).unwrap());
        while !log.is_stalled() {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(journal.is_stalled());
    });
    assert!(!journal.is_stalled());
}
