//! The table against an exact set of intervals, with digests and shapes chosen to hurt.

mod multiset;

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::{Change, Hasher, Kind, Layout, Settings};

const SETTINGS: Settings = Settings {
    kind: Kind::Bloom { layout: Layout::Lines, shape: None },
    capacity: 1,
    prob: 0.9,
    growth: 2,
    hasher: Hasher::Xxh3 { seed: 0, secret: false },
};

/// The first and the last digest of each interval that the table must cover.
#[derive(Default)]
struct Model(BTreeMap<u128, u128>);

impl Model {
    fn contains(&self, number: u128) -> bool {
        self.0.range(..=number).next_back().is_some_and(|(_, &last)| number <= last)
    }

    /// The digests at and just beyond both ends of some intervals.
    fn edges(&self) -> impl Iterator<Item = u128> {
        let some = self.0.iter().step_by(self.0.len() / 300 + 1);
        some.flat_map(|(&first, &last)| [first.wrapping_sub(1), first, last, last.wrapping_add(1)])
    }

    fn assert_matches(&self, table: &Table) {
        let model = self.0.iter().map(|(&first, &last)| (first, last));
        let intervals = table.intervals().map(|interval| (interval.first(), interval.last()));
        assert_eq!(joined(intervals), joined(model));
        assert_eq!(table.weight, self.0.iter().map(|(first, last)| (last - first) / 2 + 1).sum());
        let bytes: u64 = table.arrays().map(Lines::size_bytes).sum();
        assert_eq!(table.summary().bytes, bytes);

        let digests: Vec<_> = self.edges().map(digest).collect();
        let found = find_all(table, &digests);
        for (index, number) in self.edges().enumerate() {
            let portable = table.contains(Cpu::PORTABLE, digest(number));
            assert_eq!([portable, found[index]], [self.contains(number); 2], "{number:x}");
        }
    }
}

/// In batches of many lengths, so that some end within a burst.
fn find_all(table: &Table, mut digests: &[Digest]) -> Vec<bool> {
    let (mut found, mut rng) = (Vec::new(), Rng::with_seed(table.entries));
    while let Some(batch) = digests.split_off(..digests.len().min(rng.usize(1..=160).min(128)))
        && !batch.is_empty()
    {
        let bits = Cpu::run(|cpu| table.find(cpu, batch));
        assert_eq!(bits.unbounded_shr(batch.len() as u32), 0);
        found.extend((0..batch.len()).map(|index| bits >> index & 1 == 1));
    }
    found
}

fn joined(ranges: impl Iterator<Item = (u128, u128)>) -> Vec<(u128, u128)> {
    let mut joined: Vec<(u128, u128)> = Vec::new();
    for (first, last) in ranges {
        match joined.last_mut() {
            Some((_, end)) if *end + 1 == first => *end = last,
            _ => joined.push((first, last)),
        }
    }
    joined
}

fn digest(number: u128) -> Digest {
    Digest::from_le_bytes(number.to_le_bytes())
}

fn context(budget: &Budget, mode: Mode) -> Context<'_> {
    let (change, cpu) = (Change::Add, Cpu::PORTABLE);
    Context { change, now_ms: 0, mode, settings: &SETTINGS, budget, cpu }
}

fn first_table(share: f64, budget: &Budget) -> Table {
    let TablePlan::New { shape, .. } = TablePlan::first(1, share, 0) else { unreachable!() };
    let mut table = Table::new(shape, Holds::Set, budget).unwrap();
    table.open(share, share).unwrap();
    table
}

fn next_shape(table: &Table) -> TableShape {
    let Ok(TablePlan::Step(shape)) = table.plan_step() else { panic!("a table grows by steps") };
    shape
}

fn copies(table: &Table) -> Vec<Lines> {
    let copy = |array: &Lines| {
        let mut lines = Lines::zeroed(array.len() as u64, &Budget::unlimited()).unwrap();
        lines.fill().copy_from_slice(array);
        lines
    };
    table.arrays().map(copy).collect()
}

