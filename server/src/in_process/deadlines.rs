//! Redis's clients get an answer to each write before they would send it again.
//!
//! The disk or the claim that blocks a write is let go only once the answer has come, so these
//! tests would hang, not pass late, without the deadline.

use std::sync::Arc;
use std::time::Duration;

use maybed_engine::{Journal, SimulatedDisk};
use maybed_protocol::{Decoder, Reply};
use parking_lot::RwLock;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::{RUNTIME, ask, boot};
use crate::connection;
use crate::executor::{Executor, Shared};
use crate::limits::ORDINARY_BYTES;

struct Server {
    shared: Arc<Shared>,
    stall: Arc<RwLock<()>>,
}

struct Caller(BufReader<DuplexStream>);

impl Server {
    /// With the cuckoo filter `c`, which holds the key `k` three times.
    fn start() -> Self {
        let disk = SimulatedDisk::new(0);
        let stall = disk.platter().stall.clone();
        let shared = Arc::new(boot(disk).unwrap());
        for line in ["create c kind=cuckoo", "bulk c k k k", "create memory in_memory=1"] {
            ask(&shared, line);
        }
        let log = shared.engine.get().log.clone();
        log.flush(true).unwrap();
        std::thread::spawn(move || log.run());
        Self { shared, stall }
    }

    fn connect(&self) -> Caller {
        let ((caller, stream), shared) = (tokio::io::duplex(1 << 20), self.shared.clone());
        RUNTIME.spawn(async move {
            let permit = shared.connections.admit(false).await.unwrap();
            connection::serve(
                stream,
                connection::Port::Main,
                &shared,
                permit,
                &CancellationToken::new(),
            )
            .await;
        });
        Caller(BufReader::new(caller))
    }

    fn wait_until(&self, condition: impl Fn(&dyn Journal) -> bool) {
        while !condition(&*self.shared.engine.get().namespace.journal) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.engine.get().log.stop();
    }
}

impl Caller {
    /// Sends the commands in one write.
    fn send(&mut self, commands: &[&str]) {
        let word = |word: &str| format!("${}\r\n{word}\r\n", word.len());
        let command = |line: &&str| {
            format!(
                "*{}\r\n{}",
                line.split(' ').count(),
                line.split(' ').map(word).collect::<String>()
            )
        };
        self.send_raw(&commands.iter().map(command).collect::<String>());
    }

    fn send_raw(&mut self, bytes: &str) {
        RUNTIME.block_on(self.0.write_all(bytes.as_bytes())).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        let read = async {
            tokio::time::timeout(Duration::from_secs(60), self.0.read_line(&mut line)).await
        };
        RUNTIME.block_on(read).expect("an answer").unwrap();
        line.trim_end().to_owned()
    }

    #[track_caller]
    fn expect(&mut self, parts: &[&str]) {
        for part in parts {
            let line = self.line();
            assert!(line.contains(part), "{line:?} lacks {part:?}");
        }
    }
}

#[test]
fn on_a_stalled_disk_a_write_is_unknown_and_later_ones_are_not_applied() {
    let server = Server::start();
    let (mut caller, mut patient) = (server.connect(), server.connect());
    let stall = server.stall.write();
    caller.send(&["CF.DEL c k"]);
    caller.expect(&["-ERR outcome unknown"]);
    server.wait_until(|journal| journal.is_stalled());

    patient.send_raw("set c patient\n");
    caller.send(&["CF.DEL c k", "BF.ADD new k", "DEL c", "MULTI", "CF.DEL c k", "EXEC"]);
    caller.expect(&["not applied", "not applied", "not applied", "+OK", "+QUEUED", "not applied"]);
    caller.send(&["BF.ADD memory k", "MULTI", "CF.COUNT c k", "EXEC"]);
    caller.expect(&[":1", "+OK", "+QUEUED", "*1", ":2"]);

    drop(stall);
    patient.expect(&["Yes"]);
    caller.send(&["CF.DEL c k", "CF.COUNT c k", "EXISTS new"]);
    caller.expect(&[":1", ":1", ":0"]);
}

#[test]
fn a_write_is_answered_while_a_later_command_waits_for_the_disk() {
    let server = Server::start();
    let mut caller = server.connect();
    let stall = server.stall.write();
    caller.send(&["CF.DEL c k", "SAVE"]);
    caller.expect(&["-ERR outcome unknown"]);
    drop(stall);
    caller.expect(&["+OK"]);
}

#[test]
fn writes_to_a_filter_that_stays_busy_are_refused() {
    let server = Server::start();
    let mut caller = server.connect();
    let merge = server.shared.engine.get().namespace.claim(&["c"]).ok().unwrap();
    // If each waited for a deadline of its own, they would not all be answered in time.
    let commands = ["CF.DEL c k", "CF.ADD c other"].repeat(50);
    caller.send(&[&commands[..], &["PING"]].concat());
    caller.expect(&[&["not applied"; 100][..], &["+PONG"]].concat());
    drop(merge);
    caller.send(&["CF.DEL c k", "CF.COUNT c k"]);
    caller.expect(&[":1", ":2"]);
}

