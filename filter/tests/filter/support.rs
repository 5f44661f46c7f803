//! Settings, numbered keys and measurements that the tests share.

use std::ops::Range;

use maybed_filter::{
    Budget, Change, Effects, FileError, FileHeader, Filter, Hasher, Kind, Layout, Refusal,
    Settings, Shape,
};

pub const LAYOUTS: [Layout; 3] = [Layout::Lines, Layout::Standard, Layout::Partitioned];
pub const BLOOM: Kind = bloom(Layout::Lines);
/// No test adds a key with this number or a greater one.
const FIRST_ABSENT: u64 = 1 << 40;

pub const fn bloom(layout: Layout) -> Kind {
    Kind::Bloom { layout, shape: None }
}

pub fn shaped(layout: Layout, bits: u64, hashes: u32) -> Kind {
    Kind::Bloom { layout, shape: Some(Shape { bits, hashes }) }
}

pub fn settings(kind: Kind, capacity: u64, prob: f64, growth: u16) -> Settings {
    Settings { kind, capacity, prob, growth, hasher: Hasher::Xxh3 { seed: 0, secret: false } }
}

pub fn seeded(settings: Settings, seed: u64) -> Settings {
    Settings { hasher: Hasher::Xxh3 { seed, secret: false }, ..settings }
}

pub fn create(settings: Settings) -> Filter {
    Filter::new(&settings.checked().unwrap(), &Budget::unlimited()).unwrap()
}

pub fn keys(numbers: Range<u64>) -> Vec<[u8; 8]> {
    numbers.map(u64::to_le_bytes).collect()
}

/// Keys whose digests all start with `zero_bits` zeros, which crowds them into one part of a table.
pub fn crowded_keys(filter: &Filter, zero_bits: u32, count: usize) -> Vec<[u8; 8]> {
    let hasher = filter.settings().hasher;
    let is_crowded = |key: &[u8; 8]| {
        u128::from_le_bytes(hasher.digest(key).to_le_bytes()).leading_zeros() >= zero_bits
    };
    (FIRST_ABSENT / 2..).map(u64::to_le_bytes).filter(is_crowded).take(count).collect()
}

pub struct Changed {
    pub result: Result<(), Refusal>,
    pub answers: Vec<bool>,
    pub effects: Effects,
}

pub fn change(
    filter: &mut Filter,
    change: Change,
    keys: &[impl AsRef<[u8]>],
    now_ms: u64,
) -> Changed {
    let (mut answers, mut effects) = (Vec::new(), Effects::default());
    let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
    let result = filter.change(change, keys.into_iter(), now_ms, &mut answers, &mut effects);
    Changed { result, answers, effects }
}

pub fn add(filter: &mut Filter, numbers: Range<u64>, now_ms: u64) {
    change(filter, Change::Add, &keys(numbers), now_ms).result.unwrap();
}

pub fn check(filter: &Filter, keys: &[impl AsRef<[u8]>], now_ms: u64) -> Vec<bool> {
    let mut answers = Vec::new();
    let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
    filter.check(keys.into_iter(), now_ms, &mut answers);
    answers
}

pub fn count_yes(answers: &[bool]) -> u64 {
    answers.iter().filter(|&&answer| answer).count() as u64
}

/// How many of the numbered keys get Yes.
pub fn hits(filter: &Filter, numbers: Range<u64>, now_ms: u64) -> u64 {
    let batches = numbers.clone().step_by(4096).map(|first| first..numbers.end.min(first + 4096));
    batches.map(|batch| count_yes(&check(filter, &keys(batch), now_ms))).sum()
}

pub fn measured_rate(filter: &Filter, trials: u64, now_ms: u64) -> f64 {
    hits(filter, FIRST_ABSENT..FIRST_ABSENT + trials, now_ms) as f64 / trials as f64
}

/// The most that `trials` may measure if the true rate is `rate`: four standard deviations more.
pub fn with_sampling_error(rate: f64, trials: u64) -> f64 {
    let expected = rate * trials as f64;
    (expected + 4.0 * expected.sqrt() + 2.0) / trials as f64
}

pub fn file_of(filter: &Filter) -> Vec<u8> {
    let mut file = Vec::new();
    filter.write_to(b"note", &mut file).unwrap();
    file
}

pub fn load(mut file: &[u8], budget: &Budget) -> Result<Filter, FileError> {
    FileHeader::read(&mut file)?.load(&mut file, budget)
}

pub fn reload(filter: &Filter) -> Filter {
    load(&file_of(filter), &Budget::unlimited()).unwrap()
}
