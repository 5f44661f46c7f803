//! Moving a connection's bytes between its buffers and its socket.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use maybed_engine::Journal;

use super::buffer::{Buffer, MAX_READ_BYTES};
use super::{Connection, Reading, Stream, TURN_WRITE_BYTES, busy_poll};

/// Less input than this seldom has more behind it, so it is not worth another read.
const MIN_PIPELINE_BYTES: usize = 4 << 10;
/// From this much on, it is quicker to sync while the rest is executed.
const MAX_PIPELINE_BYTES: usize = 96 << 10;

impl<S: Stream> Connection<'_, S> {
    /// Writes and reads what the socket allows. Returns whether there is something new to do.
    pub(super) fn poll_socket(
        &mut self,
        journal: &dyn Journal,
        context: &mut Context,
    ) -> io::Result<bool> {
        let mut stream = Pin::new(&mut self.stream);
        while !self.late_removals.holds_replies()
            && let sendable @ [_, ..] = self.outbox.sendable()
        {
            if self.moved_bytes >= TURN_WRITE_BYTES {
                return Ok(true);
            }
            let piece = &sendable[..sendable.len().min(TURN_WRITE_BYTES)];
            match stream.as_mut().poll_write(context, piece)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(sent) => {
                    self.outbox.mark_sent(sent);
                    self.stall.note_write(self.outbox.is_empty());
                    self.moved_bytes += sent;
                }
                Poll::Pending => break,
            }
        }
        let flushed = stream.poll_flush(context)?.is_ready();
        let has_reply_room = self.reply_room() > 0;
        self.is_paused = false;
        let can_execute =
            self.has_unread_requests && has_reply_room && !self.is_transaction_paused();
        if can_execute || flushed && self.is_finished() {
            return Ok(true);
        }
        let read = match (self.reading, self.read_room()) {
            (Reading::Ended, _) => Poll::Pending,
            (Reading::Discarding, _) => Buffer::poll_discard(Pin::new(&mut self.stream), context),
            (Reading::Requests, room @ 1..) if has_reply_room => {
                self.poll_read(room, journal, context)
            }
            (Reading::Requests, _) => {
                self.is_paused = true;
                Poll::Pending
            }
        };
        match read {
            Poll::Ready(read) => self.note_read(read).map(|()| true),
            Poll::Pending => {
                Ok(self.late_removals.note_no_input(self.is_paused || self.has_unread_requests))
            }
        }
    }

    /// A pipeline of writes may come in several reads. If the journal is asked after the first, the
    /// others have to wait for a second sync. Returns whether more has been read.
    pub(super) fn read_rest_of_pipeline(&mut self) -> io::Result<bool> {
        let pipeline_bytes = std::mem::take(&mut self.pipeline_bytes);
        let may_read = (MIN_PIPELINE_BYTES..MAX_PIPELINE_BYTES).contains(&pipeline_bytes)
            && self.outbox.has_unrequested()
            && self.outbox.sendable().is_empty()
            && self.reading == Reading::Requests
            && !self.has_unread_requests
            && self.reply_room() > 0
            && self.may_fill_input(self.read_room());
        if !may_read {
            return Ok(false);
        }
        let read = match self.stream.plain_socket() {
            Some(socket) => self.input.try_fill(socket),
            // No wake-up is needed, since the stream is polled again before any wait for input.
            None => {
                let context = &mut Context::from_waker(Waker::noop());
                self.input.poll_fill(Pin::new(&mut self.stream), MAX_READ_BYTES, context)
            }
        };
        let Poll::Ready(read) = read else { return Ok(false) };
        self.pipeline_bytes = pipeline_bytes;
        self.note_read(read).map(|()| true)
    }

    /// Whether a read may take in all that the input buffer has room for.
    fn may_fill_input(&self, room: usize) -> bool {
        room == MAX_READ_BYTES && !self.input.has_grown()
    }

    fn note_read(&mut self, read: io::Result<usize>) -> io::Result<()> {
        match read {
            Ok(0) => self.reading = Reading::Ended,
            Ok(read) => {
                self.has_unread_requests |= self.reading == Reading::Requests;
                self.stall.clear();
                self.late_removals.note_input(read);
                self.moved_bytes += read;
                self.pipeline_bytes += read;
            }
            // Many TLS clients close without saying so. A request that was cut is never executed.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.reading = Reading::Ended
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn poll_read(
        &mut self,
        room: usize,
        journal: &dyn Journal,
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let read = self.input.poll_fill(Pin::new(&mut self.stream), room, context);
        let may_poll =
            read.is_pending() && self.shared.config.busy_poll && self.may_fill_input(room);
        let Some(socket) = self.stream.plain_socket().filter(|_| may_poll) else { return read };
        let (id, read) = (self.permit.id(), || self.input.try_fill(socket));
        if self.outbox.is_empty() {
            return busy_poll::poll(id, read);
        }
        match self.outbox.awaited() {
            Some(ticket) if self.outbox.sendable().is_empty() => {
                busy_poll::poll_during_sync(id, journal, ticket, read)
            }
            _ => Poll::Pending,
        }
    }
}
