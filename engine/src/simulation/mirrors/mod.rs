//! Mirrors of one node's filters, through every operation, pauses, lost messages and restarts.
//!
//! Once a write is acknowledged, each mirror of its names must answer as the engine does or not at
//! all, and no write may wait for longer than a lease.

mod leases;
mod mirror;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use self::mirror::Mirror;
use super::operation::{
    BUSY_NAMES, FilterName, KeyList, MERGED_PROB, NAMES, Operation, WINDOW_MS, random_filter,
};
use super::process::{Process, Reply};
use super::seeds;
use crate::{NewFilter, SimulatedDisk, Ticket};

const LEASES_MS: [u16; 3] = [60, 100, 300];
const STEPS: usize = 150;

#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    SkippedWaitForHolders,
    SkippedWaitAfterStart,
    /// The mirrors' clocks are slower than the margin allows.
    SlowClocks,
}

/// An engine whose time passes only when it is told to.
struct Node {
    process: Process,
    disk: SimulatedDisk,
    now_ms: Arc<AtomicU64>,
}

struct Run {
    rng: Rng,
    node: Node,
    /// Each with the time until which it takes no step.
    mirrors: Vec<(Mirror, u64)>,
    sabotage: Option<Sabotage>,
    /// How many keys mirrors have answered No for, and Yes.
    answers: [u64; 2],
}

impl Node {
    fn new() -> Self {
        let (disk, now_ms) = (SimulatedDisk::new(0), Arc::new(AtomicU64::new(1000)));
        Self { process: Process::boot(&disk, &now_ms).unwrap(), disk, now_ms }
    }

    fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    fn pass(&self, ms: u64) {
        self.now_ms.fetch_add(ms, Relaxed);
        self.process.mirrors.sweep();
    }

    /// Cuts the power, and starts again with no time lost.
    fn restart(&mut self) {
        self.disk = self.disk.fork();
        self.disk.platter().cut_power();
        self.process = Process::boot(&self.disk, &self.now_ms).unwrap();
    }
}

impl Run {
    fn check(seed: u64, sabotage: Option<Sabotage>) -> Result<[u64; 2], String> {
        let mut rng = Rng::with_seed(seed);
        let mirror = |name: &FilterName| {
            let mut mirror = Mirror::new(name);
            mirror.ns_per_ms = match sabotage {
                Some(Sabotage::SlowClocks) => 700_000,
                _ => rng.choice([950_000, 1_000_000, 1_050_000]).unwrap(),
            };
            (mirror, 0)
        };
        let mirrors = NAMES[..BUSY_NAMES].repeat(2).iter().map(mirror).collect();
        let mut run = Self { rng, node: Node::new(), mirrors, sabotage, answers: [0; 2] };
        let outcome = (0..STEPS).try_for_each(|_| run.step());
        outcome.map(|()| run.answers).map_err(|cause| format!("seed {seed}: {cause}"))
    }

    fn step(&mut self) -> Result<(), String> {
        (0..self.rng.usize(..20)).for_each(|_| self.tick());
        let operations: Vec<_> = (0..self.rng.usize(1..3)).map(|_| self.operation()).collect();
        let (ticket, names) = self.perform(&operations);
        if self.rng.u8(..12) == 0 {
            self.restart();
            return Ok(());
        }
        let began_ms = self.node.now_ms();
        self.node.process.log.flush(true).unwrap();
        while !self.node.process.namespace.has_reached(ticket)
            && self.sabotage != Some(Sabotage::SkippedWaitForHolders)
        {
            if self.node.now_ms() > began_ms + 1000 {
                return Err(format!("{operations:?} waits for longer than any lease"));
            }
            self.tick();
        }
        self.compare(&names).map_err(|cause| format!("after {operations:?}, {cause}"))
    }

    /// Returns the names that were written to.
    fn perform(&self, operations: &[Operation]) -> (Ticket, Vec<FilterName>) {
        let process = &self.node.process;
        let takes_no_claim = |op: &&Operation| {
            matches!(op, Operation::Merge(..) | Operation::Shrink(..) | Operation::Copy(..))
        };
        let alone = operations
            .iter()
            .find(takes_no_claim)
            .or(operations.get(..1).filter(|_| operations.len() == 1).map(|ops| &ops[0]));
        let written = |operation: &Operation, reply| match (operation, reply) {
            (_, Reply::Error(_)) => Vec::new(),
            (Operation::Promote { .. }, _) => Vec::new(),
            (Operation::Rename(..), _) => operation.names(),
            _ => vec![operation.names()[0]],
        };
        if let Some(operation) = alone {
            let (reply, ticket) = process.perform(operation);
            return (ticket, written(operation, reply));
        }
        let all_names: Vec<_> = operations.iter().flat_map(Operation::names).collect();
        let mut claim = process.retry(|| process.namespace.claim(&all_names)).unwrap();
        let (mut all, mut names) = (Ticket::default(), Vec::new());
        for operation in operations {
            let (reply, ticket) = process.perform_in(Some(&mut claim), operation);
            all.merge(ticket);
            names.extend(written(operation, reply));
        }
        all.merge(claim.release());
        (all, names)
    }

