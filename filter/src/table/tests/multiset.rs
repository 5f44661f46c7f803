//! A table with copies and removal, against an exact multiset of intervals.

use super::*;

/// A table, its twin that only replays on the portable path, and what both must hold.
struct Subject {
    table: Table,
    twin: Table,
    budget: Budget,
    counts: BTreeMap<Interval, usize>,
    /// A digest for each copy.
    numbers: Vec<u128>,
}

impl Subject {
    fn new(shape: TableShape, share: f64) -> Self {
        let budget = Budget::unlimited();
        let mut table = Table::new(shape, Holds::Multiset, &budget).unwrap();
        table.open(share, share).unwrap();
        Self { twin: reloaded(&table), table, budget, counts: BTreeMap::new(), numbers: vec![] }
    }

    fn covering(&self, number: u128) -> Option<(Interval, usize)> {
        let mut candidates = (0..100).map(|bits| Interval(number | 1).cut(bits));
        candidates.find_map(|interval| Some((interval, *self.counts.get(&interval)?)))
    }

    /// Returns false if a step must come first.
    fn add(&mut self, number: u128, mode: Mode) -> bool {
        let add_to =
            |table: &mut Table, context: &Context| match table.entry(context.cpu, digest(number)) {
                Some(entry) => table.add_copy(entry, context),
                None if table.add(context.cpu, digest(number), context) == Ok(Added::New) => {
                    Copied::Stored
                }
                None => Copied::NoRoom,
            };
        let bits = self.table.locate(digest(number)).0.shape.entry_bits();
        let interval = self.covering(number).map_or(Interval(number | 1).cut(bits), |it| it.0);
        let live = context(&self.budget, mode);
        let outcome = Cpu::run(|cpu| add_to(&mut self.table, &Context { cpu, ..live }));
        if outcome == Copied::Stored {
            add_to(&mut self.twin, &context(&Budget::unlimited(), Mode::Replay));
            *self.counts.entry(interval).or_default() += 1;
            self.numbers.push(number);
        }
        outcome != Copied::NoRoom
    }

    fn remove(&mut self, index: usize) {
        let number = self.numbers.swap_remove(index);
        let (interval, copies) = self.covering(number).unwrap();
        for table in [&mut self.table, &mut self.twin] {
            let entry = table.entry(Cpu::PORTABLE, digest(number)).unwrap();
            assert_eq!((entry.interval, entry.copies), (interval, copies));
            table.remove(entry);
        }
        match copies {
            1 => self.counts.remove(&interval),
            _ => self.counts.insert(interval, copies - 1),
        };
    }

    /// Mostly adds, of which a third repeat a digest.
    fn change(&mut self, crowding: u8, mode: Mode, rng: &mut Rng) -> bool {
        match (rng.u8(..8), rng.choice(0..self.numbers.len())) {
            (0..2, Some(index)) => self.remove(index),
            (2..4, Some(index)) => return self.add(self.numbers[index], mode),
            _ => return self.add(chosen(crowding, rng), mode),
        }
        true
    }

    fn step(&mut self, shape: TableShape) {
        self.table.step(shape, &self.budget).unwrap();
        self.twin.step(shape, &Budget::unlimited()).unwrap();
        self.assert_exact();
    }

    fn assert_exact(&mut self) {
        self.twin = reloaded(&self.twin);
        let [arrays, twin_arrays] = [&self.table, &self.twin]
            .map(|table| table.arrays().map(|array| &array[..]).collect::<Vec<_>>());
        assert!(arrays == twin_arrays && self.budget.used() == self.table.summary().bytes);
        let weight = self.counts.keys().map(|interval| interval.weight()).sum();
        for table in [&self.table, &self.twin] {
            assert_eq!((table.entries, table.weight), (self.numbers.len() as u64, weight));
        }
        for (&interval, &copies) in &self.counts {
            for number in [interval.first(), interval.last()] {
                let entry = self.table.entry(Cpu::PORTABLE, digest(number)).unwrap();
                assert_eq!((entry.interval, entry.copies), (interval, copies));
            }
        }
        let digests: Vec<_> = self.numbers.iter().copied().map(digest).collect();
        assert!(!find_all(&self.table, &digests).contains(&false));
    }

