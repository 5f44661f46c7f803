//! Nodes that come, go, fall behind, and lose files.

use std::fs;

use super::harness::{Group, despite_elections, last_words};
use crate::harness::{Adders, Stop, assert_mentions, wait_until};

#[test]
fn a_wiped_node_replaces_its_old_self() {
    despite_elections(|| {
        let mut group = Group::start();
        let [leader, other, _] = group.roles();
        let id = |group: &Group| {
            let mut members = group.members(other).into_iter();
            members.find(|member| member.address == group.nodes[leader].listen).unwrap().id
        };
        let old_id = id(&group);
        group.nodes[other].connect().done("create f");
        group.nodes[other].connect().add("f", 0..1000);
        group.wipe(leader);
        group.nodes[leader].launch();
        let mut client = group.nodes[leader].connect();
        wait_until("the empty node answers", || {
            let reply = client.call("BF.EXISTS f key-1");
            assert_ne!(reply, ":0\r\n");
            reply == ":1\r\n"
        });
        // An operator's script replaces the next node as soon as this one is ready.
        let mut operator = group.nodes[leader].connect();
        wait_until("it is ready", || operator.ask("stats").contains("group_in_step 1"));
        let members = group.members(leader);
        assert!(members.len() == 3 && members.iter().all(|member| member.role != "learner"));
        group.wait_until_whole();
        assert_ne!(id(&group), old_id);

        // The group now needs the new member's vote.
        group.nodes[other].stop(Stop::Kill);
        group.wait_until_served();
        group.nodes[leader].connect().add("f", 1000..2000);
        group.assert_holds("f", 0..2000);
    });
}

#[test]
fn two_wiped_nodes_do_not_outvote_the_one_with_the_filters() {
    despite_elections(|| {
        let mut group = Group::start();
        group.nodes[0].connect().done("create f");
        group.nodes[0].connect().add("f", 0..10);
        let [_, one, other] = group.roles();
        [one, other].into_iter().for_each(|index| group.wipe(index));
        [one, other].into_iter().for_each(|index| group.nodes[index].launch());
        for node in &group.nodes {
            let reply = node.connect().call("BF.EXISTS f key-1");
            assert!(reply.starts_with("-UNAVAILABLE"), "{reply}");
        }
    });
}

#[test]
fn a_node_that_is_behind_the_log_catches_up_from_a_copy_while_adds_go_on() {
    despite_elections(|| {
        let mut group = Group::start();
        let [leader, behind, _] = group.roles();
        let mut client = group.nodes[leader].connect();
        for command in ["create f", "create gone", "create large capacity=4000000"] {
            client.done(command);
        }
        client.add("large", 0..1000);
        group.assert_holds("large", 0..1000);
        group.nodes[behind].stop(Stop::Terminate);
        client.done("drop gone");
        // A merge puts its result into the log, of which 64 MiB are kept.
        let bytes: u64 = client.info("large", "storage").parse().unwrap();
        client.done("flush");
        let first_log = group.nodes[leader].log_files().remove(0);
        (0..=(100 << 20) / bytes).for_each(|_| client.done("merge merged large"));
        wait_until("the leader has removed the log that the node lacks", || {
            ["create next", "drop next", "flush"].into_iter().for_each(|line| client.done(line));
            !first_log.exists()
        });
        let adders = Adders::start(&group.nodes[leader], "f");
        adders.wait_for(1000);
        group.launch();
        let added = adders.finish();
        assert_mentions(&group.nodes[behind].log(), &["receiving a copy"]);
        let mut client = group.nodes[behind].connect();
        assert_eq!(client.names(), ["f", "large", "merged"]);
        client.assert_holds("merged", 0..1000);
        client.assert_holds("f", added);
    });
}

#[test]
fn a_damaged_file_is_fetched_again_by_a_follower_and_by_the_leader() {
    for is_leader in [false, true] {
        despite_elections(|| {
            let mut group = Group::start();
            let victim = group.roles()[1];
            let mut client = group.nodes[victim].connect();
            client.done("create f");
            client.add("f", 0..1000);
            client.assert_holds("f", 0..1000);
            group.nodes[victim].stop(Stop::Terminate);
            let file = group.nodes[victim].snapshot_files().remove(0);
            let mut bytes = fs::read(&file).unwrap();
            let middle = bytes.len() / 2;
            bytes[middle..].fill(0);
            fs::write(file, bytes).unwrap();
            group.launch();
            if is_leader {
                group.lead_with(victim);
            }
            let mut client = group.nodes[victim].connect();
            wait_until("the filter is mended", || {
                let reply = client.ask("check f key-1");
                assert_ne!(reply, "No");
                reply == "Yes"
            });
            wait_until("it says so", || group.nodes[victim].log().contains("sent the damaged"));
            client.add("f", 1000..2000);
            group.assert_holds("f", 0..2000);
        });
    }
}

#[test]
fn an_operator_adds_a_node_moves_the_lead_and_removes_the_leader() {
    despite_elections(|| {
        let mut group = Group::start();
        let mut client = group.nodes[0].connect();
        client.done("create f");
        client.add("f", 0..1000);
        let new = group.push(&[]);
        let [first, second, added] = [0, 1, new].map(|index| group.nodes[index].listen.clone());
        assert_mentions(&client.refused(&format!("nodes add {added}")), &["cannot be added"]);
        assert_mentions(&client.refused(&format!("nodes add {first}")), &["a member already"]);
        assert_mentions(&client.refused(&format!("nodes remove {added}")), &["no member"]);
        group.nodes[new].launch();
        wait_until("it says what to do", || group.nodes[new].log().contains("maybed nodes add"));
        group.nodes[1].run(&format!("nodes add {added}"));
        group.wait_until_whole();
        group.assert_holds("f", 0..1000);

        group.nodes[0].run(&format!("nodes transfer {second}"));
        assert_eq!(group.roles()[0], 1);
        group.nodes[0].run(&format!("nodes remove {second}"));
        client.add("f", 1000..2000);
        assert_mentions(&last_words(&mut group.nodes[1]), &["has been removed"]);
        group.wait_until_whole();
        assert_eq!(group.nodes[new].run("nodes").lines().count(), 4);

        group.nodes[2].stop(Stop::Kill);
        group.wait_until_served();
        group.assert_holds("f", 0..2000);
        wait_until("the group knows who is gone", || group.members(0).iter().any(|m| !m.reachable));
        assert_mentions(
            &client.refused(&format!("nodes remove {added}")),
            &["the group would stop"],
        );
    });
}
