//! Bloom filters keep `prob`, know their rate, and spend few bits on it.

use maybed_filter::{Change, Hasher, Layout, Settings};

use crate::support::*;

#[test]
fn the_rate_stays_within_prob_at_every_size() {
    for layout in LAYOUTS {
        for prob in [0.9, 0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-12] {
            for capacity in [1, 2, 3, 10, 100, 1_000] {
                let mut filter = create(settings(bloom(layout), capacity, prob, 2));
                for multiple in [1, 10, 100] {
                    let case = format!("{layout:?}, prob {prob}, {multiple} times {capacity}");
                    let added = capacity * multiple;
                    add(&mut filter, 0..added, 0);
                    assert_eq!(hits(&filter, 0..added, 0), added, "{case}");
                    let rate = filter.summary(0).rate;
                    assert!(rate <= prob, "{case}: rate {rate}");
                    let measured = measured_rate(&filter, 20_000, 0);
                    assert!(measured <= with_sampling_error(rate, 20_000), "{case}: {measured}");
                }
            }
        }
    }
}

#[test]
fn the_estimate_is_near_the_measured_rate() {
    let cases = [(0.5, 1), (0.1, 1), (1e-2, 1), (3.1e-3, 1), (1e-3, 20), (1e-4, 1), (1e-4, 20)];
    for layout in LAYOUTS {
        for (prob, multiple) in cases {
            let growth = if multiple == 1 { 0 } else { 2 };
            let mut filter = create(settings(bloom(layout), 10_000, prob, growth));
            add(&mut filter, 0..10_000 * multiple, 0);
            let rate = filter.summary(0).rate;
            let hits_wanted = if layout == Layout::Lines { 400.0 } else { 200.0 };
            let trials = ((hits_wanted / rate) as u64).max(1_000_000);
            let ratio = measured_rate(&filter, trials, 0) / rate;
            assert!((0.8..1.2).contains(&ratio), "{layout:?}, {prob}, {multiple}: {ratio}");
        }
    }
}

/// A floor under the rate, from patterns or probes that are not independent, would show here.
#[test]
fn one_in_a_million_is_kept_by_small_and_large_filters() {
    const TRIALS: u64 = 20_000_000;
    for (capacity, added) in [(1, 100), (300, 300), (100_000, 100_000), (5_000, 50_000)] {
        let mut filter = create(settings(BLOOM, capacity, 1e-6, 2));
        add(&mut filter, 0..added, 0);
        let (rate, measured) = (filter.summary(0).rate, measured_rate(&filter, TRIALS, 0));
        assert!(rate <= 1e-6, "capacity {capacity}: {rate}");
        assert!(measured <= with_sampling_error(rate, TRIALS), "capacity {capacity}: {measured}");
    }
}

#[test]
fn similar_keys_do_as_well_as_any() {
    const TRIALS: u64 = 200_000;
    let long_prefix = "https://example.org/a/very/long/path/".repeat(8);
    let hashers = [Hasher::Xxh3 { seed: 0, secret: false }, Hasher::SipHash { key: [7; 16] }];
    for prefix in ["", "user:", &long_prefix[..60], &long_prefix] {
        let texts: Vec<_> = (0..20_000 + TRIALS).map(|n| format!("{prefix}{n}")).collect();
        let (present, absent) = texts.split_at(20_000);
        for hasher in hashers {
            let mut filter = create(Settings { hasher, ..settings(BLOOM, 2_000, 1e-3, 2) });
            change(&mut filter, Change::Add, present, 0).result.unwrap();
            assert!(!check(&filter, present, 0).contains(&false));
            let measured = count_yes(&check(&filter, absent, 0)) as f64 / TRIALS as f64;
            let limit = with_sampling_error(filter.summary(0).rate, TRIALS);
            assert!(measured <= limit, "{hasher:?}, prefix {prefix:?}: {measured}");
        }
    }
}

#[test]
fn the_default_filter_spends_few_bits_a_key() {
    let mut filter = create(settings(BLOOM, 100_000, 1e-4, 2));
    let mut added = 0;
    for (total, most_bits) in [(100_000, 20.6), (1_000_000, 43.0), (10_000_000, 43.0)] {
        while added < total {
            add(&mut filter, added..added + 100_000, 0);
            added += 100_000;
        }
        let summary = filter.summary(0);
        let bits = summary.bytes as f64 * 8.0 / total as f64;
        assert!(bits <= most_bits, "{bits} bits a key at {total} keys");
        assert!(summary.rate <= 1e-4);
    }
}

#[test]
fn explicit_shapes_reproduce_the_textbook_table() {
    const KEYS: u64 = 100_000;
    for layout in [Layout::Standard, Layout::Partitioned] {
        for (bits_a_key, hashes, textbook) in [(4, 3, 0.147), (8, 6, 0.0216), (10, 7, 0.0082)] {
            let kind = shaped(layout, bits_a_key * KEYS, hashes);
            let mut filter = create(settings(kind, KEYS, 0.0, 0));
            add(&mut filter, 0..KEYS, 0);
            for found in [measured_rate(&filter, 2_000_000, 0), filter.summary(0).rate] {
                let ratio = found / textbook;
                assert!((0.97..1.03).contains(&ratio), "{layout:?}, {hashes} hashes: {found}");
            }
            // The ceiling also allows for the false positives that did not count as new keys.
            let prob = filter.settings().prob;
            assert!((textbook..1.17 * textbook).contains(&prob), "{layout:?}: prob {prob}");
        }
    }
}

#[test]
fn batches_of_any_length_agree_with_single_checks() {
    for layout in LAYOUTS {
        for capacity in [10, 5_000] {
            let mut filter = create(settings(bloom(layout), capacity, 1e-3, 2));
            add(&mut filter, 0..2_000, 0);
            let mut keys = keys(1_000..3_000);
            fastrand::Rng::with_seed(1).shuffle(&mut keys);
            let singly: Vec<_> = keys.iter().map(|key| filter.count(key, 0) == 1).collect();
            let hasher = filter.settings().hasher;
            let digests: Vec<_> = keys.iter().map(|key| hasher.digest(key)).collect();
            for length in (0..300).chain([2_000]) {
                assert_eq!(check(&filter, &keys[..length], 0), singly[..length]);
                let mut answers = vec![true];
                filter.check_digests(&digests[..length], 0, &mut answers).unwrap();
                assert_eq!((answers[0], &answers[1..]), (true, &singly[..length]));
            }
        }
    }
}
