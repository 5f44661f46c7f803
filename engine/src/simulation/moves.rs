//! Filters that change in every way while they are sent to an engine with another clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use maybed_filter::Budget;
use maybed_types::{Group, GroupNode, Phase, ShardMap, Slots};

use super::operation::{KeyList, Operation, filter};
use super::process::{self, AMPLE_BYTES, Process};
use super::seeds;
use crate::{EngineOptions, SimulatedDisk, TimeSource, read_filter};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const KINDS: [&str; 4] = ["", "kind=cuckoo", "kind=counting", "kind=window window=2s"];
/// The source's wall clock has stepped this far ahead, and the destination started after that.
const STEP_MS: i64 = 3_600_000;

fn change(source: &Process, now_ms: &AtomicU64, rng: &mut Rng) {
    let [name, other] = [(); 2].map(|()| NAMES[rng.usize(..NAMES.len())]);
    let (first, new) = (rng.u8(..200), filter(KINDS[rng.usize(..KINDS.len())]));
    let keys = KeyList::new(first..first + rng.u8(1..40));
    now_ms.fetch_add(rng.u64(..100), Relaxed);
    let operation = match rng.u8(..24) {
        0..4 => Operation::Create(name, new),
        4 => Operation::Drop(name),
        5 => Operation::Rename(name, other),
        6 => Operation::Reset(name),
        7 => Operation::Expire(name, 1_000_000),
        8 => Operation::Rebuild(name, other, new),
        9 => Operation::Promote { next: name, force: true },
        10 | 11 => Operation::Remove(name, keys),
        12 => return source.close(name).unwrap(),
        13 => return source.checkpoints.write().unwrap(),
        14 => return source.maintenance.sweep(),
        _ => Operation::Add(name, keys),
    };
    source.perform(&operation);
}

/// What a caller can learn of each filter, with its times on the wall clock.
fn describe(process: &Process) -> Vec<String> {
    let describe = |name: &&str| {
        let (_, attributes) = process.namespace.find(name.as_bytes(), None).ok()?;
        let attributes = attributes.shifted(process.namespace.clock.wall_lead_ms());
        let filter = process.export(name).map(|file| {
            read_filter(&mut &file[..], file.len() as u64, &Budget::unlimited())
                .unwrap()
                .fingerprint()
        });
        let counts: Vec<_> = (0..=u8::MAX).map(|key| process.count(name, key)).collect();
        Some(format!("{attributes:?} {filter:?} {counts:?}"))
    };
    NAMES.iter().filter_map(describe).collect()
}

#[test]
fn a_round_that_is_empty_leaves_the_same_filters_on_both_sides() {
    for seed in seeds(30) {
        let (rng, now_ms) = (&mut Rng::with_seed(seed), Arc::new(AtomicU64::new(1_000_000)));
        let (step_ms, disk) = (Arc::<AtomicI64>::default(), SimulatedDisk::new(seed));
        let boot = |disk: &SimulatedDisk| {
            let time = TimeSource::Manual { steady_ms: now_ms.clone(), step_ms: step_ms.clone() };
            let options = EngineOptions { time, ..process::options(&now_ms, AMPLE_BYTES) };
            Process::boot_with(disk, options).unwrap()
        };
        let source = boot(&SimulatedDisk::new(seed));
        step_ms.store(STEP_MS, Relaxed);
        let destination = boot(&disk);
        let nodes = vec![GroupNode { id: 0, address: String::new(), announced: String::new() }];
        let group = |id| Group { id: [id; 16], version: 0, nodes: nodes.clone(), has_left: false };
        let mut map = ShardMap::new(group(0));
        map.add_group(group(1));
        map.assign(&Slots::all(), 0, Phase::Copying(1));
        destination.namespace.enter_cluster(1, map).unwrap();

        (0..30).for_each(|_| change(&source, &now_ms, rng));
        let mut departure = source.moves.depart(Slots::all(), STEP_MS);
        let mut arrival = destination.moves.arrive(Slots::all(), STEP_MS).unwrap();
        for round in 0.. {
            let count = if round < 6 { rng.u8(1..15) } else { 0 };
            let mut go_on = || (0..count).for_each(|_| change(&source, &now_ms, rng));
            go_on();
            source.log.flush(true).unwrap();
            if departure.begin_round().unwrap().is_empty && count == 0 {
                break;
            }
            assert!(round < 7, "seed {seed} never ends");
            go_on();
            while let batch @ [_, ..] = &departure.next_batch().unwrap()[..] {
                arrival.take(batch).and_then(|()| arrival.verify()).unwrap();
                go_on();
                destination.maintenance.sweep();
            }
        }
        let adopt = |map: &mut ShardMap, _| Ok(map.assign(&Slots::all(), 1, Phase::Settled));
        destination.namespace.change_map(adopt).unwrap();
        destination.log.flush(true).unwrap();
        drop((arrival, destination));
        assert_eq!(describe(&boot(&disk)), describe(&source), "seed {seed}");
    }
}
