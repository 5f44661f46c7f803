//! A filter that is ready only for as long as a change feed vouches for it.

use maybed_client::blocking::Client;

use crate::group::harness::Group;
use crate::harness::{Server, Stop, assert_mentions, wait_until};

#[test]
fn readiness_runs_out_for_checks_mirrors_exports_and_the_metrics() {
    let mut server = Server::start_with(&["--http", "127.0.0.1:0"]);
    let mut client = server.connect();
    client.done("create users loading=1 mirror=1s");
    server.run("ready users --for 1h");
    let mut client = server.restart(Stop::Kill);
    let mirror = Client::connect(server.address()).unwrap().filter("users").mirror().unwrap();
    wait_until("the mirror says No", || mirror.try_check("a") == Some(false));
    assert_eq!(
        (&*client.ask("check users a"), server.get("/metrics").metric("maybed_filters_lapsed")),
        ("No", 0.0)
    );

    client.done("ready users for=200ms");
    wait_until("it runs out", || client.ask("check users a") == "Yes");
    assert_eq!(mirror.try_check("a"), None);
    assert_eq!(client.info("users", "state"), "loading");
    assert_mentions(&client.refused("export users"), &["still loading"]);
    let metrics = server.get("/metrics");
    assert_eq!(metrics.metric("maybed_filters_lapsed"), 1.0);
    assert!(metrics.metric("maybed_filter_lag_seconds{filter=\"users\"}") >= 0.2);

    let mut client = server.restart(Stop::Terminate);
    assert_eq!(client.ask("check users a"), "Yes");
    client.done("ready users");
    assert_eq!(client.ask("check users a"), "No");
}

#[test]
fn a_renewal_counts_from_the_time_that_it_names() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users");
    client.done("ready users for=1h");
    let now_ms: u64 = client.info("users", "clock_ms").parse().unwrap();
    for (since_ms, answer) in [(now_ms - 3_600_000, "Yes"), (now_ms, "No"), (u64::MAX, "Yes")] {
        client.done(&format!("ready users for=1h since={since_ms}"));
        assert_eq!(client.ask("check users a"), answer);
        assert!(client.info("users", "ready_ms").parse::<u64>().unwrap() <= 3_600_000);
    }
    for words in ["since=1", "for=0", "for=1s tag=0", "soon"] {
        client.refused(&format!("ready users {words}"));
    }
}

#[test]
fn whatever_may_lose_the_feeds_keys_removes_its_tag() {
    let server = Server::start();
    let mut client = server.connect();
    let ways: [(&[&str], bool); 7] = [
        (&["reset users"], true),
        (&["unready users"], true),
        (&["unready users", "reset users"], true),
        (&["rename users other", "rename other users"], false),
        (&["unready users", "rename users other", "rename other users"], false),
        (&["create other", "rename other users replace=1"], false),
        (&["rebuild users other", "promote other"], false),
    ];
    for (commands, is_remembered) in ways {
        client.done("create users loading=1 tag=7");
        client.done("ready users for=1h tag=7");
        client.done("position users 0 5");
        commands.iter().for_each(|command| client.done(command));
        assert_mentions(&client.refused("ready users for=1h tag=7"), &["tag"]);
        let info = server.run("info users");
        assert_eq!(info.contains("former_tag"), is_remembered, "{commands:?}");
        assert!(!info.contains("position"), "{commands:?}");
        client.refused("position users 0 5");
        client.done("drop users");
    }
}

#[test]
fn a_position_moves_only_from_where_it_is_and_outlasts_a_promotion_and_a_crash() {
    let mut server = Server::start();
    let mut client = server.connect();
    let last = u64::MAX - 1;
    for command in ["create users tag=7", "position users 0 9", "rebuild users next tag=8"] {
        client.done(command);
    }
    for from in [0, 8, 10] {
        assert_mentions(&client.refused(&format!("position users {from} 20")), &["position"]);
    }
    client.done(&format!("position users 9 {last}"));
    client.done("promote next");
    let mut client = server.restart(Stop::Kill);
    assert_eq!(client.info("users", "position"), last.to_string());
    client.done(&format!("position users {last} 3"));
    assert_eq!(client.info("users", "position"), "3");
}

#[test]
fn a_reset_ends_what_the_feed_has_vouched_for() {
    let server = Server::start();
    let mut client = server.connect();
    for command in ["create users", "ready users for=1h", "set users a", "reset users"] {
        client.ask(command);
    }
    assert_eq!(client.info("users", "state"), "loading");
}

#[test]
fn a_promotion_vouches_for_no_more_than_the_feed_has() {
    let server = Server::start();
    let mut client = server.connect();
    for (before, option, state) in [
        ("ready users for=1h", "tag=7", "ready"),
        ("ready users for=1h", "tag=8", "loading"),
        ("ready users for=1h", "", "loading"),
        ("ready users for=1ms since=0", "tag=7", "loading"),
        ("ready users", "", "ready"),
        ("ready users", "tag=7", "loading"),
    ] {
        client.done("create users tag=7");
        client.done(before);
        client.done(&format!("rebuild users next {option}"));
        client.done("promote next");
        assert_eq!(client.info("users", "state"), state, "{before}");
        client.done("drop users");
    }
}

#[test]
fn readiness_runs_out_on_every_node_of_a_group() {
    let group = Group::start();
    let mut clients = group.connect();
    wait_until("it is made", || ["Done", "Exists"].contains(&&*clients[1].ask("create users")));
    wait_until("it is ready", || clients[1].ask("ready users for=300ms") == "Done");
    wait_until("it runs out on the leader", || clients[0].ask("check users a") == "Yes");
    assert!(clients.iter_mut().all(|client| client.ask("check users a") != "No"));
}
