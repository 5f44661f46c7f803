//! The server's settings, and the one table that flags, variables and the file all follow.

mod sources;

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use maybed_filter::{MAX_CAPACITY, MIN_PROB};
use maybed_protocol::{SyncMode, parse_duration};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tracing::Level;

pub use self::sources::{ConfigError, Sources};

const DEFAULT_PORT: u16 = 8673;
/// For a system that does not tell, such as one without `/proc`.
const ASSUMED_MEMORY_BYTES: u64 = 1 << 30;
/// Keeps the records of the largest transaction within what one log frame can hold.
const MAX_REQUEST_BYTES: u64 = 512 << 20;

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
            log_level: Level::INFO,
        }
    }
}

/// One setting: `data_dir` in the file is `--data-dir` as a flag and `MAYBED_DATA_DIR` as a
/// variable.
pub struct Setting {
    /// Its name in the file.
    pub name: &'static str,
    /// What its value stands for, in help.
    pub value_name: &'static str,
    /// What it does, with its default.
    pub help: &'static str,
    /// Fails with what the value must be.
    apply: fn(&mut Config, &str) -> Result<(), String>,
}

/// Every setting.
pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "listen",
        value_name: "ADDR",
        help: "Address and port for all three protocols [default: 127.0.0.1:8673]",
        apply: |config, text| set(&mut config.listen, address(text)),
    },
    Setting {
        name: "data_dir",
        value_name: "DIR",
        help: "Where filters are stored [default: maybed-data]",
        apply: |config, text| set(&mut config.data_dir, path(text)),
    },
    Setting {
        name: "workers",
        value_name: "N",
        help: "Threads that serve connections [default: one for each core]",
        apply: |config, text| set(&mut config.workers, number(text, 1..=1024)),
    },
    Setting {
        name: "max_memory",
        value_name: "SIZE",
        help: "Memory for filters [default: 80% of the container's or machine's]",
        apply: |config, text| set(&mut config.max_memory_bytes, size(text, 64 << 10..=1 << 60)),
    },
    Setting {
        name: "max_request",
        value_name: "SIZE",
        help: "The largest request [default: 16MiB]",
        apply: |config, text| {
            let bytes = size(text, 1 << 10..=MAX_REQUEST_BYTES).map(|bytes| bytes as usize);
            set(&mut config.max_request_bytes, bytes)
        },
    },
    Setting {
        name: "max_connections",
        value_name: "N",
        help: "Connections at once, or fewer if the file limit is lower [default: 10000]",
        apply: |config, text| set(&mut config.max_connections, number(text, 1..=10_000_000)),
    },
    Setting {
        name: "sync",
        value_name: "disk|os",
        help: "Answer a write once the disk has it, or once the kernel has it [default: disk]",
        apply: |config, text| set(&mut config.sync, text.parse().map_err(|_| "disk or os".into())),
    },
    Setting {
        name: "snapshot_interval",
        value_name: "DURATION",
        help: "Time between snapshots; 0 takes them only when the log is large [default: 60s]",
        apply: |config, text| set(&mut config.snapshot_interval, duration(text)),
    },
    Setting {
        name: "cold_interval",
        value_name: "DURATION",
        help: "Idle time after which a filter is paged out; 0 is never [default: 1h]",
        apply: |config, text| set(&mut config.cold_interval, duration(text)),
    },
    Setting {
        name: "default_capacity",
        value_name: "N",
        help: "Capacity of a filter that is created without one [default: 100000]",
        apply: |config, text| set(&mut config.default_capacity, number(text, 1..=MAX_CAPACITY)),
    },
    Setting {
        name: "default_prob",
        value_name: "P",
        help: "Prob of a filter that is created without one [default: 0.0001]",
        apply: |config, text| {
            let prob = text.parse().ok().filter(|prob| (MIN_PROB..1.0).contains(prob));
            set(&mut config.default_prob, prob.ok_or(format!("from {MIN_PROB:e} to below 1")))
        },
    },
    Setting {
        name: "in_memory",
        value_name: "BOOL",
        help: "Never save the keys of a filter that is created without saying [default: false]",
        apply: |config, text| set(&mut config.in_memory, switch(text)),
    },
    Setting {
        name: "log_level",
        value_name: "LEVEL",
        help: "The least that is logged: error, warn, info or debug [default: info]",
        apply: |config, text| {
            set(
                &mut config.log_level,
                text.parse().map_err(|_| "error, warn, info or debug".into()),
            )
        },
    },
];

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "a host and a port, such as 127.0.0.1:8673".to_owned())
}

fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("a path".to_owned()) } else { Ok(text.into()) }
}

fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|b| range.contains(b));
    let (min, max) = (ByteSize(*range.start()), ByteSize(*range.end()));
    bytes.ok_or_else(|| format!("a size such as 64MiB, from {min} to {max}"))
}

fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map_err(|_| "a duration such as 90s or 1h".to_owned())
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err("true or false".to_owned()),
    }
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
