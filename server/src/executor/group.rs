//! Requests in a group: writes are for the leader, and reads need proof that this copy is fresh.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use maybed_cluster::{Change, Member, Writing};
use maybed_engine::Ticket;
use maybed_protocol::{Error, ErrorCode, HostPort, NodesOp, Reply, Request, forward};
use tokio::time::timeout_at;

use super::{Executor, Shared};
use crate::access::{Role, is_write};
use crate::errors::{from_forwarding, outcome_unknown, slowness, unavailable};
use crate::metrics::Meter;

impl Executor<'_> {
    /// Whether the request must be forwarded. If not, it must be executed next. `follows_forwarded`
    /// says that earlier ones are waiting to be: checks then go along, and share their round trip.
    #[inline]
    pub fn is_for_leader(&mut self, request: &Request, follows_forwarded: bool) -> bool {
        let Some(group) = &self.shared.group else { return false };
        match request {
            Request::Nodes(_) => false,
            _ if !self.role.permits(request) => false,
            _ if needs_leader(request) && !follows_forwarded => {
                self.writing = group.begin_write();
                self.writing.is_none()
            }
            Request::Keys(_)
            | Request::Checks { .. }
            | Request::Transaction(_)
            | Request::Nothing => follows_forwarded,
            _ => needs_leader(request),
        }
    }

    pub(super) async fn reply_in_group(&mut self, group: &Member, request: &Request<'_>) -> Reply {
        if let Some(writing) = self.writing.take() {
            self.engine = writing.engine().clone();
            // A mirror's call changes nothing, and no handover may wait for its poll.
            let writing = Some(writing).filter(|_| !matches!(request, Request::Mirror { .. }));
            let reply = self.reply_to(request).await;
            if let Some(writing) = writing.filter(|_| !self.is_refused_by_disk(&reply)) {
                self.ticket.merge(writing.finish());
            }
            return reply;
        }
        if let Request::Auth { .. } | Request::Nothing | Request::Stats | Request::Nodes(_) =
            request
        {
            self.engine = self.shared.engine.get();
            return self.reply_to(request).await;
        }
        loop {
            if self.freshness.is_none() {
                self.freshness =
                    Some(group.fresh_engine().await.map(|engine| self.engine = engine));
            }
            if let Some(Err(error)) = self.freshness {
                return Reply::Error(unavailable(error));
            }
            let is_transaction = matches!(request, Request::Transaction(_));
            let paused = if is_transaction { Some(group.pause_following().await) } else { None };
            let reply = self.reply_to(request).await;
            drop(paused);
            let ticket = std::mem::take(&mut self.ticket);
            if !self.engine.is_retired() {
                self.ticket = self.engine.namespace.journal.last_removal();
                self.ticket.merge(ticket);
                return reply;
            }
            self.freshness = None;
        }
    }

    /// Such a reply acknowledges nothing, and an entry for each would use up the log's reserve.
    fn is_refused_by_disk(&self, reply: &Reply) -> bool {
        self.ticket == Ticket::default()
            && matches!(reply, Reply::Error(error) if error.code == ErrorCode::Storage)
    }

    pub(super) async fn nodes(&mut self, op: NodesOp<'_>) -> Result<Reply, Error> {
        let conflict = |message| Error::new(ErrorCode::Conflict, message);
        let Some(group) = &self.shared.group else {
            return Err(conflict(
                "this server is a single node: start it with --peers to form a group".into(),
            ));
        };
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

#[inline]
fn needs_leader(request: &Request) -> bool {
    is_write(request) || matches!(request, Request::Mirror { .. })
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

/// On the leader, carries out what `Forwarded` has gathered on another node, which has checked the
/// caller's rights. The result is a reply for each request, or else one error for them all.
pub async fn carry_out_forwarded(
    shared: Option<Arc<Shared>>,
    writing: Writing,
    requests: Bytes,
) -> Bytes {
    let mut replies = Vec::new();
    let outcome = match &shared {
        Some(shared) => execute_all(shared, writing, &requests, &mut replies).await,
        None => Err(Error::new(ErrorCode::Unavailable, "the leader is stopping")),
    };
    if let Err(error) = outcome {
        replies.clear();
        forward::encode_reply(&Reply::Error(error), &mut replies);
    }
    replies.into()
}

async fn execute_all(
    shared: &Shared,
    writing: Writing,
    requests: &[u8],
    replies: &mut Vec<u8>,
) -> Result<(), Error> {
    let engine = writing.engine().clone();
    let mut executor =
        Executor { engine: engine.clone(), role: Role::Full, ..Executor::new(shared) };
    let (mut decoder, mut meter) = (forward::Decoder::default(), Meter::new(&shared.meters));
    let (mut rest, mut deadline, mut all_refused) = (requests, None, true);
    let mut writing = Some(writing);
    while !rest.is_empty() {
        let is_first = rest.len() == requests.len();
        let (heading, body): (Heading, _) =
            postcard::take_from_bytes(rest).map_err(outcome_unknown)?;
        let (request, length) = decoder.decode(body).map_err(outcome_unknown)?;
        rest = &body[length..];
        writing
            .take_if(|_| is_first && rest.is_empty() && matches!(request, Request::Mirror { .. }));
        meter.begin_request();
        executor.deadline.applies = heading.caller_resends && is_write(&request);
        let reply = executor.reply_to(&request).await;
        executor.working_memory.set(0);
        all_refused &= executor.is_refused_by_disk(&reply);
        deadline = executor.deadline.finish_request(true).or(deadline);
        meter.end_request(&request, heading.commands as usize, &reply, None);
        forward::encode_reply(&reply, replies);
    }
    meter.end_turn();
    if all_refused {
        return Ok(());
    }
    let (mut ticket, namespace) = (executor.ticket, &*engine.namespace);
    ticket.merge(writing.map(Writing::finish).unwrap_or_default());
    let journal = &*namespace.journal;
    if !journal.has_reached(ticket) {
        journal.request(ticket);
    }
    match deadline {
        Some(deadline) => drop(timeout_at(deadline, namespace.wait(ticket)).await),
        None => namespace.wait(ticket).await,
    }
    match namespace.has_reached(ticket) {
        true => Ok(()),
        false => Err(outcome_unknown(journal.failure().unwrap_or_else(|| slowness(journal)))),
    }
}

/// Goes before each forwarded request.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Heading {
    pub caller_resends: bool,
    /// How many commands the request stands for.
    pub commands: u32,
}
