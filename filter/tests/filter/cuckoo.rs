//! What is particular to the cuckoo filter: its size, and its overflow counts.

use maybed_filter::{Budget, Change, Filter, Refusal};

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
fn every_layer_fills_before_the_next_begins() {
    for (capacity, prob, growth) in [(1, 0.5, 2), (1, 1e-9, 4), (1_000, 1e-4, 3)] {
        let mut filter = create(settings(CUCKOO, capacity, prob, growth));
        for key in keys(0..150_000) {
            let before = filter.summary(0);
            change(&mut filter, Change::AddNew, &[key], 0).result.unwrap();
            if filter.summary(0).layers > before.layers {
                assert_eq!(before.size, before.capacity, "{filter:?}");
            }
        }
        assert!(filter.summary(0).layers > 3);
    }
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
