//! The server's settings and their defaults.

mod settings;
mod sources;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use maybed_protocol::SyncMode;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tracing::Level;

pub use self::settings::{SETTINGS, Setting};
pub use self::sources::{ConfigError, Sources, read_text};
use crate::access::PasswordSource;

const DEFAULT_PORT: u16 = 8673;
/// For a system that does not tell, such as one without `/proc`.
const ASSUMED_MEMORY_BYTES: u64 = 1 << 30;

/// How a server is set up. [`SETTINGS`] describes each field.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the table of settings describes them")]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub workers: usize,
    pub max_memory_bytes: u64,
    pub max_request_bytes: usize,
    pub max_connections: usize,
    pub sync: SyncMode,
    pub snapshot_interval: Duration,
    pub cold_interval: Duration,
    pub default_capacity: u64,
    pub default_prob: f64,
    pub in_memory: bool,
    pub password: Option<PasswordSource>,
    pub read_only_password: Option<PasswordSource>,
    pub allow_anonymous: bool,
    pub log_level: Level,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            data_dir: "maybed-data".into(),
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            max_memory_bytes: available_memory_bytes().unwrap_or(ASSUMED_MEMORY_BYTES) / 5 * 4,
            max_request_bytes: 16 << 20,
            max_connections: 10_000,
            sync: SyncMode::Disk,
            snapshot_interval: Duration::from_secs(60),
            cold_interval: Duration::from_secs(3600),
            default_capacity: 100_000,
            default_prob: 1e-4,
            in_memory: false,
            password: None,
            read_only_password: None,
            allow_anonymous: false,
            log_level: Level::INFO,
        }
    }
}

impl Config {
    /// Refuses settings that are unsafe together.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let address = self.listen;
        if self.password.is_none() && !self.allow_anonymous && !is_loopback(address) {
            let problem = format!(
                "anyone who can reach {address} would be served. Set a password \
                (MAYBED_PASSWORD or --password-file), or give --allow-anonymous"
            );
            return Err(ConfigError::new("listen", problem));
        }
        Ok(())
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// The memory limit of the process's container or service if it has one, and else the machine's
/// memory.
fn available_memory_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let process = sysinfo::get_current_pid().ok()?;
    let only_this = ProcessesToUpdate::Some(&[process]);
    system.refresh_processes_specifics(only_this, false, ProcessRefreshKind::nothing());
    let limits = system.process(process).and_then(Process::cgroup_limits);
    let limit = limits.or_else(|| system.cgroup_limits()).map_or(u64::MAX, |l| l.total_memory);
    Some(system.total_memory().min(limit)).filter(|bytes| *bytes > 0)
}
