//! One caller's connection: read, execute all that arrived, write once.
//!
//! A reply that waits for the log does not stop later requests from being executed. It only holds
//! back the replies behind it.

mod buffer;
mod busy_poll;
mod limits;
mod lobby;
mod outbox;
mod shedding;
mod stream;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use maybed_protocol::{Decoder, Error, ErrorCode, Frame, Reply, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::buffer::Buffer;
pub use self::limits::{Connections, Seat};
use self::outbox::Outbox;
pub use self::stream::Stream;
use crate::access::Role;
use crate::executor::{Executor, Shared};
use crate::metrics::Meter;

/// A caller with this much of its replies unread is no longer read from.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// The most that is written before other connections get a turn.
const TURN_WRITE_BYTES: usize = 256 << 10;
/// All that a caller may send before it has given a password. This bounds its replies too.
const MAX_STRANGER_BYTES: usize = 4096;
/// A decoder may keep this much scratch space while its connection is idle.
const IDLE_DECODER_BYTES: usize = 1024;
/// After a request this large, its buffers are kept for a moment in case another follows. Growing
/// them again means page faults, which hold up the thread's other connections for milliseconds.
const LARGE_REQUEST_BYTES: usize = 1 << 20;
const KEEP_TIME: Duration = Duration::from_millis(200);
/// How long a caller that is being sent away gets to show its protocol, or to read its last reply.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

/// Serves a connection until it closes, or until `stop` is cancelled and its replies are out.
pub async fn serve(stream: impl Stream, shared: &Shared, seat: Seat, stop: &CancellationToken) {
    let mut connection = Connection {
        stream,
        shared,
        decoder: Decoder::new(seat.id(), shared.config.max_request_bytes),
        executor: Executor::new(shared),
        meter: Meter::new(&shared.meters),
        stranger_bytes_left: None,
        input: Buffer::default(),
        outbox: Outbox::default(),
        seat,
        keeping: None,
        moved_bytes: 0,
        reading: true,
        has_unread_requests: false,
    };
    if connection.executor.role() == Role::Stranger {
        connection.decoder.await_auth();
        connection.stranger_bytes_left = Some(MAX_STRANGER_BYTES);
    } else {
        connection.seat.confirm();
    }
    let dismissal = connection.seat.dismissal();
    tokio::select! {
        biased;
        outcome = connection.run(stop) => match outcome {
            Ok(()) => Box::pin(linger(connection.stream)).await,
            Err(error) => tracing::debug!("a connection broke: {error}"),
        },
        () = dismissal => Box::pin(connection.dismiss()).await,
    }
}

/// Tells a caller, in its own protocol if it speaks soon, why it is not served.
pub async fn turn_away(mut stream: impl Stream, error: Error, patient: bool) {
    let wait = if patient { FAREWELL_TIMEOUT } else { Duration::ZERO };
    let first_byte = timeout(wait, stream.read_u8()).await.ok().and_then(Result::ok);
    let farewell = Decoder::new(0, 1).fatal(first_byte, &error).farewell;
    if stream.write_all(&farewell).await.is_ok() && patient {
        linger(stream).await;
    }
}

/// Closing with input unread resets the connection, which can destroy the last reply in transit.
async fn linger(mut stream: impl Stream) {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(FAREWELL_TIMEOUT, drain).await;
}

struct Connection<'a, S> {
    stream: S,
    shared: &'a Shared,
    seat: Seat,
    decoder: Decoder,
    executor: Executor<'a>,
    meter: Meter<'a>,
    /// `None` once the caller needs no password.
    stranger_bytes_left: Option<usize>,
    input: Buffer,
    outbox: Outbox,
    /// Runs while the buffers of a large request are kept.
    keeping: Option<Pin<Box<Sleep>>>,
    /// Read or written since the executor was last told.
    moved_bytes: usize,
    /// False once the caller has finished or is being sent away, or the server is stopping.
    reading: bool,
    /// The input may hold whole requests that have not been executed.
    has_unread_requests: bool,
}

