//! `maybed migrate`, from mock Redis servers that serve the fixture.

use super::mock_redis::{MockRedis, PASSWORD, cluster};
use super::{REDISBLOOM, hits};
use crate::harness::{Finished, Server, assert_mentions, maybed};

fn run(server: &Server, password: &str, place: &str, flags: &[&str]) -> Finished {
    let (url, to) = (format!("redis://:{password}@{place}"), server.address().to_string());
    let finished = maybed(&[&["migrate", &url, "--server", &to], flags].concat());
    assert!(!format!("{finished:?}").contains(password), "{finished:?}");
    finished
}

fn migrate(server: &Server, redis: MockRedis, flags: &[&str]) -> Finished {
    run(server, PASSWORD, &redis.start(), flags)
}

#[track_caller]
fn assert_failed(finished: &Finished, parts: &[&str]) {
    assert_eq!(finished.code, Some(1), "{finished:?}");
    assert_mentions(&finished.stderr, parts);
}

#[test]
fn filters_come_over_with_their_expiry_and_other_types_are_noted() {
    let server = Server::start();
    let finished = migrate(&server, MockRedis::with(&["lasting", "text", "brief"]), &[]);
    assert_eq!(
        (finished.code, &*finished.stdout),
        (Some(0), "filters copied: 2\n"),
        "{finished:?}"
    );
    assert_mentions(&finished.stderr, &["type string"]);
    let mut client = server.connect();
    assert_eq!(client.names(), ["brief", "lasting"]);
    REDISBLOOM.assert_is(&server, "lasting");
    REDISBLOOM.assert_is(&server, "brief");
    assert_eq!(server.connect().call("TTL lasting"), ":-1\r\n");
    assert!(server.connect().call("TTL brief").starts_with(":3"));

    client.add("lasting", 0..10);
    let finished = migrate(&server, MockRedis::with(&["lasting"]), &[]);
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["lasting: not copied", "--replace"]);
    client.assert_holds("lasting", 0..10);
}

#[test]
fn a_filter_that_changed_meanwhile_is_named_and_denies_nothing() {
    let server = Server::start();
    let finished = migrate(&server, MockRedis::with(&["busy", "calm", "late"]), &[]);
    assert_eq!(finished.code, Some(1));
    assert_mentions(
        &finished.stderr,
        &["busy: left loading", "changed meanwhile", "late: not copied"],
    );
    assert_eq!(hits(&server, "busy", "x", 100).len(), 100);
    REDISBLOOM.assert_is(&server, "calm");
    assert_eq!(migrate(&server, MockRedis::with(&["calm"]), &["--replace"]).code, Some(0));
    REDISBLOOM.assert_is(&server, "calm");
}

#[test]
fn a_wrong_password_or_url_is_refused_without_being_shown() {
    let server = Server::start();
    assert_mentions(
        &run(&server, "wrong-guess", &MockRedis::with(&[]).start(), &[]).stderr,
        &["cannot use Redis at 127.0.0.1"],
    );
    let finished = maybed(&["migrate", "redis://:wrong-guess@127.0.0.1:port"]);
    assert!(finished.code == Some(1) && !finished.stderr.contains("wrong-guess"), "{finished:?}");
}

