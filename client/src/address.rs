//! Where a server is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use maybed_protocol::HostPort;

use crate::Error;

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

impl Address {
    /// Reads one address, or several with commas between. A path may hold commas, so `unix:` takes
    /// the rest of the text.
    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, Error> {
        let (mut addresses, mut rest) = (Vec::new(), text.trim_start());
        while addresses.is_empty() || !rest.is_empty() {
            let (first, others) = match rest.split_once(',') {
                _ if rest.starts_with("unix:") => (rest, ""),
                Some((first, others)) => (first.trim_end(), others),
                None => (rest.trim_end(), ""),
            };
            addresses.push(first.parse()?);
            rest = others.trim_start();
        }
        // Whoever writes `tls://a,b` does not expect the password to reach b in the clear.
        let has = |wanted| {
            addresses.iter().any(|it| matches!(it, Self::Tcp { tls, .. } if *tls == wanted))
        };
        if has(true) && has(false) {
            return Err(Error::Setup("put tls:// before every address, or before none".into()));
        }
        Ok(addresses)
    }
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
        let HostPort { host, port } = rest.parse().map_err(|_| bad())?;
        Ok(Self::Tcp { host, port, tls })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "tls://" } else { "" };
                write!(f, "{scheme}{}", HostPort { host: host.clone(), port: *port })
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
    fn a_list_has_commas_and_does_not_mix_tls_with_plain_tcp() {
        let read = |text| {
            let addresses = Address::parse_list(text).ok()?;
            Some(addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(read(" a:1 , [::1],").unwrap(), "a:1 [::1]:8673");
        assert_eq!(read("tls://a:1,unix:b,c").unwrap(), "tls://a:1 unix:b,c");
        assert_eq!(["", ",", "a,,b", "a,b c", "tls://a,b"].map(read), [const { None }; 5]);
    }

    #[test]
    fn other_text_is_refused_without_being_quoted() {
        for text in ["", ":1", "a:b", "a:65536", "::1", "[a]:1", "unix:", "redis://:secret@a:1"] {
            assert!(!text.parse::<Address>().unwrap_err().to_string().contains("secret"));
        }
    }
}
