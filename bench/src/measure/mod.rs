//! Runs workloads: loads the filters that they need and gives the servers their rounds in turn.

mod bare;
mod echo;
mod filters;
mod limits;
mod mirrors;
mod rounds;
mod scratch_lines;
mod scratch_log;
mod which;

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::bare::BareFilters;
use self::echo::Duty;
use self::filters::{Filters, Refused};
use self::rounds::{checked_keys, in_turns, run_round, skip_if_peer_refused};
use crate::args::Args;
use crate::driver::{ConnectionGroup, ControlConnection, Stats, drive};
use crate::protocol::resp::Resp;
use crate::protocol::{Command, Target};
use crate::report::{Measurement, Report};
use crate::requests::RequestGenerator;
use crate::system::process::MemoryWatch;
use crate::workload::{
    BATCH, BATCH_KEYS, Dataset, DatasetSize, Job, PROBE, STANDARD_CAPACITY, STANDARD_PROB, STREAM,
    SendPattern, Task, Workload,
};

const LARGEST_REQUEST_BYTES: usize = 16 << 20;
/// The most keys to encode at once while loading.
const MAX_ENCODED_KEYS: u64 = 4_000_000;

pub fn run(args: &Args, workloads: &[&Workload], report: &mut Report) -> Result<()> {
    let mut loaded: Option<Loaded> = None;
    for workload in workloads {
        let dataset = match workload.job {
            Job::Load => Some(Dataset::Standard),
            Job::On(dataset, _) => Some(dataset),
            Job::Create(_) | Job::Limits => None,
        };
        loaded.take_if(|loaded| Some(loaded.dataset) != dataset);
        let measurement = match workload.job {
            Job::Load => Loaded::new(args, Dataset::Standard).map(|(new, measurement)| {
                loaded = Some(new);
                measurement
            }),
            Job::On(dataset, task) => match &mut loaded {
                Some(loaded) => loaded.measure(task),
                None => {
                    Loaded::new(args, dataset).and_then(|new| loaded.insert(new.0).measure(task))
                }
            },
            Job::Create(count) => creation(args, count),
            Job::Limits => {
                limits::run(args, report)?;
                continue;
            }
        };
        report.add(workload.name, measurement.context(workload.name)?)?;
    }
    Ok(())
}

/// Filters with their keys in them, on every server that can have them.
struct Loaded<'a> {
    args: &'a Args,
    dataset: Dataset,
    size: DatasetSize,
    filters: Vec<Filters<'a>>,
    /// The number of the first key that no server has been given.
    next_key: u64,
}

impl<'a> Loaded<'a> {
    /// Creates and loads the filters, and measures the load.
    fn new(args: &'a Args, dataset: Dataset) -> Result<(Self, Vec<Measurement>)> {
        let size = dataset.size(args.capacity, args.fill);
        let mut filters = Vec::new();
        for target in &args.targets {
            let created = Filters::create(target, size.filters, size.capacity, size.prob);
            filters.extend(skip_if_peer_refused(target, created)?);
        }
        let loaded = Self { args, dataset, size, filters, next_key: size.loaded_keys };

        let batches = size.loaded_keys / BATCH_KEYS;
        let rounds = args.rounds.max(size.loaded_keys.div_ceil(MAX_ENCODED_KEYS)).min(batches);
        let first_key = |round| batches * round / rounds * BATCH_KEYS;
        let measurement = loaded.in_turns(rounds, |generator, round| {
            let keys = first_key(round)..first_key(round + 1);
            let requests = generator.adds(keys, STREAM);
            run_round(generator.target, [ConnectionGroup::once(&requests, STREAM)], Duration::MAX)
        })?;
        // Adds count only if the keys are there afterwards.
        loaded.in_turns(1, |generator, _| {
            let requests = generator.checks(checked_keys(args) / 20, STREAM, u64::MAX);
            run_round(generator.target, [ConnectionGroup::once(&requests, STREAM)], Duration::MAX)
        })?;
        Ok((loaded, measurement))
    }

