//! Keeps a filter in step with a column of a PostgreSQL table, whoever writes to it.
//!
//! ```text
//! follower ──→ source (the table, its slot, its rows and changes) ──→ wire (connections)
//!     └──────→ the filter, through the client
//! ```
//!
//! A follower has no state of its own. The filter's tag says which table, publication and timeline
//! it was filled from, and the slot says how far. `docs/postgres.md` describes it for its users.

mod error;
mod follower;
mod source;
mod wire;

pub use error::Error;
pub use follower::{Follow, Progress, Stopped, Verified, follow, stop, verify};
pub use wire::Database;
