//! The requests of one turn that a member passes on, in one message for each group.

use std::pin::pin;

use maybed_engine::{Namespace, Ticket};
use maybed_protocol::{Reach, ReplyFormat, Request};

use super::before_waits;
use super::earlier_replies::send_earlier_replies;
use super::outbox::Outbox;
use super::stream::Stream;
use crate::executor::{Executed, Shared};
use crate::routing::{Heading, route};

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
        Heading::new(format.caller_resends(), format.commands()).write(request, &mut self.requests);
        self.formats.push(format);
        // These may take long, or have large replies.
        matches!(request, Request::FilterOp(_) | Request::Mirror { .. })
            || !matches!(request, Request::Keys(_) | Request::Checks { .. })
                && request.reach() == Reach::Everywhere
            || self.requests.len() >= MAX_BYTES
            || self.formats.len() >= MAX_REQUESTS
    }

    /// With the copies that sending it takes.
    pub fn held_bytes(&self) -> usize {
        3 * self.requests.capacity() + self.formats.capacity() * size_of::<ReplyFormat>()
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
        let is_patient = !self.formats.iter().any(ReplyFormat::caller_resends);
        let routing = pin!(route(
            group,
            &shared.meters,
            self.requests.into(),
            self.formats.len(),
            is_patient
        ));
        let replies = before_waits(routing, |context| {
            send_earlier_replies(outbox, stream, namespace, context)
        });
        for (reply, format) in replies.await.into_iter().zip(self.formats) {
            let executed = Executed { reply, ticket: Ticket::default(), deadline: None };
            outbox.push(format, &executed, namespace);
        }
    }
}
