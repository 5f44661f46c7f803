//! Requests and background work on real threads, with too little memory for all the filters.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use maybed_filter::Change;
use maybed_types::{KeyBuffer, Keys};

use super::operation::{KeyList, NAMES, Operation, filter};
use super::process::{AMPLE_BYTES, Process};
use super::seeds;
use crate::paging::POLL_INTERVAL;
use crate::{Blocked, Claim, Journal, SimulatedDisk, Target};

const KEYS: u32 = 40;
/// Fewer than one writer uses, so that there is paging however the threads are scheduled.
const FILTERS_IN_MEMORY: u64 = 4;

/// Counts the keys 0, 1, 2 and so on that each filter has acknowledged.
type Acknowledged = [AtomicU32; NAMES.len()];

/// Gets a call past its blocks. Like the server, it tries a busy filter again only after a signal.
fn retry<T>(process: &Process, mut attempt: impl FnMut() -> Result<T, Blocked>) -> T {
    let progress = &process.namespace.progress;
    let outcome = process.pager.retry_blocking(None, || {
        let count = progress.count();
        let outcome = attempt();
        while matches!(outcome, Err(Blocked::Busy)) && progress.count() == count {
            thread::sleep(POLL_INTERVAL);
        }
        outcome
    });
    outcome.unwrap()
}

fn add(process: &Process, name: &str, mut claim: Option<&mut Claim>, keys: Keys) -> u64 {
    let (mut target, mut answers) = (Target::new(name.as_bytes(), None), Vec::<bool>::new());
    retry(process, || {
        let run = (keys, answers.len()..keys.len());
        process.keys.change(&mut target, claim.as_deref_mut(), Change::Add, run, &mut answers)
    });
    target.ticket.committed
}

/// Each key was added once, so a second copy is a record that was applied twice.
fn assert_holds_once(process: &Process, name: &str, key: u32) {
    let mut target = Target::new(name.as_bytes(), None);
    let keys = KeyBuffer::new([&key.to_le_bytes()[..]].into_iter());
    let counts = retry(process, || process.keys.count(&mut target, None, keys.keys()));
    assert_eq!(counts, [1], "key {key} of {name}");
}

/// Adds to every second filter, now and then in a transaction.
fn write(process: &Process, acknowledged: &Acknowledged, first: usize) {
    for key in 0..KEYS {
        for index in (first..NAMES.len()).step_by(2) {
            let (name, keys) = (NAMES[index], KeyList::numbers([key]));
            let mut claim =
                key.is_multiple_of(5).then(|| retry(process, || process.namespace.claim(&[name])));
            let position = add(process, name, claim.as_mut(), keys.as_keys());
            let position = position.max(claim.map_or(0, |claim| claim.release().committed));
            process.log.commit_blocking(position).unwrap();
            acknowledged[index].store(key + 1, SeqCst);
        }
    }
}

#[test]
fn paging_checkpoints_and_exports_beside_writers_neither_lose_nor_repeat_a_key() {
    for seed in seeds(2) {
        let disk = SimulatedDisk::new(seed);
        let process = &Process::boot_in(&disk, AMPLE_BYTES).unwrap();
        for name in NAMES {
            process.must(Operation::Create(name, filter("kind=cuckoo capacity=100")));
            process.close(name).unwrap();
        }
        let filter_bytes =
            process.namespace.describe_entry(&process.entry("a").unwrap()).summary.bytes;
        let spare_bytes =
            AMPLE_BYTES - process.namespace.budget().used() - FILTERS_IN_MEMORY * filter_bytes;
        let _spare = process.pager.reserve_long(b"", spare_bytes, None).unwrap();

        let (acknowledged, done) = (&Acknowledged::default(), &AtomicBool::new(false));
        let check = |index: usize| {
            if let Some(key) = acknowledged[index].load(SeqCst).checked_sub(1) {
                assert_holds_once(process, NAMES[index], key);
            }
        };
        let export = |index: usize| _ = process.export(NAMES[index]).unwrap();
        let checkpoint = |_| process.checkpoints.write().unwrap();
        let cut_power = |index: usize| {
            let (count, copy) = (acknowledged[index].load(SeqCst), disk.fork());
            copy.platter().cut_power();
            let restarted = Process::boot_in(&copy, AMPLE_BYTES).unwrap();
            (0..count).for_each(|key| assert_holds_once(&restarted, NAMES[index], key));
        };
        let jobs: [&(dyn Fn(usize) + Sync); 4] = [&check, &export, &checkpoint, &cut_power];
        thread::scope(|scope| {
            for job in jobs {
                // Each job keeps step with the writers, so that a slow machine gets no more work.
                scope.spawn(move || {
                    for round in 0..KEYS {
                        while acknowledged[0].load(SeqCst) < round && !done.load(SeqCst) {
                            thread::sleep(POLL_INTERVAL);
                        }
                        job(round as usize % NAMES.len());
                    }
                });
            }
            let writers =
                [0, 1].map(|first| scope.spawn(move || write(process, acknowledged, first)));
            let outcomes = writers.map(thread::ScopedJoinHandle::join);
            done.store(true, SeqCst);
            assert!(outcomes.iter().all(Result::is_ok));
        });
        (0..NAMES.len()).for_each(cut_power);
        assert!(process.pager.page_outs.load(SeqCst) > KEYS.into());
    }
}
