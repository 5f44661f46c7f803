//! Keeps a connection within the buffer budget, without ever leaving its caller hanging.
//!
//! A connection that has used its allowance pauses. If the pause does not end by itself:
//!
//! | The connection waits for | It then |
//! |---|---|
//! | Its caller to read | Lets the replies grow, as far as the budget allows |
//! | Its caller to read, with the budget used up | Answers every further command with an error |
//! | Memory or the rest of a request, while memory is short | Refuses the request and closes |
//! | Its caller, for long, while others need the memory | Closes |

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use maybed_protocol::{Error, ErrorCode};
use tokio::time::Instant;

use super::buffer::MAX_READ_BYTES;
use super::stream::Stream;
use super::{Connection, Reading};
use crate::limits::{GUARANTEED_BYTES, ORDINARY_BYTES, Pressure, SMALL_BYTES};

/// The positions of one-byte keys take this many times the size of the input.
const DECODING_MULTIPLE: usize = 4;
/// A decoder may keep this much scratch space while its connection is idle.
const IDLE_DECODER_BYTES: usize = 1024;
/// How long an unfinished request may stall while memory for requests is short.
const REQUEST_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a connection may hold memory that others need, without moving a byte.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(30);
/// A stalled connection looks at the budget again after a quarter of its stall, within these.
const MIN_RECHECK: Duration = Duration::from_millis(10);
const MAX_RECHECK: Duration = Duration::from_secs(1);

/// The most that decoding takes for `undecoded_bytes` of input, which come from one read.
#[inline]
pub fn decoding_bytes(undecoded_bytes: usize) -> usize {
    undecoded_bytes.min(MAX_READ_BYTES) * DECODING_MULTIPLE
}

impl<S: Stream> Connection<'_, S> {
    /// How many bytes of replies may be added now.
    #[inline]
    pub(super) fn reply_room(&self) -> usize {
        if self.outbox.is_refusing() {
            return usize::MAX;
        }
        // Replies that wait for the log need no more room: the log goes on without the caller.
        let may_grow = self.stall.is_not_reading && self.outbox.unreleased_bytes() < ORDINARY_BYTES;
        let wanted = if may_grow { usize::MAX } else { ORDINARY_BYTES };
        wanted.min(self.shared.buffers.reply_allowance()).saturating_sub(self.outbox.unsent_bytes())
    }

    /// How many bytes may be read now.
    #[inline]
    pub(super) fn read_room(&self) -> usize {
        match self.shared.buffers.request_allowance().saturating_sub(self.request_bytes()) {
            0 => 0,
            room => (room.max(GUARANTEED_BYTES) / (2 * DECODING_MULTIPLE)).min(MAX_READ_BYTES),
        }
    }

    /// Whether a transaction must stop growing. Unlike other commands, its own stay in memory.
    #[inline]
    pub(super) fn is_transaction_paused(&self) -> bool {
        self.decoder.is_in_transaction() && self.read_room() == 0
    }

    /// Prepares to wait for the socket or the log. It is ready if there is something to do instead.
    pub(super) fn poll_wait(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let pressure = self.shared.buffers.pressure();
        self.keep_buffers
            .take_if(|timer| pressure > Pressure::None || timer.as_mut().poll(context).is_ready());
        if self.keep_buffers.is_none() {
            self.input.shrink();
            self.outbox.shrink();
            if self.decoder.held_bytes() > IDLE_DECODER_BYTES {
                self.decoder.shrink();
            }
        }
        let charged_before = self.charge.bytes();
        self.charge.set(self.held_bytes());
        if self.charge.bytes() < GUARANTEED_BYTES && !self.is_paused {
            self.stall.clear();
            return Poll::Pending;
        }
        // Allowances are checked before a reply's size is known, so this is what holds the limit.
        if self.charge.bytes() > charged_before
            && self.outbox.unsent_bytes() > SMALL_BYTES
            && pressure == Pressure::Exceeded
        {
            return self.abandon();
        }
        self.poll_stall(context)
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        let undecoded = if self.has_unread_requests { self.input.unread().len() } else { 0 };
        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
        buffer_bytes + self.decoder.held_bytes() + decoding_bytes(undecoded)
    }

    #[inline]
    fn request_bytes(&self) -> usize {
        self.input.unread().len() + self.decoder.held_bytes()
    }

    fn poll_stall(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let (has_reply_room, has_read_room) = (self.reply_room() > 0, self.read_room() > 0);
        if self.is_paused && has_reply_room && has_read_room {
            return Poll::Ready(Ok(()));
        }
        let waits_for_reader = !self.outbox.sendable().is_empty();
        let has_large_request = has_reply_room && self.request_bytes() >= GUARANTEED_BYTES;
        if !waits_for_reader && !has_large_request {
            self.stall.clear();
            return Poll::Pending;
        }
        let (stalled, pressure) = (self.stall.elapsed(), self.shared.buffers.pressure());
        if stalled >= ABANDON_TIMEOUT && pressure >= Pressure::Medium {
            return self.abandon();
        }
        if !has_reply_room && self.reading == Reading::Requests {
            if !self.stall.is_not_reading && stalled >= self.stall.time_to_grow() {
                self.stall.is_not_reading = true;
                return Poll::Ready(Ok(()));
            }
            if stalled >= self.stall.time_to_refuse() && self.is_over_reply_allowance() {
                self.start_refusing();
                return Poll::Ready(Ok(()));
            }
        }
        if has_large_request && stalled >= REQUEST_STALL_TIMEOUT && pressure >= Pressure::High {
            let message = "the server's memory for unfinished requests is used up: try again later";
            self.close_with_error(ErrorCode::Overloaded, message);
            return Poll::Ready(Ok(()));
        }
        let recheck = if self.is_paused { stalled / 4 } else { MAX_RECHECK };
        self.alarm.wake_by(Instant::now() + recheck.clamp(MIN_RECHECK, MAX_RECHECK), context);
        Poll::Pending
    }

    fn is_over_reply_allowance(&self) -> bool {
        self.outbox.unsent_bytes() >= self.shared.buffers.reply_allowance()
    }

    /// Goes on reading, which releases a caller that is blocked in its write. Every command gets
    /// the error, because a client that finds the connection closed early sends them all again.
    fn start_refusing(&mut self) {
        let message = "not executed: too many unread replies; use shorter pipelines";
        let error = Error::new(ErrorCode::Overloaded, message);
        self.shared.meters.count_error(error.code);
        self.outbox.start_refusing(&self.decoder.fatal(&error).last_reply);
    }

    fn abandon(&self) -> Poll<io::Result<()>> {
        self.shared.meters.count_error(ErrorCode::Overloaded);
        Poll::Ready(Err(io::Error::other("its caller holds memory that others need")))
    }
}
