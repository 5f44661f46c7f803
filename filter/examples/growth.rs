//! Measures what growth costs, for docs/sizing.md and docs/performance.md.
//!
//! `cargo run --release -p maybed-filter --example growth -- bits|speed|pauses|window|cuckoo`
//!
//! Times are the thread's processor time, and include hashing keys of 16 bytes.

use std::hint::black_box;
use std::ops::Range;
use std::time::Duration;

use maybed_filter::{Budget, Change, Effects, Filter, Hasher, Kind, Layout, Settings};
use rustix::time::{ClockId, clock_gettime};

const BLOOM: Kind = Kind::Bloom { layout: Layout::Lines, shape: None };
const CAPACITY: u64 = 10_000;
const BATCH_KEYS: u64 = 1_000;
const CHECKS: u64 = 1_000_000;
const FIRST_ABSENT: u64 = 1 << 40;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("bits") => [1e-2, 1e-4, 1e-6, 1e-12].into_iter().for_each(bits),
        Some("speed") => [100, 1_000].into_iter().for_each(|times| {
            speed(create(BLOOM, CAPACITY, 1e-4), times * CAPACITY);
        }),
        Some("pauses") => pauses(),
        Some("window") => window(),
        Some("cuckoo") => {
            let kind = Kind::Cuckoo { bucket_size: 2, max_iterations: 20 };
            speed(create(kind, 1_024, 1e-4), 20_000_000);
        }
        _ => eprintln!("give one of bits, speed, pauses, window and cuckoo"),
    }
}

/// Bits a key at 100 sizes a decade, from 2 to 1,000 times the capacity, and the most at any size.
fn bits(prob: f64) {
    let (mut filter, mut added) = (create(BLOOM, CAPACITY, prob), 0);
    let (mut samples, mut most) = (Vec::new(), 0.0_f64);
    for step in 0..=270 {
        let size = (2.0 * CAPACITY as f64 * 500_f64.powf(f64::from(step) / 270.0)) as u64;
        while added < size {
            let next = size.min(added + 1 + added / 5_000);
            add(&mut filter, added..next, 0);
            added = next;
            if added >= 2 * CAPACITY {
                most = most.max(bits_per_key(&filter, added));
            }
        }
        samples.push(bits_per_key(&filter, added));
    }
    let mean = samples.iter().sum::<f64>() / samples.len() as f64;
    let rate = filter.summary(0).rate / prob;
    println!("prob {prob:e}: mean {mean:.1} bits a key, most {most:.1}, rate {rate:.2} of prob");
}

/// Nanoseconds a key, to fill a filter and then to check it. A check's is the best of five runs.
fn speed(mut filter: Filter, size: u64) {
    let adds = nanos(size, || add(&mut filter, 0..size, 0));
    let mut random = fastrand::Rng::with_seed(1);
    let present: Vec<_> = (0..CHECKS).map(|_| key(random.u64(..size))).collect();
    let absent: Vec<_> = (FIRST_ABSENT..FIRST_ABSENT + CHECKS).map(key).collect();
    print!("keys {size} bits {:.1} add {adds:.1}", bits_per_key(&filter, size));
    for (name, batch_keys) in [("batch", BATCH_KEYS as usize), ("lone", 1)] {
        for (sort, keys) in [("present", &present), ("absent", &absent)] {
            let runs = (0..5).map(|_| nanos(CHECKS, || check(&filter, keys, batch_keys)));
            print!(" {name}_{sort} {:.1}", runs.fold(f64::MAX, f64::min));
        }
    }
    println!();
}

/// The longest batch of 100 adds, and the peak of the resident set over the filter's size.
fn pauses() {
    let (mut filter, before) = (create(BLOOM, CAPACITY, 1e-4), peak_resident_bytes());
    let (mut longest, mut most_over) = (Duration::ZERO, [0.0_f64; 3]);
    for first in (0..200_000_000).step_by(100) {
        let start = processor_time();
        add(&mut filter, first..first + 100, 0);
        let time = processor_time() - start;
        longest = longest.max(time);
        if time > Duration::from_micros(200) {
            let bytes = filter.summary(0).bytes;
            let over = (peak_resident_bytes() - before) as f64 / bytes as f64;
            for (most, least_mib) in most_over.iter_mut().zip([32, 64, 256]) {
                *most = most.max(if bytes >= least_mib << 20 { over } else { 0.0 });
            }
        }
    }
    println!("longest {longest:.1?}; peak over size from 32, 64 and 256 MiB: {most_over:.3?}");
}

/// A steady stream of 100 times a window's capacity, in its fourth window.
fn window() {
    const SPAN_MS: u64 = 1_000;
    let mut filter = create(Kind::Window { span_ms: SPAN_MS }, CAPACITY, 1e-4);
    let mut stream = |times: Range<u64>| {
        times.for_each(|now_ms| add(&mut filter, now_ms * 1_000..(now_ms + 1) * 1_000, now_ms));
    };
    stream(0..3 * SPAN_MS);
    let adds = nanos(1_000 * SPAN_MS, || stream(3 * SPAN_MS..4 * SPAN_MS));
    let summary = filter.summary(4 * SPAN_MS - 1);
    let bits = 8.0 * summary.bytes as f64 / (1_000 * SPAN_MS) as f64;
    println!("layers {} bits {bits:.1} add {adds:.1}", summary.layers);
}

fn create(kind: Kind, capacity: u64, prob: f64) -> Filter {
    let hasher = Hasher::Xxh3 { seed: 0, secret: false };
    let settings = Settings { kind, capacity, prob, growth: 2, hasher };
    Filter::new(&settings.checked().expect("valid settings"), &Budget::unlimited()).expect("memory")
}

fn key(number: u64) -> [u8; 16] {
    u128::from(number).to_le_bytes()
}

/// The compiler must not know their length, as in a server it does not.
fn slices(keys: &[[u8; 16]]) -> impl Iterator<Item = &[u8]> {
    keys.as_flattened().chunks(black_box(16))
}

fn add(filter: &mut Filter, numbers: Range<u64>, now_ms: u64) {
    let (mut keys, mut answers, mut effects) = (Vec::new(), Vec::new(), Effects::default());
    for first in numbers.clone().step_by(BATCH_KEYS as usize) {
        keys.extend((first..numbers.end.min(first + BATCH_KEYS)).map(key));
        let batch = slices(&keys);
        filter.change(Change::Add, batch, now_ms, &mut answers, &mut effects).expect("room");
        keys.clear();
        answers.clear();
        effects.clear();
    }
}

fn check(filter: &Filter, keys: &[[u8; 16]], batch_keys: usize) {
    let mut answers = Vec::new();
    for batch in keys.chunks(batch_keys) {
        filter.check(slices(batch), 0, &mut answers);
        black_box(&mut answers).clear();
    }
}

fn bits_per_key(filter: &Filter, keys: u64) -> f64 {
    8.0 * filter.summary(0).bytes as f64 / keys as f64
}

fn nanos(keys: u64, job: impl FnOnce()) -> f64 {
    let start = processor_time();
    job();
    (processor_time() - start).as_nanos() as f64 / keys as f64
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("a time since the start")
}

fn peak_resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("a peak");
    line.trim_end_matches("kB").trim().parse::<u64>().expect("a number") << 10
}
