//! What the stream, the copier and the voucher know of each other.

use std::num::NonZeroU64;

use tokio::sync::{Mutex, Notify, watch};

use super::Follow;
use super::tag::Origin;
use crate::source::Source;
use crate::source::table::Table;

pub struct Shared<'a> {
    pub follow: &'a Follow,
    pub source: &'a Source,
    pub table: Table,
    pub origin: Origin,
    pub tag: NonZeroU64,
    /// The filter has the keys of all commits up to this position, unless it awaits its first copy.
    pub position: watch::Sender<u64>,
    /// How many copies have been promoted, counting one that an earlier session made.
    pub copies: watch::Sender<u64>,
    pub rebuild_wanted: Notify,
    /// While another task holds this, the stream confirms nothing new.
    pub confirming: Mutex<()>,
    /// The transactions that may change the table's definition, and have not been seen to end. It
    /// is locked while the filter's readiness is changed.
    pub definitions: Mutex<Vec<u64>>,
}
