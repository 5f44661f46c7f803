//! What a member of a group shows in its metrics, its `stats` and its status page's data.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::json;

use crate::harness::{Server, Stop, assert_mentions, wait_until};

/// Starts a node that the others know by the address of `ports[own]`.
fn start_node<const N: usize>(ports: &[TcpListener; N], own: usize) -> Server {
    let peers = ports.each_ref().map(|port| port.local_addr().unwrap().to_string());
    let (list, own) = (peers.join(","), &peers[own]);
    Server::start_with(&["--http", "127.0.0.1:0", "--peers", &list, "--advertise", own])
}

fn open_ports<const N: usize>() -> [TcpListener; N] {
    std::array::from_fn(|_| TcpListener::bind("127.0.0.1:0").unwrap())
}

fn wait_until_ready(server: &Server) {
    wait_until("the node is ready", || server.get("/readyz").status == 200);
}

/// A leader, and the port that it goes by.
pub fn group_of_one() -> (Server, TcpListener) {
    let ports = open_ports();
    let (server, [port]) = (start_node(&ports, 0), ports);
    wait_until_ready(&server);
    (server, port)
}

/// Each node is reached through a relay, since its own port is not known before it starts.
fn group_of_three() -> [Server; 3] {
    let ports: [_; 3] = open_ports();
    let nodes = [0, 1, 2].map(|own| start_node(&ports, own));
    for (port, address) in ports.into_iter().zip(nodes.iter().map(Server::address)) {
        thread::spawn(move || -> io::Result<()> {
            loop {
                let pair = (port.accept()?.0, TcpStream::connect(address)?);
                for (mut from, mut to) in [(pair.1.try_clone()?, pair.0.try_clone()?), pair] {
                    to.set_nodelay(true)?;
                    thread::spawn(move || {
                        let _ = (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
    }
    nodes.iter().for_each(wait_until_ready);
    nodes
}

fn leads(server: &Server) -> bool {
    server.get("/metrics").metric(r#"maybed_group_role{role="leader"}"#) == 1.0
}

fn leader_of(nodes: &[Server]) -> usize {
    let mut leader = None;
    wait_until("a node leads", || {
        leader = nodes.iter().position(leads);
        leader.is_some()
    });
    leader.unwrap()
}

#[test]
fn a_single_node_says_nothing_of_a_group() {
    let server = Server::start_with(&["--http", "127.0.0.1:0"]);
    let stats = server.connect().ask("stats");
    for text in [stats, server.get("/metrics").body, server.get("/status.json").body] {
        assert!(!text.contains("group"), "{text}");
    }
}

#[test]
fn a_leader_shows_the_same_in_all_three_places() {
    let (server, port) = group_of_one();
    let (address, metrics) = (port.local_addr().unwrap().to_string(), server.get("/metrics"));
    let term = metrics.metric("maybed_group_term") as u64;
    assert!(term > 0);
    assert_eq!(metrics.metric("maybed_group_has_leader"), 1.0);
    assert_eq!(metrics.metric(r#"maybed_group_role{role="leader"}"#), 1.0);
    assert_eq!(metrics.metric(r#"maybed_group_role{role="follower"}"#), 0.0);
    let stats = server.connect().ask("stats");
    assert_mentions(&stats, &["group_role leader", &format!("group_leader {address}")]);
    let numbers = [("in_step", 1), ("voters", 1), ("answering_voters", 1), ("unapplied_bytes", 0)];
    for (name, value) in numbers.into_iter().chain([("term", term)]) {
        assert_eq!(metrics.metric(&format!("maybed_group_{name}")), value as f64, "{name}");
        assert_mentions(&stats, &[&format!("group_{name} {value}")]);
    }
    let shown = json!({
        "role": "leader", "leader": address, "in_step": true, "term": term,
        "voters": 1, "answering_voters": 1, "unapplied_bytes": 0,
    });
    assert_eq!(server.get("/status.json").json()["group"], shown);
}

#[test]
fn a_founder_that_waits_for_another_has_no_role_and_no_leader() {
    let ports: [_; 2] = open_ports();
    let server = start_node(&ports, 0);
    assert_eq!([server.get("/healthz").status, server.get("/readyz").status], [200, 503]);
    let metrics = server.get("/metrics");
    assert_eq!(metrics.metric(r#"maybed_group_role{role="none"}"#), 1.0);
    assert_eq!(metrics.metric("maybed_group_has_leader"), 0.0);
    assert_eq!(metrics.metric("maybed_group_in_step"), 0.0);
    assert!(!metrics.body.contains("answering_voters"));
    assert_mentions(&server.connect().ask("stats"), &["group_role none", "group_leader none"]);
}

#[test]
fn silent_members_show_on_the_leader_until_it_has_no_majority() {
    let mut nodes = group_of_three();
    let leader = leader_of(&nodes);
    nodes[(leader + 1) % 3].stop(Stop::Kill);
    nodes.rotate_left((leader + 2) % 3);
    wait_until("the leader misses a voter", || {
        nodes[..2].iter().any(|node| {
            let group = &node.get("/status.json").json()["group"];
            group["answering_voters"] == 2 && group["voters"] == 3
        })
    });
    nodes[0].stop(Stop::Kill);
    wait_until("the last node knows no leader", || {
        nodes[1].get("/metrics").metric("maybed_group_has_leader") == 0.0
    });
}

#[test]
fn losing_the_lead_resets_no_counter_and_raises_no_false_alarm() {
    let nodes = group_of_three();
    let old = &nodes[leader_of(&nodes)];
    let mut connection = old.connect();
    // So many that a scrape meets the engine while it is being replaced.
    let creates: String = (0..2000).map(|n| format!("create f{n} capacity=10\n")).collect();
    connection.send(creates).unwrap();
    (0..2000).for_each(|_| drop(connection.read_text().unwrap()));
    for command in ["set f0 a", "close f0", "check f0 a"] {
        connection.ask(command);
    }
    let counters = ["maybed_page_ins_total", "maybed_page_outs_total"];
    let before = counters.map(|name| old.get("/metrics").metric(name));

    connection.send("nodes transfer\ncheck f0 a\n").unwrap();
    let handover = thread::spawn(move || [(); 2].map(|()| connection.read_text().unwrap()));
    // A scrape waits for the new engine and the page does not, so each needs a thread.
    thread::scope(|scope| {
        scope.spawn(|| {
            while !handover.is_finished() {
                assert_eq!(old.get("/status.json").json()["writes_refused"], false);
            }
        });
        wait_until("the lead has moved", || {
            let (has_moved, metrics) = (handover.is_finished(), old.get("/metrics"));
            assert_eq!(metrics.metric(r#"maybed_filters{state="damaged"}"#), 0.0);
            for (name, before) in counters.into_iter().zip(before) {
                assert!(metrics.metric(name) >= before, "{name}");
            }
            has_moved
        });
    });
    handover.join().unwrap();
    assert_mentions(&old.log(), &["no longer leads"]);
}
