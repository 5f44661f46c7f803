//! What nodes say to each other. The order of fields and variants is the protocol.

use bytes::Bytes;
use maybed_engine::FilterId;
use maybed_engine::replica::are_sound;
use openraft::raft::{
    AppendEntriesRequest, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::{EntryPayload, LogIdOptionExt};
use serde::{Deserialize, Serialize};

use super::{ShardAnswer, ShardCall};
use crate::types::{Applied, GroupId, LeaderId, LogId, NodeId, Types, Vote};

/// No log comes near this index or position, so counting on from one never overflows.
const MAX_NUMBER: u64 = u64::MAX / 4;

/// Says what a connection is for.
#[derive(Serialize, Deserialize)]
pub enum Hello {
    /// It gets one [`Status`]. Any node that has the password may ask.
    Status,
    Member {
        group: GroupId,
        /// The node that it is meant for. One that has since lost its disk has another id.
        to: NodeId,
        purpose: Purpose,
        stored: Option<Stored>,
    },
    /// It carries another group's [`Call::Shard`]s. One that wants to join knows of no `group` yet.
    Shard { group: Option<GroupId> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    /// Numbered [`Call`]s and their [`Answer`]s, in any order.
    Calls,
    /// Raft's entries, and an acknowledgement for each message.
    Append,
    /// [`CopyPiece`]s, and then the receiver's vote.
    Copy,
}

/// What a node has told a leader that it has stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stored {
    pub leader: Vote,
    pub log_id: LogId,
}

/// A node, and the leader or candidate that has its last vote.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct VoteReport {
    pub node: NodeId,
    pub voted_for: Option<LeaderId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub node: NodeId,
    pub address: String,
    pub version: String,
    pub standing: Standing,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Standing {
    /// It has never been in a group.
    Applicant { peers: Vec<String>, has_filters: bool },
    Member {
        group: GroupId,
        /// As it has applied them. It has none before its first copy of the group's filters.
        members: Vec<NodeId>,
        applied_position: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    Heartbeat(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TakeLead(TransferLeaderRequest<Types>),
    /// Asks the leader up to which entry a copy must have applied to be fresh.
    ReadIndex(VoteReport),
    /// Asks whom a node has last voted for.
    ReportVote,
    /// Asks the leader whether a node still belongs to the group.
    HasMember(NodeId),
    /// Callers' requests for the leader.
    Forward(Bytes),
    Change(Change),
    /// Asks the leader for a filter that is damaged on the caller.
    Mend(FilterId),
    /// Asks whether a filter is sound.
    Holds(FilterId),
    Shard(ShardCall),
    /// Asks for the address that a node gives out to Redis Cluster's clients.
    Announced,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Heartbeat(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    TakeLead(TransferLeaderResponse<Types>),
    /// With the time on the leader's engine.
    ReadIndex(u64, u64),
    VoteReport(VoteReport),
    HasMember(bool),
    Replies(Bytes),
    Done(Result<(), String>),
    /// This node does not lead, or has stopped. It has done nothing.
    NotServed,
    Shard(ShardAnswer),
    Announced(String),
}

/// What an operator can ask of a group. Each names a node by its address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Takes in a node that is waiting to join.
    Add(String),
    /// Goes on without a member.
    Remove(String),
    /// Hands the lead to this member, or else to the one that is furthest along.
    Transfer(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum CopyPiece {
    File { path: String, bytes: Bytes },
    End { leader: Vote, applied: Applied },
}

/// Whether a leader could have sent this. openraft takes that for granted.
pub fn is_well_formed(request: &AppendEntriesRequest<Types>) -> bool {
    let is_possible =
        |log_id: LogId| log_id.index < MAX_NUMBER && log_id.leader_id <= request.vote.leader_id;
    let mut last = request.prev_log_id;
    request.vote.committed
        && last.is_none_or(is_possible)
        && request.leader_commit.is_none_or(is_possible)
        && request.entries.iter().all(|entry| {
            let follows = entry.log_id.index == last.next_index() && last < Some(entry.log_id);
            last = Some(entry.log_id);
            follows
                && is_possible(entry.log_id)
                && match &entry.payload {
                    EntryPayload::Normal(batch) => {
                        batch.start < MAX_NUMBER && are_sound(batch.start, &batch.frames)
                    }
                    EntryPayload::Blank | EntryPayload::Membership(_) => true,
                }
        })
}

impl Applied {
    /// Whether this leader could have applied it.
    pub fn is_well_formed(&self, leader: &Vote) -> bool {
        leader.committed
            && self.position < MAX_NUMBER
            && *self.membership.log_id() <= self.log_id
            && self
                .log_id
                .is_some_and(|id| id.index < MAX_NUMBER && id.leader_id <= leader.leader_id)
    }
}
