//! Users and quotas in a group, and in a cluster.

use super::commands::assert_neighbours_are_answered;
use super::quotas::{memory_bytes, settings};
use super::{configure, log_in, log_in_to_redis, reload, teams, user};
use crate::group::harness::{Group, despite_elections};
use crate::harness::{Server, Stop, assert_mentions, wait_until};
use crate::shards::harness::Cluster;

/// The harness gives no password, so the nodes get their users by a reload.
fn prepare(group: &mut Group) {
    for node in &mut group.nodes {
        configure(node, "max_memory = '8MiB'\n");
        node.variables
            .push(("MAYBED_CLUSTER_PASSWORD", "the password that only nodes have".into()));
    }
}

#[test]
fn the_leader_checks_and_logs_the_caller_of_a_forwarded_write() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        prepare(&mut group);
        group.launch();
        let [leader, follower, _] = group.roles().map(|index| &group.nodes[index]);
        group.running().for_each(|node| _ = reload(node, &teams()));
        let mut ann = log_in(follower, "ann");
        log_in(follower, "bob").done("create b:f");
        ann.done("create a:f");
        let mut redis = log_in_to_redis(follower, "ann");
        assert_eq!(redis.call("FLUSHALL"), "+OK\r\n");
        assert_eq!(log_in(follower, "op").names(), ["b:f"]);
        let line =
            format!(r#""drop-all" user="ann" address={}"#, redis.socket().local_addr().unwrap());
        wait_until("a leader logs it", || group.running().any(|node| node.log().contains(&line)));

        // The leader would give her more, and then less, and then nothing.
        reload(leader, &user("ann", "a: b:", "manage"));
        ann.done("create a:g");
        ann.refused("drop b:f");
        assert_mentions(&redis.call("FLUSHALL"), &["-NOPERM", "settings for it differ"]);
        reload(leader, &user("ann", "a:x", "manage"));
        assert_mentions(&ann.ask("drop a:g"), &["no permissions"]);
        reload(leader, &user("bob", "b:", "manage"));
        assert_mentions(&ann.ask("create a:x"), &["settings for it differ"]);
        assert_eq!(log_in(follower, "op").names(), ["a:g", "b:f"]);
    });
}

#[test]
fn a_follower_with_a_smaller_quota_keeps_every_key() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        prepare(&mut group);
        group.launch();
        let [leader, follower, other] = group.roles();
        for (index, quota) in [(leader, "4MiB"), (follower, "64KiB"), (other, "4MiB")] {
            reload(&group.nodes[index], &settings(quota));
        }
        let mut ann = log_in(&group.nodes[follower], "ann");
        ann.done("create a:f capacity=1000");
        ann.add("a:f", 0..100);
        ann.assert_holds("a:f", 0..100);
        log_in(&group.nodes[leader], "ann").add("a:f", 100..50_000);
        assert_mentions(&ann.ask("check a:f key-49999"), &["Error", "quota"]);
        assert!(memory_bytes(&mut ann) <= 64 << 10);

        reload(&group.nodes[follower], &settings("4MiB"));
        group.nodes[leader].stop(Stop::Terminate);
        ann.assert_holds("a:f", 0..50_000);
    });
}

#[test]
fn every_group_of_a_cluster_keeps_to_the_callers_filters() {
    let mut cluster = Cluster { groups: Vec::new() };
    for _ in 0..2 {
        cluster.grow_with(1, &[], prepare);
    }
    cluster.node(0).run("shards rebalance");
    let (own, others) = (cluster.names("a:"), cluster.names("b:"));
    let nodes: Vec<&Server> = cluster.nodes().collect();
    nodes.iter().for_each(|node| _ = reload(node, &teams()));
    let (mut operator, mut ann) = (log_in(nodes[0], "op"), log_in(nodes[0], "ann"));
    for name in own.iter().chain(&others) {
        operator.done(&format!("create {name}"));
        operator.ask(&format!("set {name} k"));
    }
    let sorted =
        |names: &[String]| Vec::from_iter(std::collections::BTreeSet::from_iter(names.to_vec()));
    assert_eq!(ann.names(), sorted(&own));
    assert_neighbours_are_answered(&mut ann, &own[0], &own[1]);
    let mut redis = log_in_to_redis(nodes[0], "ann");
    assert_eq!(redis.call("DBSIZE"), ":2\r\n");
    let client =
        maybed_client::blocking::Client::connect(format!("ann:ann-secret@{}", nodes[0].listen));
    assert_eq!(client.unwrap().which("", "k").unwrap().len(), 2);

    // A group that left out some of her filters would say No for them.
    reload(nodes[1], &user("ann", "a:x", "manage"));
    assert_mentions(&ann.refused("which a: k"), &["settings for it differ"]);
    reload(nodes[1], &teams());
    assert_eq!(redis.call("FLUSHALL"), "+OK\r\n");
    assert_eq!(operator.names(), sorted(&others));
}
