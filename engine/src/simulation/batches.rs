//! A batch must do what its requests would do one by one, and log that.

use std::sync::Arc;

use fastrand::Rng;
use maybed_filter::Change;
use maybed_types::Family;

use super::operation::{KeyList, NAMES, Operation, filter, random_filter};
use super::process::{AMPLE_BYTES, Process};
use super::seeds;
use crate::{Error, RUN_KEYS, SimulatedDisk, Step, Target, Ticket};

/// The answers up to the first refusal, and the position that the reply waits for.
type Outcome = (Vec<bool>, Ticket);

fn alone(process: &Process, step: Step, mut target: Target, mut answers: Vec<bool>) -> Outcome {
    let outcome = process.retry(|| {
        let run = answers.len()..step.keys.len();
        match step.change {
            None => process.keys.check(&mut target, None, step.keys.slice(run), &mut answers),
            Some(change) => {
                process.keys.change(&mut target, None, change, (step.keys, run), &mut answers)
            }
        }
    });
    if step.denies_missing && matches!(outcome, Err(Error::NoSuchFilter(_))) {
        answers.resize(step.keys.len(), false);
    }
    (answers, target.ticket)
}

/// Also returns how many steps were done in rounds.
fn together(process: &Process, mut steps: &[Step]) -> (Outcome, usize) {
    let (mut answers, mut ticket, mut in_rounds) = (Vec::new(), Ticket::default(), 0);
    while !steps.is_empty() {
        let progress = process.keys.batch(None, steps.iter().copied(), &mut answers);
        ticket.merge(progress.ticket);
        (steps, in_rounds) = (&steps[progress.steps..], in_rounds + progress.steps);
        if progress.steps == 0 || progress.begun.is_some() {
            let (mut target, mut begun) = (Target::new(steps[0].name, steps[0].family), Vec::new());
            if let Some((key_count, entry)) = progress.begun {
                target.bind(entry);
                begun = answers.split_off(answers.len() - key_count);
            }
            let (more, its_ticket) = alone(process, steps[0], target, begun);
            answers.extend(more);
            ticket.merge(its_ticket);
            steps = &steps[1..];
        }
    }
    ((answers, ticket), in_rounds)
}

/// Filters of every kind, of which one fills up, one is rebuilt, and the last name has none.
fn boot(disk: &SimulatedDisk, seed: u64) -> Process {
    let (process, mut rng) = (Process::boot_in(disk, AMPLE_BYTES).unwrap(), Rng::with_seed(seed));
    process.must(Operation::Create(NAMES[0], filter("capacity=30 grow=0")));
    process.must(Operation::Create(NAMES[1], filter("kind=cuckoo")));
    process.must(Operation::Rebuild(NAMES[1], NAMES[2], filter("kind=cuckoo")));
    for name in &NAMES[3..NAMES.len() - 1] {
        process.must(Operation::Create(name, random_filter(&mut rng)));
    }
    process.log.flush(true).unwrap();
    process
}

