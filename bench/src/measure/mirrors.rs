//! Mirrors in this process, used through the client as a program would use them.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use maybed_client::blocking::{Filter, Mirror};

use super::filters::Refused;
use crate::driver::{REPLY_TIMEOUT, Stats};
use crate::report::Measurement;
use crate::requests::RequestGenerator;
use crate::system::{interrupt, process};
use crate::workload::BATCH_KEYS;

const LEASE: Duration = Duration::from_millis(250);
const IDLE_MIRRORS: usize = 100;

/// Checks the keys for `time`, `keys_per_call` at once. A check is too short to be timed alone.
pub fn checks(
    generator: &RequestGenerator,
    (keys, added): &(Vec<u8>, Vec<bool>),
    keys_per_call: usize,
    time: Duration,
) -> Result<Measurement> {
    let keys: Vec<_> = keys.chunks_exact(generator.size.key_bytes).collect();
    let runs = keys.chunks(BATCH_KEYS as usize).zip(added.chunks(BATCH_KEYS as usize));
    with_mirrors(generator, 1, |_, mirrors| {
        let (mut stats, mut answers, start) = (Stats::new(), Vec::new(), Instant::now());
        for (keys, added) in runs.cycle() {
            if keys_per_call == 1 {
                answers.clear();
                keys.iter()
                    .try_for_each(|key| mirrors[0].check(key).map(|yes| answers.push(yes)))?;
            } else {
                answers = mirrors[0].check_many(keys)?;
            }
            stats.verify(added, &answers)?;
            stats.elapsed = start.elapsed();
            if stats.elapsed >= time {
                break;
            }
        }
        Ok(stats)
    })
}

/// Adds one key at a time for up to `time`. Each must be in every mirror once it is acknowledged.
pub fn adds(
    generator: &RequestGenerator,
    numbers: Range<u64>,
    mirror_count: usize,
    time: Duration,
) -> Result<Measurement> {
    with_mirrors(generator, mirror_count, |filter, mirrors| {
        let mut stats = Stats::new();
        for key in numbers.map(|number| generator.key(number)) {
            let start = Instant::now();
            filter.add(&key)?;
            let took = start.elapsed();
            (stats.keys, stats.elapsed) = (stats.keys + 1, stats.elapsed + took);
            stats.latency_ns.record(took.as_nanos() as u64)?;
            let has_key = mirrors.iter().all(|mirror| mirror.may_contain(&key));
            ensure!(has_key, "wrong No: a mirror denied a key that was acknowledged");
            if stats.elapsed >= time {
                break;
            }
        }
        Ok(stats)
    })
}

/// Counts the seconds for which mirrors were kept, for each second of the server's processor time.
pub fn idle(generator: &RequestGenerator, time: Duration) -> Result<Measurement> {
    let Some(pid) = generator.target.pid else {
        return Err(Refused("its processor time needs ?pid=".into()).into());
    };
    with_mirrors(generator, IDLE_MIRRORS, |_, _| {
        let (used_before, start) = (process::processor_time(pid)?, Instant::now());
        std::thread::sleep(time.max(LEASE));
        let used = process::processor_time(pid)?.saturating_sub(used_before);
        Ok(Stats::of(IDLE_MIRRORS as u64, used.div_f64(start.elapsed().as_secs_f64())))
    })
}

/// Runs a round on a filter whose mirrors all have a lease. Other workloads find it without one.
fn with_mirrors(
    generator: &RequestGenerator,
    count: usize,
    round: impl FnOnce(&Filter, &[Mirror]) -> Result<Stats>,
) -> Result<Measurement> {
    let target = generator.target;
    if target.is_peer {
        return Err(Refused("only maybed has mirrors".into()).into());
    }
    let client = target.client()?.with_timeout(REPLY_TIMEOUT);
    let filter = client.filter(&generator.names[0]);
    filter.set_lease((count > 0).then_some(LEASE))?;
    let mirrors = (0..count).map(|_| filter.mirror()).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    while !mirrors.iter().all(|mirror| mirror.status().has_lease) {
        interrupt::check()?;
        ensure!(start.elapsed() < REPLY_TIMEOUT, "a mirror gets no lease");
        std::thread::sleep(Duration::from_millis(1));
    }
    let stats = round(&filter, &mirrors)?;
    drop(mirrors);
    filter.set_lease(None)?;
    Ok(Measurement::of(target, stats))
}
