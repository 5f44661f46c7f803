//! The log by itself: tickets, the backlog, failure, the marker and its thread.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::thread;

use super::wait_until;
use crate::disk::{Disk, ROOT};
use crate::storage::frame::Payload;
use crate::storage::log::reserve::Reserve;
use crate::storage::log::{Log, SyncObserver, Tail, entries, segment};
use crate::{Journal, Mishap, SimulatedDisk, Ticket};

const HEADER_BYTES: usize = 12;

/// A log with its first segment in place.
pub fn open_log() -> (SimulatedDisk, Arc<Log>) {
    open_observed_log(None)
}

fn open_observed_log(on_sync: Option<SyncObserver>) -> (SimulatedDisk, Arc<Log>) {
    let disk = SimulatedDisk::new(0);
    disk.create_folder(segment::FOLDER).unwrap();
    disk.sync_folder(ROOT).unwrap();
    let shared: Arc<dyn Disk> = Arc::new(disk.clone());
    let log = Log::new(shared.clone(), Tail::default(), Reserve::open(shared).unwrap(), on_sync);
    log.flush(true).unwrap();
    (disk, Arc::new(log))
}

fn journal(log: &Log) -> &dyn Journal {
    log
}

fn written(position: u64) -> Ticket {
    Ticket::new(position, 0)
}