    fn measure(&mut self, task: Task) -> Result<Vec<Measurement>> {
        let Args { rounds, round_time, capacity, .. } = *self.args;
        let checked_keys = checked_keys(self.args);
        let new_keys = match task {
            Task::Check(_) | Task::Which | Task::ProbeBesideLargestBatch => 0,
            Task::CheckMirror(_) | Task::IdleMirrors => 0,
            Task::Add(_) | Task::AddBesideMirrors(_) => capacity / 50,
            Task::ProbeBesideLoad => capacity / 2 / rounds,
            Task::ProbeBesideSnapshot => capacity / 2,
        }
        .next_multiple_of(BATCH_KEYS);
        let first_new = self.next_key;
        self.next_key += rounds * new_keys;

        let new_keys_of = |round| first_new + round * new_keys..first_new + (round + 1) * new_keys;
        if let Some(pattern) = task.bare_pattern().filter(|_| self.args.bare) {
            return self.adds_beside_bare(pattern, new_keys_of);
        }

        self.in_turns(rounds, |generator, round| {
            let target = &match task {
                Task::Check(pattern) | Task::Add(pattern) => target_for(generator.target, pattern)?,
                _ => generator.target.clone(),
            };
            let generator = &RequestGenerator { target, ..*generator };
            let adds = |pattern: SendPattern| generator.adds(new_keys_of(round), pattern);
            let checks = |pattern: SendPattern| generator.checks(checked_keys, pattern, round);
            match task {
                Task::CheckMirror(pattern) if !target.is_peer => {
                    let keys = generator.keys_to_check(checked_keys, round);
                    mirrors::checks(generator, &keys, pattern.keys_per_command, round_time)
                }
                Task::AddBesideMirrors(count) => {
                    mirrors::adds(generator, new_keys_of(round), count, round_time)
                }
                Task::IdleMirrors => mirrors::idle(generator, round_time),
                Task::Check(pattern) | Task::CheckMirror(pattern) => run_round(
                    target,
                    [ConnectionGroup::repeating(&checks(pattern), pattern)],
                    round_time,
                ),
                Task::Add(pattern) => {
                    run_round(target, [ConnectionGroup::once(&adds(pattern), pattern)], round_time)
                }
                Task::Which => which::round(generator, round_time, round),
                Task::ProbeBesideLoad => {
                    let (probes, adds) = (checks(PROBE), adds(STREAM));
                    let groups = [
                        ConnectionGroup::repeating(&probes, PROBE),
                        ConnectionGroup::once(&adds, STREAM),
                    ];
                    run_round(target, groups, Duration::MAX)
                }
                Task::ProbeBesideLargestBatch => {
                    let pattern = largest_batch(generator);
                    let (probes, batches) = (checks(PROBE), checks(pattern));
                    let groups = [
                        ConnectionGroup::repeating(&probes, PROBE),
                        ConnectionGroup::repeating(&batches, pattern),
                    ];
                    run_round(target, groups, round_time)
                }
                Task::ProbeBesideSnapshot => {
                    let pattern =
                        SendPattern { interval: Some(Duration::from_millis(1)), ..STREAM };
                    let (probes, adds) = (checks(PROBE), adds(pattern));
                    let groups = [
                        ConnectionGroup::repeating(&probes, PROBE),
                        ConnectionGroup::repeating(&adds, pattern),
                    ];
                    run_round_while_flushing(target, groups, &generator.names[0])
                }
            }
        })
    }