    fn assert_empties(mut self, rng: &mut Rng) {
        while !self.numbers.is_empty() {
            for _ in 0..self.numbers.len().div_ceil(2) {
                self.remove(rng.usize(..self.numbers.len()));
            }
            self.assert_exact();
        }
        assert_eq!((self.table.size, self.table.stash.len), (0, 0));
    }
}

#[test]
fn it_holds_exactly_its_copies_at_every_step() {
    let (mut steps_in_sweeps, mut wider_than_cells) = (0, 0);
    for (seed, share) in (0..).zip([0.9, 0.01, 1e-14]) {
        for crowding in 0..5 {
            println!("seed {seed}, crowding {crowding}");
            let TablePlan::New { shape, .. } = TablePlan::first(1, share, 0) else {
                unreachable!()
            };
            let (mut subject, mut rng) = (Subject::new(shape, share), Rng::with_seed(seed));
            for _ in 0..8_000 {
                if !subject.change(crowding, Mode::Live, &mut rng) {
                    subject.step(next_shape(&subject.table));
                    steps_in_sweeps += u32::from(subject.table.is_sweeping());
                }
            }
            let cell_bits = subject.table.current.shape.address_bits();
            wider_than_cells += subject.counts.keys().filter(|it| it.bits() < cell_bits).count();
            subject.assert_empties(&mut rng);
        }
    }
    assert!(steps_in_sweeps > 200 && wider_than_cells > 5, "{steps_in_sweeps} {wider_than_cells}");
}

/// Steps to too few slots send copies to the stash.
#[test]
fn any_valid_step_keeps_every_copy() {
    let mut stashed_copies = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let first = TableShape { group_bits: 2, slots: rng.u8(1..=26), slot_bits: rng.u8(2..30) };
        let mut subject = Subject::new(first, 0.9);
        for _ in 0..30 {
            for _ in 0..rng.u32(..150) {
                subject.change(seed as u8 % 5, Mode::Replay, &mut rng);
            }
            let Table { current, next, .. } = &subject.table;
            let TableShape { group_bits, slot_bits, .. } = current.shape;
            let other = TableShape {
                group_bits: group_bits + rng.u8(..2),
                slots: rng.u8(1..28),
                slot_bits: slot_bits + rng.u8(..3) - 1,
            };
            let shape = if subject.table.is_sweeping() { next.shape } else { other };
            if current.shape.may_become(shape) {
                subject.step(shape);
            }
        }
        stashed_copies += subject.table.stash.counted().filter(|&(_, copies)| copies > 1).count();
        subject.assert_empties(&mut rng);
    }
    assert!(stashed_copies > 100, "{stashed_copies}");
}

#[test]
fn keys_that_pass_through_the_stash_leave_no_nodes_and_no_flags_behind() {
    let shape = TableShape { group_bits: 4, slots: 20, slot_bits: 30 };
    let (mut subject, mut rng) = (Subject::new(shape, 0.5), Rng::with_seed(1));
    let mut crowd = |subject: &mut Subject, group: u128| {
        (0..60).for_each(|_| assert!(subject.add(group << 124 | rng.u128(..) >> 4, Mode::Replay)));
    };
    crowd(&mut subject, 0);
    for group in (1..15).cycle().take(200) {
        crowd(&mut subject, group);
        (60..120).rev().for_each(|index| subject.remove(index));
        assert!(subject.table.stash.len <= 128, "{}", subject.table.stash.len);
    }
    subject.assert_exact();
    let extent = subject.table.current.extent(0);
    assert!((0..16).all(|group| extent.header(group).has_stashed() == (group == 0)));
}

#[test]
fn a_set_with_copies_or_vacant_nodes_is_refused() {
    let shape = TableShape { group_bits: 0, slots: 27, slot_bits: 20 };
    let is_set = |table: &Table| {
        table.metadata().restore(Holds::Set, 1.0, &mut copies(table).into_iter()).is_ok()
    };
    let mut subject = Subject::new(shape, 0.5);
    for number in [1 << 120; 2] {
        assert!(is_set(&subject.table) && subject.add(number, Mode::Replay));
    }
    assert!(!is_set(&subject.table));
    subject.remove(0);
    (2..50).for_each(|number| assert!(subject.add(number << 120, Mode::Replay)));
    assert!(is_set(&subject.table));
    subject.remove(48);
    assert!(!is_set(&subject.table));
}
