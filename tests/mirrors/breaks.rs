//! Mirrors that lose their server: for a moment, to a restart, or to another leader.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, RwLock};
use std::thread;

use maybed_client::blocking::Client;

use super::{assert_holds, local_answers, mirror};
use crate::group::harness::Group;
use crate::harness::{Server, Stop, key, wait_until};

/// Passes bytes on to wherever `target` says, except while that is locked for writing.
struct Relay {
    address: SocketAddr,
    target: Arc<RwLock<SocketAddr>>,
}

impl Relay {
    fn new(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, target) =
            (listener.local_addr().unwrap(), Arc::new(RwLock::new(server.address())));
        let gate = target.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(*gate.read().unwrap()) else { continue };
                for (from, to) in [(&caller, &server), (&server, &caller)] {
                    let (from, to, gate) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), gate.clone());
                    thread::spawn(move || {
                        (pass_on(&from, &to, &gate), to.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        Self { address, target }
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, gate: &RwLock<SocketAddr>) -> io::Result<()> {
    let mut bytes = [0; 16 << 10];
    to.set_nodelay(true)?;
    while let count @ 1.. = from.read(&mut bytes)? {
        drop(gate.read());
        to.write_all(&bytes[..count])?;
    }
    Ok(())
}

#[test]
fn a_mirror_that_is_cut_off_stops_answering_and_catches_up_without_a_snapshot() {
    let server = Server::start();
    let (mut client, relay) = (server.connect(), Relay::new(&server));
    client.done("create users prob=1e-9 mirror=500ms");
    let mirror = mirror(relay.address, "users");
    assert_eq!(local_answers(&mirror, 0..1), [false]);

    let cut = relay.target.write();
    client.add("users", 0..1000);
    assert_eq!((mirror.try_check(key(0)), mirror.may_contain(key(5000))), (None, true));
    drop(cut);
    assert_holds(&mirror, 0..1000);
    assert_eq!(mirror.status().snapshots, 1);
}

#[test]
fn a_restarted_server_waits_for_the_leases_that_it_has_forgotten() {
    for last_command in ["set users other", "mirror users off", "drop users"] {
        let mut server = Server::start();
        let (mut client, relay) = (server.connect(), Relay::new(&server));
        client.done("create users prob=1e-9 mirror=1s");
        let mirror = mirror(relay.address, "users");
        assert_eq!(local_answers(&mirror, 0..1), [false]);

        let mut cut = relay.target.write().unwrap();
        // Its reply would wait for the lease to run out. A later write's shows that it is on disk.
        client.send(format!("{last_command}\ncreate marker\n")).unwrap();
        let mut other = server.connect();
        wait_until("it is applied", || other.names().contains(&"marker".to_owned()));
        other.ask("set marker a");
        let mut client = server.restart(Stop::Kill);
        client.ask("create users prob=1e-9");
        client.add("users", 0..10);
        assert_eq!(mirror.try_check(key(0)), None, "after {last_command}");
        *cut = server.address();
        drop(cut);
        client.done("mirror users 1s");
        assert_holds(&mirror, 0..10);
    }
}

#[test]
fn mirrors_on_any_node_of_a_group_outlast_a_handover_and_a_killed_leader() {
    let mut group = Group::start();
    let writer = Client::connect(group.addresses()).unwrap();
    let options = "prob=1e-9 mirror=1s".parse().unwrap();
    wait_until("the filter is made", || writer.open_or_create("users", &options).is_ok());
    let [leader, follower, other] = group.roles();
    let addresses = [&group.addresses(), &group.nodes[follower].listen, &group.nodes[other].listen];
    let mirrors = addresses.map(|address| mirror(address, "users"));
    let add_and_check = |numbers: std::ops::Range<u64>| {
        for number in numbers.clone() {
            wait_until("the key is added", || writer.filter("users").add(key(number)).is_ok());
            assert!(mirrors.iter().all(|mirror| mirror.may_contain(key(number))), "a wrong No");
        }
        mirrors.iter().for_each(|mirror| assert_holds(mirror, 0..numbers.end));
    };
    add_and_check(0..20);
    group.lead_with(follower);
    add_and_check(20..40);
    group.lead_with(leader);
    add_and_check(40..60);
    group.nodes[leader].stop(Stop::Kill);
    add_and_check(60..80);
    mirrors.iter().for_each(|mirror| assert_eq!(local_answers(mirror, 80..90), [false; 10]));
}