    /// Gives a bare server its turns among the others.
    fn adds_beside_bare(
        &self,
        pattern: SendPattern,
        keys_of: impl Fn(u64) -> Range<u64>,
    ) -> Result<Vec<Measurement>> {
        let Args { rounds, round_time, .. } = *self.args;
        let (first, size) = (&self.filters[0], self.size);
        let bare = Target { label: "bare".to_owned(), ..first.target.clone() };
        let mut servers = Vec::from_iter(self.filters.iter().map(|it| (it.target, &it.names)));
        servers.push((&bare, &first.names));
        let generator = |index: usize| RequestGenerator {
            target: servers[index].0,
            names: servers[index].1,
            size,
        };
        let filters = Arc::new(Mutex::new(BareFilters::like(&generator(0))?));
        let duty = if bare.option("sync") == Some("os") { Duty::Write } else { Duty::Sync };
        let targets = Vec::from_iter(servers.iter().map(|(target, _)| *target));
        in_turns(&targets, rounds, |index, round| {
            let target = &target_for(targets[index], pattern)?;
            let adds =
                RequestGenerator { target, ..generator(index) }.adds(keys_of(round), pattern);
            match index < self.filters.len() {
                true => run_round(target, [ConnectionGroup::once(&adds, pattern)], round_time),
                false => {
                    echo::run_round(self.args, target, &adds, pattern, duty, Some(filters.clone()))
                }
            }
        })
    }

    fn in_turns(
        &self,
        rounds: u64,
        round: impl Fn(&RequestGenerator, u64) -> Result<Measurement>,
    ) -> Result<Vec<Measurement>> {
        let targets: Vec<_> = self.filters.iter().map(|filters| filters.target).collect();
        in_turns(&targets, rounds, |index, number| {
            let Filters { target, names } = &self.filters[index];
            round(&RequestGenerator { target, names, size: self.size }, number)
        })
    }
}

/// Some commands are only in RESP, which maybed speaks on every port.
fn target_for(target: &Target, pattern: SendPattern) -> Result<Target> {
    let protocol = if pattern.shape.needs_resp() { &Resp } else { target.protocol };
    if target.is_peer && target.protocol.name() != protocol.name() {
        return Err(Refused("only RESP has these commands".into()).into());
    }
    Ok(Target { protocol, ..target.clone() })
}

fn creation(args: &Args, count: u64) -> Result<Vec<Measurement>> {
    let count = (count * args.capacity).div_ceil(STANDARD_CAPACITY);
    let targets: Vec<_> = args.targets.iter().collect();
    in_turns(&targets, args.rounds, |index, _| {
        let target = targets[index];
        let memory = MemoryWatch::start(target.pid)?;
        let start = Instant::now();
        let _filters = Filters::create(target, count, 1000, STANDARD_PROB)?;
        let stats = Stats::of(count, start.elapsed());
        Ok(Measurement { memory: memory.finish()?, ..Measurement::of(target, stats) })
    })
}

/// Runs the groups for as long as a snapshot of the filter takes.
fn run_round_while_flushing(
    target: &Target,
    mut groups: [ConnectionGroup; 2],
    name: &str,
) -> Result<Measurement> {
    // A server that has just taken a snapshot would skip an unchanged filter.
    drive(target, &mut [ConnectionGroup::once(groups[1].requests, BATCH)], |_| true)?;

    let mut control = ControlConnection::connect(target)?;
    let memory = MemoryWatch::start(target.pid)?;
    let outcomes = std::thread::scope(|scope| {
        let flush = scope.spawn(|| control.run(&[Command::Flush { name }]));
        drive(target, &mut groups, |_| flush.is_finished())?;
        flush.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    for outcome in outcomes {
        outcome.map_err(Refused).context("cannot flush a filter")?;
    }
    let [probes, _] = groups;
    Ok(Measurement { memory: memory.finish()?, ..Measurement::of(target, probes.stats) })
}

/// Batches that just fit in a request of the default limit.
fn largest_batch(generator: &RequestGenerator) -> SendPattern {
    let batch_bytes = generator.checks(1, BATCH, 0).command_bytes();
    let keys = LARGEST_REQUEST_BYTES / batch_bytes * BATCH.keys_per_command;
    SendPattern { keys_per_command: keys.min(generator.size.loaded_keys as usize), ..BATCH }
}
