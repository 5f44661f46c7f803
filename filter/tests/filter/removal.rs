//! The kinds with removal, against an exact multiset.

use std::collections::HashMap;

use maybed_filter::{Budget, Change, Effects, Filter, Kind, Refusal, Scheme, Settings};

use crate::support::*;

pub const CUCKOO: Kind = Kind::Cuckoo { bucket_size: 2, max_iterations: 20 };
pub const COUNTING: [Kind; 3] = [
    Kind::Counting { scheme: Scheme::Variable },
    Kind::Counting { scheme: Scheme::Plain },
    Kind::Counting { scheme: Scheme::Bh },
];
const KINDS: [Kind; 4] = [CUCKOO, COUNTING[0], COUNTING[1], COUNTING[2]];

/// A filter, what it should hold, and the log of its changes.
struct Model {
    filter: Filter,
    /// One entry for each add that no removal has been asked for.
    copies: Vec<[u8; 8]>,
    next_key: u64,
    removed: u64,
    left_in: u64,
    log: Vec<(Change, Effects)>,
    rng: fastrand::Rng,
}

impl Model {
    fn new(settings: Settings, seed: u64) -> Self {
        let (filter, rng) = (create(seeded(settings, seed)), fastrand::Rng::with_seed(seed));
        Self { filter, copies: vec![], next_key: 0, removed: 0, left_in: 0, log: vec![], rng }
    }

    /// A new key, a repeat, a burst of repeats or a removal.
    fn step(&mut self) {
        let known = (!self.copies.is_empty()).then(|| self.rng.usize(..self.copies.len()));
        match (self.rng.u8(..100), known) {
            (0..30, Some(index)) => self.remove(index),
            (30..42, Some(index)) => self.add(Change::Add, self.copies[index]),
            (42, Some(index)) => (0..20).for_each(|_| self.add(Change::Add, self.copies[index])),
            (roll, _) => {
                self.next_key += 1;
                let how = if roll < 90 { Change::Add } else { Change::AddNew };
                self.add(how, self.next_key.to_le_bytes());
            }
        }
    }

    fn add(&mut self, how: Change, key: [u8; 8]) {
        let was_present = check(&self.filter, &[key], 0)[0];
        let changed = change(&mut self.filter, how, &[key], 0);
        if changed.result == Err(Refusal::Full) && self.filter.settings().growth == 0 {
            return;
        }
        let counts = how == Change::Add || !was_present;
        assert_eq!(
            (changed.answers, changed.effects.digests.len()),
            (vec![!was_present], counts.into())
        );
        self.copies.extend(counts.then_some(key));
        self.log.push((how, changed.effects));
    }

    fn remove(&mut self, index: usize) {
        let key = self.copies.swap_remove(index);
        let changed = change(&mut self.filter, Change::Remove, &[key], 0);
        if changed.answers[0] {
            self.removed += 1;
        } else {
            assert!(self.filter.settings().kind != CUCKOO && self.filter.summary(0).layers > 1);
            self.left_in += 1;
        }
        self.log.push((Change::Remove, changed.effects));
    }

    fn assert_promises(&self) {
        let (settings, summary) = (self.filter.settings(), self.filter.summary(0));
        let case = format!("{settings:?} {summary:?}");
        assert!(check(&self.filter, &self.copies, 0).iter().all(|&yes| yes), "{case}");
        let mut counts = HashMap::new();
        self.copies.iter().for_each(|key| *counts.entry(key).or_insert(0) += 1);
        assert!(counts.iter().all(|(key, &count)| self.filter.count(*key, 0) >= count), "{case}");
        assert_eq!(summary.size, self.copies.len() as u64 + self.left_in, "{case}");
        assert_eq!(summary.removed, self.removed, "{case}");
        assert!(summary.rate <= settings.prob, "{case}");
    }