impl<S: Stream> Connection<'_, S> {
    async fn run(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let log = &self.shared.store.log;
        let mut stopped = pin!(stop.cancelled());
        loop {
            self.executor.pace_transfer(std::mem::take(&mut self.moved_bytes)).await;
            if self.has_unread_requests && !self.is_congested() {
                self.execute_input().await;
            }
            self.outbox.release(log);
            self.meter.release(log);
            if !self.reading && !self.has_unread_requests && self.outbox.is_empty() {
                // TLS may still hold the end of the last reply.
                return self.stream.flush().await;
            }
            let awaited = self.outbox.awaited();
            let mut settled = pin!(awaited.map(|ticket| log.settled(ticket)));
            poll_fn(|context| {
                if self.reading && stopped.as_mut().poll(context).is_ready() {
                    self.reading = false;
                    return Poll::Ready(Ok(()));
                }
                let moved = self.poll_socket(context)?;
                let settled = settled.as_mut().as_pin_mut().map(|settled| settled.poll(context));
                if moved || settled == Some(Poll::Ready(())) {
                    return Poll::Ready(Ok::<_, io::Error>(()));
                }
                self.rest(context);
                Poll::Pending
            })
            .await?;
        }
    }

    async fn execute_input(&mut self) {
        let log = &self.shared.store.log;
        busy_poll::note_turn(self.seat.id());
        self.meter.begin_turn();
        while self.has_unread_requests && self.outbox.unsent_bytes() < MAX_UNSENT_BYTES {
            let unread = self.input.unread();
            let allowed = self.stranger_bytes_left.and_then(|left| unread.get(..left));
            match self.decoder.decode(allowed.unwrap_or(unread)) {
                Ok(Some(Frame { consumed, request, form })) => {
                    self.meter.begin_request();
                    let (mut reply, ticket) = self.executor.execute(&request).await;
                    shedding::shed(&request, &mut reply, &self.seat);
                    let (commands, closes) = (form.commands(), form.closes());
                    let held = self.outbox.push(form, &reply, ticket, log).then_some(ticket);
                    self.meter.end_request(&request, commands, &reply, held);
                    if let Some(left) = &mut self.stranger_bytes_left {
                        *left -= consumed;
                    }
                    if let Request::Auth { .. } = request {
                        self.settle_auth(reply == Reply::Done);
                    }
                    self.input.consume(consumed);
                    if consumed >= LARGE_REQUEST_BYTES {
                        self.keeping = Some(Box::pin(sleep(KEEP_TIME)));
                    }
                    if closes {
                        self.close_with(&[]);
                    }
                }
                Ok(None) if allowed.is_some() => {
                    let message =
                        format!("Authentication required within {MAX_STRANGER_BYTES} bytes.");
                    self.refuse(ErrorCode::Unauthenticated, &message);
                }
                Ok(None) => self.has_unread_requests = false,
                Err(fatal) => self.close_with(&fatal.farewell),
            }
        }
        self.meter.end_turn();
        self.outbox.request_sync(log);
        self.account();
        let held_bytes = self.input.unread().len() + self.decoder.held_bytes();
        if !self.has_unread_requests && self.seat.must_refuse(held_bytes) {
            let message = "the server's memory for unfinished requests is used up: try again later";
            self.refuse(ErrorCode::Overloaded, message);
        }
    }

    fn settle_auth(&mut self, accepted: bool) {
        self.decoder.settle_auth(accepted);
        if accepted {
            self.stranger_bytes_left = None;
            self.seat.confirm();
        }
    }

    /// Tells a stranger why it is cut off, if that takes no waiting: another may need its seat.
    async fn dismiss(&mut self) {
        self.refuse(ErrorCode::Unauthenticated, "Authentication required, and none came in time.");
        let farewell = async {
            self.stream.write_all(self.outbox.sendable()).await?;
            self.stream.shutdown().await
        };
        let mut farewell = pin!(farewell);
        let _ = poll_fn(|context| Poll::Ready(farewell.as_mut().poll(context))).await;
    }

    /// Writes and reads what the socket allows. Returns whether there is something new to do.
    fn poll_socket(&mut self, context: &mut Context) -> io::Result<bool> {
        let mut stream = Pin::new(&mut self.stream);
        while !self.outbox.sendable().is_empty() {
            if self.moved_bytes >= TURN_WRITE_BYTES {
                return Ok(true);
            }
            let sendable = self.outbox.sendable();
            let piece = &sendable[..sendable.len().min(TURN_WRITE_BYTES)];
            match stream.as_mut().poll_write(context, piece)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(sent) => {
                    self.outbox.mark_sent(sent);
                    self.moved_bytes += sent;
                }
                Poll::Pending => break,
            }
        }
        let flushed = stream.poll_flush(context)?.is_ready();
        if self.is_congested() {
            return Ok(false);
        }
        if self.has_unread_requests || !self.reading {
            return Ok(self.has_unread_requests || flushed && self.outbox.is_empty());
        }
        match self.poll_read(context) {
            Poll::Ready(Ok(0)) => self.reading = false,
            Poll::Ready(Ok(read)) => {
                self.has_unread_requests = true;
                self.moved_bytes += read;
            }
            // Many TLS clients close without saying so. A request that was cut is never executed.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.reading = false
            }
            Poll::Ready(Err(error)) => return Err(error),
            Poll::Pending => return Ok(false),
        }
        Ok(true)
    }

    fn poll_read(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        let read = self.input.poll_fill(Pin::new(&mut self.stream), context);
        // A caller who is owed a reply may be waiting for it, and the log may need this core.
        if read.is_pending()
            && self.shared.config.busy_poll
            && self.outbox.is_empty()
            && !self.input.has_grown()
            && let Some(socket) = self.stream.plain_socket()
        {
            return busy_poll::watch(self.seat.id(), || self.input.try_fill(socket));
        }
        read
    }

    fn is_congested(&self) -> bool {
        let unsent_bytes = self.outbox.unsent_bytes();
        unsent_bytes >= MAX_UNSENT_BYTES || self.seat.must_refuse(unsent_bytes)
    }

    /// Gives back the memory that a waiting connection does not need.
    fn rest(&mut self, context: &mut Context) {
        self.keeping
            .take_if(|timer| !self.seat.may_keep() || timer.as_mut().poll(context).is_ready());
        if self.keeping.is_none() {
            self.input.rest();
            self.outbox.rest();
            if self.decoder.held_bytes() > IDLE_DECODER_BYTES {
                self.decoder.shrink();
            }
        }
        self.account();
    }

    fn account(&mut self) {
        self.seat
            .hold(self.input.held_bytes() + self.outbox.held_bytes() + self.decoder.held_bytes());
    }

    fn refuse(&mut self, code: ErrorCode, message: &str) {
        self.shared.meters.count_error(code);
        let fatal = self.decoder.fatal(None, &Error::new(code, message));
        self.close_with(&fatal.farewell);
    }

    fn close_with(&mut self, farewell: &[u8]) {
        self.outbox.push_bytes(farewell);
        self.input = Buffer::default();
        self.reading = false;
        self.has_unread_requests = false;
    }
}
