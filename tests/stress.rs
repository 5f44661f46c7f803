//! Everything at once on several threads, short of memory, with kills. The simulation has one
//! thread, so this is where locks, wake-ups and paging meet. `STRESS_ROUNDS=100` runs it longer.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;

use crate::harness::{Connection, Server, Stop, keys, wait_until};

const CALLERS: usize = 6;
const STEPS_PER_ROUND: u64 = 300;
/// Everybody adds to these, and nobody empties them.
const SHARED: [(&str, &str); 4] = [
    ("bloom", "capacity=200000"),
    ("grower", "capacity=100"),
    ("cuckoo", "capacity=150000 kind=cuckoo"),
    ("counting", "capacity=30000 kind=counting"),
];
/// Only transactions add to these, and always to both.
const TWINS: [&str; 2] = ["left", "right"];
const OWN_OPTIONS: &str = "capacity=100000";

#[test]
fn everything_at_once_with_kills_loses_nothing_and_refuses_nothing() {
    let mut server = Server::start_with(&[
        "--workers=4",
        "--max-memory=3MiB",
        "--snapshot-interval=100ms",
        "--cold-interval=100ms",
    ]);
    let mut client = server.connect();
    for (name, options) in
        SHARED.into_iter().chain(TWINS.map(|name| (name, "kind=counting capacity=9000")))
    {
        client.done(&format!("create {name} {options}"));
    }
    let mut callers: Vec<_> = (0..CALLERS).map(Caller::new).collect();
    callers.iter().for_each(|caller| client.done(&format!("create {} {OWN_OPTIONS}", caller.own)));
    let shared = Shared::default();
    for _ in 0..std::env::var("STRESS_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap()) {
        let goal = shared.steps.load(Relaxed) + STEPS_PER_ROUND;
        thread::scope(|scope| {
            let threads = Vec::from_iter(callers.iter_mut().map(|caller| {
                let (mut connection, shared) = (server.connect(), &shared);
                scope.spawn(move || caller.run(&mut connection, shared))
            }));
            wait_until("the callers get on", || {
                shared.steps.load(Relaxed) >= goal || threads.iter().any(|it| it.is_finished())
            });
            let stopped_early = threads.iter().any(|it| it.is_finished());
            server.stop(Stop::Kill);
            assert!(!stopped_early, "a caller failed, or waited for ever");
        });
        assert!(!["ERROR", "panicked"].iter().any(|word| server.log().contains(word)));
        server.launch();
        let mut client = server.connect();
        for ((name, _), added) in SHARED.iter().zip(&shared.added) {
            client.assert_holds(name, added.lock().unwrap().clone());
        }
        assert_eq!(client.info(TWINS[0], "size"), client.info(TWINS[1], "size"));
        callers.iter_mut().for_each(|caller| caller.recover(&mut client));
    }
    server.stop(Stop::Terminate);
    assert_eq!(server.offline("verify").code, Some(0));
}

#[derive(Default)]
struct Shared {
    steps: AtomicU64,
    next_key: AtomicU64,
    /// The keys that were sent to each shared filter, and those that were acknowledged.
    sent: [Mutex<Vec<u64>>; SHARED.len()],
    added: [Mutex<Vec<u64>>; SHARED.len()],
}

struct Caller {
    index: usize,
    rng: Rng,
    /// A filter that only this caller uses, and its acknowledged keys.
    own: String,
    own_keys: Vec<u64>,
    twin_keys: Vec<u64>,
}

impl Caller {
    fn new(index: usize) -> Self {
        let (rng, own) = (Rng::with_seed(index as u64), format!("own{index}"));
        Self { index, rng, own, own_keys: Vec::new(), twin_keys: Vec::new() }
    }

    /// Goes on until the server is killed.
    fn run(&mut self, connection: &mut Connection, shared: &Shared) {
        while self.step(connection, shared).is_ok() {
            shared.steps.fetch_add(1, Relaxed);
        }
    }

