//! The log by itself: tickets, the backlog, failure, the mark and its thread.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::disk::{Mishap, SimulatedDisk};
use crate::metrics::Distribution;
use crate::storage::disk::{Disk, ROOT};
use crate::storage::log::{Log, Tail, Ticket, segment};

const HEADER_BYTES: usize = 12;

/// A log with its first segment in place.
pub fn open_log() -> (SimulatedDisk, Arc<Log>) {
    let disk = SimulatedDisk::new(0);
    disk.create_folder(segment::FOLDER).unwrap();
    disk.sync_folder(ROOT).unwrap();
    let log = Log::new(Arc::new(disk.clone()), Tail::default());
    log.flush(true).unwrap();
    (disk, Arc::new(log))
}

fn written(position: u64) -> Ticket {
    Ticket { written: position, synced: 0 }
}

fn synced(position: u64) -> Ticket {
    Ticket { written: 0, synced: position }
}

fn operations_of(disk: &SimulatedDisk, work: impl FnOnce()) -> u64 {
    let before = disk.platter().operations;
    work();
    disk.platter().operations - before
}

fn fail_after(disk: &SimulatedDisk, operations: u64) {
    let mut platter = disk.platter();
    let operation = platter.operations + operations;
    platter.mishaps.insert(operation, Mishap::Errors(1));
}

fn mark(disk: &SimulatedDisk) -> u64 {
    u64::from_le_bytes(disk.platter().contents(segment::MARK_PATH)[12..20].try_into().unwrap())
}

