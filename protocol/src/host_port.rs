//! The network address of a server.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Error;

/// The port of an address that names none.
pub const DEFAULT_PORT: u16 = 8673;

/// The longest name in DNS, with its final dot.
const MAX_HOST_BYTES: usize = 254;

/// `HOST:PORT`, or `HOST` alone. Its text is the same however the address was spelled.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct HostPort {
    /// A name in lower case or an IP address, without brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl FromStr for HostPort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // The text is not quoted, since a URL copied from elsewhere may hold a password.
        let bad = || Error::bad_arguments("an address is HOST:PORT, such as 10.0.0.1:8673");
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| bad())?),
            None => (text, DEFAULT_PORT),
        };
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().map_err(|_| bad())?.to_string(),
            None if (1..=MAX_HOST_BYTES).contains(&host.len()) && host.chars().all(in_name) => {
                host.to_ascii_lowercase()
            }
            None => return Err(bad()),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
