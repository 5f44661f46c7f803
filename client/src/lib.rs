//! A client for maybed, the membership filter server.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = maybed_client::Client::connect("127.0.0.1:8673").await?;
//! let users = client.open_or_create("users", &"capacity=1000000 prob=0.001".parse()?).await?;
//! users.add("ann").await?;
//! assert!(users.check("ann").await?);
//! # Ok(()) }
//! ```
//!
//! Clones of a [`Client`] share one connection, and their calls are pipelined. [`blocking`] has
//! the same calls for code without a runtime. A [`Guard`] saves a database the reads of keys that
//! it does not hold.

mod address;
mod algebra;
mod batch;
pub mod blocking;
mod builder;
mod client;
mod connection;
mod error;
mod filter;
mod guard;
#[cfg(feature = "filter")]
mod local_copy;
mod transfer;
mod which;

pub use maybed_protocol::{
    Answer, Answers, Counters, Error as ServerError, ErrorCode, FilterInfo, Hash, Kind, Layout,
    ListRow, OptionError, Options, Reply, Scheme, Seed, State, SyncMode, Ttl, WhichRow,
};

pub use self::address::Address;
pub use self::algebra::Comparison;
pub use self::batch::Batch;
pub use self::builder::Builder;
pub use self::client::{Client, Stats};
pub use self::error::{Error, Result};
pub use self::filter::Filter;
pub use self::guard::{Guard, GuardCounts};
#[cfg(feature = "filter")]
pub use self::local_copy::LocalCopy;
pub use self::transfer::{Export, Import};
pub use self::which::Which;