#[test]
fn a_filter_that_cannot_move_fails_the_run_until_it_is_loaded_here() {
    let server = Server::start();
    let attempt =
        || migrate(&server, MockRedis::with(&["calm", "cuckoo", "valkey"]), &["--replace"]);
    assert_failed(&attempt(), &["cuckoo: not copied", "valkey: not copied", "maybed load"]);
    REDISBLOOM.assert_is(&server, "calm");

    server.run("create cuckoo --kind cuckoo");
    server.run("create valkey --loading");
    server.connect().add("cuckoo", 0..3);
    server.connect().add("valkey", 0..100);
    assert_failed(&attempt(), &["3 keys where Redis has 100", "valkey: not copied"]);

    server.connect().add("cuckoo", 3..100);
    server.run("ready valkey");
    let finished = attempt();
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn a_filter_that_vanishes_or_changes_type_is_named_and_denies_nothing() {
    let server = Server::start();
    let finished = migrate(&server, MockRedis::with(&["busy", "a-vanishing", "a-retyped"]), &[]);
    assert_failed(&finished, &["a-vanishing: left loading", "a-retyped: left loading"]);
    assert_eq!(hits(&server, "a-vanishing", "x", 100).len(), 100);
    assert_eq!(hits(&server, "a-retyped", "x", 100).len(), 100);
}

#[test]
fn every_primary_of_a_cluster_is_copied_whichever_node_is_named() {
    for entry in 0..3 {
        let server = Server::start();
        let nodes = cluster([
            (MockRedis::with(&["one"]), "0-9999"),
            (MockRedis::with(&["two"]), "10000-16382 16383"),
            (MockRedis { is_replica: true, ..MockRedis::with(&["stale"]) }, ""),
        ]);
        let finished = run(&server, PASSWORD, &nodes[entry], &[]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
        assert_eq!(server.connect().names(), ["one", "two"]);
        REDISBLOOM.assert_is(&server, "one");
        REDISBLOOM.assert_is(&server, "two");
    }
}

#[test]
fn a_cluster_that_is_incomplete_or_resharding_is_refused() {
    let server = Server::start();
    for (second, slots, part) in [
        (MockRedis { is_down: true, ..MockRedis::with(&["two"]) }, "10000-16383", "every primary"),
        (MockRedis::with(&["two"]), "10001-16383", "slot 10000"),
        (MockRedis::with(&["two"]), "10000-16383 [7-<-0]", "resharding"),
    ] {
        let nodes = cluster([(MockRedis::with(&["one"]), "0-9999"), (second, slots)]);
        assert_failed(&run(&server, PASSWORD, &nodes[0], &[]), &[part]);
        assert!(server.connect().names().is_empty());
    }
}

#[test]
fn slots_that_move_during_the_copy_leave_it_loading() {
    let server = Server::start();
    let second = MockRedis { gains_slots_later: true, ..MockRedis::with(&["busy"]) };
    let nodes = cluster([(MockRedis::with(&["one"]), "0-9999"), (second, "10000-16383")]);
    assert_failed(
        &run(&server, PASSWORD, &nodes[0], &[]),
        &["one: left loading", "slots of Redis"],
    );
    assert_eq!(hits(&server, "one", "x", 100).len(), 100);
}

#[test]
fn a_replica_or_a_source_without_filters_is_refused() {
    let server = Server::start();
    let replica = MockRedis { is_replica: true, ..MockRedis::with(&["calm"]) };
    assert_failed(&migrate(&server, replica, &[]), &["replica", "primary.invalid:6379"]);
    assert_failed(&migrate(&server, MockRedis::with(&["text"]), &[]), &["no filter"]);
    assert!(server.connect().names().is_empty());
}

#[test]
fn filters_in_other_databases_are_named_unless_the_url_chooses_one() {
    let server = Server::start();
    let redis = || MockRedis { in_database_3: &["third", "text"], ..MockRedis::with(&["calm"]) };
    assert_failed(&migrate(&server, redis(), &[]), &["third: not copied", "database 3"]);
    assert_eq!(server.connect().names(), ["calm"]);
    for database in [0, 3] {
        let finished =
            run(&server, PASSWORD, &format!("{}/{database}", redis().start()), &["--replace"]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
    }
    REDISBLOOM.assert_is(&server, "third");
}

#[test]
fn a_dry_run_foretells_the_outcome_and_changes_nothing() {
    let server = Server::start();
    server.run("create taken");
    let finished =
        migrate(&server, MockRedis::with(&["calm", "taken"]), &["--dry-run", "--replace"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_mentions(&finished.stdout, &["would copy calm", "would copy taken", "to copy: 2"]);
    let finished = migrate(&server, MockRedis::with(&["calm", "taken", "cuckoo"]), &["--dry-run"]);
    assert_failed(&finished, &["taken: would not be copied", "cuckoo: not copied"]);
    assert_eq!(server.connect().names(), ["taken"]);
    assert!(hits(&server, "taken", "k", 100).is_empty());
}

#[test]
fn a_filter_that_has_gained_keys_here_is_replaced_only_by_force() {
    let server = Server::start();
    let again = |flags| migrate(&server, MockRedis::with(&["calm"]), flags);
    assert_eq!(again(&[]).code, Some(0));
    assert_eq!(again(&["--replace"]).code, Some(0));
    server.connect().add("calm", 0..10);
    assert_failed(&again(&["--replace"]), &["calm: not copied", "--force"]);
    server.connect().assert_holds("calm", 0..10);
    assert_eq!(again(&["--replace", "--force"]).code, Some(0));
    REDISBLOOM.assert_is(&server, "calm");
}

#[test]
fn a_parameter_of_the_url_is_not_ignored() {
    let server = Server::start();
    let place = format!("{}?db=1", MockRedis::with(&["calm"]).start());
    assert_failed(&run(&server, PASSWORD, &place, &[]), &["no parameters", "/DATABASE"]);
}

#[test]
fn every_kind_comes_over_from_another_maybed() {
    let (source, server) = (Server::start(), Server::start());
    let mut there = source.connect();
    let filters = [
        ("bloom", "capacity=1M ttl=1h"),
        ("cuckoo", "kind=cuckoo capacity=100"),
        ("window", "window=1h"),
    ];
    for (name, options) in filters {
        there.done(&format!("create {name} {options}"));
        there.add(name, 0..1000);
    }
    let words = format!("migrate redis://{}", source.address());
    assert_eq!(server.run(&words), "filters copied: 3\n");
    let mut here = server.connect();
    for (name, _) in filters {
        here.assert_holds(name, 0..1000);
        assert_eq!([here.info(name, "kind"), here.info(name, "state")], [name, "ready"]);
    }
    assert_ne!(here.ask("ttl bloom"), "-1");

    there.done("unready cuckoo");
    server.run_to_fail(&format!("{words} --replace"), &["cuckoo: not copied: it is loading there"]);
    source.run_to_fail(&format!("{words} --replace"), &["the source is this server"]);
    assert_eq!(there.info("bloom", "state"), "ready");
}
