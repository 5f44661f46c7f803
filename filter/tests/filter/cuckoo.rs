//! What is particular to the cuckoo filter: its size, its table and its overflow counts.

use maybed_filter::{Budget, Change, Filter, MIN_PROB, Refusal};

use crate::removal::CUCKOO;
use crate::support::*;

#[test]
fn a_full_filter_takes_at_most_19_bits_a_key() {
    for capacity in (10_000..11_000).chain([16_385, 65_537, 1_000_001, 100_000_000]) {
        let bytes = create(settings(CUCKOO, capacity, 1e-4, 2)).summary(0).bytes;
        assert!(bytes * 8 <= 19 * capacity, "{bytes} bytes for {capacity} keys");
    }
    for (capacity, prob) in [(10_000, 1e-4), (1_000_001, 1e-4), (1_000_001, 0.5)] {
        let mut filter = create(settings(CUCKOO, capacity, prob, 2));
        let bytes = filter.summary(0).bytes;
        add(&mut filter, 0..capacity, 0);
        assert_eq!((filter.summary(0).layers, hits(&filter, 0..capacity, 0)), (1, capacity));
        // Three keys with one short fingerprint may need an overflow count.
        assert!(filter.summary(0).bytes <= bytes + bytes / 500, "{filter:?}");
    }
}

#[test]
fn the_layer_fills_and_then_one_table_takes_the_rest() {
    for (capacity, prob, growth) in [(1, 0.5, 2), (1, MIN_PROB, 4), (1_000, 1e-4, 3)] {
        let mut filter = create(settings(CUCKOO, capacity, prob, growth));
        for key in keys(0..50_000) {
            change(&mut filter, Change::AddNew, &[key], 0).result.unwrap();
            let summary = filter.summary(0);
            assert_eq!(summary.layers, 1 + u32::from(summary.size > capacity), "{filter:?}");
            assert!(summary.capacity >= summary.size, "{filter:?}");
        }
        assert_eq!(hits(&reload(&filter), 0..50_000, 0), 50_000);
    }
}

#[test]
fn a_grown_filter_stays_small_at_every_size() {
    let (mut filter, mut size) = (create(settings(CUCKOO, 1_024, 1e-4, 1)), 0);
    while size < 1_000_000 {
        let next = (size + size / 50).max(2_048);
        add(&mut filter, size..next, 0);
        size = next;
        assert!(8 * filter.summary(0).bytes <= 34 * size, "{:?}", filter.summary(0));
    }
}

/// Room in the layer is used again, so a class there can come to hold entries of the table.
#[test]
fn a_key_that_matches_the_layer_and_the_table_costs_no_other_key_its_yes() {
    let (mut in_both, mut rng) = (0, fastrand::Rng::with_seed(1));
    for seed in 0..20 {
        let mut filter = create(seeded(settings(CUCKOO, 200, 0.5, 2), seed));
        let mut held: Vec<_> = keys(0..3_000);
        change(&mut filter, Change::Add, &held, 0).result.unwrap();
        let first: Vec<_> = held.drain(..300).collect();
        change(&mut filter, Change::Remove, &first, 0).result.unwrap();
        let counts = |filter: &Filter| held.iter().map(|key| filter.count(key, 0)).sum::<u64>();
        let before = counts(&filter);
        add(&mut filter, 3_000..3_200, 0);
        in_both += counts(&filter) - before;

        held.extend(keys(3_000..3_200));
        rng.shuffle(&mut held);
        while !held.is_empty() {
            let some = held.split_off(held.len().saturating_sub(50));
            assert!(!change(&mut filter, Change::Remove, &some, 0).answers.contains(&false));
            assert!(!check(&filter, &held, 0).contains(&false), "seed {seed}");
        }
        assert_eq!((filter.summary(0).fill, filter.summary(0).rate), (0.0, 0.0));
    }
    assert!(in_both > 500, "{in_both}");
}

#[test]
fn a_filter_of_format_1_keeps_its_layers_and_gains_one_table() {
    for prob in [0.5, 1e-4] {
        let mut filter = create(settings(CUCKOO, 10, prob, 2));
        let hasher = filter.settings().hasher;
        let digests: Vec<_> = keys(0..1_000).iter().map(|key| hasher.digest(key)).collect();
        filter.replay_format1(Change::Add, &digests, 0).unwrap();
        let layers = filter.summary(0).layers;
        add(&mut filter, 1_000..50_000, 0);
        let mut filter = reload(&filter);
        assert!(layers > 3 && filter.summary(0).layers == layers + 1);
        assert!(measured_rate(&filter, 200_000, 0) <= with_sampling_error(prob, 200_000));
        for first in (0..50_000).step_by(2_500) {
            change(&mut filter, Change::Remove, &keys(first..first + 2_500), 0).result.unwrap();
            add(&mut filter, first + 50_000..first + 52_500, 0);
            assert_eq!(hits(&filter, first + 2_500..first + 52_500, 0), 50_000);
        }
    }
}

#[test]
fn repeats_in_the_table_are_counted_exactly() {
    let mut filter = create(settings(CUCKOO, 10, 1e-9, 2));
    let copies = |number: u64| number % 12 + 1;
    let mut all: Vec<_> =
        (0..5_000).flat_map(|n| (0..copies(n)).map(move |_| n.to_le_bytes())).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    change(&mut filter, Change::Add, &all, 0).result.unwrap();
    let mut filter = reload(&filter);
    assert!((0..5_000_u64).all(|n| filter.count(&n.to_le_bytes(), 0) == copies(n)));
    let removed = change(&mut filter, Change::Remove, &all, 0);
    assert_eq!(count_yes(&removed.answers), all.len() as u64);
    assert_eq!((hits(&filter, 0..5_000, 0), filter.summary(0).fill), (0, 0.0));
}

#[test]
fn repeats_never_crowd_out_a_new_key() {
    let mut filter = create(settings(CUCKOO, 5_000, 1e-9, 0));
    let copies = |number: u64| number % 12 + 1;
    let all: Vec<_> =
        (0..5_000).flat_map(|n| (0..copies(n)).map(move |_| n.to_le_bytes())).collect();
    change(&mut filter, Change::Add, &all, 0).result.unwrap();
    let mut filter = reload(&filter);
    assert!((0..5_000_u64).all(|n| filter.count(&n.to_le_bytes(), 0) == copies(n)));
    let removed = change(&mut filter, Change::Remove, &all, 0);
    assert_eq!(count_yes(&removed.answers), all.len() as u64);
    assert_eq!((hits(&filter, 0..5_000, 0), filter.summary(0).fill), (0, 0.0));
}

#[test]
fn overflow_counts_are_charged_to_the_budget() {
    let settings = settings(CUCKOO, 1_000, 1e-9, 0);
    let budget = Budget::new(create(settings).summary(0).bytes + 2_000);
    let mut filter = Filter::new(&settings, &budget).unwrap();
    let mut refused = 0;
    for key in keys(0..1_000).into_iter().flat_map(|key| [key; 3]) {
        let before = file_of(&filter);
        if let Err(refusal) = change(&mut filter, Change::Add, &[key], 0).result {
            assert!(matches!(refusal, Refusal::NoMemory(_)) && file_of(&filter) == before);
            refused += 1;
        }
    }
    assert!(refused > 0);
    assert_eq!(budget.used(), filter.summary(0).bytes);
}
