//! A connection's replies, in order, each held back until the journal holds the writes that it reports.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use maybed_engine::{Namespace, Ticket};
use maybed_protocol::{Reply, ReplyFormat};
use tokio::time::Instant;

use super::buffer::Buffer;
use super::group_commit::{self, Syncer};
use super::refusals::Refusals;
use crate::errors::{outcome_unknown, slowness};
use crate::executor::Executed;

/// Unread replies are kept in chunks of at least this size. One growing buffer would double, and
/// free nothing until the caller had read all of it.
const CHUNK_BYTES: usize = 128 << 10;

/// Replies that are due within this time are given up together, since each time copies them all.
const RETRACTION_STEP: Duration = Duration::from_millis(100);

/// Replies leave from `chunks`, then from `bytes`, then from `refusals`.
#[derive(Default)]
pub struct Outbox {
    /// Replies that wait only for the caller.
    chunks: VecDeque<Buffer>,
    chunk_bytes: usize,
    bytes: Buffer,
    /// The offset of the first byte of `bytes` among all that the connection has rendered.
    offset: u64,
    holds: VecDeque<Hold>,
    /// What the journal has not been asked for yet.
    unrequested: Option<Ticket>,
    refusals: Option<Box<Refusals>>,
}

/// A rendered reply that may not be sent yet.
struct Hold {
    start: u64,
    end: u64,
    ticket: Ticket,
    /// When to say instead that its outcome is unknown, and how.
    deadline: Option<Instant>,
    format: ReplyFormat,
}

impl Outbox {
    /// Returns whether the reply is held back.
    pub fn push(
        &mut self,
        format: ReplyFormat,
        executed: &Executed,
        namespace: &Namespace,
    ) -> bool {
        let Executed { ref reply, ticket, deadline } = *executed;
        let start = self.end();
        let is_small = matches!(reply, Reply::Answers(answers) if answers.values.len() == 1);
        format.render(reply, if is_small { self.bytes.small_tail() } else { self.bytes.tail() });
        let is_held = ticket != Ticket::default() && !namespace.has_reached(ticket);
        if is_held {
            let format = format.for_errors();
            self.holds.push_back(Hold { start, end: self.end(), ticket, deadline, format });
            self.unrequested.get_or_insert_default().merge(ticket);
        }
        is_held
    }

    /// Adds the error, if any, with which the connection ends.
    pub fn push_last(&mut self, reply: &[u8]) {
        match &mut self.refusals {
            _ if reply.is_empty() => {}
            Some(refusals) => refusals.add(1),
            None => self.bytes.tail().extend_from_slice(reply),
        }
    }

    /// Sets aside the replies that the caller has left unread, before more are added.
    #[inline]
    pub fn begin_turn(&mut self) {
        let released = self.released().len();
        if released >= CHUNK_BYTES && released >= self.bytes.unread().len() / 2 {
            let chunk = self.bytes.split_front(released);
            self.chunk_bytes += chunk.held_bytes();
            self.chunks.push_back(chunk);
            self.offset += released as u64;
        }
    }

    /// From now on, commands get the rendered `error` through [`Self::refuse`]. That ends if the
    /// caller reads before any has.
    pub fn start_refusing(&mut self, error: &[u8]) {
        self.refusals = Some(Box::new(Refusals::new(error)));
    }

    #[inline]
    pub fn is_refusing(&self) -> bool {
        self.refusals.is_some()
    }

    pub fn refuse(&mut self, commands: usize) {
        self.refusals.iter_mut().for_each(|refusals| refusals.add(commands));
    }

    /// Whether some reply waits for what the journal has not been asked for yet.
    #[inline]
    pub fn has_unrequested(&self) -> bool {
        self.unrequested.is_some()
    }

    /// Asks the journal for what the latest replies wait for.
    pub fn request_sync(&mut self, namespace: &Namespace) {
        self.unrequested.take().into_iter().for_each(|ticket| namespace.request(ticket));
    }

    /// Leaves that to the thread's first writer. If that is this one, it gets a future, and the
    /// journal is asked by the time that ends or is dropped.
    pub fn request_sync_with_others(
        &mut self,
        namespace: &Arc<Namespace>,
        may_poll: bool,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let now = std::time::Instant::now;
        Some(group_commit::join(namespace, self.unrequested.take()?, now())?.run(may_poll, now))
    }

    /// What the first held reply waits for.
    pub fn awaited(&self) -> Option<Ticket> {
        self.holds.front().map(|hold| hold.ticket)
    }

    /// When the first held reply must be sent, even if the journal has not reached its ticket.
    pub fn deadline(&self) -> Option<Instant> {
        self.holds.front()?.deadline
    }

    /// Lets go of the replies whose tickets are reached. If the journal has failed, those that wait
    /// for it become errors, as do those that it is too late for.
    pub fn release(&mut self, namespace: &Namespace) {
        if self.holds.is_empty() {
            return;
        }
        let journal = &*namespace.journal;
        while self.holds.pop_front_if(|hold| namespace.has_reached(hold.ticket)).is_some() {}
        if let Some(cause) = journal.failure().filter(|_| !self.holds.is_empty()) {
            self.retract(&cause, |hold| !journal.has_reached(hold.ticket));
        }
        if self.deadline().is_some_and(|at| at <= Instant::now()) {
            let late_by = Instant::now() + RETRACTION_STEP;
            let is_late = |hold: &Hold| hold.deadline.is_some_and(|at| at <= late_by);
            self.retract(&slowness(journal), |hold| {
                is_late(hold) && !namespace.has_reached(hold.ticket)
            });
        }
    }

