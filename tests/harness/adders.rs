//! Connections that keep adding new keys, each in its own way, and note what was acknowledged.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::{Connection, Server, key, keys, wait_until};

/// Sends the keys, and returns the reply to each command with the keys that it covers.
type Way = fn(&mut Connection, &str, Range<u64>) -> io::Result<Vec<(Range<u64>, String)>>;

/// Numbers that no test picks for itself, and no two adders share.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1 << 40);

pub struct Adders {
    threads: Vec<JoinHandle<()>>,
    stopping: Arc<AtomicBool>,
    outcome: Arc<Mutex<Outcome>>,
}

#[derive(Default)]
pub struct Outcome {
    pub acknowledged: Vec<u64>,
    pub refusals: Vec<String>,
}

impl Adders {
    /// They go on until they are stopped or the server goes away.
    pub fn start(server: &Server, name: &str) -> Self {
        let (stopping, outcome) =
            (Arc::new(AtomicBool::new(false)), Arc::<Mutex<Outcome>>::default());
        let ways: [(Way, u64); 4] = [(pipeline, 1), (pipeline, 20), (bulk, 50), (resp, 10)];
        let threads = ways.map(|(way, count)| {
            let (mut connection, name) = (server.connect(), name.to_owned());
            let (stopping, outcome) = (stopping.clone(), outcome.clone());
            thread::spawn(move || {
                while !stopping.load(Ordering::Relaxed) {
                    let first = NEXT_NUMBER.fetch_add(count, Ordering::Relaxed);
                    let Ok(replies) = way(&mut connection, &name, first..first + count) else {
                        return;
                    };
                    let mut outcome = outcome.lock().unwrap();
                    for (numbers, reply) in replies {
                        if is_acknowledgement(&reply) {
                            outcome.acknowledged.extend(numbers);
                        } else {
                            outcome.refusals.push(reply);
                        }
                    }
                }
            })
        });
        Self { threads: threads.into(), stopping, outcome }
    }

    /// Waits until this many more keys have been acknowledged.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        let acknowledged = || self.outcome.lock().unwrap().acknowledged.len();
        let goal = acknowledged() + count;
        wait_until("more adds are acknowledged", || acknowledged() >= goal);
    }

    #[track_caller]
    pub fn wait_for_a_refusal(&self) {
        let refusals = || self.outcome.lock().unwrap().refusals.len();
        let before = refusals();
        wait_until("an add is refused", || refusals() > before);
    }

    pub fn stop(self) -> Outcome {
        self.stopping.store(true, Ordering::Relaxed);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
        std::mem::take(&mut self.outcome.lock().unwrap())
    }

    /// Stops, insists that nothing was refused, and returns the acknowledged keys.
    #[track_caller]
    pub fn finish(self) -> Vec<u64> {
        let outcome = self.stop();
        assert_eq!(outcome.refusals.first(), None);
        outcome.acknowledged
    }
}

fn is_acknowledgement(reply: &str) -> bool {
    reply
        .split_whitespace()
        .all(|word| ["Yes", "No", ":0", ":1"].contains(&word) || word.starts_with('*'))
}

fn pipeline(
    connection: &mut Connection,
    name: &str,
    numbers: Range<u64>,
) -> io::Result<Vec<(Range<u64>, String)>> {
    connection
        .send(String::from_iter(numbers.clone().map(|n| format!("set {name} {}\n", key(n)))))?;
    numbers.map(|number| Ok((number..number + 1, connection.read_text()?))).collect()
}

fn bulk(
    connection: &mut Connection,
    name: &str,
    numbers: Range<u64>,
) -> io::Result<Vec<(Range<u64>, String)>> {
    connection.send(format!("bulk {name} {}\n", keys(numbers.clone())))?;
    Ok(vec![(numbers, connection.read_text()?)])
}

fn resp(
    connection: &mut Connection,
    name: &str,
    numbers: Range<u64>,
) -> io::Result<Vec<(Range<u64>, String)>> {
    connection.send_resp(format!("MAYBED bulk {name} {}", keys(numbers.clone())).split(' '))?;
    Ok(vec![(numbers, connection.read_resp()?)])
}
