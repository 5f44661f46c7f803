//! Runs one round on one server, and lets the servers take turns.

use std::time::Duration;

use anyhow::{Context, Result};

use super::filters::Refused;
use crate::args::Args;
use crate::driver::{ConnectionGroup, drive};
use crate::protocol::Target;
use crate::report::Measurement;

/// How many keys a round checks before it starts over. On the standard filter they reach nearly
/// every cache line, and on any larger one far more than a CPU's cache holds.
pub fn checked_keys(args: &Args) -> u64 {
    args.capacity / 10
}

/// Gives every target its first round, then every target its second, and so on. Each round
/// begins with a different target, so that none always follows the same other's background work.
pub fn in_turns(
    targets: &[&Target],
    rounds: u64,
    round: impl Fn(usize, u64) -> Result<Measurement>,
) -> Result<Vec<Measurement>> {
    let mut totals: Vec<Option<Measurement>> = targets.iter().map(|_| None).collect();
    for number in 0..rounds {
        for index in (0..targets.len()).map(|turn| (turn + number as usize) % targets.len()) {
            match &mut totals[index] {
                Some(total) => {
                    total.merge(round(index, number).context(targets[index].label.clone())?);
                }
                first if number == 0 => {
                    *first = skip_if_peer_refused(targets[index], round(index, number))?;
                }
                None => {}
            }
        }
    }
    Ok(totals.into_iter().flatten().collect())
}

/// A peer skips a workload that it has no command for. A target must do them all.
pub fn skip_if_peer_refused<T>(target: &Target, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if target.is_peer && error.is::<Refused>() => {
            eprintln!("{} is left out: {error:#}", target.label);
            Ok(None)
        }
        result => result.map(Some).context(target.label.clone()),
    }
}

/// Runs the groups for at most `limit`, and returns the measurement of the first.
pub fn run_round<const N: usize>(
    target: &Target,
    mut groups: [ConnectionGroup; N],
    limit: Duration,
) -> Result<Measurement> {
    drive(target, &mut groups, |elapsed| elapsed >= limit)?;
    let first = groups.into_iter().next().context("there is no group")?;
    Ok(Measurement::of(target, first.stats))
}
