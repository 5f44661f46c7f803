//! Prints a table of docs/performance.md: each kind's size, rate and speed when filled to capacity.
//!
//! Usage: `cargo run --release -p maybed-filter --example kinds [-- CAPACITY [NAME]]`

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use maybed_filter::{Budget, Change, Effects, Filter, Hasher, Kind, Layout, Scheme, Settings};

/// Enough that no kind fits in a 32 MiB cache.
const DEFAULT_CAPACITY: u64 = 30_000_000;
const PROB: f64 = 1e-4;
const BATCH_KEYS: u64 = 1_000;
const CHECKED_KEYS: u64 = 5_000_000;
const WINDOW_MS: u64 = 3_600_000;

const KINDS: [(&str, Kind); 9] = [
    ("bloom", Kind::Bloom { layout: Layout::Lines, shape: None }),
    ("bloom layout=standard", Kind::Bloom { layout: Layout::Standard, shape: None }),
    ("bloom layout=partitioned", Kind::Bloom { layout: Layout::Partitioned, shape: None }),
    ("window", Kind::Window { span_ms: WINDOW_MS }),
    ("cuckoo", Kind::Cuckoo { bucket_size: 2, max_iterations: 20 }),
    ("counting", Kind::Counting { scheme: Scheme::Variable }),
    ("counting scheme=plain", Kind::Counting { scheme: Scheme::Plain }),
    ("counting scheme=bh", Kind::Counting { scheme: Scheme::Bh }),
    ("recent", Kind::Recent),
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let capacity = arguments.next().map_or(Ok(DEFAULT_CAPACITY), |number| number.parse())?;
    let only = arguments.next();
    println!("| Kind | Bits a key | Measured rate | Adds | Checks, present | Checks, absent |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, kind) in KINDS {
        if only.as_deref().is_none_or(|only| only == name) {
            print_row(name, kind, capacity)?;
        }
    }
    Ok(())
}

fn print_row(name: &str, kind: Kind, capacity: u64) -> Result<(), Box<dyn Error>> {
    let hasher = match kind {
        Kind::Recent => Hasher::SipHash { key: [1; 16] },
        _ => Hasher::Xxh3 { seed: 0, secret: false },
    };
    let settings = Settings { kind, capacity, prob: PROB, growth: 2, hasher }.checked()?;
    let mut filter = Filter::new(&settings, &Budget::unlimited())?;

    // A window is at its largest after a steady stream of 1.25 times its span.
    let added = if matches!(kind, Kind::Window { .. }) { capacity / 4 * 5 } else { capacity };
    let time_of = |number: u64| number * WINDOW_MS / capacity;
    let (mut answers, mut effects, mut result) = (Vec::new(), Effects::default(), Ok(()));
    let adds = millions_a_second(0, added, |first, keys| {
        answers.clear();
        effects.clear();
        let now_ms = time_of(first);
        result = result.and(filter.change(
            Change::Add,
            slices(keys),
            now_ms,
            &mut answers,
            &mut effects,
        ));
    });
    result?;

    let now_ms = time_of(added - 1);
    let mut check = |first, count| {
        answers.clear();
        let speed = millions_a_second(first, count, |_, keys| {
            filter.check(slices(keys), now_ms, &mut answers);
        });
        (speed, answers.iter().filter(|&&yes| yes).count() as f64 / count as f64)
    };
    // From the middle, so that a window finds them in neither its first nor its last generation.
    let (present, _) = check(added / 2, CHECKED_KEYS.min(added / 2));
    let (absent, rate) = check(added, CHECKED_KEYS);
    let bits = filter.summary(now_ms).bytes as f64 * 8.0 / capacity as f64;
    println!("| `{name}` | {bits:.1} | {rate:.1e} | {adds:.0} | {present:.0} | {absent:.0} |");
    Ok(())
}

/// Times `run` on batches of 16-byte keys, each given with the number of its first key.
fn millions_a_second(first: u64, count: u64, mut run: impl FnMut(u64, &[[u8; 16]])) -> f64 {
    let (end, mut elapsed) = (first + count, Duration::ZERO);
    for start in (first..end).step_by(BATCH_KEYS as usize) {
        let numbers = start..end.min(start + BATCH_KEYS);
        let keys: Vec<_> = numbers.map(|number| u128::from(number).to_le_bytes()).collect();
        let started = Instant::now();
        run(start, &keys);
        elapsed += started.elapsed();
    }
    count as f64 / elapsed.as_secs_f64() / 1e6
}

/// Hides the keys' length from the compiler, as a socket would.
fn slices(keys: &[[u8; 16]]) -> impl Iterator<Item = &[u8]> {
    let length = black_box(16);
    keys.iter().map(move |key| &key[..length])
}
