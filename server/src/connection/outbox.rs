//! A connection's replies, in order, each held back until the log makes it true.

use std::collections::VecDeque;

use maybed_protocol::{Error, ErrorCode, Form, Reply};

use super::buffer::Buffer;
use crate::storage::log::{Log, Ticket};

#[derive(Default)]
pub struct Outbox {
    bytes: Buffer,
    /// How many bytes have ever been sent, which is the offset of the first one in `bytes`.
    sent: u64,
    holds: VecDeque<Hold>,
    /// What the log has not been asked for yet.
    unrequested: Option<Ticket>,
}

/// A rendered reply that may not be sent yet.
struct Hold {
    start: u64,
    end: u64,
    ticket: Ticket,
    /// For saying instead that its outcome is unknown.
    form: Form,
}

impl Outbox {
    /// Returns whether the reply is held back.
    pub fn push(&mut self, form: Form, reply: &Reply, ticket: Ticket, log: &Log) -> bool {
        let start = self.end();
        form.render(reply, self.bytes.tail());
        let is_held = !log.honours(ticket);
        if is_held {
            let form = form.for_errors();
            self.holds.push_back(Hold { start, end: self.end(), ticket, form });
            self.unrequested.get_or_insert_default().merge(ticket);
        }
        is_held
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.tail().extend_from_slice(bytes);
    }

    /// Asks the log for all that the replies wait for.
    pub fn request_sync(&mut self, log: &Log) {
        if let Some(ticket) = self.unrequested.take() {
            log.request(ticket);
        }
    }

    /// What the first held reply waits for.
    pub fn awaited(&self) -> Option<Ticket> {
        self.holds.front().map(|hold| hold.ticket)
    }

    /// Lets go of the replies that the log has honoured, or of all if it has failed.
    pub fn release(&mut self, log: &Log) {
        while self.awaited().is_some_and(|ticket| log.honours(ticket)) {
            self.holds.pop_front();
        }
        if !self.holds.is_empty()
            && let Some(cause) = log.failure()
        {
            self.retract(&cause, log);
        }
    }

    pub fn sendable(&self) -> &[u8] {
        let end = self.holds.front().map_or(self.end(), |hold| hold.start);
        &self.bytes.unread()[..(end - self.sent) as usize]
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.bytes.consume(count);
        self.sent += count as u64;
    }

    pub fn is_empty(&self) -> bool {
        self.unsent_bytes() == 0
    }

    /// The size of the waiting replies, with their bookkeeping.
    pub fn unsent_bytes(&self) -> usize {
        self.bytes.unread().len() + self.holds.len() * size_of::<Hold>()
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.held_bytes() + self.holds.capacity() * size_of::<Hold>()
    }

    pub fn rest(&mut self) {
        self.bytes.rest();
        if self.holds.is_empty() {
            self.holds.shrink_to(4);
        }
    }

    fn end(&self) -> u64 {
        self.sent + self.bytes.unread().len() as u64
    }

    /// Replaces each reply that the log has not honoured with an error.
    fn retract(&mut self, cause: &str, log: &Log) {
        let message = format!("outcome unknown: the write may or may not survive: {cause}");
        let unknown = Reply::Error(Error::new(ErrorCode::OutcomeUnknown, message));
        let old = std::mem::take(&mut self.bytes);
        let (old, new) = (old.unread(), self.bytes.tail());
        let mut copied = 0;
        for hold in self.holds.drain(..).filter(|hold| !log.honours(hold.ticket)) {
            new.extend_from_slice(&old[copied..(hold.start - self.sent) as usize]);
            hold.form.render(&unknown, new);
            copied = (hold.end - self.sent) as usize;
        }
        new.extend_from_slice(&old[copied..]);
    }
}
