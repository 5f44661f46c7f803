//! How a group begins, and the mistakes that stop a node.

use std::fs;

use super::harness::{Group, despite_elections, last_words, set_peers};
use crate::golden::{assert_is_whole, copy_files, golden};
use crate::harness::{Server, Stop, assert_mentions, maybed, wait_until};

/// Runs the node alone, gives it a filter, and kills it.
fn fill_alone(node: &mut Server) {
    let variables = std::mem::take(&mut node.variables);
    node.launch();
    node.connect().done("create f");
    node.connect().add("f", 0..1000);
    node.stop(Stop::Kill);
    node.variables = variables;
}

/// Starts two nodes, and returns what the first to stop has said.
fn first_refusal(group: &mut Group) -> String {
    let pair = &mut group.nodes[..2];
    pair.iter_mut().for_each(Server::spawn);
    wait_until("a node stops", || pair.iter_mut().any(Server::has_exited));
    let index = pair.iter_mut().position(Server::has_exited).unwrap();
    last_words(&mut pair[index])
}

#[test]
fn a_single_node_becomes_a_group_once_all_founders_are_there() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        fill_alone(&mut group.nodes[2]);
        group.nodes[..2].iter_mut().for_each(Server::launch);
        let mut client = group.nodes[0].connect();
        assert!(group.nodes[0].connect().call("BF.EXISTS f key-1").starts_with("-UNAVAILABLE"));
        assert_mentions(&group.nodes[0].log(), &["waiting for all founders"]);
        group.launch();
        group.assert_holds("f", 0..1000);
        group.nodes[2].stop(Stop::Kill);
        group.wait_until_served();
        client.add("f", 1000..2000);
        group.assert_holds("f", 0..2000);
    });
}

#[test]
fn a_released_directory_becomes_a_group() {
    for version in ["v1", "v2"] {
        despite_elections(|| {
            let mut group = Group::unstarted(&[]);
            copy_files(&golden(version), &group.nodes[1].data_dir());
            group.launch();
            group.connections().iter_mut().for_each(assert_is_whole);
            let mut client = group.nodes[0].connect();
            for name in client.names() {
                client.add(&name, 5000..5300);
                group.assert_holds(&name, 5290..5300);
            }
        });
    }
}

#[test]
fn founders_with_different_lists_stop() {
    let mut group = Group::unstarted(&[]);
    let pair = format!("{},{}", group.nodes[0].listen, group.nodes[1].listen);
    set_peers(&mut group.nodes[1], &pair);
    assert_mentions(&first_refusal(&mut group), &["has the peers", &group.nodes[2].listen]);
}

#[test]
fn two_founders_with_filters_stop_and_keep_them() {
    let mut group = Group::unstarted(&[]);
    group.nodes[..2].iter_mut().for_each(fill_alone);
    assert_mentions(&first_refusal(&mut group), &["both have filters"]);
    for node in &mut group.nodes[..2] {
        if node.is_started() {
            node.signal(rustix::process::Signal::KILL);
            node.wait();
        }
        set_peers(node, "");
        node.launch();
        node.connect().assert_holds("f", 0..1000);
    }
}

#[test]
fn a_members_directory_serves_nowhere_else() {
    let mut group = Group::start();
    group.nodes[0].stop(Stop::Terminate);
    let copy = group.push(&[]);
    copy_files(&group.nodes[0].data_dir(), &group.nodes[copy].data_dir());
    let owner = format!("belongs to the member at {}", group.nodes[0].listen);
    assert_mentions(&group.nodes[copy].fail_to_launch(), &[&owner]);

    set_peers(&mut group.nodes[0], "");
    assert_mentions(&group.nodes[0].fail_to_launch(), &["group", "peers"]);

    fs::remove_dir_all(group.nodes[copy].data_dir()).unwrap();
    fill_alone(&mut group.nodes[copy]);
    group.nodes[copy].spawn();
    assert_mentions(&last_words(&mut group.nodes[copy]), &["would lose this node's filters"]);
}

#[test]
fn an_old_copy_of_a_members_directory_stops() {
    despite_elections(|| {
        let mut group = Group::start();
        let [leader, victim, other] = group.roles();
        let (old, directory) = (tempfile::tempdir().unwrap(), group.nodes[victim].data_dir());
        let mut client = group.nodes[leader].connect();
        client.done("create f");
        group.nodes[victim].stop(Stop::Terminate);
        copy_files(&directory, old.path());
        group.launch();
        // Without the third node, the add proves that this one has acknowledged it.
        group.nodes[other].stop(Stop::Kill);
        client.add("f", 0..100);
        group.wipe(victim);
        copy_files(old.path(), &directory);
        group.nodes[victim].spawn();
        assert_mentions(&last_words(&mut group.nodes[victim]), &["old copy"]);
    });
}

#[test]
fn a_lone_survivor_founds_a_new_group_with_its_filters_loading() {
    for (role, how) in [(0, Stop::Kill), (1, Stop::Terminate)] {
        despite_elections(|| {
            let mut old = Group::start();
            let survivor = old.roles()[role];
            let mut client = old.nodes[survivor].connect();
            client.done("create f");
            client.done("create memory in_memory=1");
            client.add("f", 0..500);
            client.add("memory", 0..500);
            client.done("merge merged f");
            client.add("f", 500..1000);
            client.assert_holds("f", 0..1000);
            (1..3).for_each(|step| old.wipe((survivor + step) % 3));
            old.nodes[survivor].stop(how);

            let mut group = Group::unstarted(&[]);
            let paths = [old.nodes[survivor].data_dir(), group.nodes[0].data_dir()];
            let [from, to] = paths.each_ref().map(|path| path.to_str().unwrap());
            let restored = maybed(&["restore", from, to]);
            assert_eq!(restored.code, Some(0), "{restored:?}");
            group.launch();
            let mut client = group.nodes[1].connect();
            for name in ["f", "memory", "merged"] {
                assert_eq!(client.info(name, "state"), "loading");
            }
            group.nodes[2].run("ready --all");
            group.assert_holds("f", 0..1000);
            group.assert_holds("merged", 0..500);
            assert_eq!(client.hits("f", 1000..1100), 0);
        });
    }
}
