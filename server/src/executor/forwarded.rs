//! Carrying out the requests that another node has passed on, once both have checked the caller's rights.
//!
//! The result is a reply for each request, up to the first that this group does not serve, or else
//! one error for them all.

use std::sync::Arc;

use bytes::Bytes;
use maybed_cluster::{Member, Unavailable, Writing};
use maybed_protocol::{Error, ErrorCode, Reply, Request, forward};
use tokio::time::timeout_at;

use super::{Executor, Shared};
use crate::access::is_write;
use crate::errors::{outcome_unknown, slowness, unavailable};
use crate::metrics::Meter;
use crate::routing::{RequestHeader, is_wrong_group, split_message, wrong_group};

/// With `writing`, this node leads. Without, the requests change nothing.
pub async fn carry_out_forwarded(
    shared: Option<Arc<Shared>>,
    writing: Option<Writing>,
    requests: Bytes,
) -> Bytes {
    let mut replies = Vec::new();
    let outcome = match (shared.as_deref().and_then(|it| Some((it, it.group.as_deref()?))), writing)
    {
        (Some((shared, _)), Some(writing)) => {
            write_all(shared, writing, &requests, &mut replies).await
        }
        (Some((shared, group)), None) => read_all(shared, group, &requests, &mut replies).await,
        (None, _) => Err(Error::new(ErrorCode::Unavailable, "the leader is stopping")),
    };
    if let Err(error) = outcome {
        replies.clear();
        forward::encode_reply(&Reply::Error(error), &mut replies);
    }
    replies.into()
}

async fn write_all(
    shared: &Shared,
    writing: Writing,
    requests: &[u8],
    replies: &mut Vec<u8>,
) -> Result<(), Error> {
    let engine = writing.engine().clone();
    let (identity, requests) = split_message(requests)?;
    let caller = shared.access.forwarded_caller(&identity)?;
    let mut executor = Executor { engine: engine.clone(), ..Executor::new(shared, caller) };
    let (mut decoder, mut meter) = (forward::Decoder::default(), Meter::new(&shared.meters));
    let (mut rest, mut deadline, mut all_refused) = (requests, None, true);
    let mut writing = Some(writing);
    while !rest.is_empty() {
        let is_first = rest.len() == requests.len();
        let (header, request, _) = RequestHeader::read(&mut decoder, &mut rest)?;
        executor.scope = header.scope;
        let is_served =
            writing.as_ref().is_some_and(|it| executor.may_serve(it.served(), &request));
        writing
            .take_if(|_| is_first && rest.is_empty() && matches!(request, Request::Mirror { .. }));
        meter.begin_request();
        executor.deadline.applies = header.caller_resends && is_write(&request);
        let reply = match (executor.caller.permits(&request), is_served) {
            (false, _) => Reply::Error(executor.caller.refusal(&request)),
            (true, false) => wrong_group(),
            (true, true) => executor.reply_as_leader(&request).await,
        };
        forward::encode_reply(&reply, replies);
        if is_wrong_group(&reply) {
            break;
        }
        executor.working_memory.set(0);
        all_refused &= executor.is_refused_by_disk(&reply);
        deadline = executor.deadline.finish_request(true).or(deadline);
        meter.end_request(&request, header.commands as usize, &reply, None);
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

async fn read_all(
    shared: &Shared,
    group: &Member,
    requests: &[u8],
    replies: &mut Vec<u8>,
) -> Result<(), Error> {
    let (identity, mut rest) = split_message(requests)?;
    let mut executor = Executor::new(shared, shared.access.forwarded_caller(&identity)?);
    let (mut decoder, mut meter) = (forward::Decoder::default(), Meter::new(&shared.meters));
    while !rest.is_empty() {
        let (header, request, _) = RequestHeader::read(&mut decoder, &mut rest)?;
        if is_write(&request) {
            return Err(Error::new(ErrorCode::Forbidden, "a write came among reads"));
        }
        executor.scope = header.scope;
        meter.begin_request();
        let reply = match executor.caller.permits(&request) {
            true => executor.read_fresh(group, &request).await,
            false => Reply::Error(executor.caller.refusal(&request)),
        };
        forward::encode_reply(&reply, replies);
        if is_wrong_group(&reply) {
            break;
        }
        executor.working_memory.set(0);
        // The next request may be answered by another engine, whose tickets are its own.
        let (ticket, namespace) =
            (std::mem::take(&mut executor.ticket), &executor.engine.namespace);
        if !namespace.has_reached(ticket) && !namespace.reach(ticket).await {
            return Err(unavailable(Unavailable));
        }
        meter.end_request(&request, header.commands as usize, &reply, None);
    }
    meter.end_turn();
    Ok(())
}
