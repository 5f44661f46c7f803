//! A client's settings.

use std::fmt;
#[cfg(feature = "tls")]
use std::path::PathBuf;
use std::time::Duration;

use crate::connection::{Connection, DialSettings, Router, Servers};
use crate::{Client, Login, Result};

/// Settings for a [`Client`]. Start with [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    dial: DialSettings,
    timeout: Duration,
    queue_bytes: u32,
    lazy: bool,
    routes: bool,
}

impl Builder {
    pub(crate) fn new(address: String) -> Self {
        let (Login { user, password }, address) = Login::split(&address);
        let dial = DialSettings {
            address,
            user,
            password,
            #[cfg(feature = "tls")]
            tls_ca: None,
            connect_timeout: Duration::from_secs(5),
            group_id: None,
        };
        Self {
            dial,
            timeout: Duration::from_secs(10),
            queue_bytes: 32 << 20,
            lazy: false,
            routes: true,
        }
    }

    /// The address, without the user and password that it may have come with.
    pub fn address(&self) -> &str {
        &self.dial.address
    }

    /// The named user to log in as, in place of the address's. It needs a password.
    pub fn user(self, user: impl Into<Vec<u8>>) -> Self {
        Self { dial: DialSettings { user: Some(user.into()), ..self.dial }, ..self }
    }

    /// The password to give on every connection, in place of the address's.
    pub fn password(self, password: impl Into<Vec<u8>>) -> Self {
        Self { dial: DialSettings { password: Some(password.into()), ..self.dial }, ..self }
    }

    /// A PEM file of certificates to trust instead of the system's. A server that shows one of
    /// these very certificates is accepted whatever its name and dates.
    #[cfg(feature = "tls")]
    pub fn tls_ca(self, pem_file: impl Into<PathBuf>) -> Self {
        Self { dial: DialSettings { tls_ca: Some(pem_file.into()), ..self.dial }, ..self }
    }

    /// How long a call may take, queueing and reconnecting included. The default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long an attempt to connect may take. A connection is also replaced when a reply is
    /// overdue by this much. The default is 5 seconds.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { dial: DialSettings { connect_timeout, ..self.dial }, ..self }
    }

    /// How much memory the unanswered calls may take before further ones wait. The default is 32 MiB.
    pub fn queue_bytes(self, queue_bytes: u32) -> Self {
        Self { queue_bytes: queue_bytes.clamp(1, 1 << 28), ..self }
    }

    /// Connects in the background, so that a program can start while the server is down.
    pub fn lazy(self) -> Self {
        Self { lazy: true, ..self }
    }

    /// Keeps to the given addresses in a cluster too, and leaves it to their nodes to forward calls.
    pub fn without_routing(self) -> Self {
        Self { routes: false, ..self }
    }

    /// Connects, on the current tokio runtime.
    pub async fn connect(self) -> Result<Client> {
        let servers = Servers::new(&self.dial)?;
        let link = if self.lazy { None } else { Some(servers.dial(0).await?) };
        let first = Connection::spawn(servers, link, self.queue_bytes, Default::default());
        let router = Router::new(first, self.routes.then(|| self.dial.clone()));
        Ok(Client::new(router, self.timeout, self))
    }

    /// Succeeds if a maybed server answers at an address, for a health check. It sends no password
    /// and accepts any certificate, so it does not tell whether this client would be let in.
    pub async fn probe(&self) -> Result<()> {
        Servers::probe(&self.dial).await
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("address", &self.dial.address).finish_non_exhaustive()
    }
}
