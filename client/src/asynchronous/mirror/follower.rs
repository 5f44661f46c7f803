//! The thread that keeps a mirror's copy fresh.
//!
//! Everybody's adds wait for it, so it shares neither a runtime nor a connection with the caller.

use std::io::{self, Read};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use maybed_mirror::{Reader, Update, Writer, steady_ns};
use maybed_protocol::read_pieces;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::asynchronous::counter::Counter;
use crate::fields::reply_field;
use crate::{Builder, Client, Error, ErrorCode, Reply, Result};

/// A server holds a poll for half a second, and a group for two more while it has no leader.
const POLL_TIMEOUT: Duration = Duration::from_secs(3);
/// The server writes a large snapshot before it answers.
const OPEN_TIMEOUT: Duration = Duration::from_secs(120);
/// By then the lease has run out anyway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// After a snapshot that was of no use, the next comes this many times its duration later.
const WASTE_FACTOR: u32 = 4;

pub struct Follower {
    pub settings: Builder,
    pub name: Box<[u8]>,
    pub max_bytes: u64,
    /// Whether it goes on after a first snapshot that fails.
    pub is_lazy: bool,
    pub reader: Reader,
    pub checks: Arc<Counter>,
    pub progress: watch::Sender<Progress>,
    pub stop: CancellationToken,
}

/// What the handle is told.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub snapshots: u64,
    pub had_lease: bool,
    pub error: Option<Error>,
}

/// One snapshot and the updates after it.
struct Subscription<'a> {
    follower: &'a Follower,
    runtime: &'a Runtime,
    client: &'a Client,
    /// Set once the server knows the mirror.
    id: Option<u64>,
    /// The checks that earlier subscriptions have reported.
    checks_before: u64,
    snapshot_time: Duration,
    had_lease: bool,
}

impl Follower {
    /// `running` is dropped when the thread ends.
    pub fn spawn(self, running: mpsc::Sender<()>) -> Result<()> {
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.inspect_err(|error| self.report(cannot_start(error)));
            runtime.iter().for_each(|runtime| self.run(runtime));
            drop((self, running));
        };
        let thread = std::thread::Builder::new().name("maybed-mirror".to_owned());
        thread.spawn(run).map(drop).map_err(|error| cannot_start(&error))
    }

    /// Returns when it is stopped, or if the first snapshot fails and it is not lazy.
    fn run(&self, runtime: &Runtime) {
        let connect = || {
            let connected = runtime.block_on(self.settings.clone().lazy().connect());
            connected.inspect_err(|error| self.report(error.clone())).ok()
        };
        let Some(client) = &connect() else { return };
        let (mut checks_before, mut backoff) = (0, Duration::ZERO);
        loop {
            let (id, snapshot_time, had_lease) = Default::default();
            let mut subscription = Subscription {
                follower: self,
                runtime,
                client,
                id,
                checks_before,
                snapshot_time,
                had_lease,
            };
            let outcome = subscription.follow();
            // A poll that was given up would hold up the next call on its connection.
            let other = self.stop.is_cancelled().then(connect).flatten();
            checks_before += subscription.close(other.as_ref().unwrap_or(client));
            backoff = (backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
            if outcome.is_ok() && subscription.had_lease {
                backoff = Duration::ZERO;
            }
            let gives_up =
                outcome.is_err() && !self.is_lazy && self.progress.borrow().snapshots == 0;
            outcome.err().into_iter().for_each(|error| self.report(error));
            let waste = if backoff.is_zero() { 0 } else { WASTE_FACTOR };
            let pause = backoff.max(subscription.snapshot_time * waste);
            if gives_up || self.pause(runtime, pause).is_err() {
                return;
            }
        }
    }

    fn pause(&self, runtime: &Runtime, pause: Duration) -> Result<()> {
        // Jitter keeps many mirrors from coming back at the same moment.
        let pause = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.unless_stopped(runtime, async { sleep(pause).await })
    }

    fn unless_stopped<T>(&self, runtime: &Runtime, work: impl Future<Output = T>) -> Result<T> {
        let outcome = runtime.block_on(self.stop.run_until_cancelled(work));
        outcome.ok_or_else(|| Error::Disconnected("the mirror is closed".to_owned()))
    }

    fn report(&self, error: Error) {
        self.progress.send_modify(|progress| progress.error = Some(error));
    }
}

