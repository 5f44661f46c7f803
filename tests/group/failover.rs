//! Losing nodes, as callers see it.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use maybed_client::Options;
use maybed_client::blocking::Client;
use rustix::process::Signal;

use super::harness::{Group, despite_elections, is_election_error, pipeline, resp_pipeline};
use crate::harness::{
    Adders, Stop, assert_mentions, command, feed, key, lines, succeed, wait_until,
};

#[test]
fn no_acknowledged_key_is_lost_with_a_killed_leader() {
    despite_elections(|| {
        let mut group = Group::start();
        group.nodes[0].connect().done("create f capacity=1000");
        let mut acknowledged = Vec::new();
        for _ in 0..2 {
            let roles = group.roles();
            let adders = roles.map(|index| Adders::start(&group.nodes[index], "f"));
            adders.iter().for_each(|adders| adders.wait_for(300));
            group.nodes[roles[0]].stop(Stop::Kill);
            group.wait_until_served();
            adders[1..].iter().for_each(|adders| adders.wait_for(300));
            for outcome in adders.map(Adders::stop) {
                assert_eq!(outcome.refusals.iter().find(|reply| !is_election_error(reply)), None);
                acknowledged.extend(outcome.acknowledged);
            }
            group.launch();
            group.assert_holds("f", acknowledged.clone());
        }
    });
}

/// A new leader waits out its filter's lease, so the commit is as slow as the election before it.
#[test]
fn a_write_over_resp_has_one_deadline_for_an_election_and_its_commit() {
    despite_elections(|| {
        let mut group = Group::start();
        let [mut leader, mut follower, _] = group.connect();
        leader.done("create f kind=cuckoo mirror=1s");
        let [leader, _, third] = group.roles();
        group.nodes[leader].stop(Stop::Kill);
        // The election cannot end until the third node goes on.
        group.nodes[third].signal(Signal::STOP);
        sleep(Duration::from_millis(500));
        let replies = std::thread::scope(|scope| {
            scope.spawn(|| {
                sleep(Duration::from_secs(1));
                group.nodes[third].signal(Signal::CONT);
            });
            resp_pipeline(&mut follower, &["CF.ADD f k"])
        });
        assert!(replies[0].starts_with('-'), "{replies:?}");
    });
}

#[test]
fn a_rolling_restart_fails_no_request_to_a_running_node() {
    for role in [0, 1] {
        despite_elections(|| {
            let mut group = Group::start();
            group.nodes[0].connect().done("create f");
            let index = group.roles()[role];
            let [one, other] = [1, 2].map(|step| &group.nodes[(index + step) % 3]);
            let (adders, mut reader) = (Adders::start(one, "f"), other.connect());
            adders.wait_for(100);
            group.nodes[index].signal(Signal::TERM);
            wait_until("the node exits", || {
                assert_eq!(reader.ask("ttl f"), "-1");
                group.nodes[index].has_exited()
            });
            assert_eq!(group.nodes[index].wait().code, Some(0));
            group.launch();
            group.assert_holds("f", adders.finish());
        });
    }
}

#[test]
fn a_node_without_a_majority_gives_errors_and_never_no() {
    for role in [0, 1] {
        despite_elections(|| {
            let mut group = Group::start();
            let lone = group.roles()[role];
            group.nodes[lone].connect().done("create f");
            group.nodes[lone].connect().add("f", 0..10);
            (1..3).for_each(|step| group.nodes[(lone + step) % 3].stop(Stop::Kill));
            let node = &group.nodes[lone];
            let text = ["check f new", "check missing a", "which f new", "list", "set f key-1"];
            let resp = ["BF.EXISTS missing a", "BF.MEXISTS f a b", "EXISTS missing", "BF.ADD f a"];
            let replies = std::thread::scope(|scope| {
                let text = text.map(|it| scope.spawn(move || pipeline(&mut node.connect(), &[it])));
                let resp =
                    resp.map(|it| scope.spawn(move || resp_pipeline(&mut node.connect(), &[it])));
                Vec::from_iter(text.into_iter().chain(resp).flat_map(|it| it.join().unwrap()))
            });
            assert_eq!(replies.iter().find(|reply| !is_election_error(reply)), None);
            assert_eq!(node.connect().ask("ping"), "Pong");
            group.launch();
            group.assert_holds("f", 0..10);
        });
    }
}

