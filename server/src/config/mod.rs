//! The server's settings and their defaults.

mod group;
mod memory_limits;
mod no_effect;
mod password;
mod settings;
mod sources;
mod users;
mod values;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use maybed_protocol::{DEFAULT_PORT, HostPort, SyncMode};
use tracing::Level;

pub use self::group::Reads;
use self::memory_limits::MemoryLimits;
pub use self::password::{Password, PasswordSource};
pub use self::settings::{SETTINGS, Setting};
pub use self::sources::{ConfigError, Sources, read_text};
pub use self::users::{DEFAULT_USER, Prefixes, Right, User};
use crate::memory::available_memory_bytes;

const DEFAULT_AUTH_TIMEOUT: Duration = Duration::from_secs(10);
/// For a system that does not tell, such as one without `/proc`.
const ASSUMED_MEMORY_BYTES: u64 = 1 << 30;

/// How a server is set up. [`SETTINGS`] describes each field.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the table of settings describes them")]
pub struct Config {
    pub listen: SocketAddr,
    pub unix_socket: Option<PathBuf>,
    pub http: Option<SocketAddr>,
    pub http_hosts: Vec<String>,
    pub data_dir: PathBuf,
    pub workers: usize,
    pub busy_poll: bool,
    pub max_memory_bytes: u64,
    pub max_request_bytes: usize,
    pub max_connections: usize,
    pub max_mirrors: usize,
    pub sync: SyncMode,
    pub snapshot_interval: Duration,
    pub cold_interval: Duration,
    pub default_capacity: u64,
    pub default_prob: f64,
    pub in_memory: bool,
    pub missing_filters: MissingFilters,
    pub password: Option<PasswordSource>,
    pub read_only_password: Option<PasswordSource>,
    pub allow_anonymous: bool,
    pub auth_timeout: Duration,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// Each is the text of a [`maybed_protocol::HostPort`], as `advertise` is.
    pub peers: Vec<String>,
    /// Any node of the cluster that the group is to be part of.
    pub join: Option<String>,
    pub advertise: Option<String>,
    pub cluster_password: Option<PasswordSource>,
    pub cluster_ca: Option<PathBuf>,
    pub reads: Reads,
    pub redis_cluster_listen: Option<SocketAddr>,
    pub redis_cluster_announce: Option<HostPort>,
    pub log_level: Level,
    pub log_format: LogFormat,
    pub slow_request: Duration,
    /// The sections of the file.
    pub users: Vec<User>,
    /// Not a setting: the file, from which a reload reads the users again.
    pub file: Option<PathBuf>,
    /// Not a setting: warnings about how the settings were read, for the log.
    pub warnings: Vec<String>,
}

/// What Redis's commands do about a filter that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingFilters {
    /// As in Redis: a check answers 0, and an add creates the filter.
    Redis,
    /// Both fail.
    Error,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}

impl Default for Config {
    fn default() -> Self {
        let limits =
            MemoryLimits::fitting(available_memory_bytes().unwrap_or(ASSUMED_MEMORY_BYTES));
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            unix_socket: None,
            http: None,
            http_hosts: Vec::new(),
            data_dir: "maybed-data".into(),
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            busy_poll: true,
            max_memory_bytes: limits.max_memory_bytes,
            max_request_bytes: limits.max_request_bytes as usize,
            max_connections: 10_000,
            max_mirrors: 1000,
            sync: SyncMode::Disk,
            snapshot_interval: Duration::from_secs(60),
            cold_interval: Duration::from_secs(3600),
            default_capacity: 100_000,
            default_prob: 1e-4,
            in_memory: false,
            missing_filters: MissingFilters::Redis,
            password: None,
            read_only_password: None,
            allow_anonymous: false,
            auth_timeout: DEFAULT_AUTH_TIMEOUT,
            tls_cert: None,
            tls_key: None,
            peers: Vec::new(),
            join: None,
            advertise: None,
            cluster_password: None,
            cluster_ca: None,
            reads: Reads::Barrier,
            redis_cluster_listen: None,
            redis_cluster_announce: None,
            log_level: Level::INFO,
            log_format: LogFormat::Text,
            slow_request: Duration::from_millis(100),
            users: Vec::new(),
            file: None,
            warnings: Vec::new(),
        }
    }
}

impl Config {
    /// The limit on all connections' buffers together.
    pub(crate) fn max_buffer_bytes(&self) -> usize {
        let limits = MemoryLimits {
            max_memory_bytes: self.max_memory_bytes,
            max_request_bytes: self.max_request_bytes as u64,
        };
        limits.buffer_bytes().try_into().unwrap_or(usize::MAX)
    }

    /// Refuses settings that are unsafe together.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        self.check_group()?;
        self.quotas()?;
        if self.needs_password() || self.allow_anonymous {
            return Ok(());
        }
        for (name, address) in [
            ("listen", Some(self.listen)),
            ("http", self.http),
            ("redis_cluster_listen", self.redis_cluster_listen),
        ] {
            if let Some(address) = address.filter(|address| !is_loopback(*address)) {
                let problem = format!(
                    "anyone who can reach {address} would be served. Set a password \
                    (MAYBED_PASSWORD or --password-file), or give --allow-anonymous"
                );
                return Err(ConfigError::new(name, problem));
            }
        }
        Ok(())
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