#[test]
fn a_batch_does_and_logs_what_its_requests_do_alone() {
    let changes = [None, None, Some(Change::Add), Some(Change::AddNew), Some(Change::Remove)];
    for seed in seeds(40) {
        let mut rng = Rng::with_seed(seed);
        let disks = [(); 2].map(|()| SimulatedDisk::new(seed));
        let [batched, single] = disks.each_ref().map(|disk| boot(disk, seed));
        let (mut name, mut change, mut key) = (NAMES[0], None, 0);
        let name_changes_one_in = [2, 30][seed as usize % 2];
        let mut request = || {
            if rng.u8(..name_changes_one_in) == 0 {
                name = NAMES[rng.usize(..NAMES.len())];
            }
            change = if rng.u8(..3) == 0 { change } else { changes[rng.usize(..changes.len())] };
            let key_count = [1, 1, 1, 3, 20][rng.usize(..5)];
            let family = [Family::Bloom, Family::Cuckoo].get(rng.usize(..20)).copied();
            let next_key = |_| {
                key = if rng.u8(..3) == 0 { key } else { rng.u8(..) };
                key
            };
            (name, change, family, KeyList::new((0..key_count).map(next_key)))
        };
        let requests: Vec<_> = (0..300).map(|_| request()).collect();
        let steps = Vec::from_iter(requests.iter().map(|(name, change, family, keys)| Step {
            name: name.as_bytes(),
            family: *family,
            change: *change,
            denies_missing: change.is_none() && rng.u8(..5) > 0,
            keys: keys.as_keys(),
        }));

        let ((answers, ticket), in_rounds) = together(&batched, &steps);
        let one =
            |step: &Step| alone(&single, *step, Target::new(step.name, step.family), Vec::new()).0;
        assert_eq!(answers, Vec::from_iter(steps.iter().flat_map(one)), "seed {seed}");
        assert!(in_rounds > 20, "seed {seed} hardly uses rounds");
        let counters = |it: &Process| NAMES.map(|name| Some(it.entry(name)?.usage.counters()));
        assert_eq!(counters(&batched), counters(&single), "seed {seed}");
        assert_eq!(ticket.written, batched.namespace.journal.end(), "seed {seed}");

        batched.log.flush(true).unwrap();
        drop(batched);
        let replayed = Process::boot_in(&disks[0], AMPLE_BYTES).unwrap();
        for name in
            NAMES.iter().filter(|name| single.entry(name).is_some_and(|it| it.sync.is_some()))
        {
            let counts =
                |it: &Process| Vec::from_iter((0..=u8::MAX).map(|key| it.count(name, key)));
            assert_eq!(counts(&replayed), counts(&single), "seed {seed}, filter {name}");
        }
    }
}

#[test]
fn batches_that_lock_filters_in_opposite_orders_do_not_deadlock_or_lose_keys() {
    let process = Arc::new(Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap());
    let names = &NAMES[..4];
    names.iter().for_each(|name| process.must(Operation::Create(name, filter("capacity=100000"))));
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let process = &process;
            scope.spawn(move || {
                let mut rng = Rng::with_seed(thread.into());
                for key in (0..500).map(|round| KeyList::numbers([round * 3 + thread])) {
                    let mut names = names.to_vec();
                    rng.shuffle(&mut names);
                    let step = |change, name: &&'static str| Step {
                        name: name.as_bytes(),
                        family: None,
                        change,
                        denies_missing: false,
                        keys: key.as_keys(),
                    };
                    let adds = names.iter().map(|name| step(Some(Change::Add), name));
                    let steps =
                        Vec::from_iter(adds.chain(names.iter().map(|name| step(None, name))));
                    assert_eq!(together(process, &steps).0.0, [true; 8]);
                }
            });
        }
    });
}

fn check<'a>(name: &'a str, keys: &'a KeyList) -> Step<'a> {
    let (name, keys) = (name.as_bytes(), keys.as_keys());
    Step { name, family: None, change: None, denies_missing: false, keys }
}

#[test]
fn a_round_keeps_its_locks_for_no_more_keys_than_a_run_has() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("a", filter("")));
    for key_count in [16, 30] {
        let (keys, mut answers) = (KeyList::new(0..key_count), Vec::<bool>::new());
        let steps = std::iter::repeat_n(check("a", &keys), 100);
        let progress = process.keys.batch(None, steps, &mut answers);
        assert_eq!(progress.steps, RUN_KEYS / usize::from(key_count));
    }
}

/// A rename binds its two names one after the other, so a round can find the filter under both.
#[test]
fn a_round_does_not_answer_for_a_name_that_its_filter_has_given_up() {
    let process = Process::boot_in(&SimulatedDisk::new(0), AMPLE_BYTES).unwrap();
    process.must(Operation::Create("new", filter("")));
    let (registry, entry) = (&process.namespace.registry, process.entry("new"));
    registry.bind(&mut registry.table.write(), b"old".as_slice().into(), entry);
    let keys = KeyList::new([1]);
    let add = |name| Step { change: Some(Change::Add), ..check(name, &keys) };
    let steps = ["new", "old"].map(add).into_iter();
    assert_eq!(process.keys.batch(None, steps, &mut Vec::<bool>::new()).steps, 1);
}
