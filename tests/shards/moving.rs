//! Slots that move while they serve.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::harness::Cluster;
use crate::group::harness::despite_elections;
use crate::harness::{Adders, assert_mentions, key, wait_until};

const MOVED: &str = "moving 0";

#[test]
fn a_cluster_grows_to_three_groups_and_back_with_no_wrong_no_and_no_failed_request() {
    despite_elections(|| {
        let mut cluster = Cluster::start(&[1], &[]);
        let mut client = cluster.node(0).connect();
        let names: Vec<_> = (0..60).map(|number| format!("f{number}")).collect();
        for name in &names {
            client.done(&format!("create {name} capacity=1000"));
            client.add(name, 0..10);
        }
        // This one goes in several chunks.
        client.done("create large capacity=1500000");
        let mut adders = vec![("large", Adders::start(cluster.node(0), "large"))];
        cluster.grow(3, &[]);
        cluster.grow(1, &[]);
        adders.push(("f0", Adders::start(&cluster.groups[1].nodes[2], "f0")));

        let (node, is_over) = (cluster.node(2), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let mut checker = cluster.node(1).connect();
            let (names, is_over) = (&names, &is_over);
            scope.spawn(move || {
                for name in names.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
                    checker.assert_holds(name, 0..10);
                }
            });
            let _stops_checker = SetOnDrop(is_over);
            let plan = node.run_json("shards rebalance --dry-run");
            assert!(plan.as_array().unwrap().len() >= 2 && cluster.shards()[1].slots.is_empty());
            node.run("shards rebalance");
            let shards = cluster.shards();
            assert!(
                shards[1..].iter().all(|shard| shard.usage.unwrap().filters >= 10),
                "{shards:?}"
            );
            for group in [0, 1] {
                adders.iter().for_each(|(_, adders)| adders.wait_for(100));
                node.run(&format!("shards remove {group}"));
            }
        });
        assert_eq!(node.run_json("shards").as_array().unwrap().len(), 1);
        node.run_to_fail("shards remove 2", &["last group"]);
        for (name, adders) in adders {
            let acknowledged = adders.finish();
            node.connect().assert_holds(name, acknowledged);
        }
        wait_until("the old copies are dropped", || cluster.held_by(0) + cluster.held_by(1) == 0);
        // A cluster of one group refuses nothing, also through a group that has left.
        for (group, command) in [(2, "rename f1 g"), (0, "rename g h")] {
            cluster.node(group).connect().done(command);
        }
        node.connect().assert_holds("h", 0..10);
    });
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_filter_moves_with_all_that_it_is() {
    despite_elections(|| {
        let cluster = Cluster::start(&[1, 1], &[]);
        let mut client = cluster.node(0).connect();
        let filters = [
            ("{t}bloom", "capacity=10 ttl=1h"),
            ("{t}cuckoo", "kind=cuckoo"),
            ("{t}window", "kind=window window=1h"),
            ("{t}loading", "loading=1"),
            ("{t}closed", "seed=random"),
            ("{t}cleared", ""),
        ];
        for (name, options) in filters {
            client.done(format!("create {name} {options}").trim_end());
            client.add(name, 0..100);
        }
        for command in
            ["close {t}closed", "close {t}cleared", "clear {t}cleared", "rebuild {t}bloom {t}next"]
        {
            client.done(command);
        }
        let describe = |name: &str| {
            let fields = ["kind", "state", "size", "capacity", "storage"];
            fields.map(|field| cluster.node(0).connect().info(name, field))
        };
        let before: Vec<_> = filters[..5].iter().map(|(name, _)| describe(name)).collect();
        assert_mentions(&cluster.move_slot_of("t", 0, 1), &[MOVED]);
        wait_until("the old copies are dropped", || cluster.held_by(0) == 0);
        assert_eq!(filters[..5].iter().map(|(name, _)| describe(name)).collect::<Vec<_>>(), before);

        assert_eq!(client.ask(&format!("check {{t}}cleared {}", key(0))), "Filter does not exist");
        client.done("create {t}cleared");
        filters.iter().for_each(|(name, _)| client.assert_holds(name, 0..100));
        client.add("{t}next", 0..100);
        client.add("{t}bloom", 100..110);
        client.done("promote {t}next");
        client.assert_holds("{t}bloom", 0..110);
        assert!(!client.info("{t}bloom", "ttl").is_empty());
    });
}

#[test]
fn a_move_parts_no_rebuild_and_loses_no_import() {
    despite_elections(|| {
        let mut cluster = Cluster::start(&[1], &[]);
        let mut client = cluster.node(0).connect();
        for command in ["create live", "rebuild live next", "create small capacity=10"] {
            client.done(command);
        }
        cluster.grow(1, &[]);
        assert_mentions(&cluster.move_slot_of("live", 0, 1), &["part of a rebuild"]);
        client.done("promote next force=1");
        assert_mentions(&cluster.move_slot_of("live", 0, 1), &[MOVED]);

        let rust = maybed_client::blocking::Client::connect(&cluster.node(1).listen).unwrap();
        let mut file = Vec::new();
        std::io::copy(&mut rust.filter("small").export().unwrap(), &mut file).unwrap();
        let begun = client.ask(&format!("import copy {}", file.len()));
        let transfer = begun.lines().find_map(|line| line.strip_prefix("transfer ")).unwrap();
        assert_mentions(&cluster.move_slot_of("copy", 0, 1), &[MOVED]);
        let last_piece = rust.command([b"import-write", transfer.as_bytes(), b"0", &file]);
        assert_mentions(&last_piece.unwrap_err().to_string(), &["has moved"]);
    });
}

#[test]
fn a_mirror_never_denies_a_key_that_the_new_owner_has_taken() {
    despite_elections(|| {
        let cluster = Cluster::start(&[1, 1], &[]);
        let mut client = cluster.node(1).connect();
        client.done("create f mirror=1s prob=1e-9");
        let rust = maybed_client::blocking::Client::connect(&cluster.node(0).listen).unwrap();
        let mirror = rust.filter("f").mirror().unwrap();
        for (number, (from, to)) in (0..).zip([(0, 1), (1, 0)]) {
            wait_until("the mirror has a lease", || {
                mirror.try_check_many(&[key(number)]).is_some()
            });
            assert_mentions(&cluster.move_slot_of("f", from, to), &[MOVED]);
            client.add("f", [number]);
            assert!(mirror.may_contain(key(number)), "a wrong No");
        }
    });
}
