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
//! it does not hold. A `Mirror` answers checks with no round trip.

mod address;
mod asynchronous;
pub mod blocking;
mod connection;
mod error;
mod existing;
mod fields;

pub use maybed_protocol::{
    Answer, Answers, Comparison, Counters, Error as ServerError, ErrorCode, FilterInfo,
    GroupNumber, Hash, Kind, Layout, ListRow, OptionError, Options, Reply, Scheme, Seed, Slots,
    State, SyncMode, Ttl, WhichRow,
};

pub use self::address::{Address, Login};
pub use self::asynchronous::batch::Batch;
pub use self::asynchronous::builder::Builder;
pub use self::asynchronous::client::{Client, Stats};
pub use self::asynchronous::filter::Filter;
pub use self::asynchronous::guard::{Guard, GuardCounts};
#[cfg(feature = "filter")]
pub use self::asynchronous::local_copy::LocalCopy;
#[cfg(feature = "mirror")]
pub use self::asynchronous::mirror::{Mirror, MirrorOptions, MirrorStatus, fork_count};
pub use self::asynchronous::nodes::Node;
pub use self::asynchronous::shards::{Shard, ShardUsage, SlotMove};
pub use self::asynchronous::transfer::{Export, Import};
pub use self::asynchronous::which::Which;
pub use self::error::{Error, Result};
pub use self::existing::lacking_option;
