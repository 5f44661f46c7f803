//! Callers that route by slot themselves, as Redis Cluster's clients do.
//!
//! Such a caller is sent to a slot's group instead of being forwarded, which keeps its map fresh.
//! It also asks every group for its filters and joins the replies, so each must give only its own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use maybed_cluster::{Member, ShardError};
use maybed_protocol::{
    Error, Group, GroupNumber, HostPort, Reach, Reply, Request, ShardMap, Slot, Slots, Topology,
    TopologyShard,
};

use super::{Executor, Shared};
use crate::access::Caller;
use crate::errors::from_shards;
use crate::routing::route_within;

/// What an executor knows of whether its caller routes by slot.
#[derive(Default)]
pub(super) struct Redirects {
    is_on: bool,
    /// One map serves a whole turn, since some clients send all of a pipeline again if any of it
    /// is redirected.
    view: Option<View>,
    /// Set if the next request is for [`View::answer`].
    pub taken: Option<View>,
    /// On a single node, the address that the caller has reached it at.
    reached_at: Option<Box<HostPort>>,
}

/// The map of a cluster of several groups, and this node's group in it.
#[derive(Clone)]
pub(super) struct View {
    map: Arc<ShardMap>,
    own: GroupNumber,
}

impl Redirects {
    #[inline]
    pub fn begin_turn(&mut self, shared: &Shared) {
        if self.is_on {
            self.view = shared.sharded_member().and_then(|member| {
                let map = member.shard_map()?;
                Some(View { own: member.group_number(&map)?, map })
            });
        }
    }

    /// Whether the request, or any of a batch, is not to be carried out as usual.
    pub fn concern(&self, request: &Request) -> bool {
        self.view.as_ref().is_some_and(|view| view.concerns(request))
    }

    /// Whether the request is to be answered by [`View::answer`]. If so, that must come next.
    #[inline]
    pub fn takes(&mut self, request: &Request) -> bool {
        self.taken = self.view.as_ref().filter(|view| view.concerns(request)).cloned();
        self.taken.is_some()
    }
}

impl View {
    fn concerns(&self, request: &Request) -> bool {
        match request {
            Request::Scan(_) | Request::CountFilters | Request::DropAll => true,
            Request::Batch(requests) => requests.iter().any(|request| self.concerns(request)),
            _ => matches!(request.reach(), Reach::Slot(slot) if self.elsewhere(slot).is_some()),
        }
    }

    pub async fn answer(
        &self,
        member: &Arc<Member>,
        shared: &Shared,
        caller: &Caller,
        request: &Request<'_>,
    ) -> Reply {
        if let Reach::Slot(slot) = request.reach()
            && let Some(moved) = self.moved(slot)
        {
            return Reply::Error(moved);
        }
        let owned = self.map.slots(|whose| whose.owner == self.own);
        match request {
            _ if !owned.is_empty() => {
                route_within(member, &shared.meters, caller, request, owned).await
            }
            Request::Scan(_) => Reply::Page { cursor: 0, names: Vec::new() },
            Request::CountFilters => Reply::Number(0),
            _ => Reply::Done,
        }
    }

    /// A slot on its way here does not count, since its owner may already be sending callers here.
    fn elsewhere(&self, slot: Slot) -> Option<&Group> {
        let whose = self.map.assignment(slot);
        let is_foreign = whose.owner != self.own && whose.destination() != Some(self.own);
        self.map.group(whose.owner).filter(|_| is_foreign)
    }

    fn moved(&self, slot: Slot) -> Option<Error> {
        Some(Error::moved(slot, &announced(self.elsewhere(slot)?).next()?.1))
    }
}

impl Executor<'_> {
    /// Says that the caller routes by slot, and understands [`Error::moved`].
    pub fn redirect_from_now_on(&mut self) {
        self.redirects.is_on = true;
        self.redirects.begin_turn(self.shared);
    }

    /// Precedes a [`Request::Topology`].
    pub fn note_reached_at(&mut self, address: Option<HostPort>) {
        self.redirects.reached_at = address.map(Box::new);
    }

    pub(super) fn topology(&mut self, will_route: bool) -> Result<Reply, Error> {
        self.require_no_transaction()?;
        let Some(member) = &self.shared.group else {
            let nodes = vec![(self.shared.run_id, self.single_address())];
            let shards = vec![TopologyShard { slots: Slots::all(), nodes }];
            return Ok(Reply::Topology(Topology { own_id: self.shared.run_id, shards }));
        };
        let map = member.shard_map().ok_or_else(|| from_shards(ShardError::NotJoined))?;
        let shard = |(number, group)| TopologyShard {
            slots: map.slots(|whose| whose.owner == number),
            nodes: announced(group).collect(),
        };
        if will_route {
            self.redirect_from_now_on();
        }
        Ok(Reply::Topology(Topology {
            own_id: member.id(),
            shards: map.groups().map(shard).collect(),
        }))
    }

    /// A caller on the Unix socket is on this machine, and gets the port there.
    fn single_address(&mut self) -> HostPort {
        let (given, port) = (&self.shared.config.redis_cluster_announce, self.shared.listening);
        let host: IpAddr = match port.ip() {
            ip if !ip.is_unspecified() => ip,
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let known = given.clone().or(self.redirects.reached_at.take().map(|address| *address));
        known.unwrap_or_else(|| HostPort { host: host.to_string(), port: port.port() })
    }
}

/// Parsing also keeps another node's text from breaking a reply's lines.
fn announced(group: &Group) -> impl Iterator<Item = (u64, HostPort)> {
    group.nodes.iter().filter_map(|node| Some((node.id, node.announced.parse().ok()?)))
}
