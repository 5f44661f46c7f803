//! Capacity, memory and the ranges of settings.

use maybed_filter::{
    Budget, Change, Filter, Hasher, Kind, Layout, MAX_CAPACITY, Refusal, Settings,
};

use crate::support::*;

/// Offers keys until the filter is full, and asserts that it took exactly its capacity.
fn assert_takes_its_capacity(settings: Settings) {
    let mut filter = create(settings);
    let Settings { capacity, prob, .. } = *filter.settings();
    let offered = keys(0..(capacity as f64 / (1.0 - prob)) as u64 + 200);
    let changed = change(&mut filter, Change::Add, &offered, 0);
    assert_eq!(changed.result, Err(Refusal::Full), "{settings:?}");
    assert_eq!(count_yes(&changed.answers), capacity, "{settings:?}");
    assert_eq!((filter.size(), changed.effects.digests.len() as u64), (capacity, capacity));
    assert!(filter.summary(0).rate <= prob, "{settings:?}");

    let (taken, refused) = offered.split_at(changed.answers.len());
    assert_eq!(check(&filter, &refused[..1], 0), [false]);
    let repeated = change(&mut filter, Change::Add, taken, 0);
    assert_eq!((repeated.result, count_yes(&repeated.answers)), (Ok(()), 0));
}

#[test]
fn a_fixed_filter_takes_exactly_its_capacity() {
    let probs = [0.99, 0.9, 0.5, 0.3, 0.1, 0.02, 3.1e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-9, 1e-12];
    for layout in LAYOUTS {
        for prob in probs {
            for capacity in [1, 2, 3, 7, 20, 50, 150, 400, 2_000] {
                for seed in 0..(2_000 / capacity).clamp(2, 20) {
                    let fixed = settings(bloom(layout), capacity, prob, 0);
                    assert_takes_its_capacity(seeded(fixed, seed));
                }
            }
        }
    }
}

#[test]
fn an_explicit_shape_takes_exactly_its_capacity() {
    for layout in LAYOUTS {
        for (bits, hashes, capacity) in [
            (64, 2, 3),
            (1_001, 1, 500),
            (48_000, 3, 1_000),
            (30_000, 11, 1_500),
            (1 << 20, 8, 900),
        ] {
            for seed in 0..10 {
                let fixed = settings(shaped(layout, bits, hashes), capacity, 0.0, 0);
                assert_takes_its_capacity(seeded(fixed, seed));
            }
        }
    }
}

#[test]
fn capacity_rises_in_steps_and_only_when_it_is_reached() {
    for (growth, capacities) in [(1, [100, 300, 700]), (2, [100, 300, 700]), (5, [100, 600, 3_100])]
    {
        for (layout, layers) in LAYOUTS.into_iter().zip([[1, 2, 2], [1, 2, 3], [1, 2, 3]]) {
            let mut filter = create(settings(bloom(layout), 100, 1e-9, growth));
            for (layers, capacity) in layers.into_iter().zip(capacities) {
                add(&mut filter, 0..capacity, 0);
                let summary = filter.summary(0);
                assert_eq!((summary.layers, summary.size), (layers, capacity));
                assert_eq!(summary.capacity, capacity);
            }
        }
    }
}

#[test]
fn keys_that_crowd_into_few_lines_cannot_lift_the_rate_above_prob() {
    // With one probe, keys that are false positives in a tiny filter share its only full line.
    let mut decoy = create(settings(shaped(Layout::Lines, 512 * 16, 1), 400, 0.0, 0));
    add(&mut decoy, 0..1, 0);
    let candidates = keys(0..8_000_000);
    let answers = check(&decoy, &candidates, 0);
    let crowded: Vec<_> =
        candidates.iter().zip(answers).filter_map(|(key, hit)| hit.then_some(key)).collect();

    for growth in [0, 2] {
        let mut filter = create(settings(BLOOM, 2_000, 0.01, growth));
        let changed = change(&mut filter, Change::Add, &crowded, 0);
        let summary = filter.summary(0);
        assert!(summary.size < 2_000);
        assert_eq!((changed.result.is_err(), summary.layers > 1), (growth == 0, growth == 2));
        assert!(measured_rate(&filter, 500_000, 0) <= with_sampling_error(0.01, 500_000));
    }
}

