//! What the groups of a cluster say to each other. The order of fields and variants is the protocol.

use bytes::Bytes;
use maybed_engine::SlotUsage;
use maybed_types::{Assignment, Group, GroupNumber, ShardMap, Slot, Slots};
use serde::{Deserialize, Serialize};

/// All but the first two are for a group's leader. Every map in them is committed.
#[derive(Clone, Serialize, Deserialize)]
pub enum ShardCall {
    /// Shows that the link still works.
    Ping,
    /// Asks any node of the cluster to take in a group.
    Apply(Group),
    /// Passes that on, until it reaches the group that gives out numbers.
    Admit(Group),
    /// Trades the caller's map for the group's.
    Map(ShardMap),
    /// Callers' requests.
    Requests {
        requests: Bytes,
        has_writes: bool,
    },
    Report,
    /// Begins a move out of the group, or asks how far it is. Gets the map once it is over.
    Move {
        slots: Slots,
        to: GroupNumber,
        /// It fails if a round has more than this to send.
        max_bytes: u64,
    },
    /// Begins a move into the group, of the slots that have this assignment in the map.
    Arrive {
        map: ShardMap,
        copying: Assignment,
        wall_lead_ms: i64,
    },
    /// The next batch of that move.
    Records {
        copying: Assignment,
        records: Bytes,
    },
    /// Takes a group that owns nothing out of the cluster.
    Leave,
    /// Has the group that gives out numbers do that for one that does not answer.
    Evict(GroupNumber),
}

#[derive(Serialize, Deserialize)]
pub enum ShardAnswer {
    Done,
    Failed(String),
    Map(ShardMap),
    Replies(Bytes),
    Report(Box<Report>, Option<ShardMap>),
    Moving { sent_bytes: u64 },
    Ready { wall_ms: u64, wall_lead_ms: i64 },
}

/// What a group's leader says of its filters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The slots that have any.
    pub usage: Vec<(Slot, SlotUsage)>,
    /// The memory that they may use.
    pub max_memory_bytes: u64,
    /// Whether a repair may have lost some.
    pub has_lost_names: bool,
    /// Changes whenever one may have been renamed over another.
    pub renames_mark: u64,
}

impl Report {
    /// What all its filters take.
    pub fn total(&self) -> SlotUsage {
        self.usage.iter().fold(SlotUsage::default(), |sum, (_, more)| sum.plus(*more))
    }
}

impl ShardCall {
    /// Whether it may be sent again although it may have been carried out.
    pub fn may_repeat(&self) -> bool {
        !matches!(
            self,
            Self::Requests { has_writes: true, .. } | Self::Arrive { .. } | Self::Records { .. }
        )
    }
}
