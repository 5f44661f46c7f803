//! What a group needs of the log, apart from crashes.

use std::cell::Cell;
use std::io::ErrorKind;

use super::process::{AMPLE_BYTES, Process};
use crate::SimulatedDisk;
use crate::record::Record;
use crate::replica::{Payload, are_sound};

#[test]
fn frames_are_sound_only_in_their_place_and_with_no_entry_end_among_them() {
    let frames = |records: &[Record]| {
        let mut frames = Vec::new();
        for record in records {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            Payload::new(&bytes).write(100 + frames.len() as u64, &mut frames);
        }
        frames
    };
    let sound = frames(&[Record::AcceptLoss, Record::OrphanLeases]);
    assert!(are_sound(100, &sound));
    assert!(!are_sound(101, &sound) && !are_sound(100, &sound[..sound.len() - 1]));
    assert!(!are_sound(100, &frames(&[Record::AcceptLoss, Record::EntryEnd([0; 24])])));
}

#[test]
fn a_small_file_gets_the_reserve_only_on_a_full_disk() {
    for (kind, is_written) in [(ErrorKind::StorageFull, true), (ErrorKind::Other, false)] {
        let disk = SimulatedDisk::new(0);
        disk.platter().capacity_bytes = Some(32 << 20);
        let process = Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        let failure = Cell::new(Some(kind));
        let write = || failure.take().map_or(Ok(()), |kind| Err(kind.into()));
        assert_eq!(process.log.write_with_reserve(write).is_ok(), is_written);
        assert_eq!(process.log.reserve.is_in_use(), is_written);
    }
}

#[test]
fn applying_an_entry_wakes_the_requests_that_it_has_blocked() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    let count = process.namespace.progress.count();
    drop(process.engine.try_follow().unwrap());
    assert!(process.namespace.progress.count() > count);
}
