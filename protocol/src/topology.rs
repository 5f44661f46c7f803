//! A cluster as Redis Cluster's clients are shown it.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, HostPort, Slot, Slots};

/// Which nodes serve which slots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// The id of the node that answers.
    pub own_id: u64,
    /// One for each group.
    pub shards: Vec<TopologyShard>,
}

/// One group, or a single node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopologyShard {
    /// The slots that it owns.
    pub slots: Slots,
    /// Each node's id and address. The first is shown as the primary.
    pub nodes: Vec<(u64, HostPort)>,
}

impl Error {
    /// Sends a caller to the node that has a slot. As in Redis, an IPv6 address has no brackets.
    pub fn moved(slot: Slot, HostPort { host, port }: &HostPort) -> Self {
        Self::new(ErrorCode::Moved, format!("{slot} {host}:{port}"))
    }
}
