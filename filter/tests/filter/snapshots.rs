//! A snapshot is exactly the state at its freeze, and replaying the log from it loses nothing.

use maybed_filter::{Budget, Change, Filter, Kind};

use crate::support::*;

const SPAN_MS: u64 = 1_000;
const WINDOW: Kind = Kind::Window { span_ms: SPAN_MS };

fn read_rest(filter: &mut Filter, file: &mut Vec<u8>) {
    while filter.read_frozen(file) {}
}

#[test]
fn changes_during_a_freeze_do_not_show_in_it() {
    for (seed, kind) in (0..).zip([BLOOM, BLOOM, WINDOW, WINDOW, WINDOW]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let budget = Budget::unlimited();
        let mut filter = Filter::new(&settings(kind, 100_000, 1e-9, 2), &budget).unwrap();
        let (mut added, mut now_ms) = (0, 0);
        for _ in 0..3 {
            let expected = file_of(&filter);
            filter.freeze(b"note");
            let mut file = Vec::new();
            loop {
                let count = rng.u64(..40_000);
                now_ms += rng.u64(..SPAN_MS * 3 / 4);
                add(&mut filter, added..added + count, now_ms);
                added += count;
                let before = file.len();
                let more_remains = filter.read_frozen(&mut file);
                assert!(file.len() - before < 400 << 10);
                if !more_remains {
                    break;
                }
            }
            assert!(file == expected, "seed {seed}");
            assert_eq!(filter.frozen_copy_bytes(), 0);
            assert_eq!(budget.used(), filter.summary(now_ms).bytes);
        }
    }
}

#[test]
fn a_generation_released_during_a_freeze_is_kept_until_read_or_thawed() {
    for is_abandoned in [false, true] {
        let budget = Budget::unlimited();
        let mut filter = Filter::new(&settings(WINDOW, 1_000, 0.01, 2), &budget).unwrap();
        add(&mut filter, 0..100, 0);
        let (expected, mut file) = (file_of(&filter), Vec::new());
        filter.freeze(b"note");
        add(&mut filter, 100..200, 0);
        filter.release_expired(2 * SPAN_MS);
        assert!(budget.used() > 0 && filter.frozen_copy_bytes() > 0);
        if is_abandoned {
            filter.thaw();
        }
        read_rest(&mut filter, &mut file);
        assert_eq!(file, if is_abandoned { vec![] } else { expected });
        assert_eq!((budget.used(), filter.frozen_copy_bytes()), (0, 0));
    }
}

#[test]
fn a_small_filter_comes_in_one_piece() {
    let mut filter = create(settings(BLOOM, 10, 1e-4, 2));
    add(&mut filter, 0..1_000, 0);
    filter.freeze(b"note");
    let mut out = b"before".to_vec();
    assert!(!filter.read_frozen(&mut out));
    assert_eq!(out, [b"before", &file_of(&filter)[..]].concat());
}

#[test]
fn copies_follow_the_lines_written_and_go_as_they_are_read() {
    let mut filter = create(settings(BLOOM, 4_000_000, 1e-4, 2));
    filter.freeze(b"note");
    assert_eq!(filter.frozen_copy_bytes(), 0);
    add(&mut filter, 0..5_000, 0);
    let copied = filter.frozen_copy_bytes();
    assert!((9_000 * 64..10_000 * 160).contains(&copied), "{copied}");

    let mut file = Vec::new();
    while (file.len() as u64) < filter.summary(0).bytes * 3 / 4 {
        filter.read_frozen(&mut file);
    }
    assert!(filter.frozen_copy_bytes() < copied / 3);

    // A new freeze starts afresh.
    filter.freeze(b"note");
    file.clear();
    read_rest(&mut filter, &mut file);
    assert!(file == file_of(&filter));
}

#[test]
fn a_format1_replay_from_any_snapshot_reaches_the_same_file() {
    let kinds = LAYOUTS.map(bloom).into_iter().chain([WINDOW]);
    for (kind, seed) in kinds.flat_map(|kind| (0..20).map(move |seed| (kind, seed))) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut filter = create(settings(kind, rng.u64(1..300), 0.05, rng.u16(..4)));
        let hasher = filter.settings().hasher;
        let (mut copy, mut now_ms) = (reload(&filter), 0);
        for _ in 0..60 {
            now_ms += rng.u64(..SPAN_MS / 4);
            let action = rng.choice([Change::Add, Change::AddNew]).unwrap();
            let first = rng.u64(..2_000);
            let digests: Vec<_> =
                keys(first..first + 50).iter().map(|key| hasher.digest(key)).collect();
            filter.replay_format1(action, &digests, now_ms).unwrap();
            copy.replay_format1(action, &digests, now_ms).unwrap();
            match rng.u8(..20) {
                0 => copy = reload(&filter),
                1..5 => filter.release_expired(now_ms),
                _ => {}
            }
        }
        filter.release_expired(now_ms);
        copy.release_expired(now_ms);
        assert!(file_of(&copy) == file_of(&filter), "{kind:?}, seed {seed}");
    }
}

#[test]
fn a_format1_replay_overfills_a_fixed_filter_rather_than_lose_a_key() {
    for kind in [BLOOM, WINDOW] {
        let mut filter = create(settings(kind, 10, 0.01, 0));
        let hasher = filter.settings().hasher;
        let digests: Vec<_> = keys(0..2_000).iter().map(|key| hasher.digest(key)).collect();
        filter.replay_format1(Change::Add, &digests, 0).unwrap();
        assert_eq!(hits(&reload(&filter), 0..2_000, 0), 2_000);
    }
}