    fn step(&mut self, connection: &mut Connection, shared: &Shared) -> io::Result<()> {
        let which = self.rng.usize(..SHARED.len());
        let (name, added, own) = (SHARED[which].0, &shared.added[which], &self.own);
        let first = shared.next_key.fetch_add(20, Relaxed);
        let new = first..first + 20;
        match self.rng.u8(..24) {
            0..6 => {
                shared.sent[which].lock().unwrap().extend(new.clone());
                add(connection, name, new.clone())?;
                added.lock().unwrap().extend(new);
            }
            6..9 => {
                let sample = self.rng.choose_multiple(added.lock().unwrap().iter().copied(), 50);
                check(connection, name, &sample)?;
            }
            9..12 => {
                add(connection, own, new.clone())?;
                self.own_keys.extend(new);
                check(connection, own, &self.own_keys)?;
            }
            12..15 => {
                let [left, right] =
                    TWINS.map(|name| format!("MAYBED bulk {name} {}", keys(new.clone())));
                let reply = transaction(connection, &[&left, &right])?;
                assert!(!reply.contains("\n-"), "{reply}");
                self.twin_keys.extend(new);
            }
            15 => done(connection, &format!("close {name}"))?,
            16 => done(connection, &format!("flush {name}"))?,
            17 => done(connection, "flush")?,
            18 => {
                self.own_keys.clear();
                done(connection, &format!("reset {own}"))?;
            }
            19 => {
                let [there, back] =
                    [format!("RENAME {own} {own}.x"), format!("RENAME {own}.x {own}")];
                assert_eq!(transaction(connection, &[&there, &back])?, "*2\r\n+OK\r\n+OK\r\n");
            }
            20 => {
                done(connection, &format!("create {own}.x {OWN_OPTIONS}"))?;
                add(connection, &format!("{own}.x"), new.clone())?;
                done(connection, &format!("merge {own} {own}.x"))?;
                self.own_keys.extend(new);
                done(connection, &format!("drop {own}.x"))?;
            }
            // Each shared filter has one caller who replaces it under the others' adds.
            21 if self.index < SHARED.len() => {
                let name = SHARED[self.index].0;
                done(connection, &format!("rebuild {name} {own}.x"))?;
                // Like a table's dump, this has every key whose add began before the rebuild.
                let dump = shared.sent[self.index].lock().unwrap().clone();
                add(connection, &format!("{own}.x"), dump.into_iter().chain(new))?;
                done(connection, &format!("promote {own}.x"))?;
            }
            22 if self.index == 0 => done(connection, "merge bloom bloom")?,
            _ => check(connection, TWINS[which % 2], &self.twin_keys)?,
        }
        Ok(())
    }

    fn recover(&mut self, client: &mut Connection) {
        client.ask(&format!("drop {}.x", self.own));
        client.assert_holds(&self.own, self.own_keys.iter().copied());
        TWINS.iter().for_each(|name| client.assert_holds(name, self.twin_keys.iter().copied()));
    }
}

fn call(connection: &mut Connection, command: &str) -> io::Result<String> {
    connection.send_resp(command.split(' '))?;
    connection.read_resp()
}

/// Sends a text command that must not fail.
fn ask(connection: &mut Connection, command: &str) -> io::Result<String> {
    let reply = call(connection, &format!("MAYBED {command}"))?;
    assert!(!reply.starts_with('-') && !reply.contains("\n-"), "{command:.40} got {reply:.300}");
    Ok(reply)
}

fn done(connection: &mut Connection, command: &str) -> io::Result<()> {
    ask(connection, command).map(drop)
}

fn add(
    connection: &mut Connection,
    name: &str,
    numbers: impl IntoIterator<Item = u64>,
) -> io::Result<()> {
    done(connection, &format!("bulk {name} {}", keys(numbers)))
}

fn check(connection: &mut Connection, name: &str, numbers: &[u64]) -> io::Result<()> {
    if !numbers.is_empty() {
        let reply = ask(connection, &format!("multi {name} {}", keys(numbers.iter().copied())))?;
        assert_eq!(reply.matches(":1").count(), numbers.len(), "{name} says No");
    }
    Ok(())
}

fn transaction(connection: &mut Connection, commands: &[&str]) -> io::Result<String> {
    for command in ["MULTI"].iter().chain(commands) {
        call(connection, command)?;
    }
    call(connection, "EXEC")
}
