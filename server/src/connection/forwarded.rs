//! The requests of one turn that a member passes on, in one message for each group.

use std::pin::pin;

use maybed_engine::Namespace;
use maybed_protocol::{Reach, ReplyFormat, Request};

use super::before_waits;
use super::earlier_replies::send_earlier_replies;
use super::outbox::Outbox;
use super::stream::Stream;
use crate::access::{Caller, is_write};
use crate::executor::{Executed, Shared};
use crate::routing::{RequestHeader, WaitLimit, begin_message, route};

const MAX_BYTES: usize = 1 << 20;
const MAX_REQUESTS: usize = 4096;

pub struct Forwarded {
    caller: Caller,
    batch: Batch,
    /// A last request that may outlast the batch's deadline, and so follows by itself.
    slow: Batch,
}

#[derive(Default)]
struct Batch {
    requests: Vec<u8>,
    formats: Vec<ReplyFormat>,
    wait_limit: WaitLimit,
}

impl Forwarded {
    pub fn new(caller: Caller) -> Self {
        Self { caller, batch: Batch::default(), slow: Batch::default() }
    }

    /// Returns whether it must be sent before any more is added.
    pub fn push(&mut self, request: &Request, format: ReplyFormat) -> bool {
        let is_slow = matches!(
            request,
            Request::FilterOp(_)
                | Request::Mirror { .. }
                | Request::Flush { .. }
                | Request::Close { .. }
        );
        let has_deadline = self.batch.wait_limit == WaitLimit::Deadline;
        let batch = if is_slow && has_deadline { &mut self.slow } else { &mut self.batch };
        batch.wait_limit = batch.wait_limit.max(match format.caller_resends() {
            false => WaitLimit::Long,
            true if is_slow || !is_write(request) => WaitLimit::Short,
            true => WaitLimit::Deadline,
        });
        if batch.requests.is_empty() {
            batch.requests = begin_message(&self.caller);
        }
        RequestHeader::new(format.caller_resends(), format.commands())
            .write(request, &mut batch.requests);
        batch.formats.push(format);
        let may_have_large_reply = !matches!(request, Request::Keys(_) | Request::Batch(_))
            && request.reach() == Reach::Everywhere;
        is_slow
            || may_have_large_reply
            || batch.requests.len() >= MAX_BYTES
            || batch.formats.len() >= MAX_REQUESTS
    }

    /// With the copies that sending it takes.
    pub fn held_bytes(&self) -> usize {
        3 * (self.batch.requests.capacity() + self.slow.requests.capacity())
            + self.batch.formats.capacity() * size_of::<ReplyFormat>()
    }

    /// Puts the replies into the outbox, and meanwhile sends those before them.
    pub async fn send(
        self,
        shared: &Shared,
        outbox: &mut Outbox,
        stream: &mut impl Stream,
        namespace: &Namespace,
    ) {
        let Some(group) = &shared.group else { return };
        for Batch { requests, formats, wait_limit } in [self.batch, self.slow] {
            if formats.is_empty() {
                break;
            }
            let routing =
                pin!(route(group, &shared.meters, requests.into(), formats.len(), wait_limit));
            let replies = before_waits(routing, |context| {
                send_earlier_replies(outbox, stream, namespace, context)
            });
            for (reply, format) in replies.await.into_iter().zip(formats) {
                let executed = Executed::at_once(reply);
                outbox.push(format, &executed, namespace);
            }
        }
    }
}