fn reloaded(table: &Table) -> Table {
    let line_counts: Vec<_> = table.arrays().map(|array| array.len() as u64).collect();
    assert_eq!(table.metadata().line_counts(), Ok(line_counts));
    table.metadata().restore(table.holds, 1.0, &mut copies(table).into_iter()).unwrap()
}

fn assert_same(a: &Table, b: &Table) {
    assert!(a.arrays().map(|array| &array[..]).eq(b.arrays().map(|array| &array[..])));
    assert_eq!((a.entries, a.weight, a.step_due), (b.entries, b.weight, b.step_due));
}

/// Adds a digest that needs no step, to the table and to the model. Returns false if it needs one.
fn add(table: &mut Table, model: &mut Model, number: u128, context: &Context) -> bool {
    let interval = Interval(number | 1).cut(table.locate(digest(number)).0.shape.entry_bits());
    let added = Cpu::run(|cpu| table.add(cpu, digest(number), context)).unwrap();
    assert_eq!(added == Added::Present, model.contains(number));
    if added == Added::New {
        model.0.insert(interval.first(), interval.last());
    }
    added != Added::NoRoom
}

/// Ordinary digests, or ones that crowd the start, the end, one spot or one cell.
fn chosen(crowding: u8, rng: &mut Rng) -> u128 {
    let number = rng.u128(..);
    match crowding {
        0 => number,
        1 => number >> 3,
        2 => !(number >> 6),
        3 => (0x5a5a << 112) | number >> rng.u32(16..24),
        _ => number >> rng.u32(..40),
    }
}

#[test]
fn it_covers_exactly_its_intervals_at_every_step_on_any_processor() {
    let mut steps_in_sweeps = 0;
    for (seed, share) in (0..).zip([0.5, 0.02, 2e-5, 1e-7, 1e-14]) {
        for crowding in 0..5 {
            println!("seed {seed}, crowding {crowding}");
            let (mut rng, budget) = (Rng::with_seed(seed), Budget::unlimited());
            let (mut table, mut model) = (first_table(share, &budget), Model::default());
            let (mut twin, twin_budget) = (reloaded(&table), Budget::unlimited());
            for _ in 0..7_000 {
                let number = chosen(crowding, &mut rng);
                while !add(&mut table, &mut model, number, &context(&budget, Mode::Live)) {
                    let shape = next_shape(&table);
                    table.step(shape, &budget).unwrap();
                    twin.step(shape, &twin_budget).unwrap();
                    twin = reloaded(&twin);
                    assert_same(&table, &twin);
                    model.assert_matches(&table);
                    steps_in_sweeps += u32::from(table.is_sweeping());
                }
                let replay = context(&twin_budget, Mode::Replay);
                twin.add(Cpu::PORTABLE, digest(number), &replay).unwrap();
            }
            assert_same(&table, &twin);
            assert!(table.rate() <= share);
            assert_eq!(budget.used(), table.summary().bytes);
            assert!(budget.used() < 1_000 + 64 * table.entries, "{} bytes", budget.used());
        }
    }
    assert!(steps_in_sweeps > 1_000, "{steps_in_sweeps}");
}

/// A log may hold any valid step, such as one to far too few slots.
#[test]
fn any_valid_step_keeps_what_is_covered() {
    for seed in 0..100 {
        println!("seed {seed}");
        let (mut rng, budget) = (Rng::with_seed(seed), Budget::unlimited());
        let first = TableShape { group_bits: 2, slots: rng.u8(1..=26), slot_bits: rng.u8(2..50) };
        let (mut table, mut model) =
            (Table::new(first, Holds::Set, &budget).unwrap(), Model::default());
        table.open(0.9, 0.9).unwrap();
        for _ in 0..30 {
            for _ in 0..rng.u32(..100) {
                let number = chosen(seed as u8 % 5, &mut rng);
                add(&mut table, &mut model, number, &context(&budget, Mode::Replay));
            }
            let TableShape { group_bits, slot_bits, .. } = table.current.shape;
            let other = TableShape {
                group_bits: group_bits + rng.u8(..2),
                slots: rng.u8(..28),
                slot_bits: slot_bits + rng.u8(..4) - 2,
            };
            let shape = if table.is_sweeping() { table.next.shape } else { other };
            let is_valid = table.current.shape.may_become(shape);
            assert_eq!(table.step(shape, &budget).is_ok(), is_valid);
            model.assert_matches(&reloaded(&table));
        }
        assert!(table.rate() <= 0.9);
    }
}

