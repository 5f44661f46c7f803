//! What this machine allows any server: its memory, its loopback and its disk.

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::driver::Tally;
use super::report::{Figures, Report};
use super::script::Author;
use super::workload::{BATCH, PIPELINE, SINGLE, STREAM, Setup};
use super::{Args, echo, filters, interrupt, measure};
use crate::files::paths::shown;

const LINE_BYTES: usize = 64;
const LINES_AHEAD: usize = 64;
/// About what the default filter takes at prob 1e-4.
const BITS_PER_KEY: u64 = 20;
const DIGEST_BYTES: usize = 16;

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    for (label, setup) in [("standard", Setup::Standard), ("huge", Setup::Huge)] {
        let size_bytes = setup.shape(args.capacity).capacity * BITS_PER_KEY / 8;
        report.add("memory-lines", vec![line_reads(args, label, size_bytes as usize)?])?;
    }
    loopback(args, report)?;
    for (label, digests) in [("1 key", 1), ("64k keys", 1 << 16)] {
        let figures = synced_writes(args, label, digests)
            .with_context(|| format!("cannot write in {}", shown(&args.disk_dir)))?;
        report.add("disk-sync", vec![figures])?;
    }
    Ok(())
}

/// Random cache lines read a second, with prefetching.
fn line_reads(args: &Args, label: &str, size_bytes: usize) -> Result<Figures> {
    let mut memory = MmapMut::map_anon(size_bytes)?;
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);

    let mut random = fastrand::Rng::with_seed(0);
    let mut upcoming = [0; LINES_AHEAD];
    in_rounds(args, || {
        let tally = repeat_for(args.round_time, || {
            let mut sum = 0_u8;
            for step in 0..1 << 16 {
                let offset = random.usize(..size_bytes / LINE_BYTES) * LINE_BYTES;
                prefetch(&memory[offset]);
                sum ^= memory[std::mem::replace(&mut upcoming[step % LINES_AHEAD], offset)];
            }
            black_box(sum);
            Ok(1 << 16)
        })?;
        Ok(Figures::labelled(label, Tally::of(tally.keys, tally.elapsed)))
    })
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "prefetching has no safe form")]
fn prefetch(byte: &u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing that a program sees.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: &u8) {}

/// The standard workloads' bytes, in each target's protocol, against a server that does no work.
fn loopback(args: &Args, report: &mut Report) -> Result<()> {
    let (names, shape) = (filters::new_names(1), Setup::Standard.shape(args.capacity));
    let flows = [("add", STREAM), ("batch", BATCH), ("pipeline", PIPELINE), ("single", SINGLE)];
    for (name, flow) in flows {
        let mut figures = Vec::new();
        for target in args.targets.iter().filter(|target| !target.is_peer) {
            let author = Author { target, names: &names, shape };
            let mut script = author.checks(measure::checked_keys(args), flow.keys_per_command, 0);
            script.added.fill(true);
            let round = || echo::play(target, &script, flow, args.round_time, args.server_core);
            figures.push(in_rounds(args, round)?);
        }
        report.add(&format!("echo-{name}"), figures)?;
    }
    Ok(())
}

/// Digests made durable a second, `digests` to a sync. They overwrite blocks that the file already
/// has, which spares the file system's journal.
fn synced_writes(args: &Args, label: &str, digests: usize) -> Result<Figures> {
    const WRITES_PER_PASS: usize = 32;
    let block: Vec<u8> = (0..digests * DIGEST_BYTES).map(|_| fastrand::u8(..)).collect();
    let file = tempfile::tempfile_in(&args.disk_dir)?;
    file.write_all_at(&block.repeat(WRITES_PER_PASS), 0)?;
    file.sync_all()?;

    let mut writes = 0;
    in_rounds(args, || {
        let tally = repeat_for(args.round_time, || {
            file.write_all_at(&block, (writes % WRITES_PER_PASS * block.len()) as u64)?;
            file.sync_data()?;
            writes += 1;
            Ok(digests as u64)
        })?;
        Ok(Figures::labelled(label, tally))
    })
}

/// Times `step`, which returns how many things it did, again and again.
fn repeat_for(time: Duration, mut step: impl FnMut() -> Result<u64>) -> Result<Tally> {
    let (mut tally, start) = (Tally::new(), Instant::now());
    while tally.keys == 0 || tally.elapsed < time {
        interrupt::check()?;
        tally.keys += step()?;
        let before = std::mem::replace(&mut tally.elapsed, start.elapsed());
        tally.latency_ns.record((tally.elapsed - before).as_nanos() as u64)?;
    }
    Ok(tally)
}

fn in_rounds(args: &Args, mut round: impl FnMut() -> Result<Figures>) -> Result<Figures> {
    let mut total = round()?;
    for _ in 1..args.rounds {
        total.absorb(round()?);
    }
    Ok(total)
}
