//! Interleavings that need a second thread, played in a fixed order.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use maybed_types::State;
use parking_lot::Mutex;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process, Reply};
use crate::storage::snapshot_file;
use crate::{Error, Journal, Maintenance, SimulatedDisk};

pub fn with_a_closed_filter() -> Process {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new(0..5)));
    process.close("a").unwrap();
    process
}

#[test]
fn a_filter_that_is_dropped_before_its_file_is_read_is_not_called_damaged() {
    let process = with_a_closed_filter();
    let entry = process.entry("a").unwrap();
    process.must(Operation::Drop("a"));
    process.checkpoints.write().unwrap();
    assert!(process.pager.page_in(&entry).is_ok());
    assert_eq!(process.namespace.describe_entry(&entry).state, State::Ready);
}

/// Whether `work` ends while `lock` is held, if it is given up to `patience`.
pub fn ends_despite<L>(lock: L, patience: Duration, work: impl FnOnce() + Send) -> bool {
    let (sender, ended) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            work();
            _ = sender.send(());
        });
        let has_ended = ended.recv_timeout(patience).is_ok();
        drop(lock);
        has_ended
    })
}

/// A checkpoint that missed such a frame would remove it from the log with no snapshot of it.
#[test]
fn the_list_of_filters_waits_until_they_show_a_frame_that_a_claim_has_appended() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    let (entry, end) = (process.entry("a").unwrap(), process.log.end());
    let mut claim = process.retry(|| process.namespace.claim(&["a"])).unwrap();
    process.perform_in(Some(&mut claim), &Operation::Add("a", KeyList::new([1])));
    std::thread::scope(|scope| {
        // This stops the claim between its append and its change of the filter.
        let lock = entry.state.read();
        scope.spawn(|| claim.release());
        while process.log.end() == end {
            std::thread::yield_now();
        }
        let list = || drop(process.namespace.registry.entries());
        assert!(!ends_despite(lock, Duration::from_millis(200), list));
    });
}

#[test]
fn steady_claims_of_one_filter_do_not_keep_all_from_being_claimed() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    let (sender, claims) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let rivals = Mutex::new(Vec::new());
        let is_wanted = |_: &[u8]| {
            scope.spawn(|| sender.send(process.namespace.claim(&["a"]).ok()).is_ok());
            // The rival must wait for the search, so this only gives it the time not to.
            rivals.lock().push(claims.recv_timeout(Duration::from_millis(200)));
            true
        };
        assert!(process.namespace.claim_all(is_wanted, &[""; 0]).is_ok_and(|it| it.has_name(b"a")));
    });
}

