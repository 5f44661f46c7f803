//! Measures the limits that this machine puts on any server: memory, loopback and disk.

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::{echo, filters, rounds};
use crate::args::Args;
use crate::driver::Stats;
use crate::report::{Measurement, Report};
use crate::requests::RequestGenerator;
use crate::system::interrupt;
use crate::system::prefetch::prefetch;
use crate::workload::{BATCH, Dataset, PIPELINE, SINGLE, STREAM};

const LINE_BYTES: usize = 64;
const LINES_AHEAD: usize = 64;
/// About what the default filter takes at prob 1e-4.
const BITS_PER_KEY: u64 = 20;
const DIGEST_BYTES: usize = 16;

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    for (label, dataset) in [("standard", Dataset::Standard), ("huge", Dataset::Huge)] {
        let size_bytes = dataset.size(args.capacity).capacity * BITS_PER_KEY / 8;
        report.add("memory-lines", vec![line_reads(args, label, size_bytes as usize)?])?;
    }
    loopback(args, report)?;
    for (label, digests) in [("1 key", 1), ("64k keys", 1 << 16)] {
        let measurement = synced_writes(args, label, digests)
            .with_context(|| format!("cannot write in {:?}", args.disk_dir))?;
        report.add("disk-sync", vec![measurement])?;
    }
    Ok(())
}

/// Random cache lines read a second, with prefetching.
fn line_reads(args: &Args, label: &str, size_bytes: usize) -> Result<Measurement> {
    let mut memory = MmapMut::map_anon(size_bytes)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);

    let mut random = fastrand::Rng::with_seed(0);
    let mut upcoming = [0; LINES_AHEAD];
    in_rounds(args, || {
        let stats = repeat_for(args.round_time, || {
            let mut sum = 0_u8;
            for step in 0..1 << 16 {
                let offset = random.usize(..size_bytes / LINE_BYTES) * LINE_BYTES;
                prefetch(&memory[offset]);
                sum ^= memory[std::mem::replace(&mut upcoming[step % LINES_AHEAD], offset)];
            }
            black_box(sum);
            Ok(1 << 16)
        })?;
        Ok(Measurement::with_label(label, Stats::of(stats.keys, stats.elapsed)))
    })
}

/// The standard workloads' bytes, in each target's protocol, against a server that does no work.
fn loopback(args: &Args, report: &mut Report) -> Result<()> {
    let (names, size) = (filters::new_names(1), Dataset::Standard.size(args.capacity));
    let flows = [
        ("add", STREAM, false),
        ("batch", BATCH, false),
        ("pipeline", PIPELINE, false),
        ("single", SINGLE, false),
        ("barrier", BATCH, true),
    ];
    for (name, pattern, has_barrier) in flows {
        let mut measurement = Vec::new();
        for target in args.targets.iter().filter(|target| !target.is_peer) {
            let generator = RequestGenerator { target, names: &names, size };
            let mut requests = generator.checks(rounds::checked_keys(args), pattern, 0);
            requests.added.fill(true);
            let (time, core) = (args.round_time, args.server_core);
            let round = || echo::run_round(target, &requests, pattern, time, core, has_barrier);
            measurement.push(in_rounds(args, round)?);
        }
        report.add(&format!("echo-{name}"), measurement)?;
    }
    Ok(())
}

/// Digests made durable a second, `digests` to a sync. They overwrite blocks that the file already
/// has, which spares the file system's journal.
fn synced_writes(args: &Args, label: &str, digests: usize) -> Result<Measurement> {
    const WRITES_PER_PASS: usize = 32;
    let block: Vec<u8> = (0..digests * DIGEST_BYTES).map(|_| fastrand::u8(..)).collect();
    let file = tempfile::tempfile_in(&args.disk_dir)?;
    file.write_all_at(&block.repeat(WRITES_PER_PASS), 0)?;
    file.sync_all()?;

    let mut writes = 0;
    in_rounds(args, || {
        let stats = repeat_for(args.round_time, || {
            file.write_all_at(&block, (writes % WRITES_PER_PASS * block.len()) as u64)?;
            file.sync_data()?;
            writes += 1;
            Ok(digests as u64)
        })?;
        Ok(Measurement::with_label(label, stats))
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
