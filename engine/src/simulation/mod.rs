//! The real engine, on a disk that crashes and fails at every turn.
//!
//! After each crash the engine must be in a state that it really went through, and no older than
//! anything it acknowledged. So no acknowledged key gets No, no dropped filter returns, and a
//! transaction is there whole or not at all. `SIMULATION_SCALE=100` runs a hundred times the seeds.

mod batches;
mod clock_steps;
mod damage;
mod entries;
mod follower;
mod format1;
mod full_disk;
mod history;
mod log;
mod mirrors;
mod missing_filters;
mod model;
mod moves;
mod names;
mod operation;
mod prefault;
mod process;
mod promotion;
mod races;
mod recovery;
mod replication;
mod room;
mod run;
mod scan;
mod threads;
mod unsaved_records;

use std::time::{Duration, Instant};

use fastrand::Rng;

pub(crate) use self::operation::filter;
use self::run::{Plan, Run};
use crate::Mishap;

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("SIMULATION_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn strike_every_file_operation(mishap: Mishap, power_cuts: Option<bool>) {
    for seed in seeds(3) {
        let plan = Plan { seed, steps: 50, power_cuts, ..Plan::default() };
        let operations = Run::check(&plan).unwrap();
        assert!(operations > 50, "seed {seed} hardly uses the disk");
        for operation in 0..operations {
            Run::check(&Plan { mishaps: [(operation, mishap)].into(), ..plan.clone() }).unwrap();
        }
    }
}

/// Mishaps close enough together that many strike during the recovery from the last.
fn stormy_plan(seed: u64) -> Plan {
    let mut rng = Rng::with_seed(seed);
    let mut plan = Plan { seed, steps: 120, ..Plan::default() };
    let mut operation = 0;
    for _ in 0..20 {
        let gap = if rng.bool() { 20 } else { 150 };
        operation += rng.u64(1..gap);
        let mishap = if rng.bool() { Mishap::Crash } else { Mishap::Errors(rng.u64(1..8)) };
        plan.mishaps.insert(operation, mishap);
    }
    plan
}

#[test]
fn a_power_cut_at_any_file_operation_loses_nothing_acknowledged() {
    strike_every_file_operation(Mishap::Crash, Some(true));
}

#[test]
fn a_kill_at_any_file_operation_loses_nothing_acknowledged() {
    strike_every_file_operation(Mishap::Crash, Some(false));
}

#[test]
fn an_error_at_any_file_operation_loses_nothing_acknowledged() {
    strike_every_file_operation(Mishap::Errors(1), None);
}

#[test]
fn crashes_and_errors_during_recovery_lose_nothing_acknowledged() {
    for seed in seeds(150) {
        Run::check(&stormy_plan(seed)).unwrap();
    }
}

#[test]
fn a_disk_that_other_programs_fill_and_free_loses_nothing_acknowledged() {
    for seed in seeds(60) {
        Run::check(&Plan { fills_up: true, ..stormy_plan(seed) }).unwrap();
    }
}

#[test]
fn the_simulation_catches_each_sync_being_removed() {
    let syncs = [
        "log/0",
        "filters/",
        "many files",
        "catalogue",
        "folder //",
        "folder /log/",
        "folder /filters/",
    ];
    for sync in syncs {
        let caught =
            |seed| Run::check(&Plan { ignored_sync: Some(sync), ..stormy_plan(seed) }).is_err();
        assert!((0..150).any(caught), "nothing missed the sync of {sync}");
    }
}
