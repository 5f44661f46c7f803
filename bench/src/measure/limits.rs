//! Measures the limits that this machine puts on any server: memory, loopback and disk.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::echo::{self, Duty};
use super::scratch_lines::ScratchLines;
use super::scratch_log::ScratchLog;
use super::{filters, rounds};
use crate::args::Args;
use crate::driver::Stats;
use crate::report::{Measurement, Report};
use crate::requests::RequestGenerator;
use crate::system::interrupt;
use crate::workload::{BATCH, DEDUPE, Dataset, PIPELINE, SINGLE, STREAM, SendPattern};

/// About what the default filter takes at prob 1e-4.
const BITS_PER_KEY: u64 = 20;

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    for (label, dataset) in [("standard", Dataset::Standard), ("huge", Dataset::Huge)] {
        let size_bytes = dataset.size(args.capacity, args.fill).capacity * BITS_PER_KEY / 8;
        report.add("memory-lines", vec![line_reads(args, label, size_bytes as usize)?])?;
    }
    loopback(args, report)?;
    for (label, digests) in [("1 key", 1), ("64k keys", 1 << 16)] {
        report.add("disk-sync", vec![synced_writes(args, label, digests)?])?;
    }
    Ok(())
}

/// Random cache lines read a second, with prefetching.
fn line_reads(args: &Args, label: &str, size_bytes: usize) -> Result<Measurement> {
    let mut lines = ScratchLines::new(size_bytes)?;
    in_rounds(args, || {
        let stats = repeat_for(args.round_time, || {
            black_box(lines.read(1 << 16));
            Ok(1 << 16)
        })?;
        Ok(Measurement::with_label(label, Stats::of(stats.keys, stats.elapsed)))
    })
}

/// Some workloads' bytes, in each target's protocol, against a server that does no work on keys.
fn loopback(args: &Args, report: &mut Report) -> Result<()> {
    let (names, size) = (filters::new_names(1), Dataset::Standard.size(args.capacity, args.fill));
    let flows = [
        ("echo-stream", STREAM, Duty::None),
        ("echo-batch", BATCH, Duty::None),
        ("echo-pipeline", PIPELINE, Duty::None),
        ("echo-single", SINGLE, Duty::None),
        ("echo-barrier", BATCH, Duty::Barrier),
        ("sync-pipeline", PIPELINE, Duty::Sync),
        ("sync-dedupe", DEDUPE, Duty::Sync),
        ("sync-single", SINGLE, Duty::Sync),
        ("sync-single-50", SendPattern { connections: 50, ..SINGLE }, Duty::Sync),
        ("write-single-64", SendPattern { connections: 64, ..SINGLE }, Duty::Write),
    ];
    for (name, pattern, duty) in flows {
        let mut measurement = Vec::new();
        for target in args.targets.iter().filter(|target| !target.is_peer) {
            let generator = RequestGenerator { target, names: &names, size };
            let requests = generator.adds(0..rounds::checked_keys(args), pattern);
            let round = || echo::run_round(args, target, &requests, pattern, duty, None);
            measurement.push(in_rounds(args, round)?);
        }
        report.add(name, measurement)?;
    }
    Ok(())
}

/// Digests made durable a second, `digests` to a sync.
fn synced_writes(args: &Args, label: &str, digests: usize) -> Result<Measurement> {
    let mut log = ScratchLog::create(&args.disk_dir)?;
    in_rounds(args, || {
        let write = || log.write(digests, true).map(|()| digests as u64);
        Ok(Measurement::with_label(label, repeat_for(args.round_time, write)?))
    })
}

/// Times `step`, which returns how many things it did, again and again.
fn repeat_for(time: Duration, mut step: impl FnMut() -> Result<u64>) -> Result<Stats> {
    let (mut stats, start) = (Stats::new(), Instant::now());
    while stats.keys == 0 || stats.elapsed < time {
        interrupt::check()?;
        stats.keys += step()?;
        let before = std::mem::replace(&mut stats.elapsed, start.elapsed());
        stats.latency_ns.record((stats.elapsed - before).as_nanos() as u64)?;
    }
    Ok(stats)
}

fn in_rounds(args: &Args, mut round: impl FnMut() -> Result<Measurement>) -> Result<Measurement> {
    let mut total = round()?;
    for _ in 1..args.rounds {
        total.merge(round()?);
    }
    Ok(total)
}
