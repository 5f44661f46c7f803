//! A batch says No for a name that has no filter, but only where a lone check would.

use std::sync::Arc;

use super::operation::{KeyList, Operation, filter};
use super::process::{AMPLE_BYTES, Process};
use super::wait_until;
use crate::{Blocked, Claim, Error, SimulatedDisk, Step};

fn with_key_1_in_a() -> Process {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    process.must(Operation::Add("a", KeyList::new([1])));
    process
}

/// The answers of one round that checks key 1 in `a`, `b` and `a`.
fn round(process: &Process, claim: Option<&mut Claim>) -> Vec<bool> {
    let (keys, mut answers) = (KeyList::new([1]), Vec::<bool>::new());
    let keys = keys.as_keys();
    let steps = [b"a", b"b", b"a"].map(|name| Step {
        name,
        family: None,
        change: None,
        denies_missing: true,
        keys,
    });
    let progress = process.keys.batch(claim, steps.into_iter(), &mut answers);
    assert_eq!(progress.steps, answers.len());
    assert_eq!(progress.missing_keys, answers.iter().filter(|is_yes| !**is_yes).count());
    answers
}

#[test]
fn a_round_goes_on_past_a_missing_filter_unless_its_name_is_claimed_or_may_be_lost() {
    let process = with_key_1_in_a();
    assert_eq!(round(&process, None), [true, false, true]);

    let claim = process.namespace.claim(&["b"]).ok().unwrap();
    assert_eq!(round(&process, None), [true]);
    drop(claim);

    let mut names = process.namespace.registry.names.lock();
    assert_eq!(round(&process, None), [true]);
    names.are_lost = true;
    drop(names);
    assert_eq!(round(&process, None), [true]);
}

#[test]
fn neither_a_missing_filter_nor_a_transaction_of_key_commands_waits_for_a_listing() {
    let process = with_key_1_in_a();
    std::thread::scope(|scope| {
        let _listing = process.namespace.registry.table.read();
        let checker = scope.spawn(|| {
            assert_eq!(round(&process, None), [true, false, true]);
            let missing = process.namespace.expiry(b"b", None);
            assert!(matches!(missing, Err(Blocked::Failed(Error::NoSuchFilter(_)))));
            let mut claim = process.namespace.claim_now(&["a", "b"]).ok().unwrap();
            assert_eq!(round(&process, Some(&mut claim)), [true, false, true]);
            process.perform_in(Some(&mut claim), &Operation::Add("a", KeyList::new([2])));
            assert!(claim.release().written > 0);
            assert_eq!(round(&process, None), [true, false, true]);
        });
        wait_until("the checks are answered", || checker.is_finished());
    });
}

#[test]
fn a_filter_that_is_made_while_a_round_waits_for_its_first_lock_is_not_taken_for_missing() {
    let process = with_key_1_in_a();
    let entry = process.entry("a").unwrap();
    let (lock, references) = (entry.state.write(), Arc::strong_count(&entry));
    std::thread::scope(|scope| {
        let checker = scope.spawn(|| round(&process, None));
        wait_until("the round has its filters", || Arc::strong_count(&entry) == references + 2);
        process.must(Operation::Create("b", filter("")));
        process.must(Operation::Add("b", KeyList::new([1])));
        drop(lock);
        assert!(!checker.join().unwrap().contains(&false));
    });
}

#[test]
fn a_round_in_a_transaction_goes_by_the_names_as_that_has_left_them() {
    let process = with_key_1_in_a();
    let mut claim = process.namespace.claim(&["a", "b"]).ok().unwrap();
    assert_eq!(round(&process, Some(&mut claim)), [true, false, true]);
    process.perform_in(Some(&mut claim), &Operation::Rename("a", "b"));
    assert_eq!(round(&process, Some(&mut claim)), [false, true, false]);
    process.namespace.registry.names.lock().are_lost = true;
    assert!(round(&process, Some(&mut claim)).is_empty());
}
