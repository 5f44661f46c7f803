//! Mirrors of a real server's filters.

mod breaks;
mod changes;
mod limits;
mod processes;

use std::ops::Range;

use maybed_client::blocking::{Client, Mirror};

use crate::harness::{key, wait_until};

fn mirror(address: impl ToString, name: &str) -> Mirror {
    Client::connect(address).unwrap().filter(name).mirror().unwrap()
}

/// The copy's own answers, as soon as it has a lease.
#[track_caller]
fn local_answers(mirror: &Mirror, numbers: Range<u64>) -> Vec<bool> {
    let (keys, mut answers): (Vec<_>, _) = (numbers.map(key).collect(), None);
    wait_until("the mirror has a lease", || {
        answers = mirror.try_check_many(&keys);
        answers.is_some()
    });
    answers.unwrap()
}

/// Fails if the mirror denies a key now, or once it answers from its copy.
#[track_caller]
fn assert_holds(mirror: &Mirror, numbers: Range<u64>) {
    assert!(numbers.clone().all(|number| mirror.may_contain(key(number))), "a wrong No");
    assert!(!local_answers(mirror, numbers).contains(&false), "a wrong No");
}
