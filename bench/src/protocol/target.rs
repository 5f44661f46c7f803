//! A server to measure, as the command line names it.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use maybed_client::Login;
use maybed_client::blocking::Client;

use super::Protocol;

/// A server, the protocol to speak to it, and the options of the filters to make there.
#[derive(Clone)]
pub struct Target {
    pub label: String,
    pub protocol: &'static dyn Protocol,
    pub address: String,
    pub login: Login,
    /// Options of `create`, each as `name=value`.
    pub options: Vec<String>,
    /// The server's process, if its memory is to be watched.
    pub pid: Option<u32>,
    /// The certificates to trust, if the server speaks TLS.
    pub tls_ca: Option<PathBuf>,
    pub is_peer: bool,
}

impl Target {
    /// For the workloads that go through the client library.
    pub fn client(&self) -> Result<Client> {
        let mut builder = match &self.tls_ca {
            Some(file) => {
                maybed_client::Client::builder(format!("tls://{}", self.address)).tls_ca(file)
            }
            None => maybed_client::Client::builder(&self.address),
        };
        if let Login { user, password: Some(password) } = &self.login {
            builder = builder.user(user.as_deref().unwrap_or(b"default")).password(&password[..]);
        }
        Ok(builder.connect_blocking()?)
    }

    /// The value that the options give to `name`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (head, tail) = text.split_once("://").context("expected PROTOCOL://HOST:PORT")?;
        let (label, scheme) = head.split_once('=').unwrap_or((head, head));
        let (address, query) = tail.split_once('?').unwrap_or((tail, ""));
        let (login, address) = Login::split(address);
        let protocol = super::named(scheme).context("the protocol must be text, resp or binary")?;

        let mut options = Vec::new();
        let (mut pid, mut tls_ca) = (None, None);
        for option in query.split_terminator('&') {
            match option.split_once('=') {
                Some(("pid", value)) => pid = Some(value.parse().context("pid must be a number")?),
                Some(("tls-ca", file)) => tls_ca = Some(file.into()),
                Some(("capacity", _)) => bail!("all servers get the capacity of --capacity"),
                Some(_) if !option.contains(char::is_whitespace) => options.push(option.into()),
                _ => bail!("expected OPTION=VALUE, not {option:?}"),
            }
        }
        Ok(Self {
            label: label.into(),
            protocol,
            address,
            login,
            options,
            pid,
            tls_ca,
            is_peer: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_label_address_and_options() {
        let target: Target = "os=resp://[::1]:1?sync=os&pid=7&kind=cuckoo".parse().unwrap();
        assert_eq!((&*target.label, target.protocol.name()), ("os", "resp"));
        assert_eq!((&*target.address, target.pid), ("[::1]:1", Some(7)));
        assert_eq!(target.options, ["sync=os", "kind=cuckoo"]);
        assert_eq!(target.option("kind"), Some("cuckoo"));
    }

    #[test]
    fn refuses_what_is_not_a_target() {
        for text in ["localhost:1", "http://localhost:1", "text://h:1?a", "text://h:1?a=1\ndrop b"]
        {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
