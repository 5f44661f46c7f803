//! Filters leave memory and come back with their keys.

use crate::harness::{Adders, Connection, Server, Stop, wait_until};

#[test]
fn filters_open_lazily_and_page_out_on_close() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f");
    client.add("f", 0..1000);
    client.done("close f");
    assert_eq!([client.info("f", "in_memory"), client.info("f", "page_outs")], ["0", "1"]);
    client.add("f", 1000..2000);
    assert_eq!([client.info("f", "in_memory"), client.info("f", "page_ins")], ["1", "1"]);

    for how in [Stop::Kill, Stop::Terminate] {
        let mut client = server.restart(how);
        assert_eq!([client.info("f", "size"), client.info("f", "in_memory")], ["2000", "0"]);
        client.assert_holds("f", 0..2000);
    }
}

#[test]
fn idle_filters_page_out_unless_memory_is_all_they_have() {
    let server = Server::start_with(&["--cold-interval", "50ms"]);
    let mut client = server.connect();
    client.done("create volatile in_memory=1");
    client.done("create f");
    client.add("volatile", 0..1000);
    client.add("f", 0..1000);
    wait_until("the filter is paged out", || client.info("f", "in_memory") == "0");
    client.assert_holds("f", 0..1000);
    client.assert_holds("volatile", 0..1000);
}

#[test]
fn the_memory_budget_pages_filters_out_to_make_room() {
    let server = Server::start_with(&["--max-memory", "16MiB"]);
    let mut client = server.connect();
    let names: Vec<_> = (0..10).map(|index| format!("f{index}")).collect();
    for name in &names {
        client.done(&format!("create {name} capacity=1000000"));
        client.add(name, 0..500);
    }
    for name in &names {
        client.assert_holds(name, 0..500);
    }
    let loaded = names.iter().filter(|name| client.info(name, "in_memory") == "1").count();
    let bytes_each: usize = client.info("f0", "storage").parse().unwrap();
    assert!(loaded * bytes_each <= 16 << 20, "{loaded} filters are in memory");
}

#[test]
fn a_cleared_filter_returns_with_its_keys_and_settings() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f prob=0.001");
    client.add("f", 0..1000);
    client.done("close f");
    client.done("clear f");
    assert_eq!(client.ask("check f key-1"), "Filter does not exist");
    assert!(client.names().is_empty());

    client.done("create f prob=0.05");
    assert_eq!(client.info("f", "prob"), "0.001");
    client.assert_holds("f", 0..1000);

    client.done("close f");
    client.done("clear f");
    client.done("flush");
    server.restart(Stop::Terminate).assert_holds("f", 0..1000);
}

#[test]
fn many_filters_need_few_open_files() {
    const FILTERS: usize = 1500;
    let mut server = Server::unstarted(&[]);
    server.open_files = Some(256);
    server.launch();
    let on_each = |server: &Server, command: fn(usize) -> String, expected: &str| {
        let mut client = server.connect();
        client.send(String::from_iter((0..FILTERS).map(command))).unwrap();
        (0..FILTERS).for_each(|_| assert_eq!(client.read_text().unwrap(), expected));
    };
    on_each(&server, |index| format!("create f{index} capacity=1000\n"), "Done\n");
    on_each(&server, |index| format!("set f{index} {index}\n"), "Yes\n");
    for how in [Stop::Kill, Stop::Terminate] {
        server.restart(how);
        on_each(&server, |index| format!("multi f{index} {index} other\n"), "Yes No\n");
    }
    on_each(&server, |index| format!("drop f{index}\n"), "Done\n");
    wait_until("their files are gone", || server.snapshot_files().is_empty());
}

#[test]
fn a_filter_under_constant_adds_still_makes_way_for_another() {
    let server = Server::start_with(&["--max-memory", "4MiB"]);
    let mut client = server.connect();
    client.done("create quiet capacity=1000000");
    client.add("quiet", 0..100);
    client.done("create busy capacity=1000000");
    let adders = Adders::start(&server, "busy");
    for _ in 0..3 {
        adders.wait_for(200);
        client.assert_holds("quiet", 0..100);
    }
    client.assert_holds("busy", adders.finish());
}

#[test]
fn a_shrink_makes_room_for_its_result() {
    // Four of these fit, which leaves no room for half of another beside a copy.
    let server = Server::start_with(&["--max-memory", "10MiB"]);
    let mut client = server.connect();
    for name in ["a", "b", "c"] {
        client.done(&format!("create {name} capacity=1000000"));
        client.add(name, 0..100);
    }
    client.done("shrink c");
    client.assert_holds("c", 0..100);
}

fn queue_transaction(client: &mut Connection, commands: &[impl AsRef<str>]) {
    assert_eq!(client.call("MULTI"), "+OK\r\n");
    commands.iter().for_each(|command| assert_eq!(client.call(command.as_ref()), "+QUEUED\r\n"));
}

/// Sends some commands as one transaction, and leaves its reply to be read.
fn send_transaction(client: &mut Connection, commands: &[impl AsRef<str>]) {
    queue_transaction(client, commands);
    client.send_resp(["EXEC"]).unwrap();
}

