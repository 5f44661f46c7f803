//! Settings from options and back, and the filter that a rebuild inherits.

use maybed_filter::{Change, Defaults, Filter, Hasher, Settings};
use maybed_types::{Kind, OptionError, Options};

use crate::support::{add, change, create, keys};

fn settings_of(options: &Options) -> Settings {
    let fill_secret = |secret: &mut [u8]| {
        secret.fill(7);
        Ok::<(), OptionError>(())
    };
    Settings::from_options(options, Defaults { capacity: 500, prob: 0.01 }, fill_secret).unwrap()
}

fn filter_of(words: &str) -> Filter {
    create(settings_of(&words.parse().unwrap()))
}

fn default_rebuild(live: &Filter) -> Filter {
    create(settings_of(&Options::default().inherit(&live.settings().to_options(), live.size())))
}

#[test]
fn the_options_of_every_kind_make_the_same_settings_again() {
    for &kind in Kind::ALL {
        let window = if kind == Kind::Window { "window=90s" } else { "" };
        let settings = *filter_of(&format!("kind={kind} {window}")).settings();
        assert_eq!((settings.kind.name(), settings.capacity, settings.prob), (kind, 500, 0.01));
        assert_eq!(settings_of(&settings.to_options()), settings);
    }
}

#[test]
fn secret_seeds_come_from_the_caller() {
    let hasher = |words| filter_of(words).settings().hasher;
    assert_eq!(hasher("kind=recent"), Hasher::SipHash { key: [7; 16] });
    assert_eq!(hasher("seed=random"), Hasher::Xxh3 { seed: 0x0707_0707_0707_0707, secret: true });
}

#[test]
fn a_rebuild_of_a_grown_filter_takes_the_same_keys_without_growing() {
    let mut live = filter_of("capacity=1000");
    add(&mut live, 0..200_000, 0);
    assert!(live.size() < 200_000, "false positives should have kept keys out of the size");
    let mut next = default_rebuild(&live);
    add(&mut next, 0..200_000, 0);
    assert_eq!(next.summary(0).layers, 1);
    assert!(next.summary(0).bytes < live.summary(0).bytes);
}

#[test]
fn a_rebuild_of_a_full_fixed_filter_takes_every_key_that_the_live_one_took() {
    for (seed, prob) in (0..60).zip([0.3, 0.01, 0.001].into_iter().cycle()) {
        let mut live = filter_of(&format!("capacity=5000 grow=0 prob={prob} seed={seed}"));
        let taken = change(&mut live, Change::Add, &keys(0..20_000), 0).answers.len();
        assert!((5000..20_000).contains(&taken));
        let mut next = default_rebuild(&live);
        // A dump has the keys in another order, so other keys are the false positives.
        let dump: Vec<_> = keys(0..taken as u64).into_iter().rev().collect();
        assert_eq!(change(&mut next, Change::Add, &dump, 0).result, Ok(()), "seed {seed}");
        assert_eq!(next.settings().growth, 0);
    }
}

#[test]
fn a_rebuild_keeps_a_capacity_that_the_keys_fit_in() {
    for words in ["capacity=100", "capacity=100 grow=0"] {
        let mut live = filter_of(words);
        add(&mut live, 0..80, 0);
        assert_eq!(default_rebuild(&live).settings(), live.settings());
    }
}
