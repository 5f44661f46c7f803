//! The sizes that settings give. Filters merge only if their layers are equal, so a change to any
//! figure here keeps the filters of two releases apart. Other modules show that the sizes suffice.

use maybed_filter::{Kind, Layout};

use crate::removal::{COUNTING, CUCKOO};
use crate::support::*;

/// For each capacity, the bytes of fixed filters summed over a range of `prob`.
fn total_bytes(kind: Kind) -> [u64; 5] {
    const PROBS: [f64; 10] = [0.9, 0.5, 0.1, 0.02, 3.1e-3, 1e-3, 1e-4, 1e-6, 1e-9, 1e-12];
    let bytes = |capacity, prob| create(settings(kind, capacity, prob, 0)).summary(0).bytes;
    [1, 30, 1_000, 20_000, 500_000]
        .map(|capacity| PROBS.into_iter().map(|prob| bytes(capacity, prob)).sum())
}

#[test]
fn bloom_layers_keep_their_sizes() {
    let expected = [
        [640, 1_664, 31_808, 510_976, 12_483_584],
        [640, 1_216, 25_152, 482_432, 11_972_032],
        [1_088, 1_728, 25_472, 482_752, 11_972_416],
    ];
    assert_eq!(LAYOUTS.map(bloom).map(total_bytes), expected);
}

#[test]
fn counting_layers_keep_their_sizes() {
    let expected = [
        [832, 3_520, 78_528, 1_496_320, 37_005_248],
        [768, 4_288, 103_360, 1_996_864, 49_461_632],
        [1_024, 3_648, 81_984, 1_561_472, 38_658_624],
    ];
    assert_eq!(COUNTING.map(total_bytes), expected);
}

#[test]
fn cuckoo_layers_keep_their_sizes_and_capacities_as_they_grow_in_format_1() {
    assert_eq!(total_bytes(CUCKOO), [2_752, 3_776, 27_776, 474_752, 11_617_984]);
    let grown = [1, 2, 3, 8].map(|growth| {
        let mut filter = create(settings(CUCKOO, 100, 1e-3, growth));
        let hasher = filter.settings().hasher;
        let digests: Vec<_> = keys(0..2_000).iter().map(|key| hasher.digest(key)).collect();
        filter.replay_format1(maybed_filter::Change::Add, &digests, 0).unwrap();
        let summary = filter.summary(0);
        (summary.layers, summary.capacity, summary.bytes)
    });
    assert_eq!(
        grown,
        [(5, 3_998, 10_560), (5, 3_998, 10_560), (3, 2_733, 6_912), (3, 10_000, 23_680)]
    );
}

#[test]
fn explicit_shapes_keep_their_probs() {
    let probs = |layout: Layout| {
        [
            (400_000, 3, 100_000),
            (1_000_000, 7, 100_000),
            (4_096, 8, 100),
            (4_096, 1, 2),
            (1 << 24, 16, 1_000),
        ]
        .map(|(bits, hashes, capacity)| {
            settings(shaped(layout, bits, hashes), capacity, 0.0, 0).checked().unwrap().prob
        })
    };
    let expected = [
        [0.188, 0.0105, 0.000461, 0.000489, 1e-12],
        [0.167, 0.0085, 1.78e-6, 0.000489, 1e-12],
        [0.167, 0.0085, 1.78e-6, 0.000489, 1e-12],
    ];
    assert_eq!(LAYOUTS.map(probs), expected);
}
