//! Damage to any file, at any offset, never reads as No.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Filter, Hasher, Kind, Layout, Settings, Shape};
use maybed_types::State;

use super::operation::{NAMES, Operation, random_filter};
use super::process::{Process, destination};
use super::run::{Plan, Run};
use crate::disk::Disk;
use crate::recovery::repair_disk;
use crate::storage::catalogue;
use crate::storage::log::segment;
use crate::{Durability, Error, SimulatedDisk, StorageError, verify_disk};

/// A directory with a catalogue, snapshots, and acknowledged records that only the log has.
fn directory() -> Run {
    let mut run = Run::new(&Plan::default());
    let process = run.play().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let now_ms = run.now_ms.load(Relaxed);
    let perform = |operation| run.callers.lock().history.perform(&process, &operation, now_ms);
    for name in &NAMES[..3] {
        let mut new = random_filter(&mut rng);
        new.definition.durability = Durability::Disk;
        perform(Operation::Create(name, new));
        perform(Operation::random_add(&mut rng, name));
    }
    process.checkpoints.write().unwrap();
    for name in [NAMES[0], NAMES[1], NAMES[0]] {
        perform(Operation::random_add(&mut rng, name));
    }
    process.flush(NAMES[0]).unwrap();
    run
}

/// Every filter must be right or say that it is damaged. Returns how many are damaged.
fn count_damaged(run: &Run, disk: &SimulatedDisk, may_vanish: bool, harm: &str) -> usize {
    let process =
        Process::boot(disk, &run.now_ms).unwrap_or_else(|error| panic!("{harm}: {error}"));
    // Damage must outlast the trimming of the log and another start.
    process.checkpoints.write().unwrap();
    let process = Process::boot(disk, &run.now_ms).unwrap();
    let now_ms = run.now_ms.load(Relaxed);
    let model = run.callers.lock().history.present().restarted(now_ms);
    let is_damaged = |(name, filter): &(&&str, &super::model::Filter)| match process
        .retry(|| process.namespace.describe(name.as_bytes(), None))
    {
        Ok(found) if found.state == State::Damaged => true,
        Err(Error::NameMayBeLost(_)) if may_vanish => true,
        _ => {
            filter.compare_keys(&process, name, now_ms).unwrap_or_else(|p| panic!("{harm}: {p}"));
            false
        }
    };
    model.filters.iter().filter(is_damaged).count()
}

fn assert_is_noticed(run: &Run, disk: &SimulatedDisk, path: &str, harm: &str) {
    let harm = &format!("{path} {harm}");
    let report = verify_disk(disk).unwrap();
    if path == segment::MARKER_PATH {
        assert_eq!((count_damaged(run, disk, false, harm), report.remarks.len()), (0, 1), "{harm}");
    } else if path.starts_with("filters/") {
        assert_eq!((count_damaged(run, disk, false, harm), report.damaged.len()), (1, 1), "{harm}");
    } else {
        match Process::boot(disk, &run.now_ms) {
            Err(StorageError::Damaged(fault)) => assert_eq!(fault.path, path, "{harm}"),
            _ => panic!("{harm} did not stop start-up"),
        }
        assert!(!report.faults.is_empty(), "{harm}");
        let report = repair_disk(&(Arc::new(disk.clone()) as Arc<dyn Disk>)).unwrap();
        let damaged = count_damaged(run, disk, path == catalogue::PATH, harm);
        assert!(damaged >= report.damaged.len(), "{harm}");
    }
}

fn harm_every_offset(harm: impl Fn(&mut Vec<u8>, usize)) {
    let run = directory();
    let paths = run.disk.platter().paths();
    for path in &paths {
        let contents = run.disk.platter().contents(path).clone();
        let padding =
            contents.iter().rev().take_while(|byte| **byte == 0 && path.ends_with(".log"));
        let length = contents.len() - padding.count();
        // The filter crate's own tests alter every byte of a filter's file.
        for offset in (0..length).step_by(if path.starts_with("filters/") { 37 } else { 1 }) {
            let disk = run.disk.fork();
            harm(disk.platter().contents(path), offset);
            assert_is_noticed(&run, &disk, path, &format!("harmed at {offset}"));
        }
    }
}

#[test]
fn an_altered_byte_is_noticed() {
    harm_every_offset(|contents, offset| contents[offset] ^= 0x10);
}