    /// Changes the filter while a snapshot is read, and rebuilds it from that and the log.
    fn restart_after(&mut self, steps: u64) {
        let (expected, mut snapshot) = (file_of(&self.filter), Vec::new());
        self.log.clear();
        self.filter.freeze(b"note");
        (0..steps).for_each(|_| self.step());
        while self.filter.read_frozen(&mut snapshot) {
            (0..100).for_each(|_| self.step());
        }
        assert!(snapshot == expected, "{:?}", self.filter);
        let budget = Budget::unlimited();
        let mut restarted = load(&snapshot, &budget).unwrap();
        for (how, effects) in &self.log {
            restarted.replay(*how, effects, 0).unwrap();
        }
        assert!(file_of(&restarted) == file_of(&self.filter), "{:?}", self.filter);
        assert_eq!(restarted.summary(0), self.filter.summary(0));
        assert_eq!(budget.used(), restarted.summary(0).bytes);
        self.filter = restarted;
    }
}

fn assert_rate_is_true(filter: &Filter, trials: u64) {
    let (rate, measured) = (filter.summary(0).rate, measured_rate(filter, trials, 0));
    let case = format!("{filter:?}: estimated {rate}, measured {measured}");
    assert!(rate <= filter.settings().prob, "{case}");
    assert!(measured <= with_sampling_error(rate, trials), "{case}");
    assert!(rate <= with_sampling_error(measured, trials) * 1.05 + 8.0 / trials as f64, "{case}");
}

#[test]
fn no_key_is_lost_through_growth_removal_and_restarts() {
    let cases = [(1, 0.999, 2), (1, 1e-12, 1), (7, 0.3, 3), (100, 0.02, 2), (500, 0.05, 0)];
    for kind in KINDS {
        for (seed, (capacity, prob, growth)) in (0..).zip(cases) {
            let mut model = Model::new(settings(kind, capacity, prob, growth), seed);
            for round in 0..14 {
                model.restart_after(1 << round);
                model.assert_promises();
            }
            assert_rate_is_true(&model.filter, 20_000);
            while !model.copies.is_empty() {
                for _ in 0..model.copies.len().div_ceil(2) {
                    let index = model.rng.usize(..model.copies.len());
                    model.remove(index);
                }
                model.assert_promises();
            }
            if kind == CUCKOO {
                let summary = model.filter.summary(0);
                assert_eq!((summary.fill, summary.rate), (0.0, 0.0));
                assert_eq!(hits(&model.filter, 0..model.next_key + 1, 0), 0);
            }
        }
    }
}

#[test]
fn a_snapshot_of_many_pieces_is_exact() {
    for kind in [CUCKOO, COUNTING[0]] {
        let mut model = Model::new(settings(kind, 300_000, 1e-4, 2), 1);
        model.restart_after(20_000);
        model.restart_after(1_000);
        model.assert_promises();
    }
}

#[test]
fn the_rate_is_within_prob_at_1_10_and_100_times_capacity() {
    for kind in KINDS {
        for (capacity, prob) in [(1, 0.01), (100, 0.5), (1_000, 0.01), (1_000, 1e-3)] {
            let mut filter = create(settings(kind, capacity, prob, 2));
            for (from, to) in [(0, 1), (1, 10), (10, 100)] {
                add(&mut filter, from * capacity..to * capacity, 0);
                assert_eq!(hits(&filter, 0..to * capacity, 0), to * capacity);
                assert_rate_is_true(&filter, (200.0 / prob) as u64);
            }
        }
    }
}

#[test]
fn a_filter_takes_its_whole_capacity_before_it_grows() {
    for kind in KINDS {
        for prob in [1e-12, 1e-4, 0.1, 0.999] {
            for (capacity, seeds) in [(1, 50), (4, 50), (13, 200), (100, 50), (20_000, 1)] {
                for seed in 0..seeds {
                    let growth = seed as u16 % 2 * 2;
                    let mut filter = create(seeded(settings(kind, capacity, prob, growth), seed));
                    add(&mut filter, 0..capacity, 0);
                    let summary = filter.summary(0);
                    assert_eq!((summary.layers, summary.size), (1, capacity), "{filter:?}");
                    assert!(summary.rate <= prob, "{filter:?}");
                }
            }
        }
    }
}