#[test]
fn a_leader_that_was_frozen_does_not_answer_from_its_old_copy() {
    for reads in ["barrier", "lease"] {
        despite_elections(|| {
            let mut group = Group::unstarted(&["--reads", reads]);
            group.launch();
            let [frozen, other, _] = group.roles().map(|index| &group.nodes[index]);
            let (mut old, mut other) = (frozen.connect(), other.connect());
            old.done("create f");
            frozen.signal(Signal::STOP);
            wait_until("the others take a write", || {
                ["Yes", "No"].contains(&&*other.ask("set f a"))
            });
            old.send("check f a\nset f a\n").unwrap();
            frozen.signal(Signal::CONT);
            let replies = [(); 2].map(|()| old.read_text().unwrap());
            assert!(replies[0] != "No\n" && replies[1] != "Yes\n", "the answers were stale");
        });
    }
}

#[test]
fn the_client_and_the_command_line_go_on_with_another_node() {
    despite_elections(|| {
        let mut group = Group::start();
        let roles = group.roles();
        let addresses = roles.map(|index| &*group.nodes[index].listen).join(",");
        let client = Client::connect(&addresses).unwrap();
        let filter = client.create("f", &Options::default()).unwrap();
        filter.add_many((0..100).map(key)).unwrap();
        group.nodes[roles[0]].stop(Stop::Kill);
        assert_eq!(filter.check_many((0..100).map(key)).unwrap(), [true; 100]);
        filter.add_many((100..200).map(key)).unwrap();
        succeed(&mut command(&format!("add f key-200 --server {addresses}")), "");
        group.assert_holds("f", 0..201);
    });
}

#[test]
fn a_load_that_loses_its_node_ends_whole_or_leaves_the_filter_loading() {
    despite_elections(|| {
        let mut group = Group::start();
        let roles = group.roles();
        let addresses = roles.map(|index| &*group.nodes[index].listen).join(",");
        let mut load = command(&format!("load f - --ready --server {addresses}")).spawn().unwrap();
        load.stdin.as_mut().unwrap().write_all(lines(0..100).as_bytes()).unwrap();
        let mut client = group.nodes[roles[1]].connect();
        wait_until("the first keys are in", || {
            client.ask("info f").contains("\nsize 100\n") || load.try_wait().unwrap().is_some()
        });
        group.nodes[roles[0]].stop(Stop::Kill);
        let finished = feed(load, &lines(100..200));
        group.wait_until_served();
        assert!(finished.code == Some(0) || client.names() == ["f"], "{finished:?}");
        if finished.code == Some(0) {
            assert_eq!(client.hits("f", 0..300), 200);
        } else {
            assert_mentions(&finished.stderr, &["still loading"]);
            assert_eq!(client.info("f", "state"), "loading");
        }
        group.assert_holds("f", 0..200);
    });
}

#[test]
fn a_member_reports_that_it_syncs_whatever_its_setting() {
    let mut group = Group::unstarted(&["--sync", "os"]);
    group.nodes[0].launch();
    assert_mentions(&group.nodes[0].connect().ask("stats"), &["\nsync disk\n"]);
}

#[test]
fn nodes_stop_cleanly_all_at_once_and_with_no_majority() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        group.nodes[0].launch();
        group.nodes[0].stop(Stop::Terminate);
        group.launch();
        group.nodes[0].connect().done("create f");
        group.nodes[1].connect().add("f", 0..100);
        group.nodes.iter().for_each(|node| node.signal(Signal::TERM));
        group.nodes.iter_mut().for_each(|node| assert_eq!(node.wait().code, Some(0)));
        group.launch();
        group.nodes[2].connect().add("f", 100..200);
        group.roles().into_iter().rev().for_each(|index| group.nodes[index].stop(Stop::Terminate));
        for node in &group.nodes {
            assert_eq!(node.offline("verify").code, Some(0));
        }
        group.launch();
        group.assert_holds("f", 0..200);
    });
}
