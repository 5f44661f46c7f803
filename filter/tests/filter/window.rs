//! Windows beside an exact model: each key's latest add.

use std::collections::HashMap;

use maybed_filter::{Budget, Change, Filter, Kind, Refusal};

use crate::support::*;

fn window(span_ms: u64, capacity: u64, prob: f64, growth: u16) -> Filter {
    create(settings(Kind::Window { span_ms }, capacity, prob, growth))
}

#[test]
fn a_key_is_kept_for_the_span_and_gone_a_quarter_later() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let span_ms = rng.choice([1, 2, 3, 7, 10, 1_000, 3_600_001]).unwrap();
        let mut filter = window(span_ms, rng.u64(1..100), 1e-12, 2);
        let mut latest_add = HashMap::new();
        let mut now_ms = rng.u64(..1 << 41);
        for _ in 0..300 {
            let longest_step = if rng.u8(..30) == 0 { 2 * span_ms } else { span_ms / 8 + 1 };
            now_ms += rng.u64(..=longest_step);
            let action = rng.choice([Change::Add, Change::Add, Change::AddNew]).unwrap();
            let batch: Vec<_> = (0..rng.u8(..8)).map(|_| [rng.u8(..)]).collect();
            for key in batch {
                let was_present = check(&filter, &[key], now_ms)[0];
                assert_eq!(change(&mut filter, action, &[key], now_ms).answers, [!was_present]);
                if action == Change::Add || !was_present {
                    latest_add.insert(key, now_ms);
                }
            }
            match rng.u8(..20) {
                0 => filter = reload(&filter),
                1 => filter.release_expired(now_ms),
                _ => {}
            }
            let mut present = 0;
            for (key, added_ms) in &latest_add {
                let (age_ms, found) = (now_ms - added_ms, filter.count(key, now_ms));
                assert!(found == 1 || age_ms > span_ms, "seed {seed}: lost at {age_ms} ms");
                assert!(found == 0 || 4 * age_ms < 5 * span_ms, "seed {seed}: kept {age_ms} ms");
                present += found;
            }
            assert_eq!(filter.summary(now_ms).size, present, "seed {seed}");
        }
    }
}

#[test]
fn a_clock_that_goes_back_forgets_nothing_early_here_or_in_a_replay() {
    const SPAN_MS: u64 = 1_000;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut filter = window(SPAN_MS, 50, 0.01, 2);
        let mut copy = reload(&filter);
        let mut kept_until = HashMap::new();
        let mut now_ms = 1_000_000;
        for _ in 0..300 {
            now_ms += rng.u64(..200);
            if rng.u8(..20) == 0 {
                now_ms -= rng.u64(..3 * SPAN_MS);
            }
            // A key whose time has once run out is owed nothing more.
            kept_until.retain(|_, until_ms| *until_ms >= now_ms);
            filter.release_expired(now_ms);
            let key = [rng.u8(..)];
            let action = rng.choice([Change::Add, Change::AddNew]).unwrap();
            let changed = change(&mut filter, action, &[key], now_ms);
            copy.replay_format1(action, &changed.effects.digests, now_ms).unwrap();
            if action == Change::Add || changed.answers[0] {
                kept_until.insert(key, now_ms + SPAN_MS);
            }
            let owed: Vec<_> = kept_until.keys().collect();
            for each in [&filter, &reload(&copy)] {
                assert!(!check(each, &owed, now_ms).contains(&false), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_steady_stream_keeps_prob_in_flat_memory() {
    for multiple in [1, 10, 100] {
        let budget = Budget::unlimited();
        let settings = settings(Kind::Window { span_ms: 100 }, 2_000, 0.01, 2);
        let mut filter = Filter::new(&settings, &budget).unwrap();
        let (keys_a_ms, mut peak_bytes) = (20 * multiple, 0);
        for now_ms in 0..400 {
            add(&mut filter, now_ms * keys_a_ms..(now_ms + 1) * keys_a_ms, now_ms);
            if now_ms < 125 {
                peak_bytes = budget.used();
            }
            assert!(budget.used() <= peak_bytes, "{multiple} times capacity, at {now_ms} ms");
            assert!(filter.summary(now_ms).rate <= 0.01);
        }
        let (summary, measured) = (filter.summary(399), measured_rate(&filter, 500_000, 399));
        assert!((0.8..1.2).contains(&(measured / summary.rate)), "{measured}, {summary:?}");
        assert_eq!(summary.layers, 5, "each generation starts large enough");
        assert_eq!(hits(&filter, 299 * keys_a_ms..400 * keys_a_ms, 399), 101 * keys_a_ms);

        filter.release_expired(399 + 125);
        assert_eq!((budget.used(), filter.size()), (0, 0));
        assert_eq!(reload(&filter).summary(600).capacity, 2_000);
    }
}

#[test]
fn capacity_is_the_configured_one_until_a_generation_grows() {
    let mut filter = window(100, 2_000, 0.01, 2);
    for now_ms in 0..300 {
        add(&mut filter, now_ms * 20..now_ms * 20 + 20, now_ms);
        assert_eq!(filter.summary(now_ms).capacity, 2_000);
    }
    add(&mut filter, 10_000..30_000, 300);
    let summary = filter.summary(300);
    assert!(summary.capacity >= summary.size && summary.size > 20_000);
}

#[test]
fn a_fixed_window_takes_its_capacity_at_once_and_then_refuses() {
    for capacity in [1, 3, 1_000] {
        let mut filter = window(1_000, capacity, 1e-9, 0);
        let changed = change(&mut filter, Change::Add, &keys(0..capacity + 1), 0);
        assert_eq!((changed.result, changed.answers.len() as u64), (Err(Refusal::Full), capacity));

        // Repeats take no room, and while they go on no room comes free.
        for now_ms in (100..3_000).step_by(100) {
            let changed = change(&mut filter, Change::Add, &keys(0..capacity + 1), now_ms);
            assert_eq!(changed.result, Err(Refusal::Full));
            assert_eq!(changed.answers, vec![false; capacity as usize]);
        }
        add(&mut filter, capacity..2 * capacity, 3_900);
    }
}

#[test]
fn a_fixed_window_never_refuses_a_stream_at_its_capacity() {
    let mut filter = window(100, 1_000, 1e-9, 0);
    for now_ms in 0..1_000 {
        add(&mut filter, now_ms * 10..now_ms * 10 + 10, now_ms);
    }
    assert_eq!(hits(&filter, 8_990..10_000, 999), 1_010);
}

#[test]
fn a_batch_of_adds_does_what_its_keys_do_one_by_one() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (capacity, prob) = (rng.u64(1..2000), rng.choice([0.2, 1e-4]).unwrap());
        let (mut whole, mut now_ms) = (window(1000, capacity, prob, 2), 0);
        let mut singly = reload(&whole);
        for _ in 0..40 {
            now_ms += rng.u64(..120);
            let keys = Vec::from_iter((0..rng.usize(..300)).map(|_| rng.u64(..3000).to_le_bytes()));
            let add = |key| change(&mut singly, Change::Add, &[key], now_ms).answers;
            let expected = Vec::from_iter(keys.iter().copied().flat_map(add));
            assert_eq!(change(&mut whole, Change::Add, &keys, now_ms).answers, expected, "{seed}");
            assert!(file_of(&whole) == file_of(&singly), "seed {seed}");
        }
    }
}
