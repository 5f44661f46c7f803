//! Whole filters into and out of a group, through its followers.

use std::fs;

use maybed_client::blocking::Client;

use super::harness::{Group, despite_elections};
use crate::harness::{Server, assert_mentions, lines, wait_until};

#[test]
fn merges_imports_and_dumps_reach_every_node() {
    despite_elections(|| {
        let group = Group::start();
        let [_, one, other] = group.roles().map(|index| &group.nodes[index]);
        let mut client = one.connect();
        for (name, first) in [("a", 0), ("b", 500)] {
            client.done(&format!("create {name} capacity=1000000"));
            client.add(name, first..first + 500);
        }
        client.done("merge union a b");
        group.assert_holds("union", 0..1000);
        assert_mentions(&other.connect().ask("compare a union"), &["jaccard 0.5"]);

        one.run("export union union.mbf");
        other.run(&format!("import imported {}", one.folder().join("union.mbf").display()));
        group.assert_holds("imported", 0..1000);

        // A balancer may give each call to another node.
        let open = |node: &Server| redis::Client::open(format!("redis://{}", node.address()));
        let mut pool = [one, other].map(|node| open(node).unwrap().get_connection().unwrap());
        let (mut iterator, mut chunks) = (0_u64, 0);
        loop {
            let chunk: Vec<u8>;
            let mut scan = redis::cmd("BF.SCANDUMP");
            (iterator, chunk) = scan.arg("union").arg(iterator).query(&mut pool[0]).unwrap();
            if iterator == 0 {
                break;
            }
            let mut load = redis::cmd("BF.LOADCHUNK");
            load.arg("dumped").arg(iterator).arg(chunk).exec(&mut pool[1]).unwrap();
            pool.swap(0, 1);
            chunks += 1;
        }
        assert!(chunks > 2);
        client.done("shrink dumped");
        group.assert_holds("dumped", 0..1000);
        assert_eq!(other.connect().hits("dumped", 1000..1100), 0);

        one.write_file("keys.txt", lines(0..5000));
        one.run("load loaded keys.txt --capacity 10000");
        group.assert_holds("loaded", 0..5000);
        one.write_file("keys.txt", lines(1000..6000));
        one.run("load loaded keys.txt --replace --no-writers");
        group.assert_holds("loaded", 1000..6000);
        assert!(other.connect().hits("loaded", 0..1000) < 10);
    });
}

#[test]
fn a_transfer_ends_with_its_leader() {
    despite_elections(|| {
        let group = Group::start();
        let [_, next, other] = group.roles();
        let mut client = group.nodes[other].connect();
        client.done("create f");
        let begun = client.ask("export f");
        let id = begun.lines().find_map(|line| line.strip_prefix("transfer ")).expect(&begun);
        group.lead_with(next);
        assert_mentions(&client.ask("export f"), &["transfer"]);
        let piece = group.nodes[other].connect().call(&format!("MAYBED export-read {id} 0"));
        assert_mentions(&piece, &["-ERR", id]);
    });
}

#[test]
fn a_backup_through_a_follower_restores() {
    despite_elections(|| {
        let group = Group::start();
        let follower = &group.nodes[group.roles()[1]];
        follower.connect().done("create f kind=counting");
        follower.connect().add("f", 0..500);
        follower.run("backup saved");
        let mut single = Server::unstarted(&[]);
        follower.run(&format!("restore saved {}", single.data_dir().display()));
        single.launch();
        single.connect().done("ready f");
        single.connect().assert_holds("f", 0..500);
        assert_eq!(single.connect().hits("f", 500..600), 0);
    });
}

#[test]
fn a_backup_through_a_follower_notices_a_rename_over_a_copied_name() {
    despite_elections(|| {
        let group = Group::start();
        let [leader, follower, _] = group.roles().map(|index| &group.nodes[index]);
        let mut client = leader.connect();
        for (name, first) in [("a", 0), ("b", 100)] {
            client.done(&format!("create {name}"));
            client.add(name, first..first + 100);
        }
        let mut renamed = None;
        let finished = crate::command_line::proxy::run(follower, "backup saved", |request| {
            if request == "info b" {
                renamed.get_or_insert_with(|| client.ask("rename b a replace=1"));
            }
            true
        });
        assert_eq!((renamed.as_deref(), finished.code), (Some("Done"), Some(0)), "{finished:?}");
        let mut single = Server::unstarted(&[]);
        follower.run(&format!("restore saved {}", single.data_dir().display()));
        single.launch();
        single.connect().done("ready a");
        single.connect().assert_holds("a", 100..200);
    });
}

/// A backup starts again when this changes, since the counts of renames then say nothing.
#[test]
fn each_node_has_another_run_id_and_a_former_leader_a_new_one() {
    despite_elections(|| {
        let group = Group::start();
        let [leader, follower, _] = group.roles();
        let run_id = |index: usize| {
            let stats = Client::connect(group.nodes[index].address()).unwrap().stats().unwrap();
            stats.get("run_id").unwrap().to_owned()
        };
        let before = run_id(leader);
        assert_ne!(before, run_id(follower));
        group.lead_with(follower);
        assert_ne!(before, run_id(leader));
    });
}

#[test]
fn a_change_in_an_adopted_folder_of_bloomd_makes_the_filter_loading_on_every_node() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/bloomd-data");
        let folder = group.nodes[0].data_dir().join("bloomd.sample");
        fs::create_dir_all(&folder).unwrap();
        for file in fs::read_dir(format!("{fixture}/bloomd.sample")).unwrap().map(Result::unwrap) {
            fs::write(folder.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
        }
        group.launch();
        group.lead_with(1);
        let mut client = group.nodes[2].connect();
        assert_eq!(client.ask("multi sample k1 stranger"), "Yes No");

        let mut bits = fs::read(folder.join("data.001.mmap")).unwrap();
        bits[1000..1100].fill(0xff);
        fs::write(folder.join("data.001.mmap"), bits).unwrap();
        wait_until("the filter is loading", || client.ask("check sample stranger") == "Yes");
    });
}
