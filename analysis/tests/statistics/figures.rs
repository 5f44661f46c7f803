//! Results that can be worked out another way.

use maybed_analysis::*;

#[track_caller]
fn assert_near(found: f64, expected: f64, relative_error: f64) {
    assert!((found - expected).abs() <= expected.abs() * relative_error, "{found} != {expected}");
}

#[test]
fn twenty_filters_at_one_half() {
    let chance = Chance::new(&[0.5; 20]).unwrap();
    assert_near(chance.at_least(14), 0.058, 0.01);
    assert_near(chance.at_least(16), 0.0059, 0.01);
    let meaning = chance.interpret(&std::array::from_fn::<_, 20, _>(|index| index < 14)).unwrap();
    assert_eq!((meaning.yes_count, meaning.expected_by_chance), (14, 10.0));
    assert_eq!(meaning.p_value, chance.at_least(14));
    assert_near(meaning.holders, 8.0, 1e-6);
}

#[test]
fn mixed_rates_match_an_enumeration_of_every_outcome() {
    let rates = [0.0, 1e-9, 0.01, 0.1, 0.35, 0.5, 0.9, 1.0];
    let chance = Chance::new(&rates).unwrap();
    let probability = |outcome: u32| -> f64 {
        let factor =
            |(i, rate): (usize, &f64)| if outcome >> i & 1 == 1 { *rate } else { 1.0 - rate };
        rates.iter().enumerate().map(factor).product()
    };
    for count in 0..=9 {
        let outcomes = (0..256_u32).filter(|outcome| outcome.count_ones() >= count);
        assert_near(chance.at_least(count as usize), outcomes.map(probability).sum(), 1e-12);
    }
}

#[test]
fn a_nearly_exact_filter_is_believed_among_noisy_ones() {
    let chance = Chance::new(&[1e-9, 0.5, 0.5, 0.5, 0.5]).unwrap();
    assert!(chance.interpret(&[true, true, false, false, false]).unwrap().holders >= 1.0);
    assert_eq!(chance.interpret(&[false, true, true, false, false]).unwrap().holders, 0.0);
}

#[test]
fn audit_agrees_with_the_exact_distribution() {
    for rate in [1e-6, 0.1, 0.5, 0.98] {
        let chance = Chance::new(&[rate; 3000]).unwrap();
        let filter = Filter::new("f", rate, None).unwrap();
        for hits in (0..=3000).step_by(20).filter(|&hits| chance.at_least(hits) > 1e-250) {
            let audit = audit(&filter, 3000, hits as u64, 0.05).unwrap();
            assert_near(audit.p_value, chance.at_least(hits), 1e-8);
        }
    }
}

#[test]
fn a_wholly_held_group_is_deniable_once_all_yes_is_plausible() {
    let filter = Filter::new("f", 0.1, None).unwrap();
    // 0.742 to the tenth is just over 0.05.
    assert_eq!(audit(&filter, 10, 10, 0.05).unwrap().deniable_rate, Some(0.742));
    assert_eq!(audit(&filter, 1000, 1000, 0.05).unwrap().deniable_rate, None);
    assert_eq!(audit(&filter, 10, 1, 0.05).unwrap().deniable_rate, Some(0.1));
}

const CACHE: Costs = Costs { needless_lookup: 1.0, missed_member: 10.0, check: 0.0 };

#[test]
fn a_cache_of_rare_items_does_better_without_its_filter() {
    let advice = advise(1e4 / 1e10, 0.001, CACHE).unwrap();
    assert_near(advice.precision, 0.001, 0.01);
    assert_near(advice.trusting_cost, 0.001, 0.01);
    assert_near(advice.ignoring_cost, 1e-5, 0.01);
    assert_eq!((advice.pays, advice.fallback), (false, Fallback::NeverLookUp));
    let break_even = advice.break_even_prob.unwrap();
    assert!(advise(1e-6, break_even * 0.99, CACHE).unwrap().pays);
    assert!(!advise(1e-6, break_even * 1.01, CACHE).unwrap().pays);
}

#[test]
fn a_filter_cannot_pay_when_nearly_every_key_is_a_member() {
    let advice = advise(0.99, 0.001, Costs { check: 0.1, ..CACHE }).unwrap();
    assert_eq!(advice.fallback, Fallback::AlwaysLookUp);
    assert_eq!((advice.pays, advice.break_even_prob), (false, None));
}

#[test]
fn hit_counts_give_the_prior_and_the_precision() {
    // 10,000 members, and 1% of the other 990,000.
    let counts = HitCounts { checks: 1_000_000, hits: 19_900, rate: 0.01 };
    let prior = counts.prior().unwrap();
    assert_near(prior.estimate, 0.01, 1e-9);
    assert_near(prior.high - prior.low, 0.000_553, 0.01);
    assert_near(counts.precision().unwrap(), 10_000.0 / 19_900.0, 1e-9);
    assert_eq!(HitCounts { hits: 9_000, ..counts }.precision(), Some(0.0));
    assert_eq!(HitCounts { checks: 4_000, hits: 50, ..counts }.precision(), None);
    assert_eq!(HitCounts { checks: 50, hits: 50, ..counts }.precision(), None);
}

#[test]
fn a_few_keys_in_nearly_exact_filters_fall_into_their_circles() {
    let mut answers = Answers::new(21);
    for index in 0..6 {
        let yes = (0..21).map(|key| key < 20 && key % 2 == index % 2);
        answers.push(Filter::new(index.to_string(), 1e-4, None).unwrap(), yes).unwrap();
    }
    for count in [None, Some(2)] {
        let mut result = cluster(&answers, count).unwrap();
        result.clusters.sort_by_key(|cluster| cluster.keys[0]);
        let keys: Vec<_> = result.clusters.into_iter().map(|cluster| cluster.keys).collect();
        assert_eq!(keys, [0, 1].map(|first| (first..20).step_by(2).collect::<Vec<_>>()));
        assert_eq!(result.ungrouped, [20]);
    }
}