/// Performs `replacement` while `a` is being copied for the first time, as `read` runs.
fn replace_during<T>(
    replacement: Operation,
    read: impl FnOnce(&Process) -> T,
) -> (Arc<Process>, T) {
    let disk = SimulatedDisk::new(0);
    let process = Arc::new(Process::boot_in(&disk, AMPLE_BYTES).unwrap());
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Rebuild("a", "b", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    let (other, replacement) = (process.clone(), Mutex::new(Some(replacement)));
    disk.platter().interleaver = Some(Arc::new(move || {
        let Some(replacement) = replacement.lock().take() else { return };
        other.must(replacement);
        other.pager.free_dropped();
    }));
    let outcome = read(&process);
    disk.platter().interleaver = None;
    (process, outcome)
}

#[test]
fn a_filter_that_is_replaced_while_it_is_copied_gives_way_to_its_successor() {
    for copy in [Operation::Copy("c", "a"), Operation::Merge("c", "a", None)] {
        let promote = Operation::Promote { next: "b", force: false };
        let (process, reply) = replace_during(promote, |process| process.perform(&copy).0);
        assert_eq!(reply, Reply::Done, "{copy:?}");
        assert!(process.holds("c", 1));
    }
    replace_during(Operation::Reset("a"), |process| process.algebra.compare(b"a", b"a")).1.unwrap();
}

#[test]
fn a_copy_has_the_expiry_of_the_filter_whose_keys_it_has() {
    let disk = SimulatedDisk::new(0);
    let process = Arc::new(Process::boot_in(&disk, AMPLE_BYTES).unwrap());
    for (name, key) in [("a", 1), ("b", 2)] {
        process.must(Operation::Create(name, filter("")));
        process.must(Operation::Add(name, KeyList::new([key])));
    }
    process.must(Operation::Expire("a", 60_000));
    let (other, once) = (process.clone(), Mutex::new(Some(())));
    disk.platter().interleaver = Some(Arc::new(move || {
        let Some(()) = once.lock().take() else { return };
        other.must(Operation::Drop("a"));
        other.must(Operation::Rename("b", "a"));
        other.pager.free_dropped();
    }));
    process.algebra.copy(b"a", b"c", false).unwrap();
    disk.platter().interleaver = None;
    assert!(process.holds("c", 2));
    assert_eq!(process.entry("c").unwrap().state.read().logged.attributes.expires_at_ms, None);
}

/// A backup goes on after this error.
#[test]
fn a_filter_that_is_dropped_while_it_is_exported_does_not_exist() {
    let (_, outcome) = replace_during(Operation::Drop("a"), |process| process.export("a"));
    assert_eq!(outcome, Err(Error::NoSuchFilter("a".into())));
}

#[test]
fn no_file_shows_a_transaction_before_it_ends() {
    let disk = SimulatedDisk::new(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    for name in ["a", "b"] {
        process.must(Operation::Create(name, filter("")));
    }
    process.must(Operation::Add("a", KeyList::new([1])));
    let mut claim = process.namespace.claim(&["a"]).ok().unwrap();
    process.perform_in(Some(&mut claim), &Operation::Add("a", KeyList::new([2])));
    let entry = process.namespace.registry.get(b"a").unwrap();
    process.pager.page_out(&[entry]).unwrap();
    assert_eq!(snapshot_file::ids(&disk).unwrap(), [0_u64; 0]);
    drop(claim);
    process.flush("a").unwrap();

    let mut claim = process.namespace.claim(&["b", "c"]).ok().unwrap();
    assert!(claim.rename(b"b", b"c", false).is_ok());
    let during = std::thread::scope(|scope| {
        let checkpoint = scope.spawn(|| process.checkpoints.write().unwrap());
        // The checkpoint must wait, so this only gives a faulty one the time to finish.
        std::thread::sleep(Duration::from_millis(100));
        let during = disk.fork();
        drop(claim);
        checkpoint.join().unwrap();
        during
    });
    assert!(Process::boot_in(&during, AMPLE_BYTES).unwrap().entry("b").is_some());
}

#[test]
fn filters_expire_while_a_snapshot_takes_for_ever() {
    let now_ms = Arc::new(AtomicU64::new(1_000_000));
    let process = Process::boot(&SimulatedDisk::new(0), &now_ms).unwrap();
    for name in ["cold", "first", "second"] {
        process.must(Operation::Create(name, filter("")));
        process.must(Operation::Add(name, KeyList::new([1])));
    }
    process.must(Operation::Expire("first", 10));
    process.must(Operation::Expire("second", 20));
    let maintenance =
        Maintenance::new(process.engine.clone().into(), Duration::ZERO, Duration::from_millis(1));
    let counts = std::thread::scope(|scope| {
        let _snapshot = process.pager.snapshots.lock();
        scope.spawn(|| maintenance.run_sweeps(|| ()));
        scope.spawn(|| maintenance.run_checkpoints());
        let counts = [2, 1].map(|count| {
            now_ms.fetch_add(10, Relaxed);
            let deadline = Instant::now() + Duration::from_secs(30);
            while process.namespace.filter_count() > count && Instant::now() < deadline {
                process.log.flush(true).unwrap();
                std::thread::sleep(Duration::from_millis(5));
            }
            process.namespace.filter_count()
        });
        maintenance.stop();
        counts
    });
    assert_eq!(counts, [2, 1]);
}