    fn operation(&mut self) -> Operation {
        let rng = &mut self.rng;
        let ([name, other], next) =
            ([(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]), NAMES[BUSY_NAMES]);
        let lease_ms = rng.choice(LEASES_MS);
        if self.node.process.entry(name).is_none() {
            return Operation::Create(name, NewFilter { lease_ms, ..random_filter(rng) });
        }
        match rng.u8(..50) {
            0 => Operation::Drop(name),
            1 => Operation::Rename(name, other),
            2 => Operation::Expire(name, rng.u64(1..2 * WINDOW_MS)),
            3 => Operation::Persist(name),
            4..8 => Operation::Ready(name),
            8 => Operation::Unready(name),
            9 => Operation::Rebuild(name, next, random_filter(rng)),
            10 | 11 => Operation::Promote { next, force: true },
            12 => Operation::Reset(name),
            13 => Operation::Merge(name, other, Some(MERGED_PROB)),
            14 => Operation::Shrink(name, Some(MERGED_PROB)),
            15 => Operation::Copy(name, other),
            16 => Operation::SetLease(name, None),
            17..20 => Operation::SetLease(name, lease_ms),
            20..26 => Operation::Remove(name, KeyList::new([rng.u8(..60)])),
            _ => Operation::random_add(rng, name),
        }
    }

    fn tick(&mut self) {
        let (node, rng) = (&self.node, &mut self.rng);
        node.pass(rng.u64(..3));
        match rng.u16(..400) {
            0..4 => node.process.maintenance.sweep(),
            4 => drop(node.process.checkpoints.write()),
            5 => drop(node.process.close(NAMES[rng.usize(..BUSY_NAMES)])),
            6..100 => node.process.log.flush(true).unwrap(),
            _ => {}
        }
        for (mirror, paused_until_ms) in &mut self.mirrors {
            match rng.u16(..600) {
                _ if node.now_ms() < *paused_until_ms => {}
                0..3 => *paused_until_ms = node.now_ms() + rng.u64(..400),
                3..6 => mirror.lose_connection(),
                6 => mirror.close(&node.process),
                _ => mirror.step(&node.process),
            }
        }
    }

    fn restart(&mut self) {
        self.node.restart();
        if self.sabotage == Some(Sabotage::SkippedWaitAfterStart) {
            self.node.process.namespace.forget_inherited_leases();
        }
        for (mirror, paused_until_ms) in &mut self.mirrors {
            mirror.lose_connection();
            *paused_until_ms = self.node.now_ms() + self.rng.u64(..200);
        }
    }

    fn compare(&mut self, names: &[FilterName]) -> Result<(), String> {
        let process = &self.node.process;
        for (mirror, _) in self.mirrors.iter().filter(|(mirror, _)| names.contains(&mirror.name)) {
            let forgets_late = process.entry(mirror.name).is_some_and(|e| e.window_ms().is_some());
            for key in 0..60 {
                let Some(is_yes) = mirror.check(key, self.node.now_ms()) else { break };
                self.answers[usize::from(is_yes)] += 1;
                let expected = process.check(mirror.name, &[key]);
                if expected != Ok(is_yes) && !(is_yes && forgets_late) {
                    let name = mirror.name;
                    return Err(format!(
                        "a mirror of {name} says {is_yes} for {key}, not {expected:?}"
                    ));
                }
            }
        }
        Ok(())
    }
}

#[test]
fn mirrors_agree_with_every_acknowledged_write() {
    let answers = seeds(12).map(|seed| Run::check(seed, None).unwrap());
    let (no, yes) = answers.fold((0, 0), |sums, [no, yes]| (sums.0 + no, sums.1 + yes));
    assert!(no.min(yes) > 5000, "mirrors answered only {no} with No and {yes} with Yes");
}

#[test]
fn the_comparison_catches_skipped_waits_and_slow_clocks() {
    use Sabotage::*;

    for sabotage in [SkippedWaitForHolders, SkippedWaitAfterStart, SlowClocks] {
        let mut failures = (0..40).filter_map(|seed| Run::check(seed, Some(sabotage)).err());
        assert!(failures.any(|failure| failure.contains("says false")));
    }
}
