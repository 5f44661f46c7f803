//! No acknowledged key is lost, however the process ends.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::harness::{Adders, Server, Stop, wait_until};

/// Kills the server at ever different points of a filter's growth, snapshots and paging.
fn kill_under_load(flags: &[&str], options: &str) {
    let mut server = Server::start_with(flags);
    server.connect().done(&format!("create f capacity=1000 prob=0.000001 {options}"));
    let mut random = fastrand::Rng::with_seed(7);
    let mut acknowledged = Vec::new();
    for round in 0..9 {
        let adders = Adders::start(&server, "f");
        adders.wait_for(random.usize(1..1000));
        let mut meddler = server.connect();
        meddler.send(["ping\n", "flush\n", "close f\n"][round % 3]).unwrap();
        adders.wait_for(random.usize(0..200));
        server.stop(Stop::Kill);
        acknowledged.extend(adders.finish());
        server.launch();
        // Some rounds add to a filter that nothing has opened yet.
        if round % 2 == 0 {
            server.connect().assert_holds("f", acknowledged.iter().copied());
        }
    }
    assert!(server.connect().hits("f", 0..1000) <= 1);
    server.stop(Stop::Kill);
    assert_eq!(server.offline("verify").code, Some(0));
}

#[test]
fn kills_under_load_lose_nothing() {
    kill_under_load(&[], "");
}

#[test]
fn kills_amid_frequent_snapshots_lose_nothing() {
    kill_under_load(&["--snapshot-interval", "20ms"], "");
}

#[test]
fn kills_lose_nothing_that_the_kernel_has() {
    kill_under_load(&[], "sync=os");
}

#[test]
fn kills_lose_nothing_from_a_cuckoo_filter() {
    kill_under_load(&["--snapshot-interval", "20ms"], "kind=cuckoo");
}

#[test]
fn a_stop_signal_under_load_ends_with_a_snapshot() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        let mut idle = server.connect();
        idle.done("create f prob=0.000001");
        let adders = Adders::start(&server, "f");
        adders.wait_for(1000);
        server.signal(signal);
        assert_eq!(server.wait().code, Some(0));
        let acknowledged = adders.stop().acknowledged;
        assert_eq!(server.snapshot_files().len(), 1);
        assert_eq!(idle.read_until_closed(), "");

        server.launch();
        server.connect().assert_holds("f", acknowledged);
    }
}

#[test]
fn a_stop_signal_lets_the_replies_to_what_ran_drain() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f prob=0.000000001");
    client.send(String::from_iter((0..2000).map(|n| format!("set f {n}\n")))).unwrap();
    assert_eq!(client.read_text().unwrap(), "Yes\n");
    server.signal(Signal::TERM);
    let answered = 1 + client.read_until_closed().matches("Yes\n").count();
    drop(client);
    assert_eq!(server.wait().code, Some(0));

    server.launch();
    assert_eq!(server.connect().info("f", "size"), answered.to_string());
}

#[test]
fn drops_and_renames_survive() {
    for how in [Stop::Kill, Stop::Terminate] {
        let mut server = Server::start();
        let mut client = server.connect();
        for name in ["dropped", "reborn", "old", "replaced"] {
            client.done(&format!("create {name} prob=0.000001"));
            client.add(name, 0..100);
        }
        client.done("flush");
        client.add("old", 100..200);
        client.add("replaced", 200..300);
        for command in
            ["drop dropped", "drop reborn", "create reborn", "rename old replaced replace=1"]
        {
            client.done(command);
        }

        let mut client = server.restart(how);
        assert_eq!(client.names(), ["reborn", "replaced"]);
        assert_eq!(client.hits("reborn", 0..100), 0);
        client.assert_holds("replaced", 0..200);
        assert_eq!(client.hits("replaced", 200..300), 0);
    }
}

#[test]
fn an_in_memory_filter_keeps_only_its_settings() {
    for how in [Stop::Kill, Stop::Terminate] {
        let mut server = Server::start();
        let mut client = server.connect();
        client.done("create f in_memory=1 prob=0.002");
        client.add("f", 0..100);
        client.done("flush");

        let mut client = server.restart(how);
        assert_eq!(client.info("f", "prob"), "0.002");
        assert_eq!(client.info("f", "size"), "0");
        assert_eq!(client.hits("f", 0..100), 0);
    }
}

#[test]
fn snapshots_come_by_themselves_and_spare_unchanged_filters() {
    let server = Server::start_with(&["--snapshot-interval", "20ms"]);
    let mut client = server.connect();
    for name in ["still", "busy"] {
        client.done(&format!("create {name}"));
        client.add(name, 0..100);
    }
    wait_until("both have a snapshot", || server.snapshot_files().len() == 2);
    let versions = || {
        let files = server.snapshot_files().into_iter().map(|path| fs::metadata(path).unwrap());
        Vec::from_iter(files.map(|file| (file.ino(), file.modified().unwrap())))
    };
    let before = versions();

    client.assert_holds("still", 0..100);
    client.add("busy", 100..200);
    wait_until("the changed filter is saved again", || versions()[1] != before[1]);
    client.done("flush");
    assert_eq!(versions()[0], before[0]);
}

#[test]
fn filters_are_listed_as_they_were_before_they_are_paged_in() {
    let mut server = Server::start();
    let mut client = server.connect();
    let kinds = ["bloom", "cuckoo", "counting"];
    for kind in kinds {
        client.done(&format!("create {kind} kind={kind} capacity=1000"));
        client.add(kind, 0..6990);
        // A Bloom filter's capacity rises at about 7,000 keys, with no new layer.
        for key in 6990..7020 {
            client.add(kind, key..key + 1);
        }
    }
    let rate = |client: &mut crate::harness::Connection, kind| {
        client.info(kind, "rate").parse::<f64>().unwrap()
    };
    let (listed, rates) = (client.ask("list"), kinds.map(|kind| rate(&mut client, kind)));
    let mut client = server.restart(Stop::Kill);
    assert_eq!(client.ask("list"), listed);
    for (kind, before) in kinds.into_iter().zip(rates) {
        assert!((rate(&mut client, kind) / before - 1.0).abs() < 0.1, "{kind}");
        assert_eq!(client.info(kind, "page_ins"), "0");
    }
}
