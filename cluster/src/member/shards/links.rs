//! Calls to the leaders of other groups.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use maybed_types::{Group, GroupNumber, ShardMap};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::link::{Answer, Call, CallClient, CallError, Hello, ShardAnswer, ShardCall};
use crate::member::forwarding::{LOST_TIME, PIPELINE_GAP, SUSPECT_TIME};
use crate::member::{ForwardError, HOLD_TIME, Member, POLL_INTERVAL, Unavailable};
use crate::types::GroupId;

/// Busy callers ask a group for its map no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Links(Mutex<HashMap<GroupId, Arc<Route>>>);

/// The way to one group.
#[derive(Default)]
struct Route {
    /// The node that last answered as its leader, and the version of the group's entry then.
    leader: Mutex<Option<(u64, u64)>>,
    /// By node, and by whether it is a move's: callers' requests never queue behind its batches.
    links: Mutex<HashMap<(u64, bool), Arc<LinkSlot>>>,
    gave_up_at: Mutex<Option<Instant>>,
    refreshed_at: tokio::sync::Mutex<Option<Instant>>,
}

type LinkSlot = tokio::sync::Mutex<Option<Arc<CallClient>>>;

impl Links {
    /// Closes the links to nodes that are no longer in the cluster.
    pub fn retain(&self, map: &ShardMap) {
        self.0.lock().retain(|id, route| {
            let group = map.groups().find(|(_, group)| group.id == *id);
            let nodes = group.map_or(&[][..], |(_, group)| &group.nodes);
            route.links.lock().retain(|(id, _), _| nodes.iter().any(|node| node.id == *id));
            group.is_some()
        });
    }

    fn route(&self, group: &Group) -> Arc<Route> {
        self.0.lock().entry(group.id).or_default().clone()
    }
}

impl Member {
    /// Asks a group for its map, after it has refused a slot that `map` gives it.
    pub async fn refresh_map(self: &Arc<Self>, map: &ShardMap, number: GroupNumber) {
        let Some(group) = map.group(number) else { return };
        let route = self.shards.links.route(group);
        let Ok(mut refreshed_at) = route.refreshed_at.try_lock() else { return };
        if refreshed_at.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL) {
            let _ = timeout(SUSPECT_TIME, self.trade_maps(number)).await;
            *refreshed_at = Some(Instant::now());
        }
    }

    /// Returns whether the group has answered.
    pub(super) async fn trade_maps(self: &Arc<Self>, number: GroupNumber) -> bool {
        let Some(own) = self.known_map() else { return false };
        let answer = self.ask_group(&own, number, ShardCall::Map(ShardMap::clone(&own))).await;
        let Ok(ShardAnswer::Map(theirs)) = answer else { return false };
        self.learn(&theirs);
        true
    }

    /// Makes a call to whichever node leads a group. It goes to another node only after one has
    /// said that it did nothing, unless it may be repeated.
    pub(super) async fn ask_group(
        self: &Arc<Self>,
        map: &ShardMap,
        number: GroupNumber,
        call: ShardCall,
    ) -> Result<ShardAnswer, ForwardError> {
        let group = map.group(number).ok_or(ForwardError::Unavailable(Unavailable))?;
        if self.is_own_group(map, number) {
            return self.ask_own_leader(call).await;
        }
        let route = self.shards.links.route(group);
        // A pipeline waits once for a group that is down, and not for each part.
        let has_just_given_up =
            route.gave_up_at.lock().is_some_and(|at| at.elapsed() < PIPELINE_GAP);
        let deadline = Instant::now() + if has_just_given_up { POLL_INTERVAL } else { HOLD_TIME };
        let leader = route.leader.lock().filter(|(_, version)| *version >= group.version);
        let first = group.nodes.iter().position(|node| leader.is_some_and(|(id, _)| id == node.id));
        let nodes = group.nodes.iter().cycle().skip(first.unwrap_or(0));
        for (node, tries) in nodes.zip(1..) {
            let is_for_move = matches!(call, ShardCall::Records { .. });
            let link = route.links.lock().entry((node.id, is_for_move)).or_default().clone();
            // However short the wait, one link gets time to open. Otherwise busy callers would keep
            // each other from ever finding that the group is back.
            let dial_by = Instant::now() + SUSPECT_TIME;
            let dial_by = if tries == 1 { dial_by } else { dial_by.min(deadline) };
            match self.ask_node((&link, dial_by), &node.address, Some(group.id), call.clone()).await
            {
                Ok(Answer::Shard(answer)) => {
                    *route.leader.lock() = Some((node.id, group.version));
                    return Ok(answer);
                }
                Ok(Answer::NotServed) | Err(CallError::NotSent(_)) => {}
                _ if call.may_repeat() => {}
                _ => return Err(ForwardError::OutcomeUnknown),
            }
            // The next caller begins with the next node, which may be all that it has time for.
            let next = &group.nodes[(first.unwrap_or(0) + tries) % group.nodes.len()];
            *route.leader.lock() = Some((next.id, group.version));
            if Instant::now() >= deadline {
                break;
            }
            if tries % group.nodes.len() == 0 {
                sleep(POLL_INTERVAL).await;
            }
        }
        *route.gave_up_at.lock() = Some(Instant::now());
        Err(ForwardError::Unavailable(Unavailable))
    }

    pub(super) async fn ask_own_leader(
        self: &Arc<Self>,
        call: ShardCall,
    ) -> Result<ShardAnswer, ForwardError> {
        match self.ask_leader(|| Call::Shard(call.clone())).await? {
            Answer::Shard(answer) => Ok(answer),
            _ => Err(ForwardError::OutcomeUnknown),
        }
    }

    /// Makes a call that may take long, for as long as the node shows that it is there.
    pub(super) async fn ask_node(
        &self,
        (link, dial_by): (&LinkSlot, Instant),
        address: &str,
        group: Option<GroupId>,
        call: ShardCall,
    ) -> Result<Answer, CallError> {
        let open = async {
            let mut link = link.lock().await;
            if let Some(caller) = link.as_ref().filter(|caller| !caller.is_broken()) {
                return Ok(caller.clone());
            }
            let dialled = self.peers.connect(address, &Hello::Shard { group }).await?;
            Ok(link.insert(Arc::new(CallClient::new(dialled))).clone())
        };
        let caller = timeout_at(dial_by, open).await.unwrap_or_else(|late| Err(late.into()));
        let caller = caller.map_err(CallError::NotSent)?;
        let lost = async {
            loop {
                sleep(SUSPECT_TIME).await;
                let ping = timeout(LOST_TIME, caller.call(Call::Shard(ShardCall::Ping))).await;
                if !matches!(ping, Ok(Ok(_))) {
                    link.lock().await.take_if(|open| Arc::ptr_eq(open, &caller));
                    return Err(CallError::NoAnswer);
                }
            }
        };
        tokio::select! {
            biased;
            answer = caller.call(Call::Shard(call)) => answer,
            failure = lost => failure,
        }
    }
}
