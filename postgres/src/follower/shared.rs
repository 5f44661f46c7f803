//! What a session's tasks know of each other.

use std::num::NonZeroU64;

use maybed_client::Filter;
use tokio::sync::{Mutex, Notify, watch};

use super::Follow;
use super::stored::StoredPosition;
use crate::source::Source;
use crate::source::table::Table;

pub struct Shared<'a> {
    pub follow: &'a Follow,
    /// Its calls fail after a lost connection, since the server may be back with older data.
    pub filter: Filter,
    pub source: &'a Source,
    pub table: Table,
    pub tag: NonZeroU64,
    /// The filter has the keys of all commits up to this position, unless it awaits its first copy.
    pub position: watch::Sender<u64>,
    pub stored: StoredPosition,
    /// `synchronous_standby_names` has been seen to list the follower.
    pub listed: Notify,
    /// How many copies have been promoted, counting one that an earlier session made.
    pub copies: watch::Sender<u64>,
    pub rebuild_wanted: Notify,
    /// While another task holds this, `position` stays as it is.
    pub confirming: Mutex<()>,
    /// The transactions that may change the table's definition, and have not been seen to end. It
    /// is locked while the filter's readiness is changed.
    pub definitions: Mutex<Vec<u64>>,
}
