//! Unions, folding and comparison.

use std::ops::Range;

use maybed_filter::{
    AlgebraError, Budget, Change, Filter, Hasher, Kind, Layout, MAX_STACKED_LAYERS, Scheme,
    Settings, Summary, Union,
};

use crate::support::*;

const SCHEMES: [Scheme; 3] = [Scheme::Variable, Scheme::Plain, Scheme::Bh];

fn kinds() -> Vec<Kind> {
    LAYOUTS.map(bloom).into_iter().chain(SCHEMES.map(|scheme| Kind::Counting { scheme })).collect()
}

fn filled(settings: Settings, numbers: Range<u64>) -> Filter {
    let mut filter = create(settings);
    add(&mut filter, numbers, 0);
    filter
}

fn merge(filters: &[Filter], prob: Option<f64>) -> Result<Filter, AlgebraError> {
    let mut union = Union::new(reload(&filters[0]))?;
    filters[1..].iter().try_for_each(|filter| union.add(reload(filter)))?;
    union.finish(prob)
}

fn cause<T: std::fmt::Debug>(result: Result<T, AlgebraError>) -> String {
    result.unwrap_err().to_string()
}

/// The number that a refusal gives after `words`.
fn advised(cause: &str, words: &str) -> f64 {
    let rest = cause.split_once(words).unwrap_or_else(|| panic!("{cause}")).1;
    rest.split([' ', ',']).next().unwrap().parse().unwrap()
}

fn assert_within_prob(filter: &Filter, context: &str) {
    const TRIALS: u64 = 20_000;
    let prob = filter.settings().prob;
    assert!(filter.summary(0).rate <= prob, "{context}");
    assert!(measured_rate(filter, TRIALS, 0) <= with_sampling_error(prob, TRIALS), "{context}");
}

#[test]
fn shards_within_one_capacity_become_one_layer() {
    for kind in kinds() {
        for (shard_count, growth) in [(2, 0), (8, 2), (100, 2)] {
            let settings = settings(kind, 20_000, 1e-3, growth);
            let step = 20_000 / shard_count;
            let shards: Vec<_> =
                (0..shard_count).map(|n| filled(settings, n * step..(n + 1) * step)).collect();
            let merged = merge(&shards, None).unwrap();
            let summary = merged.summary(0);
            assert_eq!((summary.layers, hits(&merged, 0..20_000, 0)), (1, 20_000), "{kind:?}");
            assert!(summary.size.abs_diff(20_000) < 300, "{kind:?} {summary:?}");
        }
    }
}

#[test]
fn many_shards_need_the_memory_of_a_few() {
    let settings = settings(BLOOM, 100_000, 1e-4, 2).checked().unwrap();
    let budget = Budget::new(4 * create(settings).summary(0).bytes);
    let mut union = Union::new(Filter::new(&settings, &budget).unwrap()).unwrap();
    for shard in 0..100 {
        let mut filter = Filter::new(&settings, &budget).unwrap();
        add(&mut filter, shard * 1000..(shard + 1) * 1000, 0);
        union.add(filter).unwrap();
    }
    assert_eq!(union.finish(None).unwrap().summary(0).layers, 1);
}

#[test]
fn any_union_keeps_its_keys_and_its_prob_as_it_goes_on() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (kind, prob) = (rng.choice(kinds()).unwrap(), rng.choice([0.1, 1e-2, 1e-4]).unwrap());
        let context = format!("seed {seed}");
        let (mut filters, mut ranges) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..6) {
            let (capacity, growth) = (rng.choice([1, 40, 1000]).unwrap(), rng.u16(0..3));
            let count = rng.u64(0..=if growth == 0 { capacity } else { 1500 });
            let first = rng.u64(0..4000);
            filters.push(filled(settings(kind, capacity, prob, growth), first..first + count));
            ranges.push(first..first + count);
        }
        let merged = merge(&filters, None)
            .or_else(|error| merge(&filters, Some(advised(&error.to_string(), "with prob="))));
        let mut merged = reload(&merged.unwrap());
        assert_within_prob(&merged, &context);

        let more = change(&mut merged, Change::Add, &keys(10_000..20_000), 0);
        assert!(more.result.is_ok() || merged.settings().growth == 0, "{context}");
        ranges.push(10_000..10_000 + more.answers.len() as u64);
        if matches!(kind, Kind::Counting { .. }) {
            let gone = ranges.swap_remove(rng.usize(..ranges.len()));
            change(&mut merged, Change::Remove, &keys(gone), 0).result.unwrap();
        }
        let merged = reload(&merged);
        assert_within_prob(&merged, &context);
        for range in ranges {
            assert_eq!(hits(&merged, range.clone(), 0), range.end - range.start, "{context}");
        }
    }
}

