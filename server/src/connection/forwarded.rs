//! The requests of one turn that a member passes to its leader, in one message.

use std::pin::pin;

use maybed_engine::{Namespace, Ticket};
use maybed_protocol::{Reply, ReplyFormat, Request, forward};

use super::before_waits;
use super::earlier_replies::send_earlier_replies;
use super::outbox::Outbox;
use super::stream::Stream;
use crate::errors::{from_forwarding, outcome_unknown};
use crate::executor::{Executed, Heading, Shared};

const MAX_BYTES: usize = 1 << 20;
const MAX_REQUESTS: usize = 4096;

#[derive(Default)]
pub struct Forwarded {
    requests: Vec<u8>,
    formats: Vec<ReplyFormat>,
}

impl Forwarded {
    /// Returns whether it must be sent before any more is added.
    pub fn push(&mut self, request: &Request, format: ReplyFormat) -> bool {
        let heading =
            Heading { caller_resends: format.caller_resends(), commands: format.commands() as u32 };
        postcard::to_io(&heading, &mut self.requests).expect("a vector takes any bytes");
        forward::encode(request, &mut self.requests);
        self.formats.push(format);
        // These may take long, or have large replies.
        matches!(request, Request::FilterOp(_) | Request::Mirror { .. })
            || self.requests.len() >= MAX_BYTES
            || self.formats.len() >= MAX_REQUESTS
    }

    /// With the copies that sending it takes.
    pub fn held_bytes(&self) -> usize {
        3 * self.requests.capacity() + self.formats.capacity() * size_of::<ReplyFormat>()
    }

    /// Puts the leader's replies into the outbox, and meanwhile sends those before them.
    pub async fn send(
        self,
        shared: &Shared,
        outbox: &mut Outbox,
        stream: &mut impl Stream,
        namespace: &Namespace,
    ) {
        let Some(group) = &shared.group else { return };
        let forwarding = pin!(group.forward(self.requests.into()));
        let replies = before_waits(forwarding, |context| {
            send_earlier_replies(outbox, stream, namespace, context)
        });
        let replies = replies.await.map_err(from_forwarding);
        let mut unread = replies.as_deref().unwrap_or_default();
        let mut last = Reply::Error(replies.clone().err().unwrap_or_else(no_reply));
        for format in self.formats {
            // A lone error stands for all the replies.
            let reply = match (unread, last) {
                ([], Reply::Error(error)) => Reply::Error(error),
                _ => {
                    forward::decode_reply(&mut unread).unwrap_or_else(|_| Reply::Error(no_reply()))
                }
            };
            if let Err(error) = &replies {
                shared.meters.count_error(error.code);
            }
            let executed = Executed { reply, ticket: Ticket::default(), deadline: None };
            outbox.push(format, &executed, namespace);
            last = executed.reply;
        }
    }
}

fn no_reply() -> maybed_protocol::Error {
    outcome_unknown("the leader's reply makes no sense")
}
