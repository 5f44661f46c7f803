//! What the benchmark asks of the operating system: a core, and what a server uses.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Keeps this thread, and those that it starts, on the given core.
#[cfg(target_os = "linux")]
pub fn pin_thread(core: Option<usize>) -> Result<()> {
    use rustix::thread::{CpuSet, sched_setaffinity};

    let Some(core) = core else { return Ok(()) };
    anyhow::ensure!(core < CpuSet::MAX_CPU, "there is no core {core}");
    let mut cores = CpuSet::new();
    cores.set(core);
    sched_setaffinity(None, &cores).with_context(|| format!("cannot run on core {core}"))
}

#[cfg(not(target_os = "linux"))]
pub fn pin_thread(core: Option<usize>) -> Result<()> {
    anyhow::ensure!(core.is_none(), "choosing a core needs Linux");
    Ok(())
}

/// A server's resident memory during a round.
#[derive(Clone, Copy, Serialize)]
pub struct Memory {
    pub before_bytes: u64,
    /// How far above that its peak was.
    pub growth_bytes: u64,
}

/// A thread that samples a process's memory.
pub struct MemoryWatch(Option<(Sender<()>, JoinHandle<Result<Memory>>)>);

impl MemoryWatch {
    pub fn start(pid: Option<u32>) -> Result<Self> {
        let Some(pid) = pid else { return Ok(Self(None)) };
        let before_bytes = resident_bytes(pid)?;
        let (running, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let mut peak_bytes = before_bytes;
            loop {
                let waited = stopped.recv_timeout(SAMPLE_INTERVAL);
                peak_bytes = peak_bytes.max(resident_bytes(pid)?);
                if waited == Err(RecvTimeoutError::Disconnected) {
                    return Ok(Memory { before_bytes, growth_bytes: peak_bytes - before_bytes });
                }
            }
        });
        Ok(Self(Some((running, sampler))))
    }

    pub fn finish(self) -> Result<Option<Memory>> {
        let Some((running, sampler)) = self.0 else { return Ok(None) };
        drop(running);
        sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(Some)
    }
}

/// The processor time that a process's threads have had.
pub fn processor_time(pid: u32) -> Result<Duration> {
    let threads =
        std::fs::read_dir(format!("/proc/{pid}/task")).context("the server has exited")?;
    let time = |thread: std::fs::DirEntry| {
        let figures = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    };
    Ok(threads.flatten().filter_map(time).sum())
}

fn resident_bytes(pid: u32) -> Result<u64> {
    let path = format!("/proc/{pid}/status");
    let status = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kib.context("the server has exited")?.trim().parse::<u64>()? << 10)
}
