//! Where a server is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use maybed_protocol::HostPort;
use percent_encoding::percent_decode_str;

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

/// The `USER:PASSWORD@` that may come before a host, with `%XX` escapes as in any URL.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// `None` for the server's own passwords.
    pub user: Option<Vec<u8>>,
    /// `None` if it is to be given in another way.
    pub password: Option<Vec<u8>>,
}

impl Login {
    /// Takes it out of an address, or out of a list of them, and returns the rest. One login serves
    /// the whole list. A path may hold `@`, so `unix:` has none. Where the login is in doubt, the
    /// rest is empty, which no client accepts.
    pub fn split(addresses: &str) -> (Self, String) {
        let (mut login, mut rest, mut hosts) =
            (Self::default(), addresses.trim_start(), String::new());
        while !rest.starts_with("unix:")
            && let Some((head, tail)) = rest.split_once('@')
            && !head.contains(",unix:")
        {
            let scheme = if head.starts_with("tls://") { "tls://" } else { "" };
            let words = &head[scheme.len()..];
            let (user, password) = words.split_once(':').unwrap_or((words, ""));
            // Another scheme must be refused, and not be sent in the clear as a password.
            if password.starts_with("//") {
                return (Self::default(), String::new());
            }
            let decode =
                |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).collect());
            let found = Self { user: decode(user), password: decode(password) };
            let (host, others) = tail.split_once(',').unwrap_or((tail, ""));
            if !hosts.is_empty() && found != login || host.contains('@') || words.contains(',') {
                return (Self::default(), String::new());
            }
            hosts += &format!("{scheme}{host}{}", if others.is_empty() { "" } else { "," });
            (login, rest) = (found, others.trim_start());
        }
        (login, hosts + rest)
    }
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
        let bad = || {
            let forms = "an address is HOST:PORT, tls://HOST:PORT or unix:PATH, and USER:PASSWORD@ may come before the first host";
            Error::Setup(forms.into())
        };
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
    use super::{Address, Login};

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
    fn a_login_is_taken_out_or_else_the_address_is_refused() {
        let read = |text| {
            let (Login { user, password }, rest) = Login::split(text);
            let show =
                |word: Option<_>| word.map_or("-".into(), |it| String::from_utf8(it).unwrap());
            format!("{} {} {rest}", show(user), show(password))
        };
        assert_eq!(read("tls://u:p%40:w@a:1,tls://b"), "u p@:w tls://a:1,tls://b");
        assert_eq!(read("u:p@a, u:p@b"), "u p a,b");
        assert_eq!(
            [":p@a", "u@a", "a:1,unix:b@c"].map(read),
            ["- p a", "u - a", "- - a:1,unix:b@c"]
        );
        for text in ["rediss://u:p@a", "u:p@a,v:q@b", "u:p@w@a", "a:1,u:p@b", "a,u:p@b"] {
            assert_eq!(read(text), "- - ", "{text}");
        }
    }

    #[test]
    fn other_text_is_refused_without_being_quoted() {
        for text in ["", ":1", "a:b", "a:65536", "::1", "[a]:1", "unix:", "redis://:secret@a:1"] {
            assert!(!text.parse::<Address>().unwrap_err().to_string().contains("secret"));
        }
    }
}
