//! Real members, on disks and a network that fail at every turn.
//!
//! No acknowledged key may get No on any node, no key may be new twice, and once the faults end the
//! group must serve again, with the same bytes on every node. `SIMULATION_SCALE=100` runs a hundred
//! times the seeds, and `SIMULATION_SEED=7` runs only that one.
//!
//! A seed fixes the faults, the calls, the nodes' ids and Raft's timeouts. It does not fix the order
//! in which tokio wakes the tasks that watch one value, so a failure may take a few runs to return.

mod bad_input;
mod elections;
mod faults;
mod group;
mod history;
mod journal;
mod leading;
mod machine;
mod mirrors;
mod network;
mod openraft_suite;
mod requests;
mod rollback;
mod run;
mod shards;
mod store;

use self::faults::Mix;
use self::run::run;
use crate::probe::{EVENTS, Event, SABOTAGE, Sabotage};

/// Each event and each sabotage shows in a good share of runs, so this many never all miss it.
const MAX_SEEDS_TO_SEARCH: u64 = 60;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let all = 0..count * setting("SIMULATION_SCALE").unwrap_or(1);
    setting("SIMULATION_SEED").map_or(all, |seed| seed..seed + 1)
}

#[track_caller]
fn require_caught(sabotage: Sabotage, mix: Mix, symptoms: &[&str]) {
    SABOTAGE.set(Some(sabotage));
    let failures = (0..MAX_SEEDS_TO_SEARCH).filter_map(|seed| run(seed, mix).err());
    let mut failures = failures.inspect(|failure| println!("{failure}"));
    assert!(failures.any(|failure| symptoms.iter().any(|symptom| failure.contains(symptom))));
}

#[test]
fn a_group_keeps_its_promises_through_every_fault() {
    let keeps_promises = |seed| {
        let mix = match seed % 8 {
            2 | 6 => Mix::PartitionsAndPauses,
            5 => Mix::UnheardHandovers,
            7 => Mix::StallsOfTheLeader,
            _ => Mix::Everything,
        };
        run(seed, mix).inspect_err(|failure| println!("{failure}")).is_ok()
    };
    let mut failures = seeds(8).filter(|seed| !keeps_promises(*seed)).count();
    // Any change to the code changes what a seed meets, so more seeds run until all has been met.
    let unmet = || EVENTS.with_borrow(|met| Event::ALL.into_iter().find(|e| !met.contains_key(e)));
    let mut more = (seeds(8).end..).take(MAX_SEEDS_TO_SEARCH as usize);
    while let Some(event) = unmet().filter(|_| setting("SIMULATION_SEED").is_none()) {
        let seed = more.next().unwrap_or_else(|| panic!("no run met {event:?}"));
        failures += usize::from(!keeps_promises(seed));
    }
    println!("{:?}", EVENTS.take());
    assert_eq!(failures, 0);
}

#[test]
fn the_simulation_catches_a_skipped_read_barrier() {
    require_caught(Sabotage::SkippedReadBarrier, Mix::Everything, &["gets No"]);
}

#[test]
fn the_simulation_catches_a_barrier_that_counts_the_voters_of_a_later_leader() {
    require_caught(Sabotage::FalseWitness, Mix::UnheardHandovers, &["gets No"]);
}

#[test]
fn the_simulation_catches_an_acknowledgement_before_the_commit() {
    require_caught(
        Sabotage::AcknowledgementBeforeCommit,
        Mix::Everything,
        &["gets No", "is lost", "new twice"],
    );
}

#[test]
fn the_simulation_catches_a_missing_rollback() {
    require_caught(
        Sabotage::MissingRollback,
        Mix::Everything,
        &["gets No", "is lost", "is damaged"],
    );
}

#[test]
fn the_simulation_catches_a_batch_that_follows_a_rejected_one() {
    require_caught(
        Sabotage::BatchAfterRejectedOne,
        Mix::StallsOfTheLeader,
        &["gets No", "is lost", "is damaged"],
    );
}
