//! Requests in a group: writes are for the leader, and reads need proof that this copy is fresh.

use std::fmt::Write;
use std::sync::Arc;

use maybed_cluster::{Change, Member, Served};
use maybed_engine::{Error as EngineError, Ticket};
use maybed_protocol::{Error, ErrorCode, HostPort, NodesOp, Reach, Reply, Request, slot_of};

use super::Executor;
use crate::access::{has_script, needs_leader};
use crate::errors::{from_engine, from_forwarding, unavailable};
use crate::routing::{is_wrong_group, rebuild_slots, route_one, wrong_group};

impl<'a> Executor<'a> {
    /// Whether the request must be forwarded. If not, it must be executed next. `follows_forwarded`
    /// says that earlier ones are waiting to be: checks then go along, and share their round trip.
    #[inline]
    pub fn must_forward(&mut self, request: &Request, follows_forwarded: bool) -> bool {
        let Some(group) = &self.shared.group else { return false };
        match request {
            Request::Nodes(_) | Request::Shards(_) | Request::Topology { .. } => false,
            _ if !self.caller.permits(request) || self.redirects.takes(request) => false,
            _ if needs_leader(request) => {
                let writing = (!follows_forwarded).then(|| group.begin_write()).flatten();
                self.writing = writing.filter(|it| self.may_serve(it.served(), request));
                self.writing.is_none()
            }
            Request::Keys(_) | Request::Batch(_) | Request::Transaction(_) | Request::Nothing
                if follows_forwarded =>
            {
                true
            }
            // This copy may be stale, so the slots are looked at again once it is fresh.
            _ => !self.may_serve(&group.served_by(&self.shared.engine.get()), request),
        }
    }

    /// Whether the request is for this group.
    #[inline]
    pub(super) fn may_serve(&self, served: &Served, request: &Request) -> bool {
        served.is_everything()
            || match request.reach() {
                Reach::Node => true,
                Reach::Slot(slot) => served.has(slot),
                Reach::Names => {
                    let mut has_all = true;
                    request.for_each_name(&mut |name| has_all &= served.has(slot_of(name)));
                    has_all
                }
                Reach::Everywhere => self.scope.as_ref().is_some_and(|scope| served.covers(scope)),
                Reach::Transfer(id) => served.has_transfer(id),
                Reach::CrossSlot => rebuild_slots(request)
                    .is_some_and(|(next, live)| served.has(next) && served.has(live)),
            }
    }

    pub(super) async fn reply_in_group(
        &mut self,
        group: &Arc<Member>,
        request: &Request<'_>,
    ) -> Reply {
        if let Some(view) = self.redirects.taken.take() {
            return Box::pin(view.answer(group, self.shared, &self.caller, request)).await;
        }
        let reply = if let Some(writing) = self.writing.take() {
            self.engine = writing.engine().clone();
            // A mirror's call changes nothing, and no handover may wait for its poll.
            let writing = Some(writing).filter(|_| !matches!(request, Request::Mirror { .. }));
            let reply = self.reply_as_leader(request).await;
            if let Some(writing) = writing.filter(|_| !self.is_refused_by_disk(&reply)) {
                self.ticket.merge(writing.finish());
            }
            reply
        } else if let Request::Auth { .. }
        | Request::Nothing
        | Request::Stats
        | Request::Topology { .. }
        | Request::Nodes(_)
        | Request::Shards(_) = request
        {
            self.engine = self.shared.engine.get();
            self.reply_to(request).await
        } else {
            self.read_fresh(group, request).await
        };
        match is_wrong_group(&reply) {
            true => Box::pin(route_one(group, &self.shared.meters, &self.caller, request)).await,
            false => reply,
        }
    }

    /// No move waits for a mirror's call, so its filter may have gone to another group meanwhile.
    pub(super) async fn reply_as_leader(&mut self, request: &Request<'_>) -> Reply {
        // Whatever a script answers needs an entry, as proof that this node leads.
        if has_script(request)
            && let Some(outage) = self.engine.namespace.journal.outage()
        {
            return Reply::Error(from_engine(EngineError::WritesRefused(outage.to_string())));
        }
        match (self.reply_to(request).await, request) {
            (Reply::Error(_), Request::Mirror { name, .. })
                if !self.engine.namespace.serves(name) =>
            {
                wrong_group()
            }
            (reply, _) => reply,
        }
    }

