//! The maybed server.
//!
//! ```text
//! socket → connection → executor → store → filter
//!              ↑                     ↓
//!              └── reply waits ──── log → disk ← snapshots
//! ```
//!
//! `docs/architecture.md` follows a request through these, and describes the threads.

mod access;
mod backup;
mod clock;
mod compat;
mod config;
mod connection;
mod executor;
mod http;
mod limits;
mod listen;
mod load_config;
mod memory;
mod metrics;
mod server;
#[cfg(test)]
mod simulation;
mod storage;
mod store;

pub use backup::Backup;
pub use config::{
    Config, ConfigError, LogFormat, MissingFilters, Password, PasswordSource, SETTINGS, Setting,
    Sources,
};
pub use executor::settings_from_options;
pub use server::{Credentials, MemoryGauge, Server, ServerError};
pub use storage::inspect::{Report, repair, verify};
pub use storage::restore::restore;
pub use storage::{Fault, StorageError};
