//! Losing nodes, as callers see it.

use maybed_client::Options;
use maybed_client::blocking::Client;
use rustix::process::Signal;

use super::harness::{Group, despite_elections, is_election_error, pipeline, resp_pipeline};
use crate::harness::{Adders, Stop, command, key, succeed, wait_until};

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

#[test]
fn a_rolling_restart_fails_no_request_to_a_running_node() {
    despite_elections(|| {
        let mut group = Group::start();
        group.nodes[0].connect().done("create f");
        let mut acknowledged = Vec::new();
        for role in [0, 1, 0] {
            let index = group.roles()[role];
            let others = [1, 2].map(|step| (index + step) % 3);
            let adders = others.map(|other| Adders::start(&group.nodes[other], "f"));
            adders.iter().for_each(|adders| adders.wait_for(100));
            let mut reader = group.nodes[others[0]].connect();
            group.nodes[index].signal(Signal::TERM);
            while !group.nodes[index].has_exited() {
                assert_eq!(reader.ask("ttl f"), "-1");
            }
            assert_eq!(group.nodes[index].wait().code, Some(0));
            group.launch();
            acknowledged.extend(adders.into_iter().flat_map(Adders::finish));
        }
        group.assert_holds("f", acknowledged);
    });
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
    despite_elections(|| {
        let group = Group::start();
        let [mut old, mut other, _] = group.connect();
        let frozen = &group.nodes[group.roles()[0]];
        old.done("create f");
        frozen.signal(Signal::STOP);
        let mut other_adds = || ["Yes", "No"].contains(&&*other.ask("set f a"));
        wait_until("the others take a write", &mut other_adds);
        old.send("check f a\nset f a\n").unwrap();
        frozen.signal(Signal::CONT);
        let replies = [(); 2].map(|()| old.read_text().unwrap());
        assert!(replies[0] != "No\n" && replies[1] != "Yes\n", "the answers were stale");
    });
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
