//! `COPY`, `RENAMENX`, cuckoo dumps and `INFO`'s keyspace line.

use crate::group::harness::{Group, despite_elections, resp_pipeline};
use crate::harness::{Server, Stop, assert_mentions};
use crate::shards::harness::Cluster;

#[test]
fn a_copy_has_the_keys_and_the_expiry_and_a_life_of_its_own() {
    let mut server = Server::start();
    let (mut text, mut redis) = (server.connect(), server.connect());
    text.done("create old kind=cuckoo capacity=100 ttl=1h");
    text.add("old", 0..1000);
    text.done("create taken");
    let commands = ["COPY old new", "COPY old taken", "COPY old taken DB 0 REPLACE"];
    assert_eq!(resp_pipeline(&mut redis, &commands), [":1", ":0", ":1"]);
    assert_eq!(redis.call("PEXPIRETIME new"), redis.call("PEXPIRETIME old"));
    assert_eq!(text.remove("old", 0..1000), 1000);
    text.done("create unready loading=1");
    assert_mentions(&redis.call("COPY unready other"), &["-ERR", "loading"]);

    let mut text = server.restart(Stop::Kill);
    ["new", "taken"].iter().for_each(|name| text.assert_holds(name, 0..1000));
    assert_eq!(text.hits("old", 0..1000), 0);
}

#[test]
fn the_keyspace_line_counts_the_filters_that_expire() {
    let mut server = Server::start();
    let mut redis = server.connect();
    for (command, line) in [
        ("BF.ADD a k", "keys=1,expires=0,"),
        ("MAYBED create b ttl=1h", "keys=2,expires=1,"),
        ("EXPIRE a 1000", "keys=2,expires=2,"),
        ("EXPIRE a 2000", "keys=2,expires=2,"),
        ("MAYBED reset a", "keys=2,expires=2,"),
        ("COPY a c", "keys=3,expires=3,"),
        ("PERSIST b", "keys=3,expires=2,"),
        ("RENAME b c", "keys=2,expires=1,"),
        ("SAVE", "keys=2,expires=1,"),
        ("EXPIRE c 1000", "keys=2,expires=2,"),
        ("DEL a", "keys=1,expires=1,"),
    ] {
        assert!(!redis.call(command).starts_with('-'), "{command}");
        assert_mentions(&redis.call("INFO keyspace"), &[line]);
    }
    assert_mentions(&server.restart(Stop::Kill).call("INFO keyspace"), &["keys=1,expires=1,"]);
}

/// Dumps `from` through one node, and loads it as `to` through another with `load`.
fn move_cuckoo_filter(
    nodes: [&Server; 2],
    from: &str,
    (load, to): (&str, &str),
) -> Result<(), String> {
    let [mut source, mut destination] = nodes.map(|node| {
        redis::Client::open(format!("redis://{}", node.address()))
            .unwrap()
            .get_connection()
            .unwrap()
    });
    let (mut iterator, mut chunk): (u64, Vec<u8>);
    iterator = 0;
    loop {
        (iterator, chunk) =
            redis::cmd("CF.SCANDUMP").arg(from).arg(iterator).query(&mut source).unwrap();
        if iterator == 0 {
            return Ok(());
        }
        let loaded = redis::cmd(load).arg(to).arg(iterator).arg(chunk).exec(&mut destination);
        loaded.map_err(|error| error.to_string())?;
    }
}

#[test]
fn cuckoo_dumps_round_trip_and_keep_to_their_family() {
    let server = Server::start();
    let mut client = server.connect();
    for kind in ["cuckoo", "counting"] {
        client.done(&format!("create f kind={kind} capacity=100"));
        client.add("f", 0..1000);
        move_cuckoo_filter([&server; 2], "f", ("CF.LOADCHUNK", kind)).unwrap();
        assert_eq!(client.remove(kind, 0..500), 500);
        client.assert_holds(kind, 500..1000);
        let error = move_cuckoo_filter([&server; 2], "f", ("BF.LOADCHUNK", "bloom")).unwrap_err();
        assert_mentions(&error, &["other family"]);
        client.done("drop f");
    }
    assert_mentions(&server.connect().call("CF.LOADCHUNK g 1 foreign"), &["Invalid header"]);
}

#[test]
fn a_follower_copies_renames_dumps_and_loads() {
    despite_elections(|| {
        let group = Group::start();
        let [_, first, second] = group.roles().map(|index| &group.nodes[index]);
        first.connect().done("create f kind=cuckoo capacity=100");
        first.connect().add("f", 0..100);
        move_cuckoo_filter([first, second], "f", ("CF.LOADCHUNK", "loaded")).unwrap();
        let commands = ["COPY loaded copy", "RENAMENX copy f", "RENAMENX copy last"];
        assert_eq!(resp_pipeline(&mut first.connect(), &commands), [":1", ":0", ":1"]);
        group.assert_holds("last", 0..100);
    });
}

#[test]
fn a_cluster_copies_within_a_slot_and_dumps_across_groups() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        let [a, b, _] = &cluster.names("f")[..] else { panic!() };
        let (mut text, mut redis) = (cluster.node(2).connect(), cluster.node(2).connect());
        text.done(&format!("create {a} kind=cuckoo capacity=100"));
        text.add(a, 0..100);
        assert_mentions(&redis.call(&format!("COPY {a} {b}")), &["-CROSSSLOT"]);
        move_cuckoo_filter([cluster.node(1), cluster.node(2)], a, ("CF.LOADCHUNK", b)).unwrap();
        assert_eq!(redis.call(&format!("COPY {b} {{{b}}}.copy")), ":1\r\n");
        text.assert_holds(&format!("{{{b}}}.copy"), 0..100);
        assert_eq!(
            redis.call(&format!("MEMORY USAGE {a}")),
            format!(":{}\r\n", text.info(a, "storage"))
        );
    });
}
