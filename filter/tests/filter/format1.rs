//! The shapes that a log of format 1 implies. Such logs must open for ever, so these values never
//! change. If a change of sizing fails a test here, give `src/filter/format1.rs` the old formulas.

use maybed_filter::{Budget, Change, Filter, Kind, MAX_CAPACITY, MIN_PROB, ReplayError, Settings};

use crate::every_kind::*;
use crate::support::*;

const PROBS: [f64; 9] = [0.999, 0.5, 0.1, 0.01, 1e-3, 1e-4, 1e-6, 1e-9, MIN_PROB];

/// The files were first made by release 0.1.0, from the same records.
#[test]
fn replays_give_the_released_files() {
    let checksums = STRUCTURES.map(|structure| {
        let mut checksum = xxhash_rust::xxh3::Xxh3::new();
        for capacity in [1, 7, 100, 1_500] {
            for (prob, growth) in PROBS.into_iter().flat_map(|p| [0, 1, 2, 3, 40].map(|g| (p, g))) {
                let mut filter = structure.create(capacity, prob, growth, &Budget::unlimited());
                let hasher = filter.settings().hasher;
                let changes = [Change::Add, Change::AddNew, Change::Add, Change::Remove];
                for (step, change) in (0..16).zip(changes.into_iter().cycle()) {
                    // The batches overlap, and the clock goes back twice.
                    let batch = keys(step * 200..step * 200 + 300);
                    let digests: Vec<_> = batch.iter().map(|key| hasher.digest(key)).collect();
                    let now_ms = 5_000 + step * 260 - step / 6 * 700;
                    filter.replay_format1(change, &digests, now_ms).unwrap();
                }
                checksum.update(&file_of(&filter));
            }
        }
        checksum.digest() as u32
    });
    assert_eq!(
        checksums,
        [
            681627897, 1822386808, 1543765651, 3752866391, 716025147, 3692088146, 2467407369,
            2457036103, 1140377180, 420432056
        ]
    );
}

/// From one key to the largest capacity, and explicit shapes.
fn grid() -> Vec<Settings> {
    let powers = (0..15).flat_map(|power| [1, 3].map(|factor| factor * 10_u64.pow(power)));
    let mut grid = Vec::new();
    for capacity in powers.chain([1_024, 65_537, MAX_CAPACITY]) {
        for (prob, growth) in PROBS.into_iter().flat_map(|prob| [(prob, 0), (prob, 2)]) {
            grid.extend(STRUCTURES.iter().filter_map(|structure| match *structure {
                Structure::Of(kind) => Some(settings_of(kind, capacity, prob, growth)),
                Structure::Adopted => None,
            }));
        }
    }
    for (layout, hashes) in LAYOUTS.into_iter().flat_map(|it| (1..=64).map(move |k| (it, k))) {
        let kinds: [Kind; 3] = [64, 100_003, 1 << 40].map(|bits| shaped(layout, bits, hashes));
        grid.extend(kinds.map(|kind| settings_of(kind, 50, 0.5, 0)));
    }
    grid
}

#[test]
fn first_layers_keep_their_shapes_and_their_stored_form() {
    let plans: Vec<_> = grid().iter().map(Filter::format1_first_layer).collect();
    assert_eq!(crc32fast::hash(&postcard::to_stdvec(&plans).unwrap()), 1785986486);
}

#[test]
fn every_first_layer_is_valid() {
    let more_keys_than_bits = settings_of(shaped(LAYOUTS[1], 64, 2), 1_000, 0.5, 0);
    for settings in grid().into_iter().chain([more_keys_than_bits]) {
        for plan in [Filter::first_layer(&settings), Filter::format1_first_layer(&settings)] {
            let made = Filter::with_first_layer(&settings, &plan, &Budget::new(0));
            assert!(matches!(made, Err(ReplayError::NoMemory(_))), "{settings:?}: {made:?}");
        }
    }
}
