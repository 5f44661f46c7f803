//! Filters so large that writes do not wait until their memory is zeroed.

use std::sync::Arc;

use maybed_filter::Budget;

use super::operation::{KeyList, Operation, filter};
use super::process::{self, AMPLE_BYTES, Process};
use crate::{EngineOptions, SimulatedDisk};

fn boot(disk: &SimulatedDisk) -> Process {
    let options = process::options(&Arc::new(1.into()), AMPLE_BYTES);
    let options = EngineOptions { budget: Budget::with_pauses(AMPLE_BYTES), ..options };
    Process::boot_with(disk, options).unwrap()
}

#[test]
fn a_replay_prefaults_a_large_filter_only_if_it_will_touch_most_pages() {
    for (key_count, is_prefaulted) in [(100, false), (30_000, true)] {
        let disk = SimulatedDisk::new(0);
        let process = boot(&disk);
        process.must(Operation::Create("a", filter("capacity=60000000 prob=0.0001")));
        for start in (0..key_count).step_by(100) {
            process.must(Operation::Add("a", KeyList::numbers(start..start + 100)));
        }
        process.log.flush(true).unwrap();
        drop(process);

        let process = boot(&disk);
        assert_eq!(process.check("a", &7_u32.to_le_bytes()), Ok(true));
        let entry = process.entry("a").unwrap();
        assert_eq!(
            entry.state.read().local.filter().unwrap().needs_late_prefault(),
            !is_prefaulted
        );
    }
}

#[test]
fn the_sweeper_prefaults_a_large_filter_once_it_has_keys_and_keeps_them() {
    let process = boot(&SimulatedDisk::new(0));
    for name in ["empty", "used"] {
        process.must(Operation::Create(name, filter("capacity=60000000 prob=0.0001")));
    }
    process.must(Operation::Add("used", KeyList::new(0..100)));
    let [empty, used] = ["empty", "used"].map(|name| process.entry(name).unwrap());
    let needs_prefault = || used.state.read().local.filter().unwrap().needs_late_prefault();
    assert!(needs_prefault());

    // It has under a hundred steps, and a tick takes several.
    for _ in 0..100 {
        process.maintenance.sweep();
        process.maintenance.prefault_written();
    }
    assert!(!needs_prefault());
    assert!((0..100).all(|key| process.holds("used", key)));
    let untouched = empty.state.read();
    let steps = std::iter::from_fn(|| untouched.local.filter()?.late_prefault_step()).count();
    assert!(steps > 64, "only {steps} steps are left");
}
