//! Filters that have outgrown their capacity, and so have a table.

use fastrand::Rng;
use maybed_filter::{Budget, Change, Filter, Kind, MIN_PROB, Refusal, Union};

use crate::every_kind::Structure;
use crate::support::*;

const TRIALS: u64 = 400_000;

fn grown(capacity: u64, prob: f64, numbers: std::ops::Range<u64>) -> Filter {
    let mut filter = create(settings(BLOOM, capacity, prob, 2));
    add(&mut filter, numbers, 0);
    filter
}

fn assert_within_prob(filter: &Filter) {
    let (rate, measured) = (filter.summary(0).rate, measured_rate(filter, TRIALS, 0));
    assert!(rate <= filter.settings().prob, "{rate} in {filter:?}");
    assert!(measured <= with_sampling_error(rate, TRIALS), "{measured} and {rate} in {filter:?}");
}

/// Which of some keys that were never added get Yes.
fn false_positives(filter: &Filter) -> Vec<[u8; 8]> {
    let absent = keys(1 << 50..(1 << 50) + 100_000);
    let answers = check(filter, &absent, 0);
    absent.into_iter().zip(answers).filter(|&(_, yes)| yes).map(|(key, _)| key).collect()
}

fn has_all(filter: &Filter, keys: &[[u8; 8]]) -> bool {
    !check(filter, keys, 0).contains(&false)
}

#[test]
fn a_yes_stays_a_yes_and_prob_holds_for_every_prob() {
    for prob in [0.999, 0.5, 0.1, 0.01, 1e-4, 1e-6, 1e-9, MIN_PROB] {
        let budget = Budget::unlimited();
        let mut filter = Filter::new(&settings(BLOOM, 1, prob, 2), &budget).unwrap();
        let mut said_yes = Vec::new();
        for count in (0..=9).map(|power| 1 << (2 * power)) {
            add(&mut filter, count / 4..count, 0);
            assert_eq!(hits(&filter, 0..count, 0), count, "{prob}");
            assert!(has_all(&filter, &said_yes), "{prob}");
            said_yes = false_positives(&filter);
            assert_eq!(filter.summary(0).bytes, budget.used());
        }
        assert_within_prob(&filter);
        assert_eq!(reload(&filter).fingerprint(), filter.fingerprint());
    }
}

#[test]
fn a_grown_filter_stays_small_at_every_size() {
    for (prob, most_mean, most) in [(1e-4, 28.0, 31.0), (0.01, 21.0, 23.0)] {
        let (mut filter, mut size, mut samples) = (grown(10_000, prob, 0..20_000), 20_000, vec![]);
        while size < 1_000_000 {
            add(&mut filter, size..size + size / 50, 0);
            size += size / 50;
            samples.push(8.0 * filter.summary(0).bytes as f64 / size as f64);
        }
        let mean = samples.iter().sum::<f64>() / samples.len() as f64;
        assert!(mean <= most_mean && samples.iter().all(|&bits| bits <= most), "{samples:.1?}");
        assert_eq!(filter.summary(0).layers, 2);
    }
}

#[test]
fn any_batching_and_any_refusals_of_memory_give_the_same_file() {
    for (seed, prob) in (0..).zip([0.3, 1e-4, 1e-9]) {
        let (mut rng, budget) = (Rng::with_seed(seed), Budget::new(1 << 30));
        let mut whole = create(settings(BLOOM, 10, prob, 2));
        let mut all = [keys(0..20_000), keys(0..2_000), crowded_keys(&whole, 6, 3_000)].concat();
        rng.shuffle(&mut all);
        let expected = change(&mut whole, Change::Add, &all, 0).answers;

        let mut filter = Filter::new(whole.settings(), &budget).unwrap();
        let (mut follower, mut answers, mut refusals) = (reload(&filter), Vec::new(), 0);
        while answers.len() < all.len() {
            let rest = &all[answers.len()..];
            let batch = &rest[..rest.len().min(rng.choice([1, 2, 50, 300]).unwrap())];
            let _free_memory = rng.bool().then(|| budget.reserve(budget.limit() - budget.used()));
            let changed = change(&mut filter, Change::Add, batch, 0);
            refusals += u32::from(matches!(changed.result, Err(Refusal::NoMemory(_))));
            answers.extend(changed.answers);
            follower.replay(Change::Add, &changed.effects, 0).unwrap();
            assert_eq!(follower.fingerprint(), filter.fingerprint());
        }
        assert!(answers == expected && refusals > 10, "seed {seed}, {refusals} refusals");
        assert!(file_of(&filter) == file_of(&whole) && file_of(&follower) == file_of(&whole));
    }
}

