//! Stored filters depend on these values for ever.
//!
//! The digests come from xxHash's C library and OpenSSL, and the positions from a separate
//! implementation of docs/filter-format.md.

use maybed_filter::{Budget, Change, Digest, Filter, Hasher, Kind, Layout, Settings};

use crate::recent::recent;
use crate::removal::{COUNTING, CUCKOO};
use crate::support::*;

#[test]
fn digests_match_the_reference_implementations() {
    let cases: [(&[u8], u64, u128); 5] = [
        (b"", 0, 0x99aa06d3014798d86001c324468d497f),
        (b"maybed", 0, 0x2f367dc023e23f1d6f6d63220028943b),
        (b"maybed", 7, 0x3cdd581749b4bd9c9a9302e8a5dd3aaf),
        ("clé".as_bytes(), 0, 0xc86cef1fdf242cd4673efee2453c6dcd),
        (&[b'x'; 300], u64::MAX, 0x35ceaea79f3ec4fd28816e1a6bf11388),
    ];
    for (key, seed, expected) in cases {
        let digest = Hasher::Xxh3 { seed, secret: false }.digest(key);
        assert_eq!(digest.to_le_bytes(), expected.to_le_bytes());
        assert_eq!(Digest::from_le_bytes(digest.to_le_bytes()), digest);
    }
    let siphash = Hasher::SipHash { key: std::array::from_fn(|i| i as u8) };
    let expected = 0xf31cabd3ad4d22ed565c159e1c0359b4_u128.to_be_bytes();
    assert_eq!(siphash.digest(b"maybed").to_le_bytes(), expected);
}

#[test]
fn a_key_sets_the_documented_bits() {
    let in_lines =
        [4116, 4206, 4248, 4477, 4551, 4562, 4603, 7710, 7715, 7872, 7896, 7918, 8107, 8160];
    let cases: [(Kind, &[usize]); 3] = [
        (shaped(Layout::Lines, 8_192, 14), &in_lines),
        (shaped(Layout::Standard, 10_000, 3), &[2512, 5007, 9767]),
        (shaped(Layout::Partitioned, 10_000, 3), &[1669, 6588, 7503]),
    ];
    for (kind, expected) in cases {
        let mut filter = create(settings(kind, 1, 0.0, 0));
        change(&mut filter, Change::Add, &["maybed"], 0).result.unwrap();
        let file = file_of(&filter);
        let bits = &file[file.len() - 4 - filter.summary(0).bytes as usize..file.len() - 4];
        let ones: Vec<_> =
            (0..bits.len() * 8).filter(|i| bits[i / 8] >> (i % 8) & 1 != 0).collect();
        assert_eq!(ones, expected, "{kind:?}");
    }
}

/// Each holds the keys 0 to 299, added a hundred at a time at 0, 300 and 600 ms.
const FILES: [(&str, Kind); 4] = [
    ("lines", BLOOM),
    ("standard", bloom(Layout::Standard)),
    ("partitioned", bloom(Layout::Partitioned)),
    ("window", Kind::Window { span_ms: 1_000 }),
];

fn rebuild(settings: Settings) -> Filter {
    let mut filter = create(settings);
    for step in 0..3 {
        let batch = keys(step * 100..step * 100 + 100);
        let digests: Vec<_> = batch.iter().map(|key| settings.hasher.digest(key)).collect();
        filter.replay_format1(Change::Add, &digests, step * 300).unwrap();
    }
    filter
}

#[test]
fn files_of_format_1_still_open_and_are_still_written() {
    for (name, kind) in FILES {
        let path = format!("{}/tests/files/{name}.v1", env!("CARGO_MANIFEST_DIR"));
        let file = std::fs::read(path).unwrap();
        let filter = load(&file, &Budget::unlimited()).unwrap();
        assert_eq!(*filter.settings(), settings(kind, 100, 1e-4, 2));
        assert_eq!((filter.size(), hits(&filter, 0..300, 600)), (300, 300), "{name}");
        assert_eq!(hits(&filter, 300..600, 600), 0, "{name}");
        assert_eq!(file_of(&rebuild(*filter.settings())), file, "{name}");
    }
}

