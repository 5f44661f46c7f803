//! The wire protocols of maybed: one [`Request`] type, one [`Reply`] type, and the codecs that
//! turn bytes into the first and the second into bytes. Nothing here touches a socket.

mod error;
mod keys;
mod options;
mod reply;
mod request;

pub use error::{Error, ErrorCode};
pub use keys::{Keys, Span};
pub use options::{Hash, Kind, Layout, Options, Scheme, Seed, SyncMode};
pub use reply::{Answer, Answers, Counters, FilterInfo, ListRow, Reply, State, Ttl};
pub use request::{
    AfterRefusal, Expiry, ExpiryConditions, Family, IfMissing, KeyOp, KeyRequest, Request, Scan,
};

/// The longest name that a filter may have.
pub const MAX_NAME_BYTES: usize = 1024;
