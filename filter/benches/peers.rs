//! The default filter beside fastbloom and sbbf-rs, at equal measured rate.
//!
//! All take the same 15-byte keys, a thousand at a time, and hashing is timed with the rest. Half
//! of the checked keys are present, in random order. fastbloom runs with its own default hash and
//! with XXH3; sbbf-rs has no hash of its own and gets XXH3.
#![allow(missing_docs, clippy::unwrap_used)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fastbloom::BloomFilter;
use maybed_filter::{Budget, Change, Effects, Filter, Hasher, Kind, Layout, Settings};
use xxhash_rust::xxh3::xxh3_64;

const BATCH_KEYS: usize = 1_000;
/// The checked keys touch far more lines than a cache holds before they come round again.
const CHECKED_KEYS: usize = 8_000_000;
const FIRST_ABSENT: u64 = 1 << 40;
const PROB: f64 = 1e-4;

type Key = [u8; 15];

fn key(number: u64) -> Key {
    let mut key = *b"member:00000000";
    key[7..].copy_from_slice(&number.to_le_bytes());
    key
}

/// Hides the keys' length from the compiler, as a socket would.
fn slices(keys: &[Key]) -> impl Iterator<Item = &[u8]> {
    let length = black_box(size_of::<Key>());
    keys.iter().map(move |key| &key[..length])
}

enum Contender {
    Maybed(Filter, Effects),
    Fastbloom(BloomFilter),
    FastbloomXxh3(BloomFilter),
    Sbbf(sbbf_rs_safe::Filter),
}

impl Contender {
    fn maybed(capacity: u64) -> Self {
        let settings = Settings {
            kind: Kind::Bloom { layout: Layout::Lines, shape: None },
            capacity,
            prob: PROB,
            growth: 2,
            hasher: Hasher::Xxh3 { seed: 0, secret: false },
        };
        Self::Maybed(Filter::new(&settings, &Budget::unlimited()).unwrap(), Effects::default())
    }

    fn add(&mut self, keys: &[Key], answers: &mut Vec<bool>) {
        answers.clear();
        let keys = slices(keys);
        match self {
            Self::Maybed(filter, effects) => {
                effects.clear();
                filter.change(Change::Add, keys, 0, answers, effects).unwrap();
            }
            Self::Fastbloom(filter) => answers.extend(keys.map(|key| filter.insert(key))),
            Self::FastbloomXxh3(filter) => {
                answers.extend(keys.map(|key| filter.insert_hash(xxh3_64(key))));
            }
            Self::Sbbf(filter) => answers.extend(keys.map(|key| filter.insert_hash(xxh3_64(key)))),
        }
    }

    fn check(&self, keys: &[Key], answers: &mut Vec<bool>) {
        answers.clear();
        let keys = slices(keys);
        match self {
            Self::Maybed(filter, _) => filter.check(keys, 0, answers),
            Self::Fastbloom(filter) => answers.extend(keys.map(|key| filter.contains(key))),
            Self::FastbloomXxh3(filter) => {
                answers.extend(keys.map(|key| filter.contains_hash(xxh3_64(key))));
            }
            Self::Sbbf(filter) => {
                answers.extend(keys.map(|key| filter.contains_hash(xxh3_64(key))));
            }
        }
    }

    /// Returns the time spent adding, first touches of memory and growth included.
    fn fill(&mut self, key_count: u64) -> Duration {
        let mut answers = Vec::new();
        let times = batches(0, key_count).map(|keys| {
            let start = Instant::now();
            self.add(&keys, &mut answers);
            start.elapsed()
        });
        times.sum()
    }

    fn measured_rate(&self) -> f64 {
        const TRIALS: u64 = 10_000_000;
        let mut answers = Vec::new();
        let hits = batches(FIRST_ABSENT, TRIALS).map(|keys| {
            self.check(&keys, &mut answers);
            answers.iter().filter(|&&answer| answer).count()
        });
        hits.sum::<usize>() as f64 / TRIALS as f64
    }

    fn size_bytes(&self) -> u64 {
        match self {
            Self::Maybed(filter, _) => filter.summary(0).bytes,
            Self::Fastbloom(filter) | Self::FastbloomXxh3(filter) => filter.num_bits() as u64 / 8,
            Self::Sbbf(filter) => filter.as_bytes().len() as u64,
        }
    }
}

fn batches(first: u64, count: u64) -> impl Iterator<Item = Vec<Key>> {
    let starts = (first..first + count).step_by(BATCH_KEYS);
    starts.map(|start| (start..start + BATCH_KEYS as u64).map(key).collect())
}

/// The contenders, each sized so that `key_count` keys bring it to the default filter's rate.
/// The measured rates are printed beside the timings.
fn empty_contender(name: &str, key_count: u64) -> Contender {
    const SBBF_BITS_A_KEY: usize = 28;
    let fastbloom =
        || BloomFilter::with_false_pos(0.78 * PROB).seed(&1).expected_items(key_count as usize);
    match name {
        "maybed" => Contender::maybed(key_count),
        "maybed-grown-100x" => Contender::maybed(key_count / 100),
        "fastbloom" => Contender::Fastbloom(fastbloom()),
        "fastbloom-xxh3" => Contender::FastbloomXxh3(fastbloom()),
        _ => Contender::Sbbf(sbbf_rs_safe::Filter::new(SBBF_BITS_A_KEY, key_count as usize)),
    }
}

fn compare(criterion: &mut Criterion, place: &str, key_count: u64) {
    let mut rng = fastrand::Rng::with_seed(1);
    let checked: Vec<_> = (0..CHECKED_KEYS.min(key_count as usize))
        .map(|_| key(rng.u64(..key_count) + if rng.bool() { FIRST_ABSENT } else { 0 }))
        .collect();
    let mut group = criterion.benchmark_group(place);
    group.throughput(Throughput::Elements(BATCH_KEYS as u64));
    for name in ["maybed", "maybed-grown-100x", "fastbloom", "fastbloom-xxh3", "sbbf-rs"] {
        // Filled only if the command line selects it.
        let full = std::cell::LazyCell::new(|| {
            let mut full = empty_contender(name, key_count);
            let add_ns = full.fill(key_count).as_nanos() as f64 / key_count as f64;
            let bits = full.size_bytes() as f64 * 8.0 / key_count as f64;
            let rate = full.measured_rate();
            println!(
                "{place}/{name}: rate {rate:.1e}, {bits:.1} bits a key, {add_ns:.1} ns an add"
            );
            full
        });
        let mut answers = Vec::new();
        let mut batches_to_check = checked.chunks(BATCH_KEYS).cycle();
        for (workload, keys_a_call) in [("check", BATCH_KEYS), ("check-singly", 1)] {
            group.bench_function(format!("{workload}/{name}"), |bencher| {
                let full: &Contender = &full;
                bencher.iter(|| {
                    for keys in batches_to_check.next().unwrap().chunks(keys_a_call) {
                        full.check(keys, black_box(&mut answers));
                    }
                });
            });
        }
    }
}

fn peers(criterion: &mut Criterion) {
    compare(criterion, "in-cache", 100_000);
    compare(criterion, "beyond-cache", 50_000_000);
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(20)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700));
    targets = peers
}
criterion_main!(benches);
