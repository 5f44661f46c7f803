//! Every node serves every command.

use maybed_client::Options;
use maybed_client::blocking::Client;

use super::harness::{Group, despite_elections, is_election_error, pipeline, resp_pipeline};
use crate::harness::{Connection, Stop, assert_mentions, key, keys, wait_until};

const KINDS: [(&str, &str); 10] = [
    ("lines", "kind=bloom"),
    ("standard", "layout=standard seed=random"),
    ("partitioned", "layout=partitioned sync=os"),
    ("keyed", "hash=siphash"),
    ("memory", "in_memory=1"),
    ("window", "kind=window window=1h"),
    ("cuckoo", "kind=cuckoo"),
    ("variable", "kind=counting"),
    ("plain", "kind=counting scheme=plain"),
    ("bh", "kind=counting scheme=bh"),
];

#[test]
fn every_kind_grows_alike_on_all_nodes_and_outlives_them_all() {
    despite_elections(|| {
        let mut group = Group::start();
        let mut clients = group.connect();
        for (turn, (name, options)) in KINDS.into_iter().enumerate() {
            clients[turn % 3].done(&format!("create {name} capacity=100 prob=0.05 {options}"));
            for (client, first) in clients.iter_mut().zip([0, 200, 400]) {
                client.add(name, first..first + 200);
            }
        }
        clients[1].done("create recent kind=recent capacity=1000");
        clients[2].add("recent", 0..20);
        // Equal false positives show equal bits.
        let strangers = format!(" {}", keys(1000..2000));
        let answers = |group: &Group| {
            group.assert_holds("recent", 0..20);
            KINDS.map(|(name, _)| {
                group.assert_holds(name, 0..600);
                let ask = |mut client: Connection| client.ask(&format!("multi {name}{strangers}"));
                let answers: Vec<_> = group.connections().into_iter().map(ask).collect();
                assert_eq!(answers, [&answers[0]; 3].map(String::clone), "{name}");
                answers
            })
        };
        let before = answers(&group);
        assert!(before.iter().any(|answers| answers[0].contains("Yes")));
        group.nodes.iter_mut().for_each(|node| node.stop(Stop::Kill));
        group.launch();
        assert_eq!(answers(&group), before);
    });
}

#[test]
fn pipelines_keep_their_order_in_each_protocol_on_each_node() {
    despite_elections(|| {
        let group = Group::start();
        for node in &group.nodes {
            let text = [
                ("check f a", "Filter does not exist"),
                ("create f kind=cuckoo prob=1e-7", "Done"),
                ("check f a", "No"),
                ("set f a", "Yes"),
                ("ping", "Pong"),
                ("check f a", "Yes"),
                ("bulk f b c", "Yes Yes"),
                ("ttl f", "-1"),
                ("unset f a", "Yes"),
                ("nonsense", "Client Error: Command not supported"),
                ("multi f a b c", "No Yes Yes"),
                ("rename f g", "Done"),
                ("which g b", "START\ng\nEND"),
                ("reset g", "Done"),
                ("check g b", "No"),
                ("drop g", "Done"),
                ("list", "START\nEND"),
            ];
            assert_eq!(pipeline(&mut node.connect(), &text.map(|it| it.0)), text.map(|it| it.1));

            let resp = [
                ("BF.EXISTS r a", ":0"),
                ("BF.ADD r a", ":1"),
                ("BF.ADD r a", ":0"),
                ("BF.ADD r b", ":1"),
                ("BF.EXISTS r b", ":1"),
                ("BF.EXISTS other b", ":0"),
                ("PING", "+PONG"),
                ("BF.MEXISTS r a z", "*2 :1 :0"),
                ("CF.ADD c a", ":1"),
                ("CF.ADD c a", ":1"),
                ("CF.DEL c a", ":1"),
                ("CF.COUNT c a", ":1"),
                ("DBSIZE", ":2"),
                ("DEL r c", ":2"),
                ("EXISTS r c", ":0"),
                ("BF.ADD r a", ":1"),
                ("FLUSHALL", "+OK"),
                ("QUIT", "+OK"),
            ];
            let replies = resp_pipeline(&mut node.connect(), &resp.map(|it| it.0));
            assert_eq!(replies, resp.map(|it| it.1));

            let client = Client::connect(node.address()).unwrap();
            let filter = client.create("binary", &Options::default()).unwrap();
            assert_eq!(filter.add_many(["a", "b", "a"]).unwrap(), [true, true, false]);
            assert_eq!(filter.check_many(["b", "c"]).unwrap(), [true, false]);
            filter.delete().unwrap();
        }
    });
}

#[test]
fn a_key_is_on_every_node_as_soon_as_one_has_acknowledged_it() {
    despite_elections(|| {
        let group = Group::start();
        let mut clients = group.connect();
        clients[0].done("create f prob=1e-9");
        for number in 0..45 {
            let (writer, key) = (number as usize % 3, key(number));
            assert_eq!(clients[writer].ask(&format!("set f {key}")), "Yes");
            for reader in [(writer + 1) % 3, (writer + 2) % 3] {
                assert_eq!(clients[reader].ask(&format!("check f {key}")), "Yes");
            }
            assert_eq!(clients[(writer + 1) % 3].ask(&format!("set f {key}")), "No");
        }
    });
}