#[test]
fn transactions_whose_filters_fit_only_in_turn_do_not_wait_for_each_other() {
    // Two of these fit, and three do not.
    let server = Server::start_with(&["--max-memory", "2MiB"]);
    let (mut client, names) = (server.connect(), ["a", "b", "c", "d"]);
    for name in names {
        client.done(&format!("create {name} capacity=300000"));
        client.add(name, 0..1);
    }
    let mut callers = [server.connect(), server.connect()];
    for (state, commands, reply) in [
        ("unready", ["BF.ADD {} key-0"; 2], "*2\r\n:0\r\n:0\r\n"),
        ("ready", ["BF.EXISTS {} key-0", "EXISTS {}"], "*2\r\n:1\r\n:1\r\n"),
        ("ready", ["BF.EXISTS {} key-0"; 2], "*2\r\n:1\r\n:1\r\n"),
    ] {
        names.iter().for_each(|name| client.done(&format!("{state} {name}")));
        for round in 0..100 {
            names.iter().for_each(|name| client.done(&format!("close {name}")));
            // In every other round, each begins with its second filter in memory.
            ["b", "d"]
                .iter()
                .filter(|_| round % 2 == 0)
                .for_each(|name| _ = client.add(name, 0..1));
            for (caller, pair) in callers.iter_mut().zip(names.chunks(2)) {
                queue_transaction(caller, &[0, 1].map(|it| commands[it].replace("{}", pair[it])));
            }
            callers.iter_mut().for_each(|caller| caller.send_resp(["EXEC"]).unwrap());
            for caller in &mut callers {
                assert_eq!(caller.read_resp().unwrap(), reply, "{commands:?}");
            }
        }
    }

    // Which of three is refused depends on which were in memory.
    let checks = ["a", "b", "c"].map(|name| format!("BF.EXISTS {name} key-0"));
    send_transaction(&mut callers[0], &checks);
    let reply = callers[0].read_resp().unwrap();
    assert_eq!([":1\r\n", "-OOM"].map(|it| reply.matches(it).count()), [2, 1], "{reply}");
}

#[test]
fn transactions_whose_rebuilds_fit_only_in_turn_do_not_wait_for_each_other() {
    // One live filter and its rebuild fit.
    let server = Server::start_with(&["--max-memory", "2MiB"]);
    let mut client = server.connect();
    for name in ["a", "b"] {
        client.done(&format!("create {name} kind=cuckoo capacity=350000"));
        client.done(&format!("rebuild {name} {name}2"));
    }
    let mut callers = [server.connect(), server.connect()];
    for round in 0..100 {
        ["a", "a2", "b", "b2"].iter().for_each(|name| client.done(&format!("close {name}")));
        let commands = [
            ["CF.EXISTS {} k", "CF.ADD {} k"],
            ["CF.EXISTS {}2 k", "CF.ADD {}2 k"],
            ["CF.DEL {} absent", "CF.ADD {} k"],
            ["BF.ADD {} k", "CF.ADD {} k"],
            ["CF.EXISTS {} k", "CF.COUNT {}2 k"],
        ][round % 5];
        for (caller, name) in callers.iter_mut().zip(["a", "b"]) {
            let fill_in = |it: &str| it.replace("{}", name).replace(" k", &format!(" {round}"));
            queue_transaction(caller, &commands.map(fill_in));
        }
        callers.iter_mut().for_each(|caller| caller.send_resp(["EXEC"]).unwrap());
        for caller in &mut callers {
            let reply = caller.read_resp().unwrap();
            assert!(reply.starts_with("*2") && reply.ends_with(":1\r\n"), "{commands:?}: {reply}");
        }
    }
}

#[test]
fn a_transaction_pages_in_no_filter_whose_bits_it_will_not_use() {
    let server = Server::start_with(&["--max-memory", "1MiB"]);
    let (mut client, mut redis) = (server.connect(), server.connect());
    for name in ["a", "b"] {
        client.done(&format!("create {name} capacity=300000"));
    }
    client.done("unready a");
    for (first, answer) in [("BF.EXISTS a k", ":1"), ("CF.ADD a k", "-WRONGTYPE")] {
        client.done("close b");
        send_transaction(&mut redis, &[first, &format!("BF.ADD b {answer}")]);
        let reply = redis.read_resp().unwrap();
        assert!(
            reply.starts_with(&format!("*2\r\n{answer}")) && reply.ends_with(":1\r\n"),
            "{reply}"
        );
    }
}

#[test]
fn a_transaction_can_use_the_memory_of_a_filter_that_it_has_dropped() {
    let mut server = Server::start_with(&["--max-memory", "4MiB"]);
    let (mut client, reserve) = (server.connect(), "BF.RESERVE f 0.0001 1000000");
    assert_eq!(client.call(reserve), "+OK\r\n");
    send_transaction(&mut client, &["BF.ADD f old", "DEL f", reserve, "BF.ADD f new"]);
    assert_eq!(client.read_resp().unwrap(), "*4\r\n:1\r\n:1\r\n+OK\r\n:1\r\n");
    assert_eq!(server.restart(Stop::Kill).ask("multi f old new"), "No Yes");
}

#[test]
fn a_transaction_pages_out_none_of_its_own_filters() {
    let server = Server::start_with(&["--max-memory", "2MiB"]);
    let mut client = server.connect();
    client.done("create closed capacity=300000");
    client.done("close closed");
    client.done("create oldest capacity=300000");
    client.done("create other capacity=300000");
    let mut redis = server.connect();
    send_transaction(&mut redis, &["BF.EXISTS closed k", "BF.EXISTS oldest k"]);
    assert_eq!(redis.read_resp().unwrap(), "*2\r\n:0\r\n:0\r\n");
    assert_eq!(["oldest", "other"].map(|name| client.info(name, "page_outs")), ["0", "1"]);
}
