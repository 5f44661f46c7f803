//! Where a server is.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Error;

const DEFAULT_PORT: u16 = 8673;

/// A server's address: `HOST:PORT`, `tls://HOST:PORT` or `unix:PATH`. The port defaults to 8673.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A TCP port.
    Tcp {
        /// A name or an IP address, without brackets.
        host: String,
        /// The port.
        port: u16,
        /// Whether the port speaks TLS.
        tls: bool,
    },
    /// A Unix socket.
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // The text is not quoted, since a URL copied from elsewhere may hold a password.
        let bad = || Error::Setup("an address is HOST:PORT, tls://HOST:PORT or unix:PATH".into());
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            return if path.is_empty() { Err(bad()) } else { Ok(Self::Unix(path.into())) };
        }
        let (rest, tls) = text.strip_prefix("tls://").map_or((text, false), |rest| (rest, true));
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| bad())?),
            None => (rest, DEFAULT_PORT),
        };
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if !host.is_empty() && host.chars().all(in_name) => host,
            _ => return Err(bad()),
        };
        Ok(Self::Tcp { host: host.to_owned(), port, tls })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "tls://" } else { "" };
                let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
                write!(f, "{scheme}{open}{host}{close}:{port}")
            }
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn every_form_is_read() {
        for (text, shown) in [
            ("db-1.example:9", "db-1.example:9"),
            ("localhost", "localhost:8673"),
            ("tls://10.0.0.1:443", "tls://10.0.0.1:443"),
            ("[::1]", "[::1]:8673"),
            ("tls://[::1]:7", "tls://[::1]:7"),
            ("unix:maybed.sock", "unix:maybed.sock"),
            ("unix:///run/maybed.sock", "unix:/run/maybed.sock"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn other_text_is_refused_without_being_quoted() {
        for text in ["", ":1", "a:b", "a:65536", "::1", "[a]:1", "unix:", "redis://:secret@a:1"] {
            assert!(!text.parse::<Address>().unwrap_err().to_string().contains("secret"));
        }
    }
}
