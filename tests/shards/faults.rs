//! Groups that are down, and groups that must not join.

use maybed_client::ErrorCode;
use maybed_client::blocking::Client;

use super::harness::Cluster;
use crate::group::harness::{Group, despite_elections, last_words, pipeline, resp_pipeline};
use crate::harness::{Server, Stop, assert_mentions, key, maybed, wait_until};

#[test]
fn the_others_go_on_without_the_first_group_and_never_leave_it_out() {
    despite_elections(|| {
        let mut cluster = Cluster::balanced(&[]);
        let names = cluster.names("f");
        for name in &names {
            cluster.node(0).connect().done(&format!("create {name}"));
            cluster.node(0).connect().add(name, [0]);
        }
        cluster.groups[0].nodes[0].stop(Stop::Kill);
        // Its map is in its own log.
        let mut client = cluster.groups[1].nodes[0].restart(Stop::Kill);
        let checks: Vec<_> = names.iter().map(|name| format!("check {name} {}", key(0))).collect();
        wait_until("the group serves", || client.ask(&checks[1]) == "Yes");
        let commands = [&checks[0], &checks[1], &checks[2], "list", "which f k"];
        let replies = pipeline(&mut client, &commands);
        assert_eq!(replies[1..3], ["Yes", "Yes"]);
        for index in [0, 3, 4] {
            assert_mentions(&replies[index], &["Client Error", "group 0"]);
        }
        assert_mentions(&cluster.move_slot_of(&names[1], 1, 2), &["moving 0"]);
        client.add(&names[1], [1]);

        // It learns of the move that it has missed.
        cluster.groups[0].launch();
        cluster.node(0).connect().assert_holds(&names[1], 0..2);

        cluster.groups[2].nodes[0].stop(Stop::Kill);
        let mut restored = Server::unstarted(&[]);
        let directories = [cluster.node(2).data_dir(), restored.data_dir()];
        let [from, to] = directories.each_ref().map(|path| path.to_str().unwrap());
        assert_eq!(maybed(&["restore", from, to]).code, Some(0));
        restored.launch();
        assert_mentions(&restored.connect().refused(&checks[0]), &["may have lost"]);
    });
}

/// A Redis client that hears nothing for a few seconds would send the removal again.
#[test]
fn a_write_over_resp_is_not_held_again_once_its_slot_has_moved() {
    despite_elections(|| {
        let mut cluster = Cluster::start(&[1, 1, 2], &[]);
        let mut client = cluster.groups[2].nodes[0].connect();
        client.done("create moved kind=cuckoo");
        assert_mentions(&cluster.move_slot_of("own", 0, 2), &["moving 0"]);
        client.done("create own");
        // Without a majority, the node hears of no more moves.
        cluster.groups[2].nodes[1].stop(Stop::Kill);
        wait_until("it has no majority", || client.ask("set own k").contains("cannot reach"));
        assert_mentions(&cluster.move_slot_of("moved", 0, 1), &["moving 0"]);
        cluster.groups[1].nodes[0].stop(Stop::Kill);
        // A request that follows a refusal at once would not be held.
        std::thread::sleep(std::time::Duration::from_millis(150));

        // The wait for its own group leaves no time to find that the new owner is down too.
        let replies =
            resp_pipeline(&mut cluster.node(2).connect(), &["BF.ADD own k", "CF.DEL moved k"]);
        assert!(replies[1].starts_with('-') && !replies[1].contains("group 1"), "{replies:?}");
    });
}

#[test]
fn a_group_serves_nothing_before_it_has_joined_and_joins_only_empty() {
    let first = Group::of_size(1, &[]);
    let join = ("MAYBED_JOIN", first.nodes[0].listen.clone());
    let mut second = Group::of_size(1, &[]);
    second.launch();
    second.nodes[0].connect().done("create f");
    second.nodes[0].stop(Stop::Kill);
    second.nodes[0].variables.push(join);
    second.nodes[0].spawn();
    assert_mentions(&last_words(&mut second.nodes[0]), &["only an empty group"]);

    std::fs::remove_dir_all(second.nodes[0].data_dir()).unwrap();
    second.nodes[0].launch();
    let node = &second.nodes[0];
    wait_until("it tries to join", || node.log().contains("waiting to join"));
    for command in ["check f k", "create f", "list"] {
        assert_mentions(&node.connect().refused(command), &["not joined"]);
    }
}

#[test]
fn a_wiped_first_group_stops_before_it_denies_a_key() {
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "the password that only nodes have").unwrap();
    let flags = ["--cluster-password-file", password.path().to_str().unwrap()];
    let mut cluster = Cluster::start(&[1, 1], &flags);
    cluster.node(0).run("shards rebalance");
    let name = &cluster.names("f")[1];
    cluster.node(0).connect().done(&format!("create {name}"));
    cluster.groups[0].wipe(0);
    let node = &mut cluster.groups[0].nodes[0];
    node.spawn();
    wait_until("it stops", || {
        let info = || Client::connect(&node.listen)?.filter(name).info();
        assert_ne!(info().err().and_then(|error| error.code()), Some(ErrorCode::NoSuchFilter));
        node.has_exited()
    });
    assert_eq!(last_words(node).matches("a cluster still counts").count(), 1);
    cluster.groups[1].nodes[0].stop(Stop::Kill);
    assert_mentions(&cluster.groups[0].nodes[0].fail_to_launch(), &["a cluster still counts"]);
}

#[test]
fn a_dead_group_is_removed_only_if_it_has_no_slots() {
    let mut cluster = Cluster::start(&[1; 4], &[]);
    assert_mentions(&cluster.move_slot_of("f", 0, 1), &["moving 0"]);
    (1..4).for_each(|group| cluster.groups[group].nodes[0].stop(Stop::Kill));
    let mut client = cluster.node(0).connect();
    assert_mentions(&client.refused("shards leave 1"), &["group 1"]);
    // The silent group could have given its slot to this one.
    assert_mentions(&client.refused("shards leave 2"), &["group 1"]);
    cluster.groups[1].launch();
    cluster.node(1).run("shards remove 2");
    cluster.node(1).run("shards remove 3");
    cluster.node(0).run("shards rebalance");
    assert_eq!(cluster.shards().len(), 2);

    cluster.groups[2].nodes[0].launch();
    let lines = || cluster.node(2).connect().ask("shards map").matches("group=").count();
    wait_until("it learns that it has left", || lines() == 2);
}

#[test]
fn a_wiped_group_does_not_join_at_the_address_of_another() {
    let mut cluster = Cluster::start(&[1, 1], &[]);
    let join = ("MAYBED_JOIN", cluster.node(1).listen.clone());
    cluster.node(0).connect().done("create f");
    cluster.groups[0].nodes[0].variables.push(join);
    cluster.groups[0].nodes[0].restart(Stop::Terminate);
    cluster.groups[0].wait_until_served();
    cluster.node(0).connect().add("f", [0]);

    let wipe = |cluster: &mut Cluster, number: usize| {
        cluster.groups[number].wipe(0);
        cluster.groups[number].nodes[0].launch();
        let (node, cause) = (cluster.node(number), format!("is a node of group {number}"));
        wait_until("it is refused", || {
            assert!(!node.log().contains("this is group"));
            node.log().contains(&cause)
        });
        assert_mentions(&node.connect().refused("check f k"), &["not joined"]);
    };
    wipe(&mut cluster, 1);
    cluster.node(0).run("shards remove 1");
    wait_until("it joins", || cluster.node(1).log().contains("this is group 2"));
    wipe(&mut cluster, 0);
}