/// Only a table of over 1.5 million keys takes several steps for a sweep.
#[test]
fn snapshots_and_replays_work_in_the_middle_of_a_stretch_and_of_a_split() {
    const BATCH: u64 = 10_000;
    let mut size = 2_680_000;
    let mut filter = grown(10_000, 0.01, 0..size);
    let (mut follower, said_yes, mut steps) = (reload(&filter), false_positives(&filter), 0);
    while size < 3_250_000 {
        let (before, mut snapshot) = (file_of(&filter), Vec::new());
        filter.freeze(b"note");
        filter.read_frozen(&mut snapshot);
        let changed = change(&mut filter, Change::Add, &keys(size..size + BATCH), 0);
        size += BATCH;
        while filter.read_frozen(&mut snapshot) {}
        assert!(snapshot == before, "at {size}");
        follower.replay(Change::Add, &changed.effects, 0).unwrap();
        if !changed.effects.layers.is_empty() {
            assert_eq!(changed.effects.layers.len(), 1, "the steps are spread over the adds");
            steps += 1;
            follower = reload(&follower);
            assert!(file_of(&follower) == file_of(&filter), "at {size}");
            assert!(hits(&follower, 0..size, 0) == size && has_all(&follower, &said_yes));
            assert!(file_of(&filter).len().abs_diff(filter.summary(0).bytes as usize) < 1_000);
        }
    }
    assert_eq!(steps, 4);
    assert_within_prob(&filter);
}

#[test]
fn chosen_keys_cost_a_bounded_amount_each_and_are_never_refused() {
    for zero_bits in [1, 3, 8] {
        let mut filter = create(settings(BLOOM, 100, 1e-3, 2));
        let chosen = crowded_keys(&filter, zero_bits, 60_000);
        for batch in chosen.chunks(5_000) {
            change(&mut filter, Change::Add, batch, 0).result.unwrap();
            assert!(filter.summary(0).bytes < 53 * filter.size(), "{:?}", filter.summary(0));
        }
        add(&mut filter, 0..60_000, 0);
        let filter = reload(&filter);
        assert!(has_all(&filter, &chosen) && hits(&filter, 0..60_000, 0) == 60_000);
        assert_within_prob(&filter);
    }
}

#[test]
fn filters_of_format_1_and_adopted_ones_keep_their_layers_and_gain_one_table() {
    let stored = include_bytes!("../files/lines.v1");
    let adopted = Structure::Adopted.create(20, 0.01, 2, &Budget::unlimited());
    for mut filter in [load(stored, &Budget::unlimited()).unwrap(), adopted] {
        let (before, said_yes) = (filter.layers(), false_positives(&filter));
        add(&mut filter, 0..100_000, 0);
        let (filter, after) = (reload(&filter), filter.layers());
        assert_eq!(after.len(), before.len() + 1);
        assert!(before.iter().zip(&after).all(|(a, b)| (a.bits, a.size) == (b.bits, b.size)));
        assert!(after.iter().map(|layer| layer.share).sum::<f64>() <= filter.settings().prob);
        assert!(hits(&filter, 0..100_000, 0) == 100_000 && has_all(&filter, &said_yes));
        assert!(filter.summary(0).capacity >= filter.size());
        let gained = (false_positives(&filter).len() - said_yes.len()) as f64 / 100_000.0;
        assert!(gained <= with_sampling_error(after[before.len()].share, 100_000));
    }
}