/// `lines` and `window` grown into tables. They have crowded keys too, and so a stash.
#[test]
fn files_of_version_2_still_open_and_are_still_written() {
    for (name, kind) in [FILES[0], FILES[3]] {
        let mut rebuilt = create(settings(kind, 100, 1e-4, 2));
        add(&mut rebuilt, 0..3_000, 0);
        let crowded = crowded_keys(&rebuilt, 8, 100);
        change(&mut rebuilt, Change::Add, &crowded, 0).result.unwrap();
        let path = format!("{}/tests/files/{name}.v2", env!("CARGO_MANIFEST_DIR"));
        let file = std::fs::read(path).unwrap();
        let filter = load(&file, &Budget::unlimited()).unwrap();
        assert_eq!((filter.size(), hits(&filter, 0..3_000, 0)), (3_100, 3_000), "{name}");
        assert_eq!(
            (count_yes(&check(&filter, &crowded, 0)), hits(&filter, 3_000..4_000, 0)),
            (100, 0)
        );
        // A change of the table's sizing may break this comparison. Nothing may break the others.
        assert!(file[8] == 2 && file == file_of(&rebuilt), "{name}");
    }
}

/// Its repeats lie in slots, in the stash and in overflow counts.
#[test]
fn a_cuckoo_filter_with_a_table_still_opens_and_is_still_written() {
    let copies = |number: u64| [1, 2, 4, 4, 4, 4, 4, 6][number as usize % 8];
    let repeated = |numbers: std::ops::Range<u64>| -> Vec<_> {
        numbers.flat_map(|number| vec![number.to_le_bytes(); copies(number)]).collect()
    };
    let mut rebuilt = create(settings(CUCKOO, 100, 1e-6, 2));
    change(&mut rebuilt, Change::Add, &repeated(0..850), 0).result.unwrap();
    change(&mut rebuilt, Change::Remove, &repeated(90..110), 0).result.unwrap();
    let path = format!("{}/tests/files/cuckoo.v2", env!("CARGO_MANIFEST_DIR"));
    let file = std::fs::read(path).unwrap();
    let filter = load(&file, &Budget::unlimited()).unwrap();
    for number in 0..1_000_u64 {
        let held = if number >= 850 || (90..110).contains(&number) { 0 } else { copies(number) };
        assert_eq!(filter.count(&number.to_le_bytes(), 0), held as u64, "{number}");
    }
    // A change of the table's sizing may break this comparison. Nothing may break the others.
    assert!(file[8] == 2 && file == file_of(&rebuilt));
}

/// Opens a stored file, which `rebuilt` must still match.
fn open_stored(name: &str, rebuilt: &Filter) -> Filter {
    let path = format!("{}/tests/files/{name}.v1", env!("CARGO_MANIFEST_DIR"));
    let file = std::fs::read(path).unwrap();
    assert_eq!(file_of(rebuilt), file, "{name}");
    load(&file, &Budget::unlimited()).unwrap()
}

#[test]
fn files_of_the_kinds_with_removal_still_open_and_are_still_written() {
    let [variable, plain, bh] = COUNTING;
    for (name, kind) in [("cuckoo", CUCKOO), ("variable", variable), ("plain", plain), ("bh", bh)] {
        let mut rebuilt = rebuild(settings(kind, 100, 1e-4, 2));
        change(&mut rebuilt, Change::Add, &["hot"; 20], 0).result.unwrap();
        change(&mut rebuilt, Change::Remove, &keys(0..10), 0).result.unwrap();
        let filter = open_stored(name, &rebuilt);
        let summary = filter.summary(0);
        assert_eq!((summary.size, summary.removed, summary.layers), (310, 10, 2), "{name}");
        assert_eq!((hits(&filter, 10..300, 0), hits(&filter, 0..600, 0)), (290, 290), "{name}");
        assert!(filter.count(b"hot", 0) >= 20, "{name}");
    }
}

#[test]
fn a_file_of_the_recent_kind_still_opens_and_is_still_written() {
    let filter = open_stored("recent", &rebuild(recent(100)));
    assert_eq!((hits(&filter, 296..300, 0), hits(&filter, 0..600, 0)), (4, filter.size()));
}
