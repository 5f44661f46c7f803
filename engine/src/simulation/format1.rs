//! Directories that format 1 left when it was killed open whole, whatever strikes their upgrade.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use maybed_filter::Summary;

use super::log::open_log;
use super::operation::filter;
use super::process::{AMPLE_BYTES, Process};
use crate::disk::{Disk, ROOT};
use crate::record::format1::Row;
use crate::storage::catalogue;
use crate::{Attributes, Journal, Mishap, SimulatedDisk, Status, verify_disk};

fn golden(version: &str) -> SimulatedDisk {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden").join(version);
    let disk = SimulatedDisk::new(0);
    for folder in ["log", "filters", ROOT] {
        if folder != ROOT {
            disk.create_folder(folder).unwrap();
        }
        for path in root.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_file() {
                let mut file =
                    disk.create(path.strip_prefix(&root).unwrap().to_str().unwrap()).unwrap();
                file.write_all(&std::fs::read(path).unwrap()).and_then(|()| file.sync()).unwrap();
            }
        }
        disk.sync_folder(folder).unwrap();
    }
    disk
}

/// Every filter's attributes and file.
fn contents(disk: &SimulatedDisk) -> Vec<(Attributes, Vec<u8>)> {
    let process = Process::boot_in(disk, AMPLE_BYTES).unwrap();
    let read = |(name, entry): (crate::Name, Arc<crate::Entry>)| {
        process.count(str::from_utf8(&name).unwrap(), 0).unwrap();
        let (state, mut file) = (entry.state.read(), Vec::new());
        state.local.filter().unwrap().write_to(&[], &mut file).unwrap();
        (state.logged.attributes.clone(), file)
    };
    process.filters().into_iter().map(read).collect()
}

#[test]
fn a_mishap_at_any_step_of_an_upgrade_loses_nothing() {
    // With no memory, the new catalogue must go on referring to the old log.
    for (version, budget_bytes) in
        [("v1", AMPLE_BYTES), ("v1-killed", AMPLE_BYTES), ("v1-killed", 0)]
    {
        let released = golden(version);
        let expected = contents(&released.fork());
        assert!(expected.len() >= 10);
        let upgrade = |disk: &SimulatedDisk| {
            Process::boot_in(disk, budget_bytes).ok()?.checkpoints.write().ok()
        };
        let calm = released.fork();
        upgrade(&calm).unwrap();
        assert_eq!(calm.platter().contents(catalogue::PATH)[8], 2, "the version");
        let operations = released.platter().operations..=calm.platter().operations;
        for operation in operations {
            let disk = released.fork();
            let mishap = if operation % 3 == 2 { Mishap::Errors(1) } else { Mishap::Crash };
            disk.platter().mishaps = [(operation, mishap)].into();
            upgrade(&disk);
            if operation % 2 == 0 {
                disk.platter().cut_power();
            }
            assert!(contents(&disk.fork()) == expected, "{version}: {mishap:?} at {operation}");
        }
    }
}

#[test]
fn keys_that_hit_a_false_positive_keep_their_yes() {
    let disk = golden("v1-killed");
    for _ in 0..2 {
        let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        for name in [
            "bloom", "default", "secret", "standard", "cuckoo", "counting", "window", "redis",
            "unsaved",
        ] {
            for number in 0..1500 {
                let key = format!("key-{name}:{number:010}");
                assert_eq!(process.check(name, key.as_bytes()), Ok(true), "{key}");
            }
        }
        assert_eq!(process.end_loading().len(), usize::from(process.checkpoints.log_bytes() > 0));
        process.checkpoints.write().unwrap();
    }
}

/// The golden directories have no row of this sort, so this one is put together by hand.
#[test]
fn a_row_with_kept_records_gets_the_ranges_of_their_files() {
    let definition = filter("").definition;
    let listing = (b"a".to_vec(), None::<u64>, false, None::<u8>);
    let row = (7_u64, definition, listing, Some((5_u64, 0_u64)), Summary::default(), false);
    let locations: Vec<(u64, u32, u32, u64)> =
        vec![(20, 1, 0, 30), (40, 1, 0, 50), (220, 1, 0, 230)];
    let stored = postcard::to_stdvec(&(row, locations)).unwrap();
    let (row, locations): (Row, Vec<_>) = postcard::from_bytes(&stored).unwrap();
    assert_eq!(row.upgrade(&locations, &[0, 200, 300]).unwrap().unsaved, [0..50, 200..230]);
}

#[test]
fn a_half_restored_dump_stays_one_through_a_rename() {
    let seed = u64::from_le_bytes(*b"loadchnk");
    let definition = filter(&format!("capacity=1 prob=0.5 grow=0 seed={seed}")).definition;
    let listing = |name: &[u8]| (name.to_vec(), None::<u64>, true, None::<u8>);
    let create = (0_u8, 1_u64, definition, listing(b"a"), None::<u8>, Summary::default(), false);
    let (disk, log) = open_log();
    log.append(&postcard::to_stdvec(&create).unwrap());
    log.append(&postcard::to_stdvec(&(1_u8, 1_u64, listing(b"b"))).unwrap());
    log.flush(true).unwrap();
    catalogue::write(&disk, 0, [], &Default::default()).unwrap();
    assert!(verify_disk(&disk).unwrap().faults.is_empty());
    let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
    let found = process.namespace.describe_entry(&process.entry("b").unwrap());
    assert_eq!(found.attributes.status, Status::Restoring);
}
