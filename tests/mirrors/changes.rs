//! A mirror follows its name through whatever is done to the filter.

use maybed_client::ErrorCode;

use super::{assert_holds, local_answers, mirror};
use crate::harness::{Server, key, wait_until};

#[test]
fn every_kind_is_mirrored_through_growth_and_removal() {
    let server = Server::start();
    let mut client = server.connect();
    let kinds = [
        "kind=bloom",
        "layout=standard in_memory=1",
        "hash=siphash sync=os",
        "kind=window window=1h",
        "kind=cuckoo",
        "kind=counting",
        "kind=recent capacity=100000",
    ];
    for (number, options) in kinds.iter().enumerate() {
        let name = &format!("f{number}");
        client.done(&format!("create {name} capacity=100 prob=0.01 mirror=1s {options}"));
        client.add(name, 0..50);
        let mirror = mirror(server.address(), name);
        for first in (50..3050).step_by(500) {
            client.add(name, first..first + 500);
            assert_holds(&mirror, 0..first + 500);
        }
        if options.contains("cuckoo") || options.contains("counting") {
            client.remove(name, 0..1000);
        }
        let expected = mirror.filter().check_many((0..6000).map(key)).unwrap();
        assert_eq!(local_answers(&mirror, 0..6000), expected, "{options}");
        assert_eq!(mirror.status().snapshots, 1);
    }
}

#[test]
fn a_mirror_has_the_keys_of_whatever_replaces_its_filter() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users capacity=1000 prob=1e-9 mirror=1s");
    let mirror = mirror(server.address(), "users");
    let ways = [
        ("create other capacity=1000 prob=1e-9", "merge users other prob=1e-6"),
        ("create other prob=1e-9", "rename other users replace=1"),
        ("rebuild users other", "promote other force=1"),
    ];
    for (first, (create, replace)) in (0..).step_by(100).zip(ways) {
        client.ask("drop other");
        client.done(create);
        client.add("other", first..first + 50);
        assert_eq!(local_answers(&mirror, first..first + 100), [false; 100]);
        client.done(replace);
        client.add("users", first + 50..first + 100);
        assert_holds(&mirror, first..first + 100);
        assert_eq!(client.info("users", "mirror"), "1s");
    }
    client.done("reset users");
    assert_eq!(local_answers(&mirror, 200..300), [false; 100]);
}

#[test]
fn a_mirror_of_a_filter_that_is_loading_or_gone_asks_the_server() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users loading=1 mirror=1s");
    let mirror = mirror(server.address(), "users");
    assert_eq!((mirror.try_check("a"), mirror.check("a")), (None, Ok(true)));
    for (command, answer) in [
        ("unready users", Ok(true)),
        ("mirror users off", Ok(false)),
        ("rename users other", Err(Some(ErrorCode::NoSuchFilter))),
        ("drop users", Err(Some(ErrorCode::NoSuchFilter))),
    ] {
        client.ask("create users");
        client.done("mirror users 1s");
        client.done("ready users");
        assert_eq!(local_answers(&mirror, 0..1), [false]);
        client.done(command);
        assert_eq!(mirror.try_check("a"), None, "{command}");
        assert_eq!(mirror.check("a").map_err(|error| error.code()), answer);
    }
}

#[test]
fn a_mirror_forgets_with_its_window_and_ends_with_its_filter() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create seen window=200ms mirror=1s");
    let mirror = mirror(server.address(), "seen");
    mirror.add("a").unwrap();
    wait_until("the key is forgotten", || mirror.try_check("a") == Some(false));
    client.done("expire seen 100ms");
    wait_until("the filter has expired", || client.names().is_empty());
    assert_eq!(mirror.try_check("a"), None);
}

#[test]
fn a_transaction_shows_whole_or_not_at_all() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users kind=cuckoo mirror=1s sync=os");
    client.ask("set users a");
    let mirror = mirror(server.address(), "users");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut client = server.connect();
            for command in ["MULTI", "CF.DEL users a", "CF.ADD users a", "EXEC"].repeat(100) {
                assert!(!client.call(command).starts_with('-'));
            }
        });
        while !writer.is_finished() {
            assert!(mirror.may_contain("a"));
        }
    });
}

#[test]
fn the_guard_and_the_monitoring_count_a_mirrors_checks() {
    let server = Server::start_with(&["--http", "127.0.0.1:0"]);
    let mut client = server.connect();
    server.run("create users");
    server.run("mirror users 1s");
    let mirror = mirror(server.address(), "users");
    let guard = mirror.guard();
    guard.write("ann", || Ok::<_, maybed_client::Error>(())).unwrap();
    wait_until("the mirror answers for the guard", || {
        assert!(guard.may_exist("ann") && !guard.may_exist("bo"));
        mirror.status().checks >= 2
    });
    let checks = mirror.status().checks;
    wait_until("they are reported", || client.info("users", "mirror_checks") == checks.to_string());
    assert_eq!(client.info("users", "mirrors"), "1");
    let metrics = server.get("/metrics");
    assert_eq!(metrics.metric("maybed_mirrors"), 1.0);
    assert_eq!(metrics.metric("maybed_mirror_checks_total"), checks as f64);
    assert_eq!(metrics.metric("maybed_mirror_snapshots_total"), 1.0);
    assert_eq!(server.get("/filters.json").json()["rows"][0]["mirrors"]["checks"], checks);

    mirror.close();
    assert_eq!(client.info("users", "mirrors"), "0");
    assert_eq!((mirror.try_check("bo"), guard.may_exist("bo")), (None, false));
}
