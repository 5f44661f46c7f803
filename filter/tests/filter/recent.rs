//! The filter that forgets, but never says Yes to a key that was not added.

use maybed_filter::{Change, Hasher, Kind, Refusal, Settings};

use crate::support::*;

pub fn recent(capacity: u64) -> Settings {
    Settings {
        hasher: Hasher::SipHash { key: [7; 16] },
        ..settings(Kind::Recent, capacity, 0.5, 2)
    }
}

#[test]
fn it_needs_a_secret_hash() {
    assert_eq!(settings(Kind::Recent, 100, 0.5, 2).checked().unwrap_err().option, "seed");
}

#[test]
fn a_line_keeps_the_four_keys_last_added() {
    let (mut filter, mut model) = (create(recent(1)), Vec::new());
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let (key, how) = (rng.u64(..8), [Change::Add, Change::AddNew][rng.usize(..2)]);
        let is_new = !model.contains(&key);
        assert_eq!(change(&mut filter, how, &[key.to_le_bytes()], 0).answers, [is_new]);
        if is_new || how == Change::Add {
            model.retain(|&held| held != key);
            model.insert(0, key);
            model.truncate(4);
        }
        let expected: Vec<_> = (0..8).map(|key| model.contains(&key)).collect();
        assert_eq!((check(&filter, &keys(0..8), 0), filter.size()), (expected, model.len() as u64));
    }
}

#[test]
fn it_never_grows_and_never_says_yes_to_an_absent_key() {
    let mut filter = create(recent(1_000));
    for (from, to) in [(0, 1_000), (1_000, 10_000), (10_000, 100_000)] {
        let (expected, mut snapshot) = (file_of(&filter), Vec::new());
        filter.freeze(b"note");
        let added = change(&mut filter, Change::Add, &keys(from..to), 0);
        assert_eq!(count_yes(&added.answers), to - from);
        while filter.read_frozen(&mut snapshot) {}
        assert!(snapshot == expected);
        let mut restarted = load(&snapshot, &maybed_filter::Budget::unlimited()).unwrap();
        restarted.replay(Change::Add, &added.effects, 0).unwrap();
        assert!(file_of(&restarted) == file_of(&filter));

        let summary = restarted.summary(0);
        assert_eq!((summary.bytes, summary.size), (16_000, hits(&filter, 0..to, 0)));
        assert_eq!(measured_rate(&filter, 100_000, 0), 0.0);
    }
    assert_eq!(change(&mut filter, Change::Remove, &["a"], 0).result, Err(Refusal::NoRemoval));
}

/// A key is lost to the fourth later key in its line, and those arrive as a Poisson process.
#[test]
fn it_forgets_at_the_documented_pace() {
    let mut filter = create(recent(400_000));
    add(&mut filter, 0..500_000, 0);
    for (later_keys, kept) in [(40_000, 0.999), (100_000, 0.98), (200_000, 0.86), (400_000, 0.43)] {
        let middle = 500_000 - later_keys;
        let measured = hits(&filter, middle - 5_000..middle + 5_000, 0) as f64 / 10_000.0;
        assert!((measured - kept).abs() < 0.04 * (1.0_f64 - kept).sqrt(), "{measured} {kept}");
    }
}