impl Subscription<'_> {
    /// Returns once the copy is of no more use, and has been taken away. That is no error if the
    /// server has ended the subscription, as it does when the filter is replaced.
    fn follow(&mut self) -> Result<()> {
        let (follower, began) = (self.follower, Instant::now());
        let loaded = self.load();
        self.snapshot_time = self.id.map_or(Duration::ZERO, |_| began.elapsed());
        let (id, mut applied, mut writer) = match loaded {
            // The server has forgotten the mirror in the middle of its snapshot.
            Err(error) if self.id.is_some() && error.code() == Some(ErrorCode::Conflict) => {
                return Ok(());
            }
            other => other?,
        };
        follower.progress.send_modify(|progress| progress.snapshots += 1);
        let client = self.client.with_timeout(POLL_TIMEOUT);
        loop {
            let polled_ns = steady_ns();
            let reply = match self.call(&client, "poll", &[id, applied, self.checks()], None) {
                Ok(Reply::Bytes(reply)) => reply,
                Ok(_) => return Err(Error::UnfitReply),
                Err(error) if is_transient(&error) => {
                    follower.report(error);
                    follower.pause(self.runtime, 5 * MIN_BACKOFF)?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let Some(update) = Update::decode(&reply) else { return Ok(()) };
            writer.apply(&update, polled_ns).map_err(unusable)?;
            applied = update.sequence;
            self.had_lease |= update.lease_ms > 0;
            follower.progress.send_if_modified(|progress| {
                let is_first_lease = self.had_lease && !progress.had_lease;
                progress.had_lease |= self.had_lease;
                progress.error.take().is_some() || is_first_lease
            });
        }
    }

    /// Returns the mirror's id, the last change that the snapshot has, and the copy.
    fn load(&mut self) -> Result<(u64, u64, Writer)> {
        let client = self.client.with_timeout(OPEN_TIMEOUT).failing_fast();
        let open = |option| self.call(&client, "open", &[self.follower.max_bytes / 2], option);
        // Asking for a secret seed takes the right to export, which most filters do not need.
        let reply = match open(Some("secret=1")) {
            Err(error) if error.code() == Some(ErrorCode::Forbidden) => open(None)?,
            other => other?,
        };
        let id = *self.id.insert(reply_field(&reply, "mirror")?);
        let writer = self.load_snapshot(id, reply_field(&reply, "bytes")?)?;
        Ok((id, reply_field(&reply, "sequence")?, writer))
    }

    fn load_snapshot(&self, id: u64, size_bytes: u64) -> Result<Writer> {
        let client = self.client.failing_fast();
        let (mut offset, mut failure) = (0, None);
        let file = read_pieces(|piece| {
            match self.call(&client, "read", &[id, offset], None) {
                Ok(Reply::Bytes(bytes)) => *piece = bytes,
                other => {
                    failure = Some(other.err().unwrap_or(Error::UnfitReply));
                    return Err(io::ErrorKind::Other.into());
                }
            }
            offset += piece.len() as u64;
            Ok(())
        });
        let Follower { reader, max_bytes, .. } = self.follower;
        let writer = Writer::load(reader, &mut file.take(size_bytes), *max_bytes);
        writer.map_err(|error| failure.unwrap_or_else(|| unusable(error)))
    }

    /// Hands back the lease. Returns how many checks it has reported.
    fn close(&self, client: &Client) -> u64 {
        let Some(id) = self.id else { return 0 };
        let (checks, client) = (self.checks(), client.with_timeout(CLOSE_TIMEOUT).failing_fast());
        // If this fails, the lease runs out.
        let _ =
            self.runtime.block_on(client.query_filter(&self.words("close", &[id, checks], None)));
        checks
    }

    fn checks(&self) -> u64 {
        self.follower.checks.total() - self.checks_before
    }

    fn call(
        &self,
        client: &Client,
        verb: &str,
        numbers: &[u64],
        option: Option<&str>,
    ) -> Result<Reply> {
        self.follower
            .unless_stopped(self.runtime, client.query_filter(&self.words(verb, numbers, option)))?
    }

    fn words(&self, verb: &str, numbers: &[u64], option: Option<&str>) -> Vec<Vec<u8>> {
        let head =
            [b"mirror-call".as_slice(), &self.follower.name, verb.as_bytes()].map(<[u8]>::to_vec);
        let numbers = numbers.iter().map(|number| number.to_string().into_bytes());
        head.into_iter().chain(numbers).chain(option.map(Vec::from)).collect()
    }
}

/// Whether the server may still have the mirror's changes.
fn is_transient(error: &Error) -> bool {
    use ErrorCode::{OutcomeUnknown, Overloaded, Storage, Unavailable};

    error
        .code()
        .is_none_or(|code| matches!(code, OutcomeUnknown | Overloaded | Storage | Unavailable))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Transfer(format!("the mirror cannot keep its copy: {cause}"))
}

fn cannot_start(cause: &io::Error) -> Error {
    Error::Setup(format!("cannot start the mirror's thread: {cause}"))
}
