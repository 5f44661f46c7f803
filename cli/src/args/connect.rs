//! How every command finds its server.

use std::env;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use maybed_client::blocking::Client;
use maybed_client::{Builder, ErrorCode, Login};
use maybed_server::{Config, PasswordSource, Sources};

/// The flags of [`Args`], each of which takes a value.
pub const FLAGS: [&str; 5] = ["--server", "--user", "--password-file", "--tls-ca", "--timeout"];

const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone)]
#[group(id = "connect")]
pub struct Args {
    /// HOST:PORT, tls://HOST:PORT or unix:PATH; for a group, its nodes with commas between
    /// [default: where `maybed serve` would listen]
    #[arg(
        help_heading = "Server",
        long,
        env = "MAYBED_SERVER",
        hide_env_values = true,
        value_name = "ADDR"
    )]
    server: Option<String>,

    /// The named user to log in as
    #[arg(help_heading = "Server", long, env = "MAYBED_USER", value_name = "NAME")]
    user: Option<String>,

    /// A file that holds the password [env: MAYBED_PASSWORD_FILE, or MAYBED_PASSWORD]
    #[arg(help_heading = "Server", long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// A PEM file of certificates to trust instead of the system's
    #[arg(help_heading = "Server", long, env = "MAYBED_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// How long to wait for each reply
    #[arg(help_heading = "Server", long, value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = maybed_protocol::parse_duration)]
    timeout: Duration,
}

impl Args {
    /// Connects. The client's calls fail at once when the server is gone, not at their timeout.
    pub fn connect(&self) -> anyhow::Result<Client> {
        let (mut builder, password) = match &self.server {
            Some(address) => (maybed_client::Client::builder(address), password_variable()?),
            None => local_server(&local_config()?),
        };
        let password = self.password_file.clone().map(PasswordSource::File).or(password);
        if let Some(source) = &password {
            builder = builder.password(source.read()?.reveal());
        }
        if let Some(user) = &self.user {
            builder = builder.user(user.as_str());
        }
        if let Some(file) = &self.tls_ca {
            builder = builder.tls_ca(file);
        }
        let has_password = password.is_some()
            || self.server.as_ref().is_some_and(|it| Login::split(it).0.password.is_some());
        let outcome = self.with_timeouts(builder).connect_blocking();
        outcome.map(|client| client.failing_fast()).map_err(|error| match error.code() {
            Some(ErrorCode::Unauthenticated) if !has_password => {
                anyhow!("the server wants a password: set MAYBED_PASSWORD, or give --password-file")
            }
            _ => error.into(),
        })
    }

    /// Whether the local server answers, and `error` from [`connect`](Self::connect) can come from
    /// a renewed certificate or password file. The server keeps the old ones until SIGHUP.
    pub fn awaits_reload(&self, error: &anyhow::Error) -> anyhow::Result<bool> {
        if self.server.is_some() || self.password_file.is_some() || self.tls_ca.is_some() {
            return Ok(false);
        }
        let config = local_config()?;
        let (builder, password) = local_server(&config);
        let is_refusal = error.downcast_ref().and_then(maybed_client::Error::code).is_some();
        let may_be_renewed = matches!(password, Some(PasswordSource::File(_)))
            || (config.tls_cert.is_some() && !is_refusal);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(may_be_renewed && runtime.block_on(self.with_timeouts(builder).probe()).is_ok())
    }

    fn with_timeouts(&self, builder: Builder) -> Builder {
        builder.timeout(self.timeout).connect_timeout(self.timeout.min(MAX_CONNECT_TIMEOUT))
    }
}

/// The settings that a server would get from this environment's variables. With them, commands in
/// a server's container need no settings of their own.
fn local_config() -> anyhow::Result<Config> {
    Ok(Config::load(&Sources { variables: variables(), ..Sources::default() })?)
}

fn local_server(config: &Config) -> (Builder, Option<PasswordSource>) {
    let address = reachable(config.listen);
    let builder = match &config.tls_cert {
        Some(own) => maybed_client::Client::builder(format!("tls://{address}")).tls_ca(own),
        None => maybed_client::Client::builder(address),
    };
    (builder, config.password.as_ref().or(config.read_only_password.as_ref()).cloned())
}

/// The process's environment, as the server's settings take it.
pub fn variables() -> Vec<(String, String)> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
}

fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen {
        _ if !listen.ip().is_unspecified() => listen,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
    }
}

fn password_variable() -> anyhow::Result<Option<PasswordSource>> {
    Ok(match (env::var_os("MAYBED_PASSWORD"), env::var_os("MAYBED_PASSWORD_FILE")) {
        (Some(_), Some(_)) => bail!("set MAYBED_PASSWORD or MAYBED_PASSWORD_FILE, not both"),
        (Some(text), None) => {
            let password =
                text.to_string_lossy().parse().map_err(|valid| anyhow!("must be {valid}"));
            Some(PasswordSource::Given(password.context("MAYBED_PASSWORD")?))
        }
        (None, file) => file.map(|file| PasswordSource::File(file.into())),
    })
}
