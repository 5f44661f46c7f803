//! One process adds keys and tells another, which checks its mirror at once. Meanwhile the checker
//! is stopped and continued, and the server is killed. `MIRROR_KEYS` sets the number of keys.

use std::env;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use maybed_client::blocking::Client;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

use super::{local_answers, mirror};
use crate::harness::{Server, Stop, key, wait_until};

const ADDERS: usize = 64;
const FAULTS: u64 = 6;

#[test]
fn another_process_finds_each_key_the_moment_it_is_told() {
    let count = env::var("MIRROR_KEYS").map_or(6000, |count| count.parse().unwrap());
    // It is bound and never listens, which keeps the port for the server's next start.
    let port = TcpSocket::new_v4().unwrap();
    port.set_reuseaddr(true).and(port.bind(([127, 0, 0, 1], 0).into())).unwrap();
    let mut server = Server::unstarted(&[]);
    server.listen = port.local_addr().unwrap().to_string();
    server.launch();
    server.connect().done("create users prob=1e-9 mirror=500ms");

    let mut checker = Command::new(env::current_exe().unwrap())
        .args(["mirrors::processes::checker", "--exact", "--ignored", "--nocapture"])
        .env("MIRROR_SERVER", &server.listen)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (pid, pipe) =
        (Pid::from_child(&checker), Arc::new(Mutex::new(checker.stdin.take().unwrap())));
    let mut reports = BufReader::new(checker.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut local_checks = || {
        writeln!(pipe.lock().unwrap(), "report").unwrap();
        reports
            .find_map(|line| line.split_once("local checks: ")?.1.parse::<u64>().ok())
            .expect("a wrong No")
    };

    let (client, next) = (Client::connect(&server.listen).unwrap(), Arc::new(AtomicU64::new(0)));
    let add_until = |end: u64| {
        let adder = |_| {
            let (filter, next, pipe) =
                (client.as_async().filter("users"), next.clone(), pipe.clone());
            client.runtime().spawn(async move {
                while let Ok(number) =
                    next.fetch_update(Relaxed, Relaxed, |n| (n < end).then_some(n + 1))
                {
                    while filter.add(key(number)).await.is_err() {}
                    pipe.lock().unwrap().write_all(format!("{number}\n").as_bytes()).unwrap();
                }
            })
        };
        (0..ADDERS).map(adder).collect::<Vec<_>>()
    };
    let finish = |adders: Vec<JoinHandle<()>>| {
        adders.into_iter().for_each(|adder| client.runtime().block_on(adder).unwrap())
    };
    for round in 1..=FAULTS {
        let (before, end) = (local_checks(), count * round / FAULTS);
        finish(add_until(end - 500));
        assert!(local_checks() > before, "the mirror answered nothing in round {round}");
        // The checker wakes to keys that were acknowledged while it was stopped.
        kill_process(pid, Signal::STOP).unwrap();
        let adders = add_until(end);
        if round % 2 == 0 {
            wait_until("adds are under way", || next.load(Relaxed) > end - 500);
            server.restart(Stop::Kill);
        }
        finish(adders);
        kill_process(pid, Signal::CONT).unwrap();
    }
    println!("{} of {count} keys were checked in the mirror's copy", local_checks());
    drop(pipe);
    assert!(checker.wait().unwrap().success());
}

#[test]
#[ignore = "the other process of the test above"]
fn checker() {
    let Ok(address) = env::var("MIRROR_SERVER") else { return };
    let (mirror, mut local_checks) = (mirror(address, "users"), 0);
    for line in stdin().lines().map(Result::unwrap) {
        let Ok(number) = line.parse() else {
            local_answers(&mirror, 0..1);
            println!("local checks: {local_checks}");
            continue;
        };
        let answer = mirror.try_check(key(number));
        local_checks += u64::from(answer.is_some());
        assert_ne!(answer, Some(false), "a wrong No for key {number}");
    }
}