#[test]
fn a_union_of_grown_filters_has_one_table_and_goes_on_growing() {
    let sources = [(100, 0..50_000), (1_000, 40_000..200_000), (7, 200_000..200_100)];
    let sources = sources.map(|(capacity, numbers)| grown(capacity, 1e-3, numbers));
    let said_yes = sources.iter().flat_map(false_positives).collect::<Vec<_>>();
    for capacity in [10, 100_000] {
        let mut union = Union::new(create(settings(BLOOM, capacity, 3e-3, 2))).unwrap();
        sources.iter().for_each(|source| union.add(reload(source)).unwrap());
        let mut merged = reload(&union.finish(None).unwrap());
        assert!(merged.size().abs_diff(200_100) < 2_000 && merged.summary(0).layers == 5);

        // The first filter's empty layer is used before the table grows.
        let bytes = merged.summary(0).bytes;
        add(&mut merged, 200_100..200_100 + capacity / 2, 0);
        assert_eq!(merged.summary(0).bytes, bytes);
        add(&mut merged, 200_100..700_000, 0);
        assert!(hits(&merged, 0..700_000, 0) == 700_000 && has_all(&merged, &said_yes));
        assert_within_prob(&reload(&merged));
    }
}

#[test]
fn shrinking_shortens_a_table_which_then_goes_on_growing() {
    let filter = grown(100, 1e-6, 0..100_000);
    let bytes = filter.summary(0).bytes;
    let mut shrunk = reload(&filter.shrink(Some(0.01)).unwrap());
    assert!(shrunk.summary(0).bytes < bytes / 2 && shrunk.size() == 100_000);
    assert_within_prob(&shrunk);
    let said_yes = false_positives(&shrunk);
    add(&mut shrunk, 100_000..600_000, 0);
    assert!(hits(&shrunk, 0..600_000, 0) == 600_000 && has_all(&shrunk, &said_yes));
    assert_within_prob(&reload(&shrunk));
}

#[cfg(feature = "formats")]
#[test]
fn json_holds_a_table_even_in_the_middle_of_a_sweep() {
    for size in [5_000, 1_700_000] {
        let (mut filter, mut document) = (grown(100, 0.01, 0..size), Vec::new());
        let mut batches = (size..).step_by(100).map(|first| keys(first..first + 100));
        batches.find(|batch| !change(&mut filter, Change::Add, batch, 0).effects.layers.is_empty());
        filter.write_json(&mut document).unwrap();
        let text = String::from_utf8(document).unwrap();
        assert_eq!(text.contains("\"sweep\":null"), size == 5_000);
        let read = |text: &str| Filter::read_any(text.as_bytes(), &Budget::unlimited());
        assert!(file_of(&read(&text).unwrap()) == file_of(&filter));
        assert!(read(&text.replace("\"stashed\":", "\"stashed\":1")).is_err());
    }
}

#[test]
fn a_window_provides_for_a_steady_excess_but_not_for_one_burst() {
    let mut window = create(settings(Kind::Window { span_ms: 4 }, 1_000, 1e-4, 2));
    let mut first = 0;
    let mut turn = |now_ms: u64, count: u64| {
        let before = window.summary(now_ms).bytes;
        let changed = change(&mut window, Change::Add, &keys(first..first + count), now_ms);
        first += count;
        (changed.effects.layers.len(), window.summary(now_ms).bytes - before)
    };
    turn(0, 100);
    assert!(turn(1, 50_000).0 > 10);
    let (steps, bytes) = turn(2, 100);
    assert!(steps == 1 && bytes < 2_000, "{steps} steps, {bytes} bytes");
    turn(3, 50_000);
    turn(4, 50_000);
    assert_eq!(turn(5, 50_000).0, 2, "one generation is freed and one is made");
}