    /// Waits until no reply is held. That precedes a change of the engine that tickets are for.
    #[cold]
    pub async fn release_all(&mut self, namespace: &Namespace) {
        self.request_sync(namespace);
        self.release(namespace);
        while let Some(ticket) = self.awaited() {
            namespace.wait(ticket).await;
            self.release(namespace);
        }
    }

    /// The next bytes to send.
    #[inline]
    pub fn sendable(&self) -> &[u8] {
        match (self.chunks.front(), &self.refusals) {
            (Some(chunk), _) => chunk.unread(),
            (None, Some(refusals)) if self.bytes.unread().is_empty() => refusals.sendable(),
            (None, _) => self.released(),
        }
    }

    #[inline]
    pub fn mark_sent(&mut self, count: usize) {
        self.refusals.take_if(|refusals| refusals.is_unused());
        match (self.chunks.front_mut(), &mut self.refusals) {
            (Some(chunk), _) => {
                chunk.consume(count);
                let sent = self.chunks.pop_front_if(|chunk| chunk.unread().is_empty());
                self.chunk_bytes -= sent.map_or(0, |chunk| chunk.held_bytes());
            }
            (None, Some(refusals)) if self.bytes.unread().is_empty() => refusals.mark_sent(count),
            (None, _) => {
                self.bytes.consume(count);
                self.offset += count as u64;
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.unsent_bytes() == 0 && self.sendable().is_empty()
    }

    /// The size of the waiting replies, with their bookkeeping.
    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.chunk_bytes + self.bytes.unread().len() + self.holds.len() * size_of::<Hold>()
    }

    /// The part of that which waits for the journal.
    pub fn unreleased_bytes(&self) -> usize {
        self.unsent_bytes() - self.chunk_bytes - self.released().len()
    }

    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.chunk_bytes + self.bytes.held_bytes() + self.holds.capacity() * size_of::<Hold>()
    }

    /// Gives back memory that the waiting replies do not need.
    pub fn shrink(&mut self) {
        self.bytes.shrink();
        if self.holds.len() <= self.holds.capacity() / 4 {
            self.holds.shrink_to((2 * self.holds.len()).max(4));
        }
        if self.chunks.is_empty() {
            self.chunks.shrink_to_fit();
        }
    }

    /// The start of `bytes`, up to the first held reply.
    #[inline]
    fn released(&self) -> &[u8] {
        let end = self.holds.front().map_or(self.end(), |hold| hold.start);
        &self.bytes.unread()[..(end - self.offset) as usize]
    }

    fn end(&self) -> u64 {
        self.offset + self.bytes.unread().len() as u64
    }

    /// Replaces each held reply that `is_lost` with an error.
    fn retract(&mut self, cause: &str, is_lost: impl Fn(&Hold) -> bool) {
        let unknown = Reply::Error(outcome_unknown(cause));
        let old = std::mem::take(&mut self.bytes);
        let (old, new, offset) = (old.unread(), self.bytes.tail(), self.offset);
        let mut copied = 0;
        self.holds.retain_mut(|hold| {
            let reply = (hold.start - offset) as usize..(hold.end - offset) as usize;
            new.extend_from_slice(&old[copied..reply.start]);
            if is_lost(hold) {
                hold.format.render(&unknown, new);
                copied = reply.end;
                return false;
            }
            hold.start = offset + new.len() as u64;
            (hold.end, copied) = (hold.start + reply.len() as u64, reply.start);
            true
        });
        new.extend_from_slice(&old[copied..]);
    }
}

#[cfg(test)]
mod tests {
    use maybed_engine::{Engine, EngineOptions, Journal, SimulatedDisk};
    use maybed_filter::Budget;
    use maybed_protocol::{Decoder, SyncMode};

    use super::*;

    fn engine_and_format() -> (Engine, ReplyFormat) {
        let options = EngineOptions::new(Budget::unlimited(), SyncMode::Disk);
        let format = Decoder::new(0, 100).decode(b"drop a\n").ok().flatten().unwrap().format;
        (Engine::open(Arc::new(SimulatedDisk::new(0)), options).unwrap(), format)
    }

    #[test]
    fn a_late_reply_does_not_take_along_those_that_still_have_time() {
        let (Engine { log, namespace, .. }, format) = engine_and_format();
        let (mut outbox, ticket) = (Outbox::default(), Ticket::committed(log.append(&[0]).end));
        for seconds in [0, 3600, 3600] {
            let deadline = Some(Instant::now() + Duration::from_secs(seconds));
            outbox.push(
                format.clone(),
                &Executed { reply: Reply::Done, ticket, deadline },
                &namespace,
            );
        }
        outbox.release(&namespace);
        assert!(outbox.sendable().ends_with(b"the disk is too slow\n"));
        outbox.mark_sent(outbox.sendable().len());
        assert_eq!(outbox.sendable(), b"");
        log.flush(true).unwrap();
        outbox.release(&namespace);
        assert_eq!(outbox.sendable(), b"Done\nDone\n");
    }

    #[tokio::test]
    async fn no_ticket_is_left_for_the_next_engine() {
        let (Engine { log, namespace, .. }, format) = engine_and_format();
        let (mut outbox, ticket) = (Outbox::default(), Ticket::committed(log.append(&[0]).end));
        outbox.push(format, &Executed { reply: Reply::Done, ticket, deadline: None }, &namespace);
        log.flush(true).unwrap();
        outbox.release_all(&namespace).await;
        assert!(outbox.request_sync_with_others(&namespace, true).is_none());
    }
}
