//! Times each statistic on 1,000 filters by 100,000 candidates, in 20 planted groups.
//!
//! `cargo run --release -p maybed-analysis --example scale`

use std::time::Instant;

use maybed_analysis::{
    Answers, Chance, Discount, Error, Filter, cluster, correlate, recommend, related,
};

const FILTERS: usize = 1000;
const CANDIDATES: usize = 100_000;
const GROUPS: usize = 20;
const RATE: f64 = 0.1;

fn main() -> Result<(), Error> {
    let history = simulate(1000, |_| 0)?;
    let candidates = simulate(CANDIDATES, |key| key % GROUPS)?;
    let answers_for = |key| candidates.for_key(key).collect::<Vec<bool>>();

    timed("which, every candidate", || {
        let chance = Chance::new(&[RATE; FILTERS])?;
        (0..CANDIDATES)
            .map(|key| chance.interpret(&answers_for(key)))
            .collect::<Result<Vec<_>, _>>()
    })?;
    timed("recommend", || recommend(&history, &candidates, Discount::On))?;
    timed("related", || related(&answers_for(0), &candidates))?;
    timed("correlate", || correlate(&candidates))?;
    let found = timed("cluster", || cluster(&candidates, None))?;
    println!("{} clusters, {} keys ungrouped", found.clusters.len(), found.ungrouped.len());
    Ok(())
}

fn simulate(key_count: usize, group_of: fn(usize) -> usize) -> Result<Answers, Error> {
    let mut random = fastrand::Rng::with_seed(key_count as u64);
    let mut answers = Answers::new(key_count);
    for index in 0..FILTERS {
        let yes_share = |key| if group_of(key) == index % GROUPS { 0.5 } else { RATE };
        let yes = (0..key_count).map(|key| random.f64() < yes_share(key));
        answers.push(Filter::new(index.to_string(), RATE, None)?, yes)?;
    }
    Ok(answers)
}

fn timed<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = std::hint::black_box(work());
    println!("{name}: {:.2?}", start.elapsed());
    result
}
