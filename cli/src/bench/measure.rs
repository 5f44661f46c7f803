//! Runs workloads: loads the filters that they need and gives the servers their rounds in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::control::Control;
use super::driver::{Flow, Lane, Tally, drive};
use super::filters::{Filters, Refused};
use super::process::MemoryWatch;
use super::report::{Figures, Report};
use super::script::Author;
use super::target::Target;
use super::wire::Command;
use super::workload::{
    BATCH, BATCH_KEYS, Job, PROBE, STANDARD_CAPACITY, STREAM, Setup, Shape, Task, Workload,
};
use super::{Args, limits, which};

const LARGEST_REQUEST_BYTES: usize = 16 << 20;
/// The most keys to encode at once while loading.
const MAX_SCRIPT_KEYS: u64 = 4_000_000;

pub fn run(args: &Args, workloads: &[&Workload], report: &mut Report) -> Result<()> {
    let mut loaded: Option<Loaded> = None;
    for workload in workloads {
        let setup = match workload.job {
            Job::Load => Some(Setup::Standard),
            Job::On(setup, _) => Some(setup),
            Job::Create(_) | Job::Limits => None,
        };
        loaded.take_if(|loaded| Some(loaded.setup) != setup);
        let figures = match workload.job {
            Job::Load => Loaded::new(args, Setup::Standard).map(|(new, figures)| {
                loaded = Some(new);
                figures
            }),
            Job::On(setup, task) => match &mut loaded {
                Some(loaded) => loaded.measure(task),
                None => Loaded::new(args, setup).and_then(|new| loaded.insert(new.0).measure(task)),
            },
            Job::Create(count) => creation(args, count),
            Job::Limits => {
                limits::run(args, report)?;
                continue;
            }
        };
        report.add(workload.name, figures.context(workload.name)?)?;
    }
    Ok(())
}

/// How many keys a round checks before it starts over. On the standard filter they reach nearly
/// every line, and on any larger one far more than a CPU's cache holds.
pub fn checked_keys(args: &Args) -> u64 {
    args.capacity / 10
}

/// Filters with their keys in them, on every server that can have them.
struct Loaded<'a> {
    args: &'a Args,
    setup: Setup,
    shape: Shape,
    filters: Vec<Filters<'a>>,
    /// The number of the first key that no server has been given.
    next_key: u64,
}

impl<'a> Loaded<'a> {
    /// Creates and loads the filters, and tells how fast that went.
    fn new(args: &'a Args, setup: Setup) -> Result<(Self, Vec<Figures>)> {
        let shape = setup.shape(args.capacity);
        let mut filters = Vec::new();
        for target in &args.targets {
            let created = Filters::create(target, shape.filters, shape.capacity);
            filters.extend(unless_a_peer_refused(target, created)?);
        }
        let loaded = Self { args, setup, shape, filters, next_key: shape.loaded_keys };

        let batches = shape.loaded_keys / BATCH_KEYS;
        let rounds = args.rounds.max(shape.loaded_keys.div_ceil(MAX_SCRIPT_KEYS)).min(batches);
        let first_key = |round| batches * round / rounds * BATCH_KEYS;
        let figures = loaded.in_turns(rounds, |author, round| {
            let keys = first_key(round)..first_key(round + 1);
            let script = author.adds(keys, STREAM.keys_per_command);
            play(author.target, [Lane::once(&script, STREAM)], Duration::MAX)
        })?;
        // Adds count only if the keys are there afterwards.
        loaded.in_turns(1, |author, _| {
            let script = author.checks(checked_keys(args) / 20, STREAM.keys_per_command, u64::MAX);
            play(author.target, [Lane::once(&script, STREAM)], Duration::MAX)
        })?;
        Ok((loaded, figures))
    }

    fn measure(&mut self, task: Task) -> Result<Vec<Figures>> {
        let Args { rounds, round_time, capacity, .. } = *self.args;
        let checked_keys = checked_keys(self.args);
        let new_keys = match task {
            Task::Check(_) | Task::Which | Task::ProbeBesideLargestBatch => 0,
            Task::Add(_) => capacity / 50,
            Task::ProbeBesideLoad => capacity / 2 / rounds,
            Task::ProbeBesideSnapshot => capacity / 2,
        }
        .next_multiple_of(BATCH_KEYS);
        let first_new = self.next_key;
        self.next_key += rounds * new_keys;

        self.in_turns(rounds, |author, round| {
            let target = author.target;
            let first = first_new + round * new_keys;
            let adds = |flow: Flow| author.adds(first..first + new_keys, flow.keys_per_command);
            let checks = |flow: Flow| author.checks(checked_keys, flow.keys_per_command, round);
            match task {
                Task::Check(flow) => {
                    play(target, [Lane::repeating(&checks(flow), flow)], round_time)
                }
                Task::Add(flow) => play(target, [Lane::once(&adds(flow), flow)], round_time),
                Task::Which => which::round(author, round_time, round),
                Task::ProbeBesideLoad => {
                    let (probes, adds) = (checks(PROBE), adds(STREAM));
                    let lanes = [Lane::repeating(&probes, PROBE), Lane::once(&adds, STREAM)];
                    play(target, lanes, Duration::MAX)
                }
                Task::ProbeBesideLargestBatch => {
                    let flow = largest_batch(author);
                    let (probes, batches) = (checks(PROBE), checks(flow));
                    let lanes = [Lane::repeating(&probes, PROBE), Lane::repeating(&batches, flow)];
                    play(target, lanes, round_time)
                }
                Task::ProbeBesideSnapshot => {
                    let flow = Flow { pace: Some(Duration::from_millis(1)), ..STREAM };
                    let (probes, adds) = (checks(PROBE), adds(flow));
                    let lanes = [Lane::repeating(&probes, PROBE), Lane::repeating(&adds, flow)];
                    play_while_flushing(target, lanes, &author.names[0])
                }
            }
        })
    }

