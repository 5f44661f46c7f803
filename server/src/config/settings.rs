//! The one table of settings, which flags, variables and the file all follow.

use std::time::Duration;

use maybed_filter::{MAX_CAPACITY, MIN_PROB};
use maybed_protocol::parse_real;

use super::values::{
    address, duration, host_names, log_format, memory, missing_filters, number, password,
    password_file, path, size, switch,
};
use super::{Config, group};

/// Keeps the records of the largest transaction within what one log frame can hold.
const MAX_REQUEST_BYTES: u64 = 512 << 20;
const SECRET: &str = "PASSWORD";
const SWITCH: &str = "BOOL";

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
    pub(super) apply: fn(&mut Config, &str) -> Result<(), String>,
}

impl Setting {
    /// Its flag, without the leading dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    /// Whether its value must stay out of the process's arguments, which every user can read.
    pub fn is_secret(&self) -> bool {
        self.value_name == SECRET
    }

    /// Whether its value is several, with commas between.
    pub(super) fn is_list(&self) -> bool {
        matches!(self.value_name, "ADDRS" | "NAMES")
    }

    /// Whether its flag alone means `true`.
    pub fn is_switch(&self) -> bool {
        self.value_name == SWITCH
    }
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
        name: "unix_socket",
        value_name: "PATH",
        help: "A Unix socket to listen on as well [default: none]",
        apply: |config, text| set(&mut config.unix_socket, path(text).map(Some)),
    },
    Setting {
        name: "http",
        value_name: "ADDR",
        help: "Address and port for health checks, metrics and the status page [default: none]",
        apply: |config, text| set(&mut config.http, address(text).map(Some)),
    },
    Setting {
        name: "http_hosts",
        value_name: "NAMES",
        help: "Host names, with commas between, that HTTP answers to when there is no password",
        apply: |config, text| set(&mut config.http_hosts, host_names(text)),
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
        name: "busy_poll",
        value_name: SWITCH,
        help: "Stay awake between the requests of a lone, quick caller, and during its syncs [default: true]",
        apply: |config, text| set(&mut config.busy_poll, switch(text)),
    },
    Setting {
        name: "max_memory",
        value_name: "SIZE",
        help: "Memory for filters [default: what fits the container or machine, up to 72% of it]",
        apply: |config, text| set(&mut config.max_memory_bytes, memory(text)),
    },
    Setting {
        name: "max_request",
        value_name: "SIZE",
        help: "The largest request [default: 16MiB, or less with under 768MiB of memory]",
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
        name: "max_mirrors",
        value_name: "N",
        help: "Mirrors at once, of all filters together [default: 1000]",
        apply: |config, text| set(&mut config.max_mirrors, number(text, 0..=100_000)),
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
            let prob = Some(parse_real(text).map_err(|error| error.valid)?)
                .filter(|prob| (MIN_PROB..1.0).contains(prob));
            set(&mut config.default_prob, prob.ok_or(format!("from {MIN_PROB:e} to below 1")))
        },
    },
    Setting {
        name: "in_memory",
        value_name: SWITCH,
        help: "Never save the keys of a filter that is created without saying [default: false]",
        apply: |config, text| set(&mut config.in_memory, switch(text)),
    },
    Setting {
        name: "missing_filters",
        value_name: "redis|error",
        help: "Whether Redis's commands treat a missing filter as empty, or fail [default: redis]",
        apply: |config, text| set(&mut config.missing_filters, missing_filters(text)),
    },
    Setting {
        name: "password",
        value_name: SECRET,
        help: "The password that callers must give [default: none]",
        apply: |config, text| set(&mut config.password, password(text)),
    },
    Setting {
        name: "password_file",
        value_name: "FILE",
        help: "A file with the password that callers must give; or set MAYBED_PASSWORD",
        apply: |config, text| set(&mut config.password, password_file(text)),
    },
    Setting {
        name: "read_only_password",
        value_name: SECRET,
        help: "A second password, which cannot write [default: none]",
        apply: |config, text| set(&mut config.read_only_password, password(text)),
    },
    Setting {
        name: "read_only_password_file",
        value_name: "FILE",
        help: "A file with a second password, which cannot write; or set MAYBED_READ_ONLY_PASSWORD",
        apply: |config, text| set(&mut config.read_only_password, password_file(text)),
    },
    Setting {
        name: "allow_anonymous",
        value_name: SWITCH,
        help: "Listen beyond loopback even though there is no password [default: false]",
        apply: |config, text| set(&mut config.allow_anonymous, switch(text)),
    },
    Setting {
        name: "auth_timeout",
        value_name: "DURATION",
        help: "Time that a new connection has for TLS and its password [default: 10s]",
        apply: |config, text| {
            let valid = Duration::from_millis(1)..=Duration::from_secs(3600);
            let timeout = duration(text).ok().filter(|timeout| valid.contains(timeout));
            set(&mut config.auth_timeout, timeout.ok_or("a duration from 1ms to 1h".into()))
        },
    },
    Setting {
        name: "tls_cert",
        value_name: "FILE",
        help: "A PEM certificate chain; with it, all ports speak only TLS [default: none]",
        apply: |config, text| set(&mut config.tls_cert, path(text).map(Some)),
    },
    Setting {
        name: "tls_key",
        value_name: "FILE",
        help: "The certificate's PEM private key [default: none]",
        apply: |config, text| set(&mut config.tls_key, path(text).map(Some)),
    },
    Setting {
        name: "peers",
        value_name: "ADDRS",
        help: "HOST:PORT of every node of the group, with commas between [default: a single node]",
        apply: |config, text| set(&mut config.peers, group::peers(text)),
    },
    Setting {
        name: "advertise",
        value_name: "ADDR",
        help: "Which of the peers this node is [default: the listening address]",
        apply: |config, text| set(&mut config.advertise, group::node_address(text).map(Some)),
    },
    Setting {
        name: "join",
        value_name: "ADDR",
        help: "Any node of the cluster that this group is to be part of [default: none]",
        apply: |config, text| set(&mut config.join, group::node_address(text).map(Some)),
    },
    Setting {
        name: "cluster_password",
        value_name: SECRET,
        help: "The password that the nodes of a group give each other [default: none]",
        apply: |config, text| set(&mut config.cluster_password, password(text)),
    },
    Setting {
        name: "cluster_password_file",
        value_name: "FILE",
        help: "A file with the password that nodes give each other; or set MAYBED_CLUSTER_PASSWORD",
        apply: |config, text| set(&mut config.cluster_password, password_file(text)),
    },
    Setting {
        name: "cluster_ca",
        value_name: "FILE",
        help: "PEM roots for other nodes' certificates [default: tls_cert and the system's roots]",
        apply: |config, text| set(&mut config.cluster_ca, path(text).map(Some)),
    },
    Setting {
        name: "reads",
        value_name: "barrier|lease",
        help: "Confirm a group's checks with a majority, or by the leader's clock [default: barrier]",
        apply: |config, text| set(&mut config.reads, group::reads(text)),
    },
    Setting {
        name: "redis_cluster_listen",
        value_name: "ADDR",
        help: "A member's port for Redis Cluster's clients [default: the listening port + 10000]",
        apply: |config, text| set(&mut config.redis_cluster_listen, address(text).map(Some)),
    },
    Setting {
        name: "redis_cluster_announce",
        value_name: "ADDR",
        help: "Where Redis Cluster's clients reach this node, if that is through a mapped port",
        apply: |config, text| {
            set(&mut config.redis_cluster_announce, group::reachable(text, "callers").map(Some))
        },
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
    Setting {
        name: "log_format",
        value_name: "text|json",
        help: "How log lines are written [default: text]",
        apply: |config, text| set(&mut config.log_format, log_format(text)),
    },
    Setting {
        name: "slow_request",
        value_name: "DURATION",
        help: "Requests that take this long are logged; 0 is never [default: 100ms]",
        apply: |config, text| set(&mut config.slow_request, duration(text)),
    },
];

fn set<T>(field: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = value)
}