#[test]
fn counters_that_saturate_in_a_union_keep_their_keys() {
    for scheme in SCHEMES {
        let mut filter = create(settings(Kind::Counting { scheme }, 100, 0.01, 2));
        change(&mut filter, Change::Add, &[b"often"; 12], 0).result.unwrap();
        let mut merged = merge(&[reload(&filter), reload(&filter), filter], None).unwrap();
        change(&mut merged, Change::Remove, &[b"often"; 35], 0).result.unwrap();
        assert_eq!(check(&merged, &[b"often"], 0), [true], "{scheme:?}");
    }
}

#[test]
fn merging_the_same_filter_again_changes_nothing() {
    let grown = filled(settings(BLOOM, 100, 1e-3, 2), 0..5000);
    let mut merged = reload(&grown);
    for _ in 0..100 {
        merged = merge(&[merged, reload(&grown)], None).unwrap();
    }
    let [merged, grown] = [merged, grown].map(|filter| filter.summary(0));
    assert!(merged.bytes <= grown.bytes);
    assert_eq!(Summary { bytes: grown.bytes, fill: grown.fill, ..merged }, grown);
}

#[test]
fn half_full_filters_are_stacked_where_combining_would_pass_prob() {
    let settings = settings(BLOOM, 10_000, 1e-4, 2);
    let ranges = [0..5000, 5000..10_000, 10_000..20_000, 20_000..25_000];
    let merged = merge(&ranges.map(|range| filled(settings, range)), None).unwrap();
    assert_eq!(hits(&merged, 0..25_000, 0), 25_000);
    assert_within_prob(&merged, "");
}

#[test]
fn a_union_past_prob_names_a_prob_and_a_capacity_that_are_enough() {
    for kind in kinds() {
        let shards = |capacity| {
            [0..5000, 5000..10_000, 10_000..15_000]
                .map(|range| filled(settings(kind, capacity, 1e-3, 2), range))
        };
        let cause = cause(merge(&shards(5000), None));
        assert!(merge(&shards(5000), Some(advised(&cause, "with prob="))).is_ok(), "{cause}");
        assert!(merge(&shards(advised(&cause, "capacity=") as u64), None).is_ok(), "{cause}");
    }
}

#[test]
fn refusals_name_the_setting_that_differs_and_no_secret() {
    let base = settings(BLOOM, 100, 0.01, 2);
    let hashed = |hasher| Settings { hasher, ..base };
    let counting = |scheme| Settings { kind: Kind::Counting { scheme }, ..base };
    let secret = |seed| hashed(Hasher::Xxh3 { seed, secret: true });
    for (a, b, expected) in [
        (base, counting(Scheme::Bh), "kind (bloom and counting)"),
        (base, Settings { kind: bloom(Layout::Standard), ..base }, "layout (lines and standard)"),
        (counting(Scheme::Plain), counting(Scheme::Bh), "scheme (plain and bh)"),
        (base, hashed(Hasher::SipHash { key: [7; 16] }), "hash (xxh3 and siphash)"),
        (base, seeded(base, 5), "seed (0 and 5)"),
        (secret(4242), secret(4243), "seed (a secret one and a secret one)"),
    ] {
        let filters = [a, b].map(create);
        assert!(cause(merge(&filters, None)).contains(expected), "{expected}");
        assert!(cause(filters[0].compare(&filters[1])).contains(expected), "{expected}");
    }
    let window = create(Settings { kind: Kind::Window { span_ms: 1000 }, ..base });
    assert!(cause(merge(&[reload(&window)], None)).contains("kind=window"));
    assert!(cause(window.shrink(None)).contains("kind=window"));
    for prob in [0.0, 1.0, f64::NAN] {
        assert!(cause(merge(&[create(base)], Some(prob))).starts_with("prob must be"));
    }
}