#[test]
fn a_cut_file_is_noticed() {
    harm_every_offset(Vec::truncate);
}

#[test]
fn a_log_whose_end_has_turned_to_zeros_is_not_taken_for_padding() {
    let run = directory();
    let path = segment::path(segment::starts(&run.disk).unwrap()[0]);
    let length = run.disk.platter().contents(&path).iter().rposition(|byte| *byte != 0).unwrap();
    for offset in 0..=length {
        let disk = run.disk.fork();
        disk.platter().contents(&path)[offset..].fill(0);
        assert_is_noticed(&run, &disk, &path, &format!("zeroed from {offset}"));
    }
}

#[test]
fn a_missing_file_is_noticed() {
    let run = directory();
    let paths = run.disk.platter().paths();
    assert!(paths.len() >= 5, "{paths:?}");
    for path in &paths {
        let disk = run.disk.fork();
        disk.remove(path).unwrap();
        assert_is_noticed(&run, &disk, path, "removed");
    }
}

#[test]
fn repair_keeps_a_filter_that_was_snapshotted_after_the_damage() {
    let run = directory();
    let disk = run.disk.fork();
    let log = segment::path(segment::starts(&disk).unwrap()[0]);
    disk.platter().contents(&log)[40] ^= 1;
    let report = repair_disk(&(Arc::new(disk.clone()) as Arc<dyn Disk>)).unwrap();
    let damaged: Vec<_> = report.damaged.iter().map(|(name, _)| name).collect();
    assert_eq!(damaged, [NAMES[1], NAMES[2]]);
    assert_eq!(count_damaged(&run, &disk, false, "repaired"), 2);
}

#[test]
fn a_torn_end_is_cut_off_and_reported() {
    let run = directory();
    let disk = run.disk.fork();
    let log = segment::path(segment::starts(&disk).unwrap()[0]);
    disk.platter().contents(&log).extend_from_slice(b"half of a record");
    let report = verify_disk(&disk).unwrap();
    assert!(report.faults.is_empty() && report.remarks[0].contains("torn end"), "{report:?}");
    assert_eq!(count_damaged(&run, &disk, false, "torn"), 0);
    assert!(verify_disk(&disk).unwrap().remarks.is_empty());
}

#[test]
fn an_older_copy_of_a_filter_is_damage() {
    let run = directory();
    let path = run.disk.platter().paths().into_iter().find(|p| p.ends_with("2.mbf")).unwrap();
    let older = run.disk.platter().contents(&path).clone();
    Process::boot(&run.disk, &run.now_ms).unwrap().checkpoints.write().unwrap();
    *run.disk.platter().contents(&path) = older;
    assert_is_noticed(&run, &run.disk, &path, "put back");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let run = directory();
    let mut platter = run.disk.platter();
    let contents = platter.contents(catalogue::PATH);
    contents[8] = 3;
    let checksum = crc32fast::hash(&contents[..20]);
    contents[20..24].copy_from_slice(&checksum.to_le_bytes());
    drop(platter);
    let error = Process::boot(&run.disk, &run.now_ms).err().unwrap().to_string();
    assert!(error.contains("catalogue has format version 3"), "{error}");
}

#[test]
fn whatever_settings_a_filter_file_may_have_are_no_damage_in_the_log_or_the_catalogue() {
    // A shrink or an import can bring in a shape that `create` refuses for its capacity.
    let shape = Some(Shape { bits: 30, hashes: 30 });
    let kind = Kind::Bloom { layout: Layout::Standard, shape };
    let hasher = Hasher::Xxh3 { seed: 0, secret: false };
    let settings = Settings { kind, capacity: 10, prob: 0.9, growth: 0, hasher };
    assert!(settings.checked().is_err());

    let (disk, now_ms) = (SimulatedDisk::new(0), Arc::new(1.into()));
    let process = Process::boot(&disk, &now_ms).unwrap();
    let filter = Filter::new(&settings, process.namespace.budget()).unwrap();
    process.transfers.import(filter, destination("a")).unwrap();
    let assert_sound = || {
        let report = verify_disk(&disk.fork()).unwrap();
        assert_eq!((report.filter_count, report.faults, report.damaged), (1, vec![], vec![]));
    };
    process.log.flush(true).unwrap();
    assert_sound();
    process.checkpoints.write().unwrap();
    assert_sound();
}