#[test]
fn it_refuses_an_entry_that_would_pass_its_share() {
    let (mut rng, budget) = (Rng::with_seed(1), Budget::unlimited());
    let shape = TableShape { group_bits: 0, slots: 26, slot_bits: 7 };
    let (mut table, mut model) =
        (Table::new(shape, Holds::Set, &budget).unwrap(), Model::default());
    table.open(0.01, 0.01).unwrap();
    while add(&mut table, &mut model, rng.u128(..), &context(&budget, Mode::Replay)) {}
    assert_eq!((table.size, table.rate()), (10, 10.0 / 1024.0));
}

#[test]
fn unions_and_cuts_cover_exactly_what_they_should() {
    for seed in 0..40 {
        println!("seed {seed}");
        let (mut rng, budget) = (Rng::with_seed(seed), Budget::unlimited());
        let [a, b] = [0.3, 1e-3].map(|share| {
            let (mut table, crowding) = (first_table(share, &budget), rng.u8(..5));
            let (mut model, context) = (Model::default(), context(&budget, Mode::Live));
            for _ in 0..rng.u32(..3_000) {
                let number = chosen(crowding, &mut rng);
                while !add(&mut table, &mut model, number, &context) {
                    table.step(next_shape(&table), &budget).unwrap();
                }
            }
            table
        });
        let model_of = |mut intervals: Vec<Interval>| {
            intervals.sort_by_key(|interval| interval.order());
            let mut model = Model::default();
            for interval in intervals {
                if !model.contains(interval.first()) {
                    model.0.insert(interval.first(), interval.last());
                }
            }
            model
        };
        let union = reloaded(&a.union(&b, &budget).unwrap());
        model_of(a.intervals().chain(b.intervals()).collect()).assert_matches(&union);
        assert_eq!(a.union(&a, &budget).unwrap().size, a.size);
        model_of(a.original_intervals()).assert_matches(&a);
        for (bits, rate) in b.rates_when_cut().step_by(5) {
            let cut = reloaded(&b.cut(bits, &budget).unwrap());
            model_of(b.intervals().map(|it| it.cut(bits)).collect()).assert_matches(&cut);
            assert!(cut.rate() <= rate);
        }
    }
}

#[test]
fn altered_contents_are_refused_or_harmless() {
    let (mut rng, budget) = (Rng::with_seed(1), Budget::unlimited());
    let (mut table, context) = (first_table(0.05, &budget), context(&budget, Mode::Live));
    let grow = |table: &mut Table, digest: Digest| {
        while table.add(Cpu::PORTABLE, digest, &context).unwrap() == Added::NoRoom {
            table.step(next_shape(table), &budget).unwrap();
        }
        assert!(table.contains(Cpu::PORTABLE, digest));
    };
    while !(table.is_sweeping() && table.stash.len > 5) {
        grow(&mut table, digest(chosen(rng.u8(..20) / 19 * 2, &mut rng)));
    }
    let mut accepted = 0;
    for _ in 0..2_000 {
        let mut arrays = copies(&table);
        let array = rng.choice(&mut arrays).unwrap();
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(array.fill());
        bytes[rng.usize(..bytes.len())] ^= rng.u8(1..);
        if let Ok(mut altered) = table.metadata().restore(table.holds, 1.0, &mut arrays.into_iter())
        {
            accepted += 1;
            (0..300).for_each(|_| grow(&mut altered, digest(rng.u128(..))));
            reloaded(&altered.union(&table, &budget).unwrap());
        }
    }
    assert!((100..1_900).contains(&accepted), "{accepted}");
}