    fn in_turns(
        &self,
        rounds: u64,
        round: impl Fn(&Author, u64) -> Result<Figures>,
    ) -> Result<Vec<Figures>> {
        let targets: Vec<_> = self.filters.iter().map(|filters| filters.target).collect();
        in_turns(&targets, rounds, |index, number| {
            let Filters { target, names } = &self.filters[index];
            round(&Author { target, names, shape: self.shape }, number)
        })
    }
}

fn creation(args: &Args, count: u64) -> Result<Vec<Figures>> {
    let count = (count * args.capacity).div_ceil(STANDARD_CAPACITY);
    let targets: Vec<_> = args.targets.iter().collect();
    in_turns(&targets, args.rounds, |index, _| {
        let target = targets[index];
        let memory = MemoryWatch::start(target.pid)?;
        let start = Instant::now();
        let _filters = Filters::create(target, count, 1000)?;
        let tally = Tally::of(count, start.elapsed());
        Ok(Figures { memory: memory.finish()?, ..Figures::of(target, tally) })
    })
}

/// Gives every target its first round, then every target its second, and so on. Each round
/// begins with a different target, so that none always follows the same other's background work.
fn in_turns(
    targets: &[&Target],
    rounds: u64,
    round: impl Fn(usize, u64) -> Result<Figures>,
) -> Result<Vec<Figures>> {
    let mut totals: Vec<Option<Figures>> = targets.iter().map(|_| None).collect();
    for number in 0..rounds {
        for index in (0..targets.len()).map(|turn| (turn + number as usize) % targets.len()) {
            match &mut totals[index] {
                Some(total) => {
                    total.absorb(round(index, number).context(targets[index].label.clone())?);
                }
                first if number == 0 => {
                    *first = unless_a_peer_refused(targets[index], round(index, number))?;
                }
                None => {}
            }
        }
    }
    Ok(totals.into_iter().flatten().collect())
}

/// A peer sits out a workload that it has no command for. A target must do them all.
fn unless_a_peer_refused<T>(target: &Target, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if target.is_peer && error.is::<Refused>() => {
            eprintln!("{} is left out: {error:#}", target.label);
            Ok(None)
        }
        result => result.map(Some).context(target.label.clone()),
    }
}

/// Plays the lanes for at most `limit`, and gives the figures of the first.
pub fn play<const N: usize>(
    target: &Target,
    mut lanes: [Lane; N],
    limit: Duration,
) -> Result<Figures> {
    drive(target, &mut lanes, |elapsed| elapsed >= limit)?;
    let first = lanes.into_iter().next().context("there is no lane")?;
    Ok(Figures::of(target, first.tally))
}

/// Plays the lanes for as long as a snapshot of the filter takes.
fn play_while_flushing(target: &Target, mut lanes: [Lane; 2], name: &str) -> Result<Figures> {
    // A server that has just taken a snapshot would skip an unchanged filter.
    drive(target, &mut [Lane::once(lanes[1].script, BATCH)], |_| true)?;

    let mut control = Control::connect(target)?;
    let memory = MemoryWatch::start(target.pid)?;
    let outcomes = std::thread::scope(|scope| {
        let flush = scope.spawn(|| control.run(&[Command::Flush { name }]));
        drive(target, &mut lanes, |_| flush.is_finished())?;
        flush.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    for outcome in outcomes {
        outcome.map_err(Refused).context("cannot flush a filter")?;
    }
    let [probes, _] = lanes;
    Ok(Figures { memory: memory.finish()?, ..Figures::of(target, probes.tally) })
}

/// Batches that just fit in a request of the default limit.
fn largest_batch(author: &Author) -> Flow {
    let batch_bytes = author.checks(1, BATCH.keys_per_command, 0).command_bytes();
    let keys = LARGEST_REQUEST_BYTES / batch_bytes * BATCH.keys_per_command;
    Flow { keys_per_command: keys.min(author.shape.loaded_keys as usize), ..BATCH }
}
