//! Ten minutes of every kind over every protocol, with snapshots, paging and connections that
//! come and go.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use maybed_client::blocking::Client;

use super::{Usage, assert_flat};
use crate::harness::{Server, Stop, key, keys};

const DURATION: Duration = Duration::from_secs(600);
const SAMPLES: u32 = 60;
const BATCH_KEYS: u64 = 200;
/// A filter holds about this many keys before it starts again, so that its load is steady.
const LAP_KEYS: u64 = 50_000;
const KINDS: [&str; 7] = [
    "kind=bloom capacity=5000",
    "layout=standard sync=os",
    "layout=partitioned hash=siphash",
    "kind=cuckoo capacity=20000",
    "kind=counting",
    "kind=window window=20s",
    "kind=recent",
];

#[test]
#[ignore = "takes ten minutes"]
fn no_wrong_no_and_flat_memory_and_files() {
    let mut server = Server::start_with(&["--snapshot-interval=2s", "--cold-interval=100ms"]);
    let end = Instant::now() + DURATION;
    let (key_count, samples): (u64, Vec<Usage>) = thread::scope(|scope| {
        let server = &server;
        let callers =
            [0, 1, 2, 3, 4, 5, 6].map(|kind| scope.spawn(move || call(server, kind, end)));
        let sample = |_| {
            thread::sleep(DURATION / SAMPLES);
            Usage::of(server)
        };
        let samples = (0..SAMPLES).map(sample).collect();
        (callers.map(|caller| caller.join().unwrap()).iter().sum(), samples)
    });
    println!("{key_count} keys");
    assert_flat(&samples, KINDS.len());
    server.stop(Stop::Terminate);
    assert_eq!(server.offline("verify").code, Some(0));
}

/// Returns how many keys it added.
fn call(server: &Server, kind: usize, end: Instant) -> u64 {
    let (name, options, mut rng) = (format!("f{kind}"), KINDS[kind], Rng::with_seed(kind as u64));
    server.connect().done(&format!("create {name} {options}"));
    let mut held = 0..0;
    while Instant::now() < end {
        let new = held.end..held.end + BATCH_KEYS;
        count_yes(server, rng.u8(..3), true, &name, new.clone());
        held.end = new.end;
        let start =
            if options.contains("window") { new.start } else { rng.u64(held.start..=new.start) };
        let (checked, expected) = match options.contains("recent") {
            true => (new.end..new.end + BATCH_KEYS, 0),
            false => (start..start + BATCH_KEYS, BATCH_KEYS as usize),
        };
        if rng.u8(..50) == 0 {
            server.connect().done(&format!("close {name}"));
        }
        assert_eq!(count_yes(server, rng.u8(..3), false, &name, checked), expected, "{options}");
        if held.end - held.start < LAP_KEYS {
            continue;
        }
        if options.contains("cuckoo") || options.contains("counting") {
            server.connect().remove(&name, held.start..held.start + BATCH_KEYS);
            held.start += BATCH_KEYS;
        } else if !options.contains("window") {
            server.connect().done(&format!("reset {name}"));
            held.start = held.end;
        }
    }
    held.end
}

/// Adds or checks keys on a new connection.
fn count_yes(server: &Server, protocol: u8, add: bool, name: &str, numbers: Range<u64>) -> usize {
    match (protocol, add) {
        (0, true) => server.connect().add(name, numbers),
        (0, false) => server.connect().hits(name, numbers),
        (1, _) => {
            let command = if add { "MAYBED bulk" } else { "BF.MEXISTS" };
            let reply = server.connect().call(&format!("{command} {name} {}", keys(numbers)));
            assert!(!reply.contains('-'), "{reply}");
            reply.matches(":1\r\n").count()
        }
        _ => {
            let filter = Client::connect(server.address()).unwrap().filter(name);
            let keys: Vec<_> = numbers.map(key).collect();
            let answers = if add { filter.add_many(&keys) } else { filter.check_many(&keys) };
            answers.unwrap().into_iter().filter(|yes| *yes).count()
        }
    }
}