#[test]
fn growth_beyond_the_budget_is_refused_and_changes_nothing() {
    let budget = Budget::new(10_000);
    let mut filter = Filter::new(&settings(BLOOM, 1_000, 1e-4, 2), &budget).unwrap();
    let changed = change(&mut filter, Change::Add, &keys(0..10_000), 0);
    let Err(Refusal::NoMemory(refused)) = changed.result else { panic!("{:?}", changed.result) };
    assert!(budget.used() + refused.needed_bytes > budget.limit());
    assert_eq!(budget.used(), filter.summary(0).bytes);

    let (before, taken) = (file_of(&filter), changed.answers.len() as u64);
    assert!(change(&mut filter, Change::Add, &keys(taken..taken + 1), 0).result.is_err());
    assert_eq!(file_of(&filter), before);
    assert_eq!(hits(&filter, 0..taken, 0), taken);
    drop(filter);
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_filter_larger_than_any_machine_is_refused() {
    let budget = Budget::unlimited();
    for kind in LAYOUTS.map(bloom).into_iter().chain([Kind::Window { span_ms: 1 }]) {
        let huge = settings(kind, MAX_CAPACITY, 1e-12, 2).checked().unwrap();
        assert!(Filter::new(&huge, &budget).unwrap_err().needed_bytes > MAX_CAPACITY);
        assert_eq!(budget.used(), 0);
    }
}

#[test]
fn kinds_without_removal_refuse_it() {
    for kind in [BLOOM, Kind::Window { span_ms: 1_000 }] {
        let mut filter = create(settings(kind, 10, 0.01, 2));
        add(&mut filter, 0..1, 0);
        let changed = change(&mut filter, Change::Remove, &keys(0..1), 0);
        assert_eq!((changed.result, changed.answers), (Err(Refusal::NoRemoval), vec![]));
        assert_eq!(hits(&filter, 0..1, 0), 1);
    }
}

#[test]
fn a_bad_setting_is_named_with_its_range() {
    let shape = |bits, hashes| shaped(Layout::Standard, bits, hashes);
    let cases = [
        (settings(BLOOM, 0, 0.01, 2), "capacity must be from 1 to 1000000000000000"),
        (settings(BLOOM, u64::MAX, 0.01, 2), "capacity must be from 1 to 1000000000000000"),
        (settings(BLOOM, 1, 1.0, 2), "prob must be from 1e-12 to below 1"),
        (settings(BLOOM, 1, 9e-13, 2), "prob must be from 1e-12 to below 1"),
        (settings(BLOOM, 1, f64::NAN, 2), "prob must be from 1e-12 to below 1"),
        (settings(shape(64, 3), 1, 0.01, 2), "grow must be 0 when bits and hashes are given"),
        (settings(shape(64, 0), 1, 0.01, 0), "hashes must be from 1 to 64"),
        (settings(shape(2, 3), 1, 0.01, 0), "bits must be from 3 to 72057594037927936"),
        (
            settings(shape(64, 3), 99, 0.1, 0),
            "bits must be more than 64 for this capacity and hashes",
        ),
        (settings(Kind::Window { span_ms: 0 }, 1, 0.1, 2), "window must be from 1 ms to 100 years"),
    ];
    for (settings, message) in cases {
        assert_eq!(settings.checked().unwrap_err().to_string(), message);
    }
}

#[test]
fn checking_settings_twice_changes_nothing() {
    let once = settings(shaped(Layout::Lines, 100_000, 6), 10_000, 0.5, 0).checked().unwrap();
    assert!(once.prob < 0.02);
    assert_eq!(once.checked(), Ok(once));
}

#[test]
fn debug_output_hides_secrets() {
    for hasher in [Hasher::Xxh3 { seed: 4_242, secret: true }, Hasher::SipHash { key: [42; 16] }] {
        let filter = create(Settings { hasher, ..settings(BLOOM, 10, 0.01, 2) });
        assert!(hasher.is_secret());
        assert!(!format!("{filter:?}").contains("42"));
    }
}

#[test]
fn the_length_of_a_batch_of_adds_makes_no_difference() {
    let mut rng = fastrand::Rng::with_seed(1);
    let offered: Vec<_> = (0..6_000).map(|_| rng.u64(..4_000).to_le_bytes()).collect();
    for layout in LAYOUTS {
        for (capacity, growth) in [(3, 2), (700, 2), (2_000, 0)] {
            let outcomes = [1, 2, 127, 128, 129, 6_000].map(|length| {
                let mut filter = create(settings(bloom(layout), capacity, 0.01, growth));
                let mut answers = Vec::new();
                for batch in offered.chunks(length) {
                    let changed = change(&mut filter, Change::Add, batch, 0);
                    answers.extend(changed.answers);
                    if changed.result.is_err() {
                        break;
                    }
                }
                (answers, file_of(&filter), filter.summary(0))
            });
            assert!(outcomes.iter().all(|each| *each == outcomes[0]), "{layout:?}, {capacity}");
        }
    }
}

#[test]
fn a_pausing_filter_stops_at_each_large_layer_and_ends_with_the_same_bits() {
    for kind in [Layout::Standard, Layout::Partitioned].map(bloom) {
        // Only the second layer is large enough to be mapped.
        let settings = settings(kind, 1000, 1e-4, 2048);
        let mut filter = Filter::new(&settings, &Budget::with_pauses(u64::MAX)).unwrap();
        let stopped = change(&mut filter, Change::Add, &keys(0..5000), 0);
        assert_eq!(stopped.result, Err(Refusal::Prefault));
        assert_eq!(filter.summary(0).layers, 2);
        let done = stopped.answers.len() as u64;
        assert!((1001..1500).contains(&done), "{done}");

        std::iter::from_fn(|| filter.prefault_step()).for_each(|step| step.run());
        add(&mut filter, done..5000, 0);
        let mut unpaused = create(settings);
        add(&mut unpaused, 0..5000, 0);
        let [paused_file, unpaused_file] = [filter, unpaused].map(|filter| {
            let mut file = Vec::new();
            filter.write_to(&[], &mut file).unwrap();
            file
        });
        assert!(paused_file == unpaused_file);
    }
}
