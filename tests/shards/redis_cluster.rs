//! What Redis Cluster's clients are told. tests/clients has the real ones.

use maybed_protocol::slot_of;

use super::harness::Cluster;
use crate::group::harness::{Group, despite_elections, resp_pipeline};
use crate::harness::{Connection, Server, wait_until};

fn announced(node: &Server) -> String {
    let log = node.log();
    let (_, rest) = log.split_once("Redis Cluster's clients at ").unwrap();
    rest.split_whitespace().next().unwrap().to_owned()
}

fn connect(node: &Server) -> Connection {
    Connection::open(announced(node).parse().unwrap())
}

/// Each node's address and flags in `CLUSTER NODES`.
fn nodes(client: &mut Connection) -> Vec<(String, String)> {
    let row = |line: &str| {
        let words: Vec<_> = line.split([' ', '@']).collect();
        Some((words.get(1)?.to_string(), words.get(3)?.to_string()))
    };
    client.call("CLUSTER NODES").lines().filter_map(row).collect()
}

fn wait_until_all_know_the_owners(cluster: &Cluster) {
    let map = |node: &Server| node.connect().ask("shards map");
    wait_until("all nodes have one map", || {
        cluster.nodes().all(|it| map(it) == map(cluster.node(0)))
    });
}

#[test]
fn every_member_shows_the_leader_as_primary_at_its_announced_address() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        group.nodes[2].variables.push(("MAYBED_REDIS_CLUSTER_ANNOUNCE", "mapped.test:7".into()));
        group.launch();
        let addresses =
            [announced(&group.nodes[0]), announced(&group.nodes[1]), "mapped.test:7".into()];
        for leader in [2, 0] {
            for (own, node) in group.nodes.iter().enumerate() {
                let row = |index: usize| {
                    let myself = if index == own { "myself," } else { "" };
                    let role = if index == leader { "master" } else { "slave" };
                    (addresses[index].clone(), format!("{myself}{role}"))
                };
                wait_until("a node shows the group", || {
                    group.lead_with(leader);
                    let shown = nodes(&mut node.connect());
                    shown[0] == row(leader) && (0..3).all(|index| shown.contains(&row(index)))
                });
            }
        }
    });
}

#[test]
fn only_callers_that_route_are_redirected_and_see_one_group_s_filters() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        wait_until_all_know_the_owners(&cluster);
        let (names, node) = (cluster.names("f"), cluster.node(0));
        let (own, other) = (&names[0], &names[1]);
        let mut plain = node.connect();
        for name in &names {
            assert_eq!(plain.call(&format!("BF.ADD {name} k")), ":1\r\n");
        }
        assert!(plain.call("CLUSTER INFO").contains("cluster_size:3"));
        assert_eq!(plain.call("DBSIZE"), ":3\r\n");
        assert_eq!(connect(node).ask(&format!("check {other} k")), "Yes");

        let moved =
            &*format!("-MOVED {} {}", slot_of(other.as_bytes()), announced(cluster.node(1)));
        let only_own = &*format!("*1 ${} {own}", own.len());
        let mut asked = node.connect();
        asked.call("CLUSTER SLOTS");
        for mut client in [asked, connect(node)] {
            let steps = [
                (&*format!("BF.ADD {other} unseen"), moved),
                (&format!("BF.EXISTS {other} unseen"), moved),
                (&format!("BF.EXISTS {own} k"), ":1"),
                (&format!("BF.EXISTS {own} unseen"), ":0"),
                ("MULTI", "+OK"),
                (&format!("BF.ADD {other} unseen"), "+QUEUED"),
                ("EXEC", moved),
                ("DBSIZE", ":1"),
                ("KEYS *", only_own),
                ("SCAN 0", &format!("*2 $1 0 {only_own}")),
            ];
            let commands = steps.map(|(command, _)| command);
            assert_eq!(resp_pipeline(&mut client, &commands), steps.map(|(_, reply)| reply));
            assert!(client.call("MAYBED list").starts_with("*3\r\n"));
        }
        assert_eq!(plain.call(&format!("BF.EXISTS {other} unseen")), ":0\r\n");

        assert_eq!(connect(node).call("FLUSHALL"), "+OK\r\n");
        assert_eq!(plain.call("DBSIZE"), ":2\r\n");
        node.run("shards remove 0");
        assert_eq!(resp_pipeline(&mut connect(node), &["DBSIZE", "KEYS *"]), [":0", "*0"]);
    });
}
