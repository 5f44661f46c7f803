//! What it takes to open a connection.

#[cfg(feature = "tls")]
use std::path::PathBuf;
use std::time::Duration;

/// The settings of a `Builder` that each attempt to connect uses.
#[derive(Clone, PartialEq)]
pub(crate) struct DialSettings {
    /// One address, or several with commas between.
    pub address: String,
    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    pub tls_ca: Option<PathBuf>,
    pub connect_timeout: Duration,
    /// The group that the server must be in. An address from a map may lead elsewhere from here.
    pub group_id: Option<String>,
}

/// Which TLS certificates are accepted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Verified,
    /// Only for a probe, which sends and learns nothing private.
    Anyone,
}