/// Each of these stashes would later lose a key, or give a file that cannot be read.
#[test]
fn a_stash_that_does_not_fit_the_groups_is_refused() {
    let budget = Budget::unlimited();
    let shape = TableShape { group_bits: 5, slots: 20, slot_bits: 10 };
    let (in_slot, unused) = (0xf0 << 120, 0xe0 << 120);
    let loads = |intervals: &[Interval], flagged: &[u128], link: Option<(usize, u64)>| {
        let mut table = Table::new(shape, Holds::Set, &budget).unwrap();
        table.open(0.5, 0.5).unwrap();
        table.add(Cpu::PORTABLE, digest(in_slot), &context(&budget, Mode::Replay)).unwrap();
        table.step(TableShape { slot_bits: 20, ..shape }, &budget).unwrap();
        table.stash.extend(intervals, &budget).unwrap();
        for &number in flagged {
            let address = shape.address(digest(number));
            let lines = &mut table.current.arrays[address.extent];
            let header = crate::packed::word_mut(lines, address.group);
            *header = Header(*header).with_stashed().0;
        }
        if let Some((word, children)) = link {
            *crate::packed::word_mut(&mut table.stash.lines, word) |= children;
        }
        table.metadata().restore(table.holds, 1.0, &mut copies(&table).into_iter()).is_ok()
    };
    let at = |number: u128, bits: u32| Interval(number | 1).cut(bits);
    let (two, next_group) = ([at(unused, 18), at(unused + (1 << 120), 18)], unused + (1 << 123));
    assert!(loads(&two, &[unused], None));
    assert!(loads(&[at(unused, 4)], &[unused, next_group], None));
    let forged = [
        ("no flag", loads(&two, &[], None)),
        ("one flag of two", loads(&[at(unused, 4)], &[unused], None)),
        ("too long", loads(&[at(unused, 19)], &[unused], None)),
        ("also in a slot", loads(&[at(in_slot, 12)], &[in_slot], None)),
        ("two links to a node", loads(&two, &[unused], Some((2, 1)))),
    ];
    assert!(forged.iter().all(|(_, is_accepted)| !is_accepted), "{forged:?}");
}

/// A merge or a shrink may leave little of the share, and narrow entries would soon use that up.
#[test]
fn a_table_widens_its_slots_before_its_share_is_spent() {
    let (mut rng, budget) = (Rng::with_seed(1), Budget::unlimited());
    let context = context(&budget, Mode::Live);
    let mut grow = |table: &mut Table, keys: u32, reloads: bool| {
        for number in std::iter::repeat_with(|| rng.u128(..)).take(keys as usize) {
            while table.add(Cpu::PORTABLE, digest(number), &context).unwrap() == Added::NoRoom {
                table.step(next_shape(table), &budget).unwrap();
            }
            if reloads && table.is_sweeping() {
                assert_eq!(reloaded(table).step_due, table.step_due);
            }
        }
    };
    let mut table = first_table(1e-6, &budget);
    grow(&mut table, 4_200, false);
    let mut table = table.cut(24, &budget).unwrap();
    let (rate, spare) = (table.rate(), table.rate() / 40.0);
    table.open(rate + spare, 1.0).unwrap();
    grow(&mut table, 300, true);
    assert!(table.rate() < rate + spare / 2.0, "{} of it", (table.rate() - rate) / spare);
}

/// With short entries a split makes many copies, which must not bring the next step forward.
#[test]
fn the_steps_of_a_sweep_stay_apart_at_any_share() {
    let (mut rng, budget) = (Rng::with_seed(1), Budget::unlimited());
    let (mut table, context) = (first_table(0.9, &budget), context(&budget, Mode::Live));
    let (mut size_at_step, mut steps_in_sweeps) = (0, 0);
    while table.size < 50_000 {
        if table.add(Cpu::PORTABLE, digest(rng.u128(..)), &context).unwrap() == Added::NoRoom {
            if table.is_sweeping() {
                assert_eq!(table.size - size_at_step, 4);
                steps_in_sweeps += 1;
            }
            table.step(next_shape(&table), &budget).unwrap();
            size_at_step = table.size;
        }
    }
    assert!(steps_in_sweeps > 500 && table.entries > table.size + 5_000, "{}", table.entries);
}
