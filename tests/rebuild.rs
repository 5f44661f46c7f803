//! Replacing a live filter without downtime and without a wrong No.

use crate::harness::{Adders, Connection, Server, Stop, assert_mentions, keys, lines};

/// A filter `live` with the keys 0 to 999, and its empty successor `next`.
fn begin(live_options: &str, next_options: &str) -> (Server, Connection) {
    let server = Server::start();
    let mut client = server.connect();
    client.done(&format!("create live prob=0.000001 {live_options}"));
    client.add("live", 0..1000);
    client.done(&format!("rebuild live next {next_options}"));
    (server, client)
}

#[test]
fn a_rebuild_sheds_old_keys_and_keeps_those_added_meanwhile() {
    let (mut server, mut client) = begin("", "kind=cuckoo seed=5 prob=0.000001");
    assert_eq!(client.info("next", "state"), "loading");
    client.add("next", 0..500);
    assert_eq!(client.add("live", 900..1100), 100);
    client.assert_holds("live", 0..1100);
    client.done("promote next");

    for how in [Stop::Kill, Stop::Terminate] {
        assert_eq!(client.names(), ["live"]);
        assert_eq!(
            [client.info("live", "kind"), client.info("live", "state")],
            ["cuckoo", "ready"]
        );
        client.assert_holds("live", (0..500).chain(900..1100));
        assert_eq!(client.hits("live", 500..900), 0);
        client = server.restart(how);
    }
}

#[test]
fn removals_are_not_passed_on() {
    let (_server, mut client) = begin("kind=cuckoo", "kind=cuckoo");
    client.add("next", 0..1000);
    assert_eq!(client.remove("live", 0..100), 100);
    client.done("promote next");
    client.assert_holds("live", 0..1000);
}

#[test]
fn an_add_fails_if_the_new_filter_refuses_it_and_dropping_that_calls_it_off() {
    let (mut server, mut client) = begin("", "capacity=100 grow=0");
    client.refused(&format!("bulk live {}", keys(1000..2000)));
    client.done("drop next");
    client.add("live", 1000..2000);

    let mut client = server.restart(Stop::Kill);
    client.done("create next");
    client.add("live", 2000..2100);
    assert_eq!(client.info("next", "size"), "0");
    client.refused("promote next");
    client.assert_holds("live", 0..2100);
}

#[test]
fn nothing_may_be_renamed_onto_a_filter_that_is_being_rebuilt() {
    let (_server, mut client) = begin("", "");
    client.done("create other");
    client.refused("rename other live replace=1");
    client.refused("rebuild live another");
    client.assert_holds("live", 0..1000);
}

#[test]
fn a_rebuild_under_adds_with_a_kill_at_every_step_loses_nothing() {
    let mut server = Server::start_with(&["--snapshot-interval", "50ms"]);
    server.connect().done("create live capacity=1000 prob=0.000001");
    // What the caller's database holds: every key whose add was acknowledged.
    let mut table: Vec<u64> = Vec::new();
    for (seed, awaits_reply) in [(1, true), (2, false), (3, false)] {
        let rebuild = format!("rebuild live next capacity=2000 prob=0.000001 seed={seed}");
        for step in [&*rebuild, "load", "flush", "close next", "promote next"] {
            let adders = Adders::start(&server, "live");
            adders.wait_for(100);
            let mut client = server.connect();
            match step {
                "load" => drop(client.add("next", table.iter().copied())),
                _ if awaits_reply => client.done(step),
                _ => client.send(format!("{step}\n")).unwrap(),
            }
            if seed < 3 {
                adders.wait_for(100);
            }
            server.stop(Stop::Kill);
            table.extend(adders.finish());

            server.launch();
            let mut client = server.connect();
            client.assert_holds("live", table.iter().copied());
            // A step that went unanswered may not have happened, and then the caller repeats it.
            let has_next = client.names() == ["live", "next"];
            if (step == rebuild && !has_next) || (step == "promote next" && has_next) {
                assert!(!awaits_reply, "{step} was acknowledged and then lost");
                client.done(step);
            }
        }
        server.connect().assert_holds("live", table.iter().copied());
    }
    assert!(server.connect().hits("live", 0..1000) <= 1);
}

#[test]
fn a_rebuild_with_too_few_of_the_live_keys_is_promoted_only_by_force() {
    let (server, mut client) = begin("", "");
    assert_mentions(&client.refused("promote next"), &["0 of the 1000", "force=1"]);
    server.run_to_fail("promote live", &["0 of the 1000", "--force"]);
    client.done("drop next");

    server.write_file("few", lines(0..100));
    server.write_file("other", lines(5000..7000));
    for (file, figures) in [("other", "0 of the 1000"), ("few", "100 of the 1000")] {
        server.run_to_fail(&format!("load live {file} --replace --no-writers"), &[figures]);
        client.assert_holds("live", 0..1000);
        server.run("rebuild live --cancel");
    }
    server.run("load live few --replace --no-writers --force");
    assert_eq!(client.hits("live", 0..1000), 100);
}

#[test]
fn the_new_filter_tells_the_age_of_the_last_add_before_the_rebuild() {
    let (_server, mut client) = begin("", "");
    let mut age =
        || maybed_protocol::parse_duration(&client.info("next", "prior_add_age")).unwrap();
    let first = age();
    crate::harness::wait_until("it ages", || age() > first);

    client.done("create empty");
    client.done("rebuild empty other");
    assert!(!client.ask("info other").contains("prior_add_age"));
}