/// Whether the mark says `position` however the power is cut.
fn mark_is_durable(disk: &SimulatedDisk, position: u64) -> bool {
    let disk = disk.fork();
    (0..16).all(|seed| {
        let disk = disk.fork();
        disk.platter().rng.seed(seed);
        disk.platter().cut_power();
        mark(&disk) == position
    })
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn with_thread(log: &Arc<Log>, work: impl FnOnce()) {
    let running = log.clone();
    let thread = thread::spawn(move || running.run());
    work();
    log.stop();
    wait_until("the thread stops", || thread.is_finished());
    thread.join().unwrap();
}

#[test]
fn a_merged_ticket_asks_for_the_most_of_each() {
    let mut ticket = Ticket { written: 5, synced: 1 };
    ticket.merge(Ticket { written: 2, synced: 3 });
    assert_eq!(ticket, Ticket { written: 5, synced: 3 });
}

#[test]
fn a_ticket_is_honoured_only_as_far_as_its_frame_has_come() {
    let (_, log) = open_log();
    let end = log.append(b"one");
    let honoured = || [written(end), synced(end)].map(|ticket| log.honours(ticket));
    assert_eq!((end, honoured()), (HEADER_BYTES as u64 + 3, [false, false]));
    log.flush(false).unwrap();
    assert_eq!(honoured(), [true, false]);
    log.sync_through(end).unwrap();
    assert_eq!(honoured(), [true, true]);
    assert!(!log.honours(written(end + 1)) && !log.honours(synced(end + 1)));
}

#[test]
fn the_disk_is_left_alone_when_nothing_needs_it() {
    let (disk, log) = open_log();
    let end = log.append(b"one");
    log.append(b"two");
    let operations = operations_of(&disk, || log.flush(true).unwrap());
    assert_eq!(operations, 3, "one write, one sync and the mark serve both frames");
    let cut = log.roll().unwrap();
    let operations = operations_of(&disk, || {
        log.flush(true).unwrap();
        assert_eq!(log.roll().unwrap(), cut);
        log.append(b"three");
        log.sync_through(end).unwrap();
        log.sync_through(cut).unwrap();
    });
    assert_eq!((operations, segment::starts(&disk).unwrap()), (0, vec![0, cut]));
    assert_eq!(Distribution::of([&log.sync_times]).count(), 1, "only real syncs are timed");
}

#[test]
fn a_waiter_goes_on_when_its_ticket_is_honoured_or_the_disk_fails() {
    for fails in [false, true] {
        let (disk, log) = open_log();
        let mut settled = pin!(log.settled(synced(log.append(b"one"))));
        let mut is_settled =
            || settled.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert!(!is_settled());
        log.flush(false).unwrap();
        assert!(!is_settled());
        if fails {
            fail_after(&disk, 0);
        }
        assert_eq!(log.flush(true).is_err(), fails);
        assert!(is_settled());
    }
}

#[test]
fn a_ticket_for_the_kernel_does_not_wait_for_the_sync_of_others() {
    let (disk, log) = open_log();
    let end = log.append(b"one");
    log.request(written(end));
    fail_after(&disk, 1);
    log.flush(true).unwrap_err();
    assert!(log.honours(written(end)) && !log.honours(synced(end)));
}

#[test]
fn writers_wait_only_for_what_is_queued_beyond_32_mib() {
    let (_, log) = open_log();
    log.append(&vec![0; (32 << 20) - HEADER_BYTES]);
    assert_eq!(log.backlog(), None);
    log.append(b"one");
    assert_eq!(log.backlog(), Some(synced(HEADER_BYTES as u64 + 3)));
}

#[test]
fn a_failed_log_refuses_writes_until_its_frames_are_in_a_new_segment() {
    // The write fails, and then the sync.
    for operations in 0..2 {
        let (disk, log) = open_log();
        let start = log.append(b"one");
        log.flush(true).unwrap();
        let end = log.append(b"two");
        fail_after(&disk, operations);
        let error = log.flush(true).unwrap_err().to_string();
        assert_eq!((log.failure(), log.synced()), (Some(error), start));
        fail_after(&disk, 0);
        assert!(log.flush(true).is_err() && log.failure().is_some());

        log.flush(false).unwrap();
        assert_eq!((log.failure(), log.synced()), (None, end));
        assert_eq!(segment::starts(&disk).unwrap(), [0, start]);
        assert!(disk.platter().contents(&segment::path(start)).ends_with(b"two"));
        assert!(mark_is_durable(&disk, end));
    }
}

#[test]
fn the_mark_follows_syncs_and_not_writes() {
    let (disk, log) = open_log();
    for _ in 0..3 {
        let (start, end) = (log.end(), log.append(b"one"));
        log.flush(false).unwrap();
        assert_eq!(mark(&disk), start);
        log.flush(true).unwrap();
        assert_eq!(mark(&disk), end);
    }
}

#[test]
fn the_thread_syncs_the_log_and_the_mark_unasked() {
    let (disk, log) = open_log();
    with_thread(&log, || {
        let end = log.append(b"one");
        wait_until("the mark is synced", || mark_is_durable(&disk, end));
        wait_until("the log says so", || log.synced() == end);
    });
}

#[test]
fn the_thread_sleeps_until_it_is_asked_or_a_sync_is_due() {
    let (_, log) = open_log();
    with_thread(&log, || {
        let end = log.append(b"one");
        wait_until("the frame is written", || log.honours(written(end)));
        // This only waits for the thread to finish what it is doing.
        log.flush(false).unwrap();
        assert_eq!(log.synced(), end, "the thread woke before the sync");
    });
}

/// The periodic sync would honour any ticket in the end, so this counts instead of timing: it
/// would sync the mark for every ticket, and a thread that is asked has no need to.
#[test]
fn the_thread_does_what_a_ticket_asks_and_no_more() {
    let (disk, log) = open_log();
    // What is synced already must not count towards a sync that nobody asked for.
    log.append(&vec![0; 8 << 20]);
    log.flush(true).unwrap();
    with_thread(&log, || {
        let end = log.append(b"one");
        wait_until("a periodic sync has passed", || log.synced() == end);
        let cost = |ticket: fn(u64) -> Ticket| {
            let one_ticket = || {
                log.request(synced(log.synced()));
                let ticket = ticket(log.append(b"one"));
                log.request(ticket);
                wait_until("the ticket is honoured", || log.honours(ticket));
            };
            (0..5).map(|_| operations_of(&disk, one_ticket)).min()
        };
        assert_eq!(cost(written), Some(1), "a write");
        assert!(cost(synced) <= Some(3), "a write, a sync and the mark");
    });
}

#[test]
fn the_thread_tries_a_failed_disk_again() {
    let (disk, log) = open_log();
    let end = log.append(b"one");
    fail_after(&disk, 0);
    log.flush(true).unwrap_err();
    with_thread(&log, || {
        wait_until("writes resume", || log.failure().is_none() && log.synced() == end);
    });
}
