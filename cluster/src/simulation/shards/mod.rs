//! Three groups of three, with a crash and a partition at every step of a move.
//!
//! Besides a group's own promises: no slot is served by two groups, each is served by one in the
//! end, no filter reads as missing, no removal takes two copies, and nothing is left behind.

mod cluster;
pub mod requests;
mod run;

use self::run::run;
use super::seeds;
use crate::probe::{SABOTAGE, Sabotage};

const MAX_SEEDS_TO_SEARCH: u64 = 10;

#[track_caller]
fn require_caught(sabotage: Sabotage, symptoms: &[&str]) {
    SABOTAGE.set(Some(sabotage));
    let failures = (0..MAX_SEEDS_TO_SEARCH).filter_map(|seed| run(seed).err());
    let mut failures = failures.inspect(|failure| println!("{failure}"));
    assert!(failures.any(|failure| symptoms.iter().any(|symptom| failure.contains(symptom))));
}

#[test]
fn a_cluster_keeps_its_promises_through_a_fault_at_every_step_of_a_move() {
    let failures: Vec<_> = seeds(2).filter_map(|seed| run(seed).err()).collect();
    assert_eq!(failures, [""; 0]);
}

/// The callers never pause, and opening a link takes longer than one that follows a refusal waits.
#[test]
fn busy_callers_find_a_group_again_that_was_down() {
    run::with_outage(0).unwrap();
}

#[test]
fn the_simulation_catches_a_fence_before_the_last_round() {
    require_caught(Sabotage::FenceWithoutLastRound, &["gets No", "is lost", "new twice"]);
}

#[test]
fn the_simulation_catches_an_unfinished_move_that_goes_through() {
    require_caught(Sabotage::UnfinishedMoveGoesThrough, &["gets No", "is lost", "new twice"]);
}

#[test]
fn the_simulation_catches_an_answer_from_a_group_that_is_not_the_owner() {
    require_caught(Sabotage::SkippedOwnershipCheck, &["gets No"]);
}
