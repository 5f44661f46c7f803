//! The schemes themselves, in layers of a chosen size.

use std::ops::Range;

use super::counter::{Counter, INCREMENTS};
use super::layer::{Layer, LayerMetadata};
use crate::{Budget, Digest, Hasher, Scheme};

const SCHEMES: [Scheme; 3] = [Scheme::Plain, Scheme::Bh, Scheme::Variable];

fn digests(numbers: Range<u64>) -> impl Iterator<Item = Digest> {
    numbers.map(|number| Hasher::Xxh3 { seed: 0, secret: false }.digest(&number.to_le_bytes()))
}

fn layer_of(scheme: Scheme, bits: u64, hashes: u8, keys: Range<u64>) -> Layer {
    let counters = bits / u64::from(Counter::of(scheme).bits);
    let metadata = LayerMetadata { scheme, counters, hashes, capacity: 1, share: 1.0, size: 0 };
    let mut layer = Layer::new(metadata, &Budget::unlimited()).expect("a small layer");
    digests(keys).for_each(|digest| layer.add(digest));
    layer
}

#[test]
fn the_schemes_reach_their_known_rates() {
    const KEYS: u64 = 30_000;
    for (bits_a_key, rates) in [(30, [0.027, 0.010, 0.0084]), (50, [0.0025, 0.0006, 0.00034])] {
        for (scheme, known) in SCHEMES.into_iter().zip(rates) {
            let layers = (3..=10).map(|k| layer_of(scheme, bits_a_key * KEYS, k, 0..KEYS));
            let best = layers.min_by(|a, b| a.rate().total_cmp(&b.rate())).expect("eight layers");
            let trials = (3_000.0 / known) as u64;
            let hits = digests(KEYS..KEYS + trials).filter(|&digest| best.contains(digest)).count();
            let measured = hits as f64 / trials as f64;
            let (rate, hashes) = (best.rate(), best.metadata.hashes);
            let case = format!("{scheme:?}, {bits_a_key} bits, k={hashes}: {measured}, {rate}");
            println!("{case}");
            // At 50 bits, bh with the best number of hashes beats its known rate by a quarter.
            let least = if (scheme, bits_a_key) == (Scheme::Bh, 50) { 0.7 } else { 0.88 };
            assert!((least..1.12).contains(&(measured / known)), "{case}");
            assert!((0.9..1.1).contains(&(measured / rate)), "{case}");
        }
    }
}

#[test]
fn variable_rules_out_a_rest_below_four_unless_it_is_zero() {
    for (value, (increment_index, increment)) in (0..127)
        .flat_map(|value| (4..8).enumerate().map(move |increment_index| (value, increment_index)))
    {
        let passes = Counter::of(Scheme::Variable).passes(value, increment_index);
        assert_eq!(passes, value == increment || value >= increment + 4, "{value} {increment}");
    }
}

#[test]
fn bh_names_the_increments_of_up_to_three_keys() {
    let counter = Counter::of(Scheme::Bh);
    for number in 0..64 {
        let added = [number % 4, number / 4 % 4, number / 16];
        let value =
            added.iter().fold(0, |value, &increment_index| counter.with(value, increment_index));
        for increment_index in 0..INCREMENTS {
            assert_eq!(
                counter.passes(value, increment_index),
                added.contains(&increment_index),
                "{added:?}"
            );
        }
    }
}

#[test]
fn a_saturated_counter_stays_saturated() {
    for counter in SCHEMES.map(Counter::of) {
        let full = (0..40).fold(0, |value, _| counter.with(value, 0));
        assert_eq!(full, (1 << counter.bits) - 1);
        for increment_index in 0..INCREMENTS {
            assert!(counter.passes(full, increment_index));
            assert_eq!(
                [counter.with(full, increment_index), counter.without(full, increment_index)],
                [full; 2]
            );
        }
    }
}

#[test]
fn equal_layers_merge_by_adding_counters() {
    for (scheme, keys) in SCHEMES.into_iter().flat_map(|scheme| [(scheme, 100), (scheme, 2_000)]) {
        let [first, second, both] =
            [0..keys, keys..2 * keys, 0..2 * keys].map(|keys| layer_of(scheme, 4_200, 4, keys));
        for index in 0..both.metadata.counters {
            let sum = Counter::of(scheme).sum(first.get(index), second.get(index));
            assert_eq!(sum, both.get(index), "{scheme:?}");
        }
    }
}
