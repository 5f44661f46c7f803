//! A connection that a client's clones share. In a cluster, the [`Router`] has one for each group.
//!
//! Callers encode their own frames and queue them. A task, the driver, writes all that is queued
//! at once, and gives each reply to the oldest call that was sent. A sent call keeps its place
//! until its reply comes or the connection ends, whether or not anyone still waits for it.
//!
//! When the connection ends, or its server answers `Unavailable`, the driver turns to the next
//! address. Calls that changed nothing are sent there, and no other.

mod calls;
mod dial;
mod driver;
mod router;
mod servers;
mod settings;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use maybed_protocol::binary::CommandCall;
use maybed_protocol::{Slot, slot_of};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use self::calls::Call;
use self::dial::Link;
pub(crate) use self::router::Router;
pub(crate) use self::servers::Servers;
pub(crate) use self::settings::DialSettings;
use crate::{Address, Error, Reply, Result};

/// The memory of a queued call besides its frame.
const CALL_OVERHEAD_BYTES: usize = 256;
/// The least request limit that a server can have, assumed until it tells its own.
const MIN_REQUEST_BYTES: usize = 1024;
/// As good as no timeout, and safe to add to an instant.
const MAX_TIMEOUT: Duration = Duration::from_hours(24 * 365 * 10);

/// An encoded call.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub frame: Bytes,
    pub effect: Effect,
    /// How many answers the reply must have, if it is to a key call.
    pub keys: Option<usize>,
    /// That of its filter, if it is about one.
    pub slot: Option<Slot>,
    /// If set, it is sent only while the client has lost exactly so many connections.
    pub losses: Option<u64>,
}

impl Request {
    pub fn command(words: impl IntoIterator<Item: AsRef<[u8]>>, effect: Effect) -> Result<Self> {
        let mut frame = BytesMut::new();
        CommandCall(words).write(usize::MAX, &mut frame).map_err(|_| Error::OVER_ANY_LIMIT)?;
        Ok(Self { frame: frame.freeze(), effect, keys: None, slot: None, losses: None })
    }

    /// A command whose second word names its filter.
    pub fn about_filter(words: &[impl AsRef<[u8]>], effect: Effect) -> Result<Self> {
        let slot = words.get(1).map(|name| slot_of(name.as_ref()));
        Ok(Self { slot, ..Self::command(words, effect)? })
    }
}

/// How long a call waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitLimits {
    pub timeout: Duration,
    /// Whether a failed attempt to reconnect ends the call before its timeout.
    pub fails_fast: bool,
}

/// Whether a call may be sent twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
}

impl Effect {
    /// The error of a call that may have reached the server.
    pub fn after_sending(self, cause: Error) -> Error {
        match self {
            Self::Read => cause,
            Self::Write => Error::OutcomeUnknown(Box::new(cause)),
        }
    }
}

/// The callers' end. Dropping it ends the driver.
#[derive(Debug)]
pub(crate) struct Connection {
    addresses: Vec<Address>,
    /// Bounded by `queue_permits`: each call holds a permit for each of its bytes.
    queue: mpsc::UnboundedSender<Call>,
    queue_permits: Arc<Semaphore>,
    queue_bytes: u32,
    status: Arc<Status>,
}

/// How many connections a client has lost, to all of its groups.
pub(crate) type Losses = Arc<AtomicU64>;

/// The driver's view of the connection. It may be out of date when a caller reads it.
#[derive(Debug, Default)]
struct Status {
    connected: AtomicBool,
    /// The index of the server that has or last had the connection.
    server: AtomicUsize,
    /// 0 until a server has told its limit.
    limit_bytes: AtomicUsize,
    is_in_group: AtomicBool,
    losses: Losses,
}

impl Status {
    fn update(&self, link: Option<&(usize, Link)>) {
        if let Some((server, link)) = link {
            self.server.store(*server, Ordering::Relaxed);
            self.limit_bytes.store(link.limit_bytes, Ordering::Relaxed);
            self.is_in_group.store(link.is_in_group, Ordering::Relaxed);
        }
        self.connected.store(link.is_some(), Ordering::Relaxed);
    }
}

impl Connection {
    pub fn spawn(
        servers: Servers,
        link: Option<(usize, Link)>,
        queue_bytes: u32,
        losses: Losses,
    ) -> Self {
        let (queue, incoming) = mpsc::unbounded_channel();
        let status = Arc::new(Status { losses, ..Status::default() });
        status.update(link.as_ref());
        let addresses = servers.addresses().cloned().collect();
        tokio::spawn(driver::run(servers, link, incoming, status.clone()));
        let queue_permits = Arc::new(Semaphore::new(queue_bytes as usize));
        Self { addresses, queue, queue_permits, queue_bytes, status }
    }

    pub fn address(&self) -> &Address {
        &self.addresses[self.status.server.load(Ordering::Relaxed)]
    }

    pub fn is_connected(&self) -> bool {
        self.status.connected.load(Ordering::Relaxed)
    }

    pub fn losses(&self) -> u64 {
        self.status.losses.load(Ordering::Relaxed)
    }

    pub fn has_connected(&self) -> bool {
        self.status.limit_bytes.load(Ordering::Relaxed) > 0
    }

    /// Whether the server is a member of a group.
    fn is_in_group(&self) -> bool {
        self.status.is_in_group.load(Ordering::Relaxed)
    }

    pub fn limit_bytes(&self) -> usize {
        self.status.limit_bytes.load(Ordering::Relaxed).max(MIN_REQUEST_BYTES)
    }

    /// Never returns `Reply::Error`. The driver keeps the deadline, which spares each call a timer.
    async fn call(&self, request: Request, deadline: Instant, fails_fast: bool) -> Result<Reply> {
        let size =
            (request.frame.len() + CALL_OVERHEAD_BYTES).min(self.queue_bytes as usize) as u32;
        let permit = match self.queue_permits.clone().try_acquire_many_owned(size) {
            Ok(permit) => permit,
            Err(_) => {
                let wait = Box::pin(timeout_at(
                    deadline,
                    self.queue_permits.clone().acquire_many_owned(size),
                ));
                wait.await.map_err(|_| Error::Timeout)?.map_err(|_| runtime_stopped())?
            }
        };
        let effect = request.effect;
        let (caller, outcome) = oneshot::channel();
        self.queue
            .send(Call::new(request, deadline, fails_fast, caller, permit))
            .map_err(|_| runtime_stopped())?;
        outcome.await.unwrap_or_else(|_| Err(effect.after_sending(runtime_stopped())))
    }
}

fn runtime_stopped() -> Error {
    Error::Disconnected("the client's runtime has stopped".to_owned())
}
