//! The servers that a client may use: finding one that answers, and noticing that it has stopped.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::dial::{Dialer, Link};
use super::settings::{DialSettings, Trust};
use crate::{Address, Error, ErrorCode, Result};

/// How long an attempt to connect runs alone before the next address is tried beside it. A machine
/// that is off sends no refusal. The value is that of RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long a server may owe a reply and send nothing before it is asked whether it is alive.
const SILENCE: Duration = Duration::from_secs(1);
/// How long it then has to answer on a new connection.
const ALIVE_TIMEOUT: Duration = Duration::from_secs(2);

/// One server, or the nodes of a group. Each is known by its index.
pub(crate) struct Servers {
    dialers: Vec<Arc<Dialer>>,
    pub connect_timeout: Duration,
}

/// What [`Servers::silence`] knows of a connection.
#[derive(Default)]
pub(super) struct Traffic {
    is_awaited: AtomicBool,
    is_heard: AtomicBool,
}

impl Traffic {
    pub fn note_awaited(&self, is_awaited: bool) {
        self.is_awaited.store(is_awaited, Relaxed);
    }

    pub fn note_heard(&self) {
        self.is_heard.store(true, Relaxed);
    }
}

impl Servers {
    pub fn new(settings: &DialSettings) -> Result<Self> {
        Self::with_trust(settings, Trust::Verified)
    }

    /// Succeeds if a maybed server answers at an address. No password is sent, so the server's
    /// certificate need not be trusted.
    pub async fn probe(settings: &DialSettings) -> Result<()> {
        let settings = DialSettings { user: None, password: None, ..settings.clone() };
        match Self::with_trust(&settings, Trust::Anyone)?.dial(0).await {
            Err(error) if error.code() != Some(ErrorCode::Unauthenticated) => Err(error),
            _ => Ok(()),
        }
    }

    fn with_trust(settings: &DialSettings, trust: Trust) -> Result<Self> {
        let addresses = Address::parse_list(&settings.address)?.into_iter();
        let dialers = addresses.map(|address| Dialer::new(address, settings, trust).map(Arc::new));
        Ok(Self {
            dialers: dialers.collect::<Result<_>>()?,
            connect_timeout: settings.connect_timeout,
        })
    }

    pub fn count(&self) -> usize {
        self.dialers.len()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.dialers.iter().map(|dialer| &dialer.address)
    }

    /// Tries each server once, in turn from the index `first`, and takes the first that answers.
    pub async fn dial(&self, first: usize) -> Result<(usize, Link)> {
        let mut untried = (first..first + self.count()).map(|index| index % self.count());
        let (mut attempts, mut errors) = (JoinSet::new(), Vec::new());
        loop {
            if let Some(index) = untried.next() {
                let dialer = self.dialers[index].clone();
                attempts.spawn(async move { (index, dialer.dial().await) });
            }
            match timeout(HEAD_START, attempts.join_next()).await {
                Ok(Some(Ok((index, Ok(link))))) => return Ok((index, link)),
                Ok(Some(Ok((_, Err(error))))) => errors.push(error),
                Ok(Some(Err(stopped))) => errors.push(self.failure(stopped)),
                Ok(None) => return Err(self.summary(errors)),
                Err(_) => {}
            }
        }
    }

    /// Returns once the server owes a reply, sends nothing, and does not answer a new connection
    /// either. Silence alone would not do, since a large merge is silent too.
    pub(super) async fn silence(&self, index: usize, traffic: &Traffic) {
        loop {
            let was_awaited = traffic.is_awaited.load(Relaxed);
            traffic.is_heard.store(false, Relaxed);
            let is_silent = || was_awaited && !traffic.is_heard.load(Relaxed);
            sleep(SILENCE).await;
            if is_silent() && !self.is_alive(index).await && is_silent() {
                return;
            }
        }
    }

    pub fn failure(&self, cause: impl Display) -> Error {
        let addresses: Vec<_> = self.addresses().map(Address::to_string).collect();
        Error::Connect { address: addresses.join(","), cause: cause.to_string() }
    }

    /// A refusal is an answer too.
    async fn is_alive(&self, index: usize) -> bool {
        let attempt = timeout(ALIVE_TIMEOUT, Box::pin(self.dialers[index].dial())).await;
        attempt.is_ok_and(|outcome| outcome.err().is_none_or(|error| error.code().is_some()))
    }

    /// One error for all servers. A refusal tells the most, and above all one that will not pass.
    fn summary(&self, errors: Vec<Error>) -> Error {
        let refusals = errors.iter().filter_map(|error| Some((error.code()?, error)));
        match (refusals.min_by_key(|(code, _)| is_passing(*code)), &errors[..]) {
            (Some((_, error)), _) | (None, [error]) => error.clone(),
            (None, _) => {
                let cause = |error: &Error| match error {
                    Error::Connect { address, cause } => format!("{address}: {cause}"),
                    other => other.to_string(),
                };
                self.failure(errors.iter().map(cause).collect::<Vec<_>>().join("; "))
            }
        }
    }
}

/// Whether waiting may help with a server that refuses a connection in this way.
pub(super) fn is_passing(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::Overloaded | ErrorCode::Unavailable)
}
