//! Batches of `which`, sent through the client as a program would send them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::filters::Refused;
use crate::driver::{REPLY_TIMEOUT, Stats};
use crate::report::Measurement;
use crate::requests::RequestGenerator;
use crate::system::interrupt;

/// Asks all of the generator's filters about new batches of keys for `time`. A key counts once,
/// however many filters answer for it.
pub fn round(generator: &RequestGenerator, time: Duration, seed: u64) -> Result<Measurement> {
    if generator.target.is_peer {
        return Err(Refused("only maybed has which".into()).into());
    }
    let client = generator.target.client()?.with_timeout(REPLY_TIMEOUT);
    let (first, last) = (&generator.names[0], &generator.names[generator.names.len() - 1]);
    let prefix: Vec<u8> =
        first.bytes().zip(last.bytes()).map_while(|(a, b)| (a == b).then_some(a)).collect();
    let forgets = generator.target.option("kind") == Some("recent");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stats = Stats::new();
    while stats.keys == 0 || stats.elapsed < time {
        interrupt::check()?;
        let (keys, filter_indexes) = generator.batch_from_all_filters(&mut random);
        let start = Instant::now();
        let rows = client.which_many(&prefix, &keys)?.rows;
        let took = start.elapsed();
        stats.elapsed += took;
        stats.latency_ns.record(took.as_nanos() as u64)?;
        stats.keys += keys.len() as u64;

        ensure!(rows.len() == generator.names.len(), "the server left out a filter");
        if !forgets {
            let denied =
                filter_indexes.iter().enumerate().any(|(key, &row)| !rows[row].is_yes(key));
            ensure!(!denied, "wrong No: the server denied a key that it had acknowledged");
            let bytes = rows.iter().flat_map(|row| &row.bitmap);
            let yes_count: u64 = bytes.map(|byte| u64::from(byte.count_ones())).sum();
            stats.absent_keys += (keys.len() * (rows.len() - 1)) as u64;
            stats.false_positives += yes_count - keys.len() as u64;
        }
    }
    Ok(Measurement::of(generator.target, stats))
}
