//! Batches of `which`, sent through the client as a program would send them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use maybed_client::blocking::Client;

use super::control::PATIENCE;
use super::driver::Tally;
use super::filters::Refused;
use super::interrupt;
use super::report::Figures;
use super::script::Author;

/// Asks all of the author's filters about new batches of keys for `time`. A key counts once,
/// however many filters answer for it.
pub fn round(author: &Author, time: Duration, seed: u64) -> Result<Figures> {
    if author.target.is_peer {
        return Err(Refused("only maybed has which".into()).into());
    }
    let client = Client::connect(&author.target.address)?.with_timeout(PATIENCE);
    let (first, last) = (&author.names[0], &author.names[author.names.len() - 1]);
    let prefix: Vec<u8> =
        first.bytes().zip(last.bytes()).map_while(|(a, b)| (a == b).then_some(a)).collect();
    let forgets = author.target.option("kind") == Some("recent");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tally = Tally::new();
    while tally.keys == 0 || tally.elapsed < time {
        interrupt::check()?;
        let (keys, holders) = author.batch_from_all_filters(&mut random);
        let start = Instant::now();
        let rows = client.which_many(&prefix, &keys)?.rows;
        let took = start.elapsed();
        tally.elapsed += took;
        tally.latency_ns.record(took.as_nanos() as u64)?;
        tally.keys += keys.len() as u64;

        ensure!(rows.len() == author.names.len(), "the server left out a filter");
        if !forgets {
            let denied = holders.iter().enumerate().any(|(key, &row)| !rows[row].is_yes(key));
            ensure!(!denied, "wrong No: the server denied a key that it had acknowledged");
            let bytes = rows.iter().flat_map(|row| &row.bitmap);
            let yes_count: u64 = bytes.map(|byte| u64::from(byte.count_ones())).sum();
            tally.absent_keys += (keys.len() * (rows.len() - 1)) as u64;
            tally.false_positives += yes_count - keys.len() as u64;
        }
    }
    Ok(Figures::of(author.target, tally))
}
