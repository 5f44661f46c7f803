//! `maybed nodes`, and several addresses for one command.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use maybed_protocol::{Decoder, NodesOp, Reply, Request};
use serde_json::{Value, json};

use crate::harness::{Server, Stop, command, fail, succeed};

const MEMBERS: &str = "\
    address=a:1 id=12e4 role=leader lag_bytes=0 version=0.2.0 reachable=1\n\
    address=[::1]:22 id=ff role=learner lag_bytes=unknown version=unknown reachable=0 later=1\n";

/// Runs the command against a stand-in for a node, which must be asked `wanted`.
fn run_on_node(words: &str, wanted: NodesOp) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = command(words);
    command.env("MAYBED_SERVER", listener.local_addr().unwrap().to_string());
    let command = thread::spawn(move || succeed(&mut command, ""));
    let (mut stream, mut decoder) = (listener.accept().unwrap().0, Decoder::new(1, 1024));
    let (mut input, mut is_answered) = (Vec::new(), false);
    while !is_answered {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        input.extend(byte);
        let Some(frame) = decoder.decode(&input).unwrap() else { continue };
        let reply = match frame.request {
            Request::Stats => Reply::Fields(vec![("max_request_bytes".into(), "1024".into())]),
            Request::Nodes(op) => {
                assert_eq!(op, wanted);
                is_answered = true;
                if op == NodesOp::List { Reply::Text(MEMBERS.into()) } else { Reply::Done }
            }
            _ => Reply::Done,
        };
        let mut output = Vec::new();
        frame.format.render(&reply, &mut output);
        stream.write_all(&output).unwrap();
        input.clear();
    }
    command.join().unwrap()
}

#[test]
fn members_are_listed_as_a_table_or_as_json() {
    let table = "\
        ADDRESS   ID    ROLE     LAG_BYTES  VERSION  REACHABLE\n\
        a:1       12e4  leader           0  0.2.0    yes\n\
        [::1]:22  ff    learner    unknown  unknown  no\n";
    assert_eq!(run_on_node("nodes", NodesOp::List), table);
    let listed: Value = serde_json::from_str(&run_on_node("nodes --json", NodesOp::List)).unwrap();
    let expected = json!([
        {"address": "a:1", "id": "12e4", "role": "leader", "lag_bytes": 0, "version": "0.2.0", "reachable": true},
        {"address": "[::1]:22", "id": "ff", "role": "learner", "lag_bytes": null, "version": null, "reachable": false},
    ]);
    assert_eq!(listed, expected);
}

#[test]
fn changes_reach_the_server_with_their_address() {
    for (words, op, said) in [
        ("nodes add B", NodesOp::Add { address: "b:8673" }, "b:8673 is a member\n"),
        (
            "--timeout 90s nodes remove b:1",
            NodesOp::Remove { address: "b:1" },
            "b:1 is no longer a member\n",
        ),
        ("nodes transfer", NodesOp::Transfer { address: None }, "another node leads\n"),
        ("nodes transfer c:2", NodesOp::Transfer { address: Some("c:2") }, "c:2 leads\n"),
    ] {
        assert_eq!(run_on_node(words, op), said);
    }
}

#[test]
fn bad_usage_and_a_single_node_are_explained() {
    let server = Server::start();
    server.run_to_fail("nodes", &["single node", "--peers"]);
    server.run_to_fail("nodes add b:1", &["single node"]);
    server.run_to_fail("nodes add", &["<ADDR>"]);
    server.run_to_fail("nodes remove b:c", &["HOST:PORT"]);
    server.run_to_fail("nodes transfer --json", &["--json"]);
}

#[test]
fn a_command_passes_over_a_frozen_server() {
    let (mut frozen, running) = (Server::start(), Server::start());
    running.run("create f");
    let addresses = format!("{},{}", frozen.address(), running.address());
    frozen.signal(rustix::process::Signal::STOP);
    succeed(command("add f a").env("MAYBED_SERVER", &addresses), "");
    assert_eq!(running.run(&format!("check f a --server {addresses}")), "Yes\ta\n");
    fail(&mut command(&format!("ping --server tls://{addresses}")), "", &["every address"]);
    frozen.stop(Stop::Kill);
}
