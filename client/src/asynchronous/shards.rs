//! The groups of a cluster. A single server refuses these calls with `Conflict`.

use maybed_protocol::{GroupNumber, Slots};

use crate::fields::{field, parse_lines, reply_field, value};
use crate::{Client, Result};

/// One group of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shard {
    /// Its number.
    pub group: GroupNumber,
    /// The `HOST:PORT` of each member. The first was last known to lead.
    pub nodes: Vec<String>,
    /// The slots that it owns.
    pub slots: Slots,
    /// What it holds, unless it does not answer.
    pub usage: Option<ShardUsage>,
}

/// What one group holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardUsage {
    /// How many filters.
    pub filters: u64,
    /// The memory that they take, or would if all were paged in.
    pub bytes: u64,
    /// Its leader's memory budget.
    pub max_bytes: u64,
    /// Whether a repair may have lost filters.
    pub has_lost_names: bool,
    /// Changes whenever a filter may have been renamed over another.
    pub renames_mark: u64,
}

/// Slots that are to go from one group to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotMove {
    /// Their owner.
    pub from: GroupNumber,
    /// Their next owner.
    pub to: GroupNumber,
    /// The slots.
    pub slots: Slots,
    /// How many filters they have.
    pub filters: u64,
    /// The memory that those take.
    pub bytes: u64,
}

impl Client {
    /// The groups of the server's cluster.
    pub async fn shards(&self) -> Result<Vec<Shard>> {
        parse_lines(self.query(["shards"]).await?, 0, Shard::parse)
    }

    /// The moves that even out the groups' memory, or else those that leave `drained` with no slot.
    pub async fn plan_moves(&self, drained: Option<GroupNumber>) -> Result<Vec<SlotMove>> {
        let drained = drained.map(|group| group.to_string());
        let words = ["shards", "plan"].into_iter().chain(drained.as_deref());
        parse_lines(self.query(words).await?, 1, SlotMove::parse)
    }

    /// Begins a move unless it is under way, and waits a moment for its end. Returns how many bytes
    /// have been sent, or `None` once it is over. It goes on whether or not anybody asks again.
    pub async fn poll_move(&self, step: &SlotMove) -> Result<Option<u64>> {
        let [from, to, slots] =
            [step.from.to_string(), step.to.to_string(), step.slots.to_string()];
        let reply = self.query(["shards", "move", &from, &to, &slots]).await?;
        let moving: u64 = reply_field(&reply, "moving")?;
        let sent_bytes = reply_field(&reply, "sent_bytes")?;
        Ok((moving > 0).then_some(sent_bytes))
    }

    /// Takes a group that owns no slot out of the cluster, for good.
    pub async fn remove_group(&self, group: GroupNumber) -> Result<()> {
        self.change(&[b"shards", b"leave", group.to_string().as_bytes()]).await
    }
}

impl Shard {
    fn parse(line: &str) -> Option<Self> {
        let usage = || {
            Some(ShardUsage {
                filters: value(line, "filters")?,
                bytes: value(line, "bytes")?,
                max_bytes: value(line, "max_bytes")?,
                has_lost_names: field(line, "lost_names")? == "1",
                renames_mark: value(line, "renames_mark")?,
            })
        };
        let nodes = field(line, "nodes")?.split(',').map(str::to_owned).collect();
        Some(Self {
            group: value(line, "group")?,
            nodes,
            slots: value(line, "slots")?,
            usage: usage(),
        })
    }
}

impl SlotMove {
    fn parse(line: &str) -> Option<Self> {
        Some(Self {
            from: value(line, "from")?,
            to: value(line, "to")?,
            slots: value(line, "slots")?,
            filters: value(line, "filters")?,
            bytes: value(line, "bytes")?,
        })
    }
}