#[test]
fn a_write_is_answered_before_a_later_command_blocks_the_connection() {
    let server = Server::start();
    let mut caller = server.connect();
    let merge = server.shared.engine.get().namespace.claim(&["memory"]).ok().unwrap();
    caller.send(&["CF.DEL c k", "BF.SCANDUMP memory 0"]);
    caller.expect(&[":1"]);
    drop(merge);
}

#[test]
fn a_key_command_that_waits_neither_holds_up_its_batch_nor_takes_on_its_deadline() {
    let server = Server::start();
    let mut caller = server.connect();
    let merge = server.shared.engine.get().namespace.claim(&["memory"]).ok().unwrap();
    caller.send(&["CF.DEL c k", "BF.EXISTS memory k", "CF.DEL c k", "CF.COUNT c k"]);
    caller.expect(&[":1"]);
    drop(merge);
    caller.expect(&[":0", ":1", ":1"]);
}

#[test]
fn removals_that_have_waited_behind_a_slow_check_are_refused() {
    let server = Server::start();
    let (mut caller, mut other) = (server.connect(), server.connect());
    let merge = server.shared.engine.get().namespace.claim(&["memory"]).ok().unwrap();
    caller.send(&["PING", "BF.EXISTS memory k", "CF.DEL c k", "CF.ADD c other"]);
    caller.expect(&["+PONG"]);
    caller.send(&["CF.DEL c k"]);
    // Two deadlines are longer than a client waits.
    for _ in 0..2 {
        other.send(&["BF.ADD memory k"]);
        other.expect(&["not applied"]);
    }
    drop(merge);
    caller.expect(&[":0", "not applied", ":1", "not applied"]);
    caller.send(&["CF.DEL c k", "CF.COUNT c k"]);
    caller.expect(&[":1", ":2"]);
}

#[test]
fn they_are_refused_even_if_the_replies_before_them_fill_the_buffer() {
    let server = Server::start();
    let (mut caller, mut other) = (server.connect(), server.connect());
    let merge = server.shared.engine.get().namespace.claim(&["memory"]).ok().unwrap();
    // Each of these replies is far longer than its command.
    let flood = vec!["COMMAND"; 2 * ORDINARY_BYTES / 4096];
    caller.send(&[&["BF.EXISTS memory k"], &flood[..], &["ECHO end", "CF.DEL c k"]].concat());
    for _ in 0..2 {
        other.send(&["BF.ADD memory k"]);
        other.expect(&["not applied"]);
    }
    drop(merge);
    let lines = std::iter::repeat_with(|| caller.line()).take_while(|line| line != "end");
    assert!(lines.map(|line| line.len() + 2).sum::<usize>() > 3 * ORDINARY_BYTES / 2);
    caller.expect(&["not applied"]);
}

#[test]
fn a_long_drop_is_refused_while_another_keeps_its_turn() {
    let server = Server::start();
    let mut caller = server.connect();
    let turn = server.shared.long_claims.try_acquire().unwrap();
    caller.send(&[&format!("DEL{}", " c".repeat(100)), "EXISTS c"]);
    caller.expect(&["not applied", ":1"]);
    drop(turn);
}

#[test]
fn a_write_to_a_large_new_filter_does_not_wait_until_its_memory_is_zeroed() {
    let server = Server::start();
    let (mut caller, permits) = (server.connect(), &server.shared.slow_requests);
    // With no thread to do it, a wait for that would never end.
    let threads = permits.try_acquire_many(permits.available_permits() as u32).unwrap();
    caller.send(&["BF.RESERVE large 0.0001 100000000", "BF.ADD large k", "BF.EXISTS large k"]);
    caller.expect(&["+OK", ":1", ":1"]);
    drop(threads);
}

#[test]
fn a_write_does_not_spend_its_time_on_a_backlog_that_is_small() {
    // The log has no thread, so it stays behind without being stalled.
    let shared = boot(SimulatedDisk::new(0)).unwrap();
    let (journal, mut batches) = (&shared.engine.get().namespace.journal, 0..);
    ask(&shared, "create f capacity=1000000");
    let mut add = |count: u32| {
        let batch = batches.next().unwrap();
        let line =
            (0..count).fold("bulk f".to_owned(), |line, key| line + &format!(" {batch}-{key}"));
        let (mut decoder, line) = (Decoder::new(0, 1 << 20), line + "\n");
        let request = decoder.decode(line.as_bytes()).ok().flatten().unwrap().request;
        RUNTIME
            .block_on(
                Executor::new(&shared, crate::access::Caller::server()).execute(&request, true),
            )
            .reply
    };
    while journal.backlog().is_none() {
        add(1000);
    }
    assert!(matches!(add(1000), Reply::Answers(answers) if answers.refusal.is_none()));
    journal.append(&vec![0; 1 << 20]);
    assert!(matches!(add(1), Reply::Error(error) if error.message.contains("too far behind")));
}
