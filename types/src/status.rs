//! A filter's state, traffic and expiry, as the engine keeps them and the protocols carry them.

use serde::{Deserialize, Serialize};

use crate::words::words;

/// Whether a filter's answers can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// They can.
    Ready,
    /// Keys are still missing, so every check answers Yes.
    Loading,
    /// Keys may have been lost, so key commands fail.
    Damaged,
}

words!(State, "state": Ready = "ready", Loading = "loading", Damaged = "damaged");

/// What has happened to a filter since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Checks answered Yes.
    pub check_hits: u64,
    /// Checks answered No.
    pub check_misses: u64,
    /// Adds of new keys.
    pub set_hits: u64,
    /// Adds of keys that were present.
    pub set_misses: u64,
    /// Times it was read into memory.
    pub page_ins: u64,
    /// Times it was put out of memory.
    pub page_outs: u64,
}

/// What must hold for a new expiry to be set. No expiry counts as later than any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpiryConditions {
    /// The filter has no expiry.
    pub unset: bool,
    /// The filter has an expiry.
    pub set: bool,
    /// The new expiry is later than the present one.
    pub later: bool,
    /// The new expiry is earlier than the present one.
    pub earlier: bool,
}
