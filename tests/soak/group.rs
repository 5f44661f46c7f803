//! Twenty minutes of a group with mirrors, in which a node is killed every minute.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use maybed_client::blocking::Client;

use super::{Usage, assert_flat};
use crate::group::harness::Group;
use crate::harness::{Stop, key, wait_until};

const MINUTES: usize = 20;
/// A minute has this many steps. A node is down for the first.
const STEPS: usize = 12;
const BATCH_KEYS: u64 = 200;
/// A filter holds about this many keys, so that its load is steady.
const LAP_KEYS: u64 = 50_000;
const KINDS: [&str; 3] =
    ["kind=bloom capacity=5000", "kind=cuckoo capacity=20000", "kind=counting"];

/// How many keys were acknowledged, and how many of their checks got a Yes and not an error.
#[derive(Debug, Default)]
struct Counts {
    added: u64,
    from_mirror: u64,
    from_nodes: u64,
}

#[test]
#[ignore = "takes twenty minutes"]
fn no_wrong_no_and_flat_memory_files_and_log() {
    let mut group = Group::unstarted(&["--snapshot-interval=10s"]);
    group.launch();
    let (addresses, is_over) = (&group.addresses(), &AtomicBool::new(false));
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let callers = [0, 1, 2].map(|kind| scope.spawn(move || call(addresses, kind, is_over)));
        let _end = SetOnDrop(is_over);
        for minute in 0..MINUTES {
            for step in (0..STEPS).take_while(|_| !callers.iter().any(|it| it.is_finished())) {
                thread::sleep(Duration::from_secs(60) / STEPS as u32);
                // The first node lives throughout, so that a leak would show in it.
                let victim = 1 + minute % 2;
                match step {
                    0 => {
                        group.lead_with(if minute % 4 < 2 { victim } else { 0 });
                        group.nodes[victim].stop(Stop::Kill);
                    }
                    1 => group.launch(),
                    _ => {}
                }
                samples.push(Usage::peak(&Vec::from_iter(group.running().map(Usage::of))));
            }
        }
        is_over.store(true, Relaxed);
        for counts in callers.map(|caller| caller.join().unwrap()) {
            println!("{counts:?}");
            assert!(counts.from_mirror > counts.added / 2 && counts.from_nodes > counts.added / 2);
        }
    });
    assert_flat(&samples, KINDS.len());
    for node in &mut group.nodes {
        node.stop(Stop::Terminate);
        assert_eq!(node.offline("verify").code, Some(0));
    }
}

/// Ends the callers also if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn call(addresses: &str, kind: usize, is_over: &AtomicBool) -> Counts {
    let (name, mut rng) = (format!("f{kind}"), Rng::with_seed(kind as u64));
    let options = format!("{} mirror=250ms", KINDS[kind]).parse().unwrap();
    let filter = Client::connect(addresses).unwrap().create(&name, &options).unwrap();
    let mirror = Client::connect(addresses).unwrap().filter(&name).mirror().unwrap();
    let (mut held, mut counts) = (0..0, Counts::default());
    let keys = |first: u64| Vec::from_iter((first..first + BATCH_KEYS).map(key));
    while !is_over.load(Relaxed) {
        // A repeat after an unknown outcome leaves copies that only cost room.
        wait_until("an add is acknowledged", || filter.add_many(keys(held.end)).is_ok());
        let firsts = [held.end, rng.u64(held.start..=held.end)];
        (held.end, counts.added) = (held.end + BATCH_KEYS, counts.added + BATCH_KEYS);
        for first in firsts {
            let answers = mirror.try_check_many(&keys(first)).unwrap_or_default();
            assert!(!answers.contains(&false), "the mirror of {name} gave a wrong No");
            counts.from_mirror += answers.len() as u64;
        }
        let address = rng.choice(Vec::from_iter(addresses.split(','))).unwrap();
        counts.from_nodes +=
            count_yes(address, &name, firsts.map(|it| it..it + BATCH_KEYS / 2)).unwrap_or(0);

        if held.end - held.start >= LAP_KEYS && KINDS[kind].contains("bloom") {
            wait_until("the filter is reset", || filter.reset().is_ok());
            held.start = held.end;
        } else if held.end - held.start >= LAP_KEYS {
            // A removal is never repeated, since that could take out another key.
            let _ = filter.remove_many(keys(held.start));
            held.start += BATCH_KEYS;
        }
    }
    counts
}

/// Checks keys on one node, and fails on a No. `None` if the node is down.
fn count_yes(address: &str, name: &str, numbers: [Range<u64>; 2]) -> Option<u64> {
    let commands = numbers.into_iter().flatten().map(|it| format!("check {name} {}\n", key(it)));
    let (commands, mut socket) = (Vec::from_iter(commands), TcpStream::connect(address).ok()?);
    socket.write_all(commands.concat().as_bytes()).ok()?;
    let replies = BufReader::new(socket).lines().take(commands.len()).map_while(Result::ok);
    let replies = replies.inspect(|reply| {
        assert!(reply == "Yes" || reply.starts_with("Client Error"), "{address}, {name}: {reply}");
    });
    Some(replies.filter(|reply| reply == "Yes").count() as u64)
}
