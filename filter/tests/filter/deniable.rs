//! Exports with noise.

use maybed_filter::{Filter, Kind, Noise};

use crate::support::*;

const WINDOW: Kind = Kind::Window { span_ms: 1000 };
const TRIALS: u64 = 20_000;

fn publish(filter: &Filter, rate: f64, noise: &mut Noise, now_ms: u64) -> Filter {
    reload(&reload(filter).deniable("visits", rate, noise, now_ms).unwrap())
}

/// How many of the absent keys get Yes from both.
fn common_rate(a: &Filter, b: &Filter) -> f64 {
    let absent = keys(1 << 40..(1 << 40) + TRIALS);
    let both = check(a, &absent, 0).into_iter().zip(check(b, &absent, 0));
    both.filter(|&(a, b)| a && b).count() as f64 / TRIALS as f64
}

#[test]
fn noise_brings_any_filter_to_the_rate_and_keeps_its_keys() {
    for kind in LAYOUTS.map(bloom).into_iter().chain([WINDOW]) {
        for (count, rate) in [(0, 0.1), (50, 0.5), (1000, 0.1), (9000, 0.3)] {
            let mut filter = create(settings(kind, 2000, 1e-4, 2));
            add(&mut filter, 0..count, 0);
            let published = publish(&filter, rate, &mut Noise::new([1; 16]), 0);
            let measured = measured_rate(&published, TRIALS, 0);
            assert!((measured / rate - 1.0).abs() < 0.08, "{kind:?} {count}: {measured}");
            assert!(published.summary(0).rate <= published.settings().prob);
            assert_eq!(hits(&published, 0..count, 0), count);
        }
    }
}

#[test]
fn later_exports_keep_all_the_noise_of_earlier_ones() {
    for kind in [BLOOM, WINDOW] {
        let (mut filter, mut noise) = (create(settings(kind, 2000, 1e-4, 2)), Noise::new([1; 16]));
        add(&mut filter, 0..100, 0);
        let first = publish(&filter, 0.1, &mut noise, 0);
        assert_eq!(file_of(&publish(&filter, 0.1, &mut noise, 0)), file_of(&first));
        for (numbers, rate) in [(100..500, 0.1), (500..5000, 0.1), (0..0, 0.01)] {
            add(&mut filter, numbers, 300);
            let later = publish(&filter, rate, &mut noise, 300);
            assert_eq!(common_rate(&first, &later), common_rate(&first, &first), "{kind:?}");
        }
    }
}

#[test]
fn a_table_keeps_its_noise_and_its_rate_while_it_grows() {
    for prob in [0.05, 1e-4] {
        let (mut filter, mut noise) = (create(settings(BLOOM, 100, prob, 2)), Noise::new([1; 16]));
        let mut earlier: Vec<Filter> = Vec::new();
        for count in [150, 2_000, 2_500, 30_000, 400_000] {
            add(&mut filter, 0..count, 0);
            let published = publish(&filter, 0.1, &mut noise, 0);
            assert_eq!(file_of(&publish(&filter, 0.1, &mut noise, 0)), file_of(&published));
            let measured = measured_rate(&published, TRIALS, 0);
            assert!((0.092..0.6).contains(&measured), "{count}: {measured}");
            assert_eq!(hits(&published, 0..count, 0), count);
            for earlier in &earlier {
                assert_eq!(common_rate(earlier, &published), common_rate(earlier, earlier));
            }
            earlier.push(published);
        }
    }
}

#[test]
fn another_secret_or_name_gives_unrelated_noise() {
    let filter = create(settings(BLOOM, 2000, 1e-4, 2));
    let first = publish(&filter, 0.1, &mut Noise::new([1; 16]), 0);
    for (name, secret) in [("visits", 2), ("mail", 1)] {
        let other = reload(&filter).deniable(name, 0.1, &mut Noise::new([secret; 16]), 0).unwrap();
        assert!(common_rate(&first, &other) < 0.015);
    }
}

#[test]
fn an_export_shows_neither_times_nor_counts() {
    let published = |times_ms: [u64; 3], now_ms| {
        let mut window = create(settings(WINDOW, 2000, 1e-4, 2));
        for (day, time_ms) in (0..).zip(times_ms) {
            add(&mut window, day * 50..(day + 1) * 50, time_ms);
        }
        publish(&window, 0.1, &mut Noise::new([1; 16]), now_ms)
    };
    let spread = published([0, 300, 600], 700);
    assert_eq!(file_of(&spread), file_of(&published([9000; 3], 9000)));
    let expired = published([0, 300, 600], 5000);
    assert!(hits(&expired, 0..150, 0) < 35);
    assert!(spread.size().abs_diff(expired.size()) < 15, "{spread:?} {expired:?}");
}

#[test]
fn senseless_rates_and_other_kinds_are_refused() {
    let refusal = |kind, rate| {
        let filter = create(settings(kind, 100, 0.01, 2));
        filter.deniable("", rate, &mut Noise::new([1; 16]), 0).unwrap_err().to_string()
    };
    for rate in [0.0, 1.0, f64::NAN] {
        assert!(refusal(BLOOM, rate).contains("above 0 and below 1"));
    }
    assert!(refusal(BLOOM, 0.999_999).contains("nearly every key"));
    let cuckoo = Kind::Cuckoo { bucket_size: 2, max_iterations: 20 };
    assert!(refusal(cuckoo, 0.1).contains("kind=cuckoo"));
}