#[test]
fn a_refused_key_changes_nothing() {
    for (kind, growth) in KINDS.into_iter().flat_map(|kind| [(kind, 0), (kind, 2)]) {
        let settings = settings(kind, 4, 1e-6, growth);
        let budget = Budget::new(create(settings).summary(0).bytes);
        let mut filter = Filter::new(&settings, &budget).unwrap();
        let taken = change(&mut filter, Change::Add, &keys(0..100), 0).answers.len() as u64;
        assert!((4..100).contains(&taken), "{filter:?}");
        let before = file_of(&filter);
        for key in keys(taken..200) {
            let refusal = change(&mut filter, Change::Add, &[key], 0).result.unwrap_err();
            assert_eq!(refusal == Refusal::Full, growth == 0, "{filter:?}");
        }
        assert_eq!(file_of(&filter), before);
        for key in keys(0..taken).into_iter().cycle().take(200) {
            let before = file_of(&filter);
            let is_refused = change(&mut filter, Change::Add, &[key], 0).result.is_err();
            assert_eq!(file_of(&filter) == before, is_refused, "{filter:?}");
        }
    }
}

#[test]
fn a_format1_replay_is_never_refused_as_full() {
    for kind in KINDS {
        let mut filter = create(settings(kind, 4, 1e-4, 0));
        let digests: Vec<_> =
            keys(0..300).iter().map(|key| filter.settings().hasher.digest(key)).collect();
        filter.replay_format1(Change::Add, &digests, 0).unwrap();
        assert_eq!(hits(&reload(&filter), 0..300, 0), 300);
    }
}

#[test]
fn copies_are_counted_and_removed_one_by_one() {
    for kind in KINDS {
        let mut filter = create(settings(kind, 100_000, 1e-4, 2));
        let added = change(&mut filter, Change::Add, &["a", "b", "a"], 0);
        assert_eq!((added.answers, added.effects.digests.len()), (vec![true, true, false], 3));
        assert_eq!([b"a", b"b", b"c"].map(|key| filter.count(key, 0)), [2, 1, 0]);
        let removed = change(&mut filter, Change::Remove, &["a", "c", "a", "a"], 0);
        assert_eq!(
            (removed.answers, removed.effects.digests.len()),
            (vec![true, false, true, false], 2)
        );
        assert_eq!(check(&filter, &["a", "b"], 0), [false, true]);
        assert_eq!((filter.size(), filter.summary(0).removed), (1, 2));
    }
}

#[test]
fn one_key_added_100_000_times_does_not_grow_a_filter() {
    for kind in KINDS {
        let mut filter = create(settings(kind, 100, 1e-4, 2));
        let bytes = filter.summary(0).bytes;
        change(&mut filter, Change::Add, &vec!["hot"; 100_000], 0).result.unwrap();
        assert_eq!(filter.count(b"hot", 0), 100_000);
        add(&mut filter, 0..99, 0);
        assert_eq!(filter.summary(0).bytes, bytes, "{kind:?}");
        change(&mut filter, Change::Remove, &vec!["hot"; 99_999], 0).result.unwrap();
        assert_eq!((check(&filter, &["hot"], 0)[0], hits(&filter, 0..99, 0)), (true, 99));
    }
}

#[test]
fn memory_stays_flat_while_keys_come_and_go() {
    for kind in KINDS {
        let mut filter = create(settings(kind, 1_000, 1e-4, 2));
        add(&mut filter, 0..2_500, 0);
        let bytes = filter.summary(0).bytes;
        for first in (0..50_000).step_by(100) {
            change(&mut filter, Change::Remove, &keys(first..first + 100), 0).result.unwrap();
            add(&mut filter, first + 2_500..first + 2_600, 0);
        }
        assert_eq!(hits(&filter, 50_000..52_500, 0), 2_500);
        // A table's stash comes and goes with its keys.
        let stash_bytes = if kind == CUCKOO { 384 } else { 0 };
        assert!(filter.summary(0).bytes <= bytes + stash_bytes, "{filter:?}");
    }
}

#[test]
fn a_counting_filter_leaves_in_a_key_that_matches_two_layers() {
    for kind in COUNTING {
        let mut filter = create(settings(kind, 100, 0.3, 2));
        add(&mut filter, 0..2_000, 0);
        let removed = change(&mut filter, Change::Remove, &keys(0..1_000), 0);
        let left_in = 1_000 - count_yes(&removed.answers);
        assert!((1..300).contains(&left_in), "{kind:?}: {left_in}");
        assert_eq!((filter.size(), hits(&filter, 1_000..2_000, 0)), (1_000 + left_in, 1_000));
    }
}