#[test]
fn stacking_has_a_limit() {
    let sized = |n| filled(settings(bloom(Layout::Standard), 100 * n, 1e-3, 2), n..n + 1);
    let filters: Vec<_> = (1..=MAX_STACKED_LAYERS as u64 + 1).map(sized).collect();
    assert!(merge(&filters[1..], None).is_ok());
    assert!(cause(merge(&filters, None)).contains("more than 64 layers"));
}

#[test]
fn shrinking_halves_a_filter_until_its_rate_would_pass_prob() {
    for layout in LAYOUTS {
        for (kind, growth) in [(bloom(layout), 2), (shaped(layout, 6 << 16, 6), 0)] {
            let whole = filled(settings(kind, 32_000, 1e-3, growth), 0..7000);
            let quarter_bytes = (whole.summary(0).bytes / 4).next_multiple_of(64);
            let filter = reload(&whole.shrink(None).unwrap());
            assert_eq!(filter.summary(0).bytes, quarter_bytes, "{kind:?}");
            let prob = advised(&cause(reload(&filter).shrink(None)), "with prob=");
            for mut filter in [reload(&filter).shrink(Some(prob)).unwrap(), filter] {
                let more = change(&mut filter, Change::Add, &keys(7000..50_000), 0);
                assert_eq!(more.result.is_ok(), growth != 0);
                let count = 7000 + more.answers.len() as u64;
                assert_eq!(hits(&reload(&filter), 0..count, 0), count, "{kind:?}");
                assert_within_prob(&filter, &format!("{kind:?}"));
            }
        }
    }
}

#[test]
fn a_grown_filter_folds_its_sparse_layer() {
    let grown = filled(settings(bloom(LAYOUTS[1]), 10_000, 1e-3, 4), 0..11_000);
    let bytes = grown.summary(0).bytes;
    let shrunk = reload(&grown.shrink(None).unwrap());
    assert!(shrunk.summary(0).bytes < bytes / 3);
    assert_eq!(hits(&shrunk, 0..11_000, 0), 11_000);
    assert_within_prob(&shrunk, "");
}

#[test]
fn a_filter_of_any_length_is_folded_rightly_or_refused() {
    let mut folds = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let layout = rng.choice(LAYOUTS).unwrap();
        let settings = match rng.bool() {
            true => settings(shaped(layout, rng.u64(2000..9000), rng.u32(1..9)), 60, 0.1, 0),
            false => settings(bloom(layout), rng.u64(1..500), 1e-4, 2),
        };
        let mut filter = filled(settings, 0..60);
        while let Ok(folded) = filter.shrink(Some(0.9)) {
            filter = reload(&folded);
            assert_eq!(hits(&filter, 0..60, 0), 60, "seed {seed}");
            reload(&Filter::new(filter.settings(), &Budget::unlimited()).unwrap());
            folds += 1;
        }
    }
    assert!(folds > 150, "{folds}");
}

#[test]
fn comparison_is_within_two_percent_of_the_union() {
    for layout in LAYOUTS {
        for (prob, shared) in [(1e-4, 0), (1e-4, 50_000), (0.1, 20_000), (1e-2, 100_000)] {
            let settings = settings(bloom(layout), 100_000, prob, 2);
            let b = filled(settings, 100_000 - shared..200_000 - shared);
            let found = filled(settings, 0..100_000).compare(&b).unwrap();
            let (shared, union) = (shared as f64, 200_000.0 - shared as f64);
            let errors = [
                found.size_a - 1e5,
                found.size_b - 1e5,
                found.union - union,
                found.intersection - shared,
                found.jaccard * union - shared,
            ];
            assert!(errors.iter().all(|error| error.abs() < 0.02 * union), "{layout:?} {found:?}");
        }
    }
}

#[test]
fn comparison_needs_single_layers_that_match() {
    let empty = create(settings(BLOOM, 100, 0.01, 2));
    assert_eq!(empty.compare(&empty).unwrap().jaccard, 1.0);
    let grown = filled(*empty.settings(), 0..200);
    assert!(cause(empty.compare(&grown)).contains("these have 1 and 2"));
    assert!(cause(empty.compare(&create(settings(BLOOM, 999, 0.01, 2)))).contains("in size"));
}