    /// Answers from this node's copy, if that is fresh and has had the slots from start to end.
    pub(super) async fn read_fresh(&mut self, group: &Member, request: &Request<'_>) -> Reply {
        loop {
            if self.freshness.is_none() {
                self.freshness =
                    Some(group.fresh_engine().await.map(|engine| self.engine = engine));
            }
            if let Some(Err(error)) = self.freshness {
                return Reply::Error(unavailable(error));
            }
            let before = group.served_by(&self.engine);
            if !self.may_serve(&before, request) {
                return wrong_group();
            }
            let is_transaction = matches!(request, Request::Transaction(_));
            let paused = if is_transaction { Some(group.pause_following().await) } else { None };
            let reply = self.reply_to(request).await;
            drop(paused);
            let (ticket, after) = (std::mem::take(&mut self.ticket), group.served_by(&self.engine));
            if !after.is_same_as(&before)
                && (!self.may_serve(&after, request) || after.may_have_regained(&before))
            {
                return wrong_group();
            }
            if !self.engine.is_retired() {
                self.ticket = self.engine.namespace.journal.last_removal();
                self.ticket.merge(ticket);
                return reply;
            }
            self.freshness = None;
        }
    }

    pub(super) fn require_group(&self) -> Result<&'a Arc<Member>, Error> {
        let message = "this server is a single node: start it with --peers to form a group";
        self.shared.group.as_ref().ok_or_else(|| Error::new(ErrorCode::Conflict, message))
    }

    /// Such a reply acknowledges nothing, and an entry for each would use up the log's reserve.
    pub(super) fn is_refused_by_disk(&self, reply: &Reply) -> bool {
        let replies = if let Reply::Many(all) = reply { all } else { std::slice::from_ref(reply) };
        let is_refusal =
            |it: &Reply| matches!(it, Reply::Error(it) if it.code == ErrorCode::Storage);
        self.ticket == Ticket::default() && !replies.is_empty() && replies.iter().all(is_refusal)
    }

    pub(super) async fn nodes(&mut self, op: NodesOp<'_>) -> Result<Reply, Error> {
        let conflict = |message| Error::new(ErrorCode::Conflict, message);
        let group = self.require_group()?;
        self.require_no_transaction()?;
        let change = match op {
            NodesOp::List => return list_members(group).await,
            NodesOp::Add { address } => Change::Add(usual_form(address)),
            NodesOp::Remove { address } => Change::Remove(usual_form(address)),
            NodesOp::Transfer { address } => Change::Transfer(address.map(usual_form)),
        };
        group.change(change).await.map_err(from_forwarding)?.map_err(conflict).map(|()| Reply::Done)
    }
}

async fn list_members(group: &Member) -> Result<Reply, Error> {
    let mut text = String::new();
    for row in group.list().await {
        let (address, id, role) = (word(&row.address), row.id, row.role.name());
        let (lag, version, reachable) = match row.lag_bytes_and_version {
            Some((lag, version)) => (lag.to_string(), word(&version), 1),
            None => ("unknown".to_owned(), "unknown".to_owned(), 0),
        };
        let _ = writeln!(
            text,
            "address={address} id={id:016x} role={role} lag_bytes={lag} version={version} reachable={reachable}"
        );
    }
    match text.is_empty() {
        true => Err(Error::new(
            ErrorCode::Unavailable,
            "this node has not joined its group yet; its log says what it waits for",
        )),
        false => Ok(Reply::Text(text)),
    }
}

/// An address as the list of peers has it.
fn usual_form(address: &str) -> String {
    address.parse::<HostPort>().map_or_else(|_| address.to_owned(), |parsed| parsed.to_string())
}

/// Another node's text, as one printable word.
fn word(text: &str) -> String {
    maybed_protocol::escape_name(text.as_bytes()).into_owned()
}
