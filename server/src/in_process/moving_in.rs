//! Adoption and `BF.LOADCHUNK`, with a mishap at each of their file operations.

use std::fs;
use std::path::{Path, PathBuf};

use maybed_engine::{Mishap, SimulatedDisk, verify_disk};
use maybed_protocol::{Answer, ErrorCode, FilterOp, Reply, Request};

use super::{ask, execute};
use crate::compat::bloomd;
use crate::config::Config;
use crate::executor::Shared;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

/// Runs `work` with each mishap at each file operation in turn, and then `check` with what it
/// returned, on what a restart finds.
fn strike_everywhere<T>(work: impl Fn(&SimulatedDisk) -> T, check: impl Fn(&SimulatedDisk, T)) {
    let calm = SimulatedDisk::new(0);
    work(&calm);
    let operations = calm.platter().operations;
    assert!(operations > 20);
    let mishaps = [(Mishap::Crash, true), (Mishap::Crash, false), (Mishap::Errors(1), true)];
    for (operation, (mishap, power_cut)) in (0..=operations).flat_map(|n| mishaps.map(|m| (n, m))) {
        let disk = SimulatedDisk::new(operation);
        disk.platter().mishaps = [(operation, mishap)].into();
        let outcome = work(&disk);
        let mut platter = disk.platter();
        (platter.crashed, platter.mishaps) = (false, Default::default());
        if power_cut {
            platter.cut_power();
        }
        drop(platter);
        let report = verify_disk(&disk.fork()).unwrap();
        assert!(report.faults.is_empty(), "{mishap:?} at {operation}: {report:?}");
        check(&disk, outcome);
    }
}

fn boot(disk: &SimulatedDisk) -> Option<Shared> {
    super::boot(disk.clone()).ok()
}

/// `None` unless the filter can be read.
fn size_of_filter(server: &Shared, name: &str) -> Option<u64> {
    let Reply::Text(text) =
        execute(server, &Request::FilterOp(FilterOp::Layers { name: name.as_bytes() })).0
    else {
        return None;
    };
    text.lines().next()?.strip_prefix("size:")?.parse().ok()
}

#[test]
fn an_interrupted_adoption_finishes_at_the_next_start_and_happens_once() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["bloomd.a", "bloomd.b"] {
        std::os::unix::fs::symlink(
            fixture("bloomd-data/bloomd.sample"),
            directory.path().join(name),
        )
        .unwrap();
    }
    fs::create_dir(directory.path().join("bloomd.broken")).unwrap();
    let config = Config { data_dir: directory.path().into(), ..Config::default() };
    let start = |disk: &SimulatedDisk| {
        let server = boot(disk)?;
        bloomd::adopt(&config, disk, &server.engine.get()).ok().map(|()| server)
    };
    let start_and_drop = |disk: &SimulatedDisk| {
        let server = start(disk)?;
        let (reply, _) = execute(&server, &Request::Drop { name: b"b" });
        Some(reply == Reply::Done && server.engine.get().log.flush(true).is_ok())
    };
    strike_everywhere(start_and_drop, |disk, dropped| {
        let server = start(disk).unwrap();
        assert_eq!(size_of_filter(&server, "a"), Some(29_974));
        let Reply::Info(info) =
            execute(&server, &Request::Info { name: b"a", has_details: true }).0
        else {
            panic!()
        };
        assert_eq!(info.state, maybed_protocol::State::Ready);
        match dropped {
            None => assert_eq!(size_of_filter(&server, "b"), Some(29_974)),
            Some(true) => assert_eq!(server.engine.get().namespace.filter_count(), 2),
            Some(false) => {}
        }
        let reply = ask(&server, "check broken k");
        assert!(matches!(reply, Reply::Error(error) if error.code == ErrorCode::Damaged));
    });
}

#[test]
fn an_interrupted_restore_leaves_the_whole_filter_or_one_that_denies_nothing() {
    let iterators = [1, 1385, 4505, 11465];
    let chunks = iterators
        .map(|iterator| fs::read(fixture(&format!("redisbloom-dump/{iterator}"))).unwrap());
    let acknowledged_chunks = |disk: &SimulatedDisk| {
        let Some(server) = boot(disk) else { return 0 };
        let is_acknowledged = |&(iterator, chunk): &(u64, &Vec<u8>)| {
            let request = FilterOp::DumpWrite {
                name: b"f",
                iterator,
                chunk,
                family: maybed_protocol::Family::Bloom,
            };
            let (reply, ticket) = execute(&server, &Request::FilterOp(request));
            reply == Reply::Done
                && server.engine.get().namespace.journal.commit_blocking(ticket.committed).is_ok()
        };
        iterators.into_iter().zip(&chunks).take_while(is_acknowledged).count()
    };
    strike_everywhere(acknowledged_chunks, |disk, count| {
        let server = boot(disk).unwrap();
        if size_of_filter(&server, "f") != Some(4_976) {
            assert!(count < chunks.len());
            match ask(&server, "multi f a b c d e f g h") {
                Reply::Answers(answers) => assert_eq!(answers.values, [Answer::Yes; 8]),
                _ => assert_eq!((count, server.engine.get().namespace.filter_count()), (0, 0)),
            }
        }
    });
}
