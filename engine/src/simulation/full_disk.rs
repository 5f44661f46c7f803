//! A disk that is nearly full, or that another program fills.

use maybed_filter::Budget;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process, Reply};
use crate::{Error, Journal, Outage, SimulatedDisk, read_filter};

const DISK_BYTES: u64 = 32 << 20;

fn disk() -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    disk.platter().capacity_bytes = Some(DISK_BYTES);
    disk
}

/// A filter of about 3 MiB, with the keys 0 to 9.
fn create_large(process: &Process, name: &'static str) {
    process.must(Operation::Create(name, filter("capacity=600000")));
    process.must(Operation::Add(name, KeyList::new(0..10)));
}

/// Adds keys to a filter until they are refused, and returns how many were acknowledged.
fn add_until_refused(process: &Process, name: &'static str) -> u32 {
    for start in (0..).step_by(500) {
        match process.perform(&Operation::Add(name, KeyList::numbers(start..start + 500))).0 {
            Reply::Error(Error::WritesRefused(_)) => return start,
            reply => assert!(matches!(reply, Reply::Answers(_)), "{reply:?}"),
        }
        process.log.flush(true).expect("what was applied fits in the reserve");
    }
    unreachable!()
}

#[test]
fn a_snapshot_that_cannot_fit_writes_nothing_and_adds_go_on() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    create_large(&process, "large");
    process.log.flush(true).unwrap();
    disk.platter().fill_but(2 << 20);
    let written_bytes = disk.platter().written_bytes;
    for outcome in [process.checkpoints.write(), process.flush("large"), process.close("large")] {
        assert!(outcome.unwrap_err().to_string().contains("no space is left"));
    }
    assert_eq!(disk.platter().written_bytes, written_bytes);
    process.must(Operation::Add("large", KeyList::new([10])));
    process.log.flush(true).unwrap();
    assert_eq!(process.log.outage(), None);
}

#[test]
fn an_operator_gets_out_of_a_full_disk_by_exporting_and_dropping() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    create_large(&process, "large");
    process.must(Operation::Create("small", filter("")));
    process.checkpoints.write().unwrap();
    disk.platter().fill_but(100 << 10);
    let added = add_until_refused(&process, "large");
    assert_eq!(process.log.outage(), Some(Outage::DiskFull));
    assert!(process.checkpoints.write().is_err());

    // The other program takes whatever comes free, and the server is restarted.
    disk.platter().fill_but(0);
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    disk.platter().fill_but(0);
    let file = process.export("large").unwrap();
    let exported = read_filter(&mut &file[..], file.len() as u64, &Budget::unlimited()).unwrap();
    assert!((0..added).all(|key| exported.count(&key.to_le_bytes(), 0) == 1));
    for operation in [Operation::Unready("small"), Operation::Drop("large")] {
        disk.platter().fill_but(0);
        process.must(operation);
        process.log.flush(true).unwrap();
    }
    process.checkpoints.write().unwrap();
    process.must(Operation::Add("small", KeyList::new([1])));
    assert_eq!(process.log.outage(), None);
}

#[test]
fn a_log_that_has_filled_the_disk_is_trimmed_with_its_own_reserve() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("capacity=50000 prob=0.01")));
    disk.platter().fill_but(600 << 10);
    let added = add_until_refused(&process, "a");
    process.checkpoints.write().unwrap();
    process.must(Operation::Add("a", KeyList::new([1])));
    disk.platter().cut_power();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    assert!((0..added).all(|key| process.check("a", &key.to_le_bytes()) == Ok(true)));
}

#[test]
fn an_export_from_memory_is_of_one_moment_and_holds_up_no_checkpoint() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    create_large(&process, "large");
    let expected = process.export("large").unwrap();
    disk.platter().fill_but(1 << 20);
    let (transfer, size_bytes) = process.transfers.begin_export(b"large").unwrap();
    assert!(matches!(process.transfers.read_export(transfer, 2 << 20), Err(Error::BadPiece(_))));
    disk.platter().foreign_bytes = 0;
    let mut file = Vec::new();
    while (file.len() as u64) < size_bytes {
        process.must(Operation::Add(
            "large",
            KeyList::numbers(file.len() as u32..file.len() as u32 + 100),
        ));
        process.checkpoints.write().unwrap();
        file.extend(process.transfers.read_export(transfer, file.len() as u64).unwrap());
    }
    assert!(file == expected);
    disk.platter().cut_power();
    assert_eq!(
        Process::boot_in(&disk, AMPLE_BYTES).unwrap().check("large", &7_u32.to_le_bytes()),
        Ok(true)
    );
}

#[test]
fn clean_filters_make_room_for_checks_when_changed_ones_cannot_be_saved() {
    for left_bytes in [0, 2 << 20] {
        let disk = disk();
        // Two of them fit.
        let process = Process::boot_in(&disk, 8 << 20).unwrap();
        ["closed", "changed", "saved"].iter().for_each(|name| create_large(&process, name));
        process.flush("saved").unwrap();
        disk.platter().fill_but(left_bytes);
        for name in ["closed", "saved", "closed", "changed"] {
            assert_eq!(process.check(name, &[3]), Ok(true), "{name}");
        }
    }
}

#[test]
fn snapshots_that_fit_only_one_at_a_time_are_written_so() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    ["a", "b", "c"].iter().for_each(|name| create_large(&process, name));
    process.checkpoints.write().unwrap();
    ["a", "b", "c"].iter().for_each(|name| process.must(Operation::Add(name, KeyList::new([10]))));
    disk.platter().fill_but(4 << 20);
    process.checkpoints.write().unwrap();
    assert_eq!((process.checkpoints.log_bytes(), process.log.outage()), (0, None));
}

#[test]
fn a_checkpoint_that_does_not_fit_counts_as_a_failure() {
    let disk = disk();
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    create_large(&process, "large");
    process.log.flush(true).unwrap();
    disk.platter().foreign_bytes = DISK_BYTES - (3 << 20);
    assert!(process.checkpoints.write().is_err());
    assert_eq!(process.checkpoints.status().failures, 1);
}