fn synced(position: u64) -> Ticket {
    Ticket::new(0, position)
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

fn marker(disk: &SimulatedDisk) -> u64 {
    u64::from_le_bytes(disk.platter().contents(segment::MARKER_PATH)[12..20].try_into().unwrap())
}

/// Whether the marker says `position` however the power is cut.
fn marker_is_durable(disk: &SimulatedDisk, position: u64) -> bool {
    let disk = disk.fork();
    (0..16).all(|seed| {
        let disk = disk.fork();
        disk.platter().rng.seed(seed);
        disk.platter().cut_power();
        marker(&disk) == position
    })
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
    let mut ticket = Ticket::new(5, 1);
    ticket.merge(Ticket::new(2, 3));
    assert_eq!(ticket, Ticket::new(5, 3));
}

#[test]
fn a_ticket_is_reached_only_as_far_as_its_frame_has_come() {
    let (_, log) = open_log();
    let end = log.append(b"one").end;
    let reached = || [written(end), synced(end)].map(|ticket| log.reached().covers(ticket));
    assert_eq!((end, reached()), (HEADER_BYTES as u64 + 3, [false, false]));
    log.flush(false).unwrap();
    assert_eq!(reached(), [true, false]);
    log.commit_blocking(end).unwrap();
    assert_eq!(reached(), [true, true]);
    assert!(!log.reached().covers(written(end + 1)) && !log.reached().covers(synced(end + 1)));
}

#[test]
fn the_disk_is_left_alone_when_nothing_needs_it() {
    static SYNCS: AtomicUsize = AtomicUsize::new(0);
    let (disk, log) = open_observed_log(Some(Box::new(|_| _ = SYNCS.fetch_add(1, Relaxed))));
    log.append(b"pads the file");
    log.flush(true).unwrap();
    let end = log.append(b"one").end;
    log.append(b"two");
    let operations = operations_of(&disk, || log.flush(true).unwrap());
    assert_eq!(operations, 3, "one write, one sync and the marker serve both frames");
    let cut = log.roll().unwrap();
    let operations = operations_of(&disk, || {
        log.flush(true).unwrap();
        assert_eq!(log.roll().unwrap(), cut);
        log.append(b"three");
        log.commit_blocking(end).unwrap();
        log.commit_blocking(cut).unwrap();
    });
    assert_eq!((operations, segment::starts(&disk).unwrap()), (0, vec![0, cut]));
    assert_eq!(SYNCS.load(Relaxed), 2, "only real syncs are timed");
}

#[test]
fn small_syncs_seldom_change_the_files_length_and_large_ones_write_nothing_twice() {
    let (disk, log) = open_log();
    let sync = |bytes: usize| {
        log.append(&vec![1; bytes]);
        log.flush(true).unwrap();
        disk.platter().contents(&segment::path(0)).len() as u64
    };
    let mut lengths: Vec<_> = (0..60).map(|_| sync(4)).collect();
    lengths.dedup();
    assert_eq!(lengths, [1, 2].map(|count| count * disk.padding_bytes()));
    assert_eq!(sync(200), segment::offset(0, log.end()));
}

#[test]
fn padding_that_does_not_fit_is_done_without() {
    let (disk, log) = open_log();
    disk.platter().capacity_bytes = Some(1 << 20);
    disk.platter().fill_but(100);
    let end = log.append(b"one").end;
    log.flush(true).unwrap();
    assert_eq!((log.reached().committed, segment::starts(&disk).unwrap()), (end, vec![0]));
}

#[test]
fn a_waiter_goes_on_when_its_ticket_is_reached_or_the_disk_fails() {
    for fails in [false, true] {
        let (disk, log) = open_log();
        let mut wait = pin!(journal(&log).wait(synced(log.append(b"one").end)));
        let mut is_over = || wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert!(!is_over());
        log.flush(false).unwrap();
        assert!(!is_over());
        if fails {
            fail_after(&disk, 0);
        }
        assert_eq!(log.flush(true).is_err(), fails);
        assert!(is_over());
    }
}

#[test]
fn a_ticket_for_the_kernel_does_not_wait_for_the_sync_of_others() {
    let (disk, log) = open_log();
    let end = log.append(b"one").end;
    log.request(written(end));
    fail_after(&disk, 1);
    log.flush(true).unwrap_err();
    assert!(log.reached().covers(written(end)) && !log.reached().covers(synced(end)));
}

#[test]
fn a_waiter_for_a_sync_is_woken_once() {
    let (_, log) = open_log();
    log.request(Ticket::committed(log.append(b"one").end));
    let count = log.progress().count();
    log.flush(true).unwrap();
    assert_eq!(log.progress().count(), count + 1);
}

#[test]
fn writers_wait_only_for_what_is_queued_beyond_the_limit() {
    let (_, log) = open_log();
    log.append(&vec![0; (256 << 10) - HEADER_BYTES]);
    assert_eq!(log.backlog(), None);
    log.append(b"one");
    assert_eq!(log.backlog(), Some(synced(HEADER_BYTES as u64 + 3)));
}

#[test]
fn a_failed_log_refuses_writes_until_its_frames_are_in_a_new_segment() {
    // The write fails, and then the sync.
    for operations in 0..2 {
        let (disk, log) = open_log();
        let start = log.append(b"one").end;
        log.flush(true).unwrap();
        let end = log.append(b"two").end;
        fail_after(&disk, operations);
        let error = log.flush(true).unwrap_err().to_string();
        assert_eq!((journal(&log).failure(), log.reached().committed), (Some(error), start));
        fail_after(&disk, 0);
        assert!(log.flush(true).is_err() && journal(&log).failure().is_some());

        log.flush(false).unwrap();
        assert_eq!((journal(&log).failure(), log.reached().committed), (None, end));
        assert_eq!(segment::starts(&disk).unwrap(), [0, start]);
        assert!(disk.platter().contents(&segment::path(start)).ends_with(b"two"));
        assert!(marker_is_durable(&disk, end));
    }
}

#[test]
fn the_marker_follows_syncs_and_not_writes() {
    let (disk, log) = open_log();
    for _ in 0..3 {
        let (start, end) = (log.end(), log.append(b"one").end);
        log.flush(false).unwrap();
        assert_eq!(marker(&disk), start);
        log.flush(true).unwrap();
        assert_eq!(marker(&disk), end);
    }
}

#[test]
fn the_thread_syncs_the_log_and_the_marker_unasked() {
    let (disk, log) = open_log();
    with_thread(&log, || {
        let end = log.append(b"one").end;
        wait_until("the marker is synced", || marker_is_durable(&disk, end));
        wait_until("the log says so", || log.reached().committed == end);
    });
}

#[test]
fn the_thread_sleeps_until_it_is_asked_or_a_sync_is_due() {
    let (_, log) = open_log();
    with_thread(&log, || {
        let end = log.append(b"one").end;
        wait_until("the frame is written", || log.reached().covers(written(end)));
        // This only waits for the thread to finish what it is doing.
        log.flush(false).unwrap();
        assert_eq!(log.reached().committed, end, "the thread woke before the sync");
    });
}

/// The periodic sync would reach any ticket in the end, so this counts instead of timing: it
/// would sync the marker for every ticket, and a thread that is asked has no need to.
#[test]
fn the_thread_does_what_a_ticket_asks_and_no_more() {
    let (disk, log) = open_log();
    // What is synced already must not count towards a sync that nobody asked for.
    log.append(&vec![0; 8 << 20]);
    log.flush(true).unwrap();
    with_thread(&log, || {
        let end = log.append(b"one").end;
        wait_until("a periodic sync has passed", || log.reached().committed == end);
        let cost = |ticket: fn(u64) -> Ticket| {
            let one_ticket = || {
                log.request(synced(log.reached().committed));
                let ticket = ticket(log.append(b"one").end);
                log.request(ticket);
                wait_until("the ticket is reached", || log.reached().covers(ticket));
            };
            (0..5).map(|_| operations_of(&disk, one_ticket)).min()
        };
        assert_eq!(cost(written), Some(1), "a write");
        assert!(cost(synced) <= Some(3), "a write, a sync and the marker");
    });
}

#[test]
fn the_thread_tries_a_failed_disk_again() {
    let (disk, log) = open_log();
    let end = log.append(b"one").end;
    fail_after(&disk, 0);
    log.flush(true).unwrap_err();
    with_thread(&log, || {
        wait_until("writes resume", || {
            journal(&log).failure().is_none() && log.reached().committed == end
        });
    });
}

/// Large writes take another way to the file than small ones, which go over padding.
#[test]
fn synced_frames_of_any_sizes_outlast_a_power_cut() {
    let (mut random, (disk, log)) = (fastrand::Rng::with_seed(1), open_log());
    let mut expected = Vec::new();
    for _ in 0..40 {
        let mut records = vec![0; random.choice([1, 100, 5000, 300_000]).unwrap()];
        random.fill(&mut records);
        Payload::new(&records).write(log.append(&records).start, &mut expected);
        log.flush(random.u8(..4) > 0).unwrap();
    }
    log.flush(true).unwrap();
    disk.platter().cut_power();
    assert!(entries::read_frames(&disk, 0..log.end()).unwrap() == expected);
}
