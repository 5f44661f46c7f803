//! The async client. The crate's root exports its types.

pub mod algebra;
pub mod batch;
pub mod builder;
pub mod client;
mod counter;
pub mod filter;
pub mod guard;
#[cfg(feature = "filter")]
pub mod local_copy;
#[cfg(feature = "mirror")]
pub mod mirror;
pub mod nodes;
pub mod shards;
pub mod transfer;
pub mod which;
