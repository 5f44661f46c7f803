//! The maybed server.
//!
//! ```text
//! socket → connection → executor → engine
//!              ↑                      ↓
//!              └── reply waits ─── journal
//! ```
//!
//! `docs/architecture.md` follows a request through these, and describes the threads.

mod access;
mod audit;
mod backup;
mod compat;
mod config;
mod connection;
mod credentials;
mod dialer;
mod errors;
mod executor;
mod filter_search;
mod group;
mod http;
#[cfg(test)]
mod in_process;
mod limits;
mod listen;
mod load_config;
mod log_output;
mod memory;
mod metrics;
mod options;
mod routing;
mod server;
mod usage;

pub use backup::Backup;
pub use config::{
    Config, ConfigError, LogFormat, MissingFilters, Password, PasswordSource, Prefixes, Reads,
    Right, SETTINGS, Setting, Sources, User,
};
pub use credentials::Credentials;
pub use log_output::LogOutput;
pub use maybed_engine::{Fault, Report, StorageError, repair, restore, verify};
pub use options::settings_from_options;
pub use server::{MemoryGauge, Server, ServerError};
