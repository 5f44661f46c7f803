//! A group as one of several in a cluster.
//!
//! Each group logs its own copy of the map, and that alone decides what it serves. Leaders trade
//! their copies, and merge what they get. Only a committed map ever leaves a node, since whoever
//! reads in it that a slot has become theirs begins to serve that slot.

mod arrivals;
mod displacement;
mod joining;
mod links;
mod moving;
mod operations;
mod upkeep;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use maybed_engine::{Engine, Error, Ownership, Ticket};
use maybed_types::{Group, GroupNode, GroupNumber, ShardMap};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::displacement::DISPLACED;
use self::links::Links;
pub use self::operations::{ShardError, Survey};
use super::admission::Served;
use super::epoch::Epoch;
use super::{ForwardError, Member, MemberRole};
use crate::link::{Answer, ShardAnswer, ShardCall};

/// Carries out requests that change nothing, for another group. Gives the replies.
pub type ReadHandler = Box<dyn Fn(Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// What a member keeps of its cluster.
#[derive(Default)]
pub struct Shards {
    /// The node that it is to ask for a place, unless its group has one.
    pub join: Option<String>,
    founding_hold: Duration,
    /// Its group has taken the place of one that a cluster still needs.
    displaced: CancellationToken,
    /// All committed maps that it has seen, merged.
    known: watch::Sender<Option<Arc<ShardMap>>>,
    /// The last of its own group's among them.
    merged: Mutex<Weak<Ownership>>,
    links: Links,
    reader: OnceLock<ReadHandler>,
}

impl Shards {
    pub fn new(join: Option<String>, founding_hold: Duration) -> Self {
        Self { join, founding_hold, ..Self::default() }
    }
}

impl Member {
    /// The newest map that this node knows of. It tells where to send a request, and proves nothing.
    /// A group that has never had another beside it gets the map of a cluster of one. `None` until
    /// this node has joined.
    pub fn shard_map(&self) -> Option<Arc<ShardMap>> {
        let alone = || self.own_entry().filter(|_| self.shards.join.is_none());
        self.known_map().or_else(|| Some(Arc::new(ShardMap::new(alone()?))))
    }

    /// The number that this node's group has in a map.
    pub fn group_number(&self, map: &ShardMap) -> Option<GroupNumber> {
        map.number_of(self.replica.store.group()?)
    }

    /// The slots that an engine of this node may answer for.
    #[inline]
    pub fn served_by(&self, engine: &Engine) -> Served {
        Served::new(engine, self.shards.join.is_some(), None)
    }

    /// Says what carries out the reads that other groups send. Only the first call counts.
    pub fn serve_reads_with(&self, handler: ReadHandler) {
        self.shards.reader.get_or_init(|| handler);
    }

    /// Has a group carry out requests, and returns what its handler gave. Without writes, they go
    /// to the [`ReadHandler`], which for this node's group is this node's.
    pub async fn send_to_group(
        self: &Arc<Self>,
        map: &ShardMap,
        number: GroupNumber,
        (requests, has_writes): (Bytes, bool),
    ) -> Result<Bytes, ForwardError> {
        match self.shards.reader.get() {
            Some(read) if !has_writes && self.is_own_group(map, number) => Ok(read(requests).await),
            _ => match self
                .ask_group(map, number, ShardCall::Requests { requests, has_writes })
                .await?
            {
                ShardAnswer::Replies(replies) => Ok(replies),
                _ => Err(ForwardError::OutcomeUnknown),
            },
        }
    }

    /// Carries out a call from another group, or from this one. Once begun, it runs to its end.
    pub(super) fn answer_shard_call(
        self: &Arc<Self>,
        call: ShardCall,
    ) -> BoxFuture<'static, Answer> {
        let member = self.clone();
        Box::pin(async move {
            let answer = tokio::spawn(async move { member.carry_out_shard_call(call).await }).await;
            let answer = answer.unwrap_or_else(|error| Some(Err(error.to_string())));
            answer.map_or(Answer::NotServed, |it| {
                Answer::Shard(it.unwrap_or_else(ShardAnswer::Failed))
            })
        })
    }

    /// `None` if this node does not lead.
    async fn carry_out_shard_call(
        self: &Arc<Self>,
        call: ShardCall,
    ) -> Option<Result<ShardAnswer, String>> {
        let epoch = self.open_epoch();
        Some(match call {
            ShardCall::Ping => Ok(ShardAnswer::Done),
            ShardCall::Apply(group) => self.pass_on_application(group).await,
            ShardCall::Admit(group) => self.admit_group(&*epoch?, group).await,
            ShardCall::Map(map) => {
                epoch?;
                self.learn(&map);
                Ok(ShardAnswer::Map(ShardMap::clone(&*self.known_map()?)))
            }
            ShardCall::Requests { requests, has_writes: true } => {
                Ok(ShardAnswer::Replies(self.handler.get()?(self.begin_write()?, requests).await))
            }
            ShardCall::Requests { requests, has_writes: false } => {
                Ok(ShardAnswer::Replies(epoch.and(self.shards.reader.get())?(requests).await))
            }
            ShardCall::Report => self.report(&*epoch?).await,
            ShardCall::Move { slots, to, max_bytes } => {
                self.poll_move(&epoch?, (slots, to), max_bytes).await
            }
            ShardCall::Arrive { map, copying, wall_lead_ms } => {
                self.begin_arrival(&*epoch?, &map, copying, wall_lead_ms).await
            }
            ShardCall::Records { copying, records } => {
                self.take_records(&*epoch?, copying, records).await
            }
            ShardCall::Evict(number) => self.evict(&*epoch?, number).await,
            ShardCall::Leave => self.leave(&*epoch?).await,
        })
    }

    fn known_map(&self) -> Option<Arc<ShardMap>> {
        let namespace = &self.replica.slot.get().namespace;
        if let Some(own) = namespace.ownership()
            && namespace.journal.has_reached(Ticket::committed(own.position))
        {
            let mut merged = self.shards.merged.lock();
            if merged.as_ptr() != Arc::as_ptr(&own) {
                self.learn(&own.map);
                *merged = Arc::downgrade(&own);
            }
        }
        self.shards.known.borrow().clone()
    }

    /// Takes in a committed map, if it is of this group's cluster.
    fn learn(&self, map: &ShardMap) {
        if self.group_number(map).is_none() {
            return;
        }
        self.shards.known.send_if_modified(|known| {
            let mut merged = known.as_deref().unwrap_or(map).clone();
            merged.merge(map);
            let is_new = known.as_deref() != Some(&merged);
            if is_new {
                *known = Some(Arc::new(merged));
            }
            is_new
        });
    }

    fn is_own_group(&self, map: &ShardMap, number: GroupNumber) -> bool {
        map.group(number).map(|group| group.id) == self.replica.store.group()
    }

    /// This group as a map would list it now.
    fn own_entry(&self) -> Option<Group> {
        let mut rows = self.members();
        rows.retain(|row| row.role != MemberRole::Learner);
        // Without a leader, this node is the one that is known to run.
        rows.sort_by_key(|row| (row.role != MemberRole::Leader, row.id != self.id()));
        let nodes = rows.into_iter().map(|row| GroupNode {
            announced: self.announced_by(&row),
            id: row.id,
            address: row.address,
        });
        let id = self.replica.store.group()?;
        Some(Group { id, version: 0, nodes: nodes.collect(), has_left: false })
            .filter(Group::is_plausible)
    }

    fn open_epoch(&self) -> Option<Arc<Epoch>> {
        self.epoch.borrow().clone().filter(|epoch| !epoch.generation.journal.has_ended())
    }

    /// Runs an engine's blocking work.
    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let outcome = self.replica.store.threads.run(move || Ok(work())).await;
        outcome.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}