/// Sends a transaction until it gets its replies. It also returns whether that took a repeat. On a
/// starved machine, some among hundreds meet an election or miss their deadline.
fn answered_transaction(client: &mut Connection, commands: &[&str]) -> (String, bool) {
    let (commands, mut reply, mut sends) = ([&["MULTI"], commands, &["EXEC"]].concat(), None, 0);
    wait_until("a transaction is answered", || {
        sends += 1;
        reply = resp_pipeline(client, &commands).pop();
        reply.take_if(|reply| is_election_error(reply) || reply.contains("was not applied"));
        reply.is_some()
    });
    (reply.unwrap(), sends > 1)
}

#[test]
fn a_reader_on_any_node_sees_all_of_a_transaction_or_none() {
    despite_elections(|| {
        let group = Group::start();
        let (mut clients, mut text) = (group.connect(), group.nodes[0].connect());
        for command in ["create a prob=1e-9", "create b prob=1e-9"] {
            wait_until("it is made", || ["Done", "Exists"].contains(&&*text.ask(command)));
        }
        let mut writer = group.nodes[group.roles()[1]].connect();
        let writer = std::thread::spawn(move || {
            for (count, key) in (1..).zip((0..100).map(key)) {
                let (a, b) = (format!("BF.ADD a {key}"), format!("BF.ADD b {key}"));
                let (reply, is_repeat) = answered_transaction(&mut writer, &[&a, &b, "BF.CARD a"]);
                let was_applied = is_repeat && reply == format!("*3 :0 :0 :{count}");
                assert!(was_applied || reply == format!("*3 :1 :1 :{count}"), "{key}: {reply}");
            }
        });
        // A follower gets entries to apply while it carries out so many.
        let reads = ["BF.CARD a", "BF.CARD b"].repeat(200);
        let mut has_ended = false;
        while !has_ended {
            has_ended = writer.is_finished();
            for client in &mut clients {
                let (reply, _) = answered_transaction(client, &reads);
                let mut counts: Vec<_> = reply.split(' ').collect();
                counts.dedup();
                assert!(matches!(counts[..], ["*400", _]), "{counts:?}");
            }
        }
        writer.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause));
        group.assert_holds("b", 0..100);
    });
}

#[test]
fn filters_expire_and_windows_turn_on_every_node() {
    despite_elections(|| {
        let group = Group::start();
        let mut clients = group.connect();
        clients[1].done("create brief ttl=1h");
        clients[1].done("create kept ttl=1h");
        clients[2].done("create window kind=window window=300ms");
        clients[2].done("persist kept");
        assert_eq!(clients[1].ask("set window a"), "Yes");
        clients[2].done("expire brief 200ms");
        for client in &mut clients {
            wait_until("it expires", || client.ask("check brief a") == "Filter does not exist");
            wait_until("the window turns", || client.ask("check window a") == "No");
            assert_eq!(client.ask("ttl kept"), "-1");
        }
        clients[1].done("create brief");
        clients[2].add("brief", 0..10);
        group.assert_holds("brief", 0..10);
        assert_eq!(clients[1].ask("set window a"), "Yes");
    });
}

#[test]
fn a_rebuild_goes_on_under_the_next_leader() {
    despite_elections(|| {
        let group = Group::start();
        let mut clients = group.connect();
        clients[1].done("create f capacity=100");
        clients[1].add("f", 0..500);
        clients[2].done("rebuild f next capacity=5000 prob=1e-9");
        clients[0].add("f", 500..600);
        clients[1].add("next", 0..100);
        group.lead_with(group.roles()[1]);
        assert_mentions(&clients[0].refused("promote next"), &["of the 500"]);
        clients[2].add("f", 600..700);
        clients[0].add("next", 100..500);
        clients[2].done("promote next");
        group.assert_holds("f", 0..700);
        for client in &mut clients {
            assert_eq!(client.hits("f", 1000..3000), 0);
            assert_eq!(client.info("f", "capacity"), "5000");
        }
    });
}

#[test]
fn a_node_with_little_memory_pages_what_the_others_keep() {
    despite_elections(|| {
        let mut group = Group::unstarted(&[]);
        group.nodes[0].flags.extend(["--max-memory", "8MiB"].map(String::from));
        group.launch();
        let names = ["a", "b", "c", "d", "e", "f"];
        for (leader, first) in [(1, 0), (0, 200), (2, 400)] {
            group.lead_with(leader);
            let mut client = group.nodes[2].connect();
            for name in names {
                if first == 0 {
                    client.done(&format!("create {name} capacity=1000000"));
                }
                client.add(name, first..first + 200);
            }
            names.iter().for_each(|name| group.assert_holds(name, 0..first + 200));
        }
        let page_outs = |index: usize| {
            names.map(|name| group.nodes[index].connect().info(name, "page_outs") != "0")
        };
        assert!(page_outs(0).contains(&true));
        assert_eq!(page_outs(1), [false; 6]);

        let mut clients = group.connect();
        clients[1].done("close a");
        clients[2].done("clear a");
        assert_eq!(clients[1].ask("check a key-1"), "Filter does not exist");
        clients[1].done("create a");
        group.assert_holds("a", 0..600);
    });
}

#[test]
fn a_transaction_that_ends_its_connection_goes_to_the_leader_too() {
    despite_elections(|| {
        let group = Group::start();
        for mut client in group.connect() {
            let replies =
                resp_pipeline(&mut client, &["MULTI", "MAYBED quit", "CF.ADD f k", "EXEC"]);
            assert_eq!((&*replies[3], &*client.read_until_closed()), ("*2 +OK :1", ""));
        }
        assert_eq!(group.nodes[0].connect().call("CF.COUNT f k"), ":3\r\n");
    });
}
