//! Every command through every node, wherever its filters are.

use maybed_protocol::slot_of;

use super::harness::Cluster;
use crate::group::harness::{despite_elections, pipeline, resp_pipeline};
use crate::harness::{Server, assert_mentions, key, lines, maybed};

#[test]
fn pipelines_over_several_groups_keep_their_order() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        for node in cluster.nodes() {
            let names = cluster.names("f");
            let steps = [
                ("check {} k", "Filter does not exist"),
                ("create {} kind=cuckoo", "Done"),
                ("check {} k", "No"),
                ("set {} k", "Yes"),
                ("check {} k", "Yes"),
                ("multi {} k l", "Yes No"),
                ("unset {} k", "Yes"),
                ("check {} k", "No"),
                ("drop {}", "Done"),
            ];
            let each = |(step, reply): &(&str, &'static str)| {
                names.iter().map(|name| (step.replace("{}", name), *reply)).collect::<Vec<_>>()
            };
            let (commands, replies): (Vec<_>, Vec<_>) = steps.iter().flat_map(each).unzip();
            let commands: Vec<_> = commands.iter().map(String::as_str).collect();
            assert_eq!(pipeline(&mut node.connect(), &commands), replies);

            let [a, b, c] = &names[..] else { panic!() };
            let commands = format!(
                "BF.ADD {c} k,BF.ADD {a} l,BF.EXISTS {a} k,BF.EXISTS {b} k,BF.EXISTS {c} k,PING,\
                 EXISTS {a} {b} {c} {c},DBSIZE,DEL {a} {b} {c},DBSIZE"
            );
            let replies =
                resp_pipeline(&mut node.connect(), &commands.split(',').collect::<Vec<_>>());
            assert_eq!(replies, [":1", ":1", ":0", ":0", ":1", "+PONG", ":3", ":2", ":2", ":0"]);
        }
    });
}

#[test]
fn lists_searches_and_flushall_cover_the_cluster() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&["--http", "127.0.0.1:0"]);
        let mut client = cluster.node(1).connect();
        let names: Vec<_> = (100..160).map(|number| format!("f{number}")).collect();
        for (name, number) in names.iter().zip(0..) {
            client.done(&format!("create {name} capacity=100"));
            client.add(name, [number % 2]);
        }
        assert!(cluster.shards().iter().all(|shard| shard.usage.unwrap().filters > 5));
        for node in cluster.nodes() {
            let mut client = node.connect();
            assert_eq!(client.names(), names);
            let even: Vec<_> = names.iter().step_by(2).cloned().collect();
            let found = client.ask(&format!("which f {}", key(0)));
            assert_eq!(found, format!("START\n{}\nEND", even.join("\n")));

            let mut redis = redis::Client::open(format!("redis://{}", node.listen)).unwrap();
            let (mut cursor, mut scanned) = (0, Vec::new());
            while cursor != 0 || scanned.is_empty() {
                let mut scan = redis::cmd("SCAN");
                let (next, page): (u64, Vec<String>) =
                    scan.arg(cursor).arg("COUNT").arg(3).query(&mut redis).unwrap();
                assert!(page.len() < 10);
                scanned.extend(page);
                cursor = next;
            }
            let mut all: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut redis).unwrap();
            scanned.sort();
            all.sort();
            assert_eq!((&scanned, &all), (&names, &names));

            let listing = node.get("/filters.json?page=1").json();
            assert_eq!(
                (&listing["filters"], &listing["rows"][0]["name"]),
                (&60.into(), &"f150".into())
            );
            assert_eq!(node.get("/status.json").json()["cluster"]["groups"], 3);
        }
        assert_eq!(resp_pipeline(&mut cluster.node(2).connect(), &["FLUSHALL"]), ["+OK"]);
        assert_eq!([0, 1, 2].map(|group| cluster.held_by(group)), [0; 3]);
    });
}

#[test]
fn one_step_keeps_to_one_slot() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        let (node, mut client) = (cluster.node(0), cluster.node(0).connect());
        let remote = &cluster.names("f")[2];
        for name in [remote, "other", &format!("{{{remote}}}a")] {
            client.done(&format!("create {name}"));
        }
        client.add(remote, 0..50);
        for command in ["rename {} new", "merge other {}", "compare {} other"] {
            assert_mentions(&client.refused(&command.replace("{}", remote)), &["hash tag"]);
        }
        client.done(&format!("merge {{{remote}}}a {remote}"));
        client.done(&format!("rename {{{remote}}}a {{{remote}}}b"));
        client.assert_holds(&format!("{{{remote}}}b"), 0..50);
        let transaction = |second: &str| {
            let commands =
                ["MULTI", &format!("BF.ADD {remote} x"), &format!("BF.ADD {second} x"), "EXEC"];
            resp_pipeline(&mut node.connect(), &commands).pop().unwrap()
        };
        assert!(transaction("other").starts_with("-CROSSSLOT "));
        assert_eq!(transaction(&format!("{{{remote}}}b")), "*2 :1 :1");
    });
}

#[test]
fn a_rebuild_works_under_any_name() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        let (node, mut client) = (cluster.node(0), cluster.node(0).connect());
        let (live, next) = (&cluster.names("f")[2], &cluster.names("next")[1]);
        for name in [live, &format!("{{{next}}}neighbour")] {
            client.done(&format!("create {name}"));
            client.add(name, 0..50);
        }
        client.done(&format!("rebuild {live} {next} capacity=400"));
        client.add(next, 0..50);
        node.run("shards rebalance");
        client.add(live, 50..60);
        client.done(&format!("promote {next}"));
        client.assert_holds(live, 0..60);
        client.assert_holds(&format!("{{{next}}}neighbour"), 0..50);

        // A slot with much in it stays where it is, so the rebuild needs a name in the live one's.
        let group_of = |name: &str| {
            cluster.shards().iter().position(|it| it.slots.contains_name(name.as_bytes()))
        };
        let mut names = (0..).map(|number| format!("g{number}"));
        let live = names.find(|name| group_of(name) != group_of(&format!("{name}.next"))).unwrap();
        client.done(&format!("create {live}"));
        client.done(&format!("create {{{live}.next}}large capacity=20000000"));
        let refusal = client.refused(&format!("rebuild {live} {live}.next"));
        let suggested = refusal.rsplit(' ').next().unwrap();
        assert_eq!(slot_of(suggested.as_bytes()), slot_of(live.as_bytes()));
        node.write_file("keys", lines(0..60));
        client.add(&live, 0..10);
        node.run(&format!("load {live} keys --replace --no-writers --capacity 500"));
        assert_eq!(client.info(&live, "capacity"), "500");
        client.assert_holds(&live, 0..60);
    });
}

#[test]
fn a_backup_has_every_group_s_filters_and_files_go_through_any_node() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        let (node, names) = (cluster.node(1), cluster.names("f"));
        for name in &names {
            node.connect().done(&format!("create {name}"));
            node.connect().add(name, 0..20);
        }
        let copy = &cluster.names("copy")[2];
        node.run(&format!("export {} file", names[0]));
        node.run(&format!("import {copy} file"));
        node.run("backup saved");

        let mut restored = Server::unstarted(&[]);
        let (saved, directory) = (node.folder().join("saved"), restored.data_dir());
        let finished = maybed(&["restore", saved.to_str().unwrap(), directory.to_str().unwrap()]);
        assert_eq!(finished.code, Some(0), "{finished:?}");
        restored.launch();
        restored.run("ready --all");
        for name in names.iter().chain([copy]) {
            restored.connect().assert_holds(name, 0..20);
            assert_eq!(restored.connect().hits(name, 20..40), 0);
        }
    });
}
