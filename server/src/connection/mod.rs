//! One caller's connection: read, execute all that arrived, write once.
//!
//! A reply that waits for the journal does not stop later requests from being executed. It only holds
//! back the replies behind it. Before every wait, the connection charges the buffer budget for the
//! memory that it holds.

mod alarm;
mod backpressure;
mod buffer;
mod busy_poll;
mod closing;
mod earlier_replies;
mod forwarded;
mod outbox;
mod refusals;
mod stall;
mod stream;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use maybed_engine::Engine;
use maybed_protocol::{Decoder, Error, ErrorCode, Frame, Reply, Request};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;

use self::alarm::Alarm;
use self::backpressure::decoding_bytes;
use self::buffer::{Buffer, MAX_READ_BYTES};
pub use self::closing::reject;
use self::closing::{LONG_LINGER, SHORT_LINGER, accept_node, linger};
use self::earlier_replies::{answer_earlier_writes, send_earlier_replies};
use self::forwarded::Forwarded;
use self::outbox::Outbox;
use self::stall::Stall;
pub use self::stream::Stream;
use crate::access::Role;
use crate::executor::{Executor, Shared};
use crate::limits::{BufferCharge, ConnectionPermit, Pressure};
use crate::metrics::Meter;

/// The most that is rendered before a write, and written before other connections get a turn.
const TURN_WRITE_BYTES: usize = 256 << 10;
/// All that a caller may send before it has given a password. This bounds its replies too.
const MAX_UNAUTHENTICATED_BYTES: usize = 4096;
/// After a request this large, its buffers are kept for a moment in case another follows. Growing
/// them again means page faults, which hold up the thread's other connections for milliseconds.
const LARGE_REQUEST_BYTES: usize = 1 << 20;
const KEEP_BUFFERS_TIME: Duration = Duration::from_millis(200);
/// While one request takes longer than this, the replies before it are sent at this interval.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
/// Decoding a refused request counts as much work as moving this many bytes.
const REFUSAL_WORK_BYTES: usize = 4 << 10;
/// A key's position, with spare room, and its answer.
const DECODED_KEY_BYTES: usize = 24;

/// Serves a connection until it closes, or until `stop` is cancelled and its replies are out.
pub async fn serve(
    stream: impl Stream + 'static,
    shared: &Shared,
    permit: ConnectionPermit,
    stop: &CancellationToken,
) {
    let mut connection = Connection {
        stream,
        shared,
        forwarded: None,
        may_be_a_node: shared.group.is_some(),
        decoder: Decoder::new(permit.id(), shared.config.max_request_bytes),
        executor: Executor::new(shared),
        meter: Meter::new(&shared.meters),
        unauthenticated_bytes_left: None,
        input: Buffer::default(),
        outbox: Outbox::default(),
        permit,
        charge: shared.buffers.charge(),
        stall: Stall::default(),
        alarm: Alarm::default(),
        keep_buffers: None,
        moved_bytes: 0,
        reading: Reading::Requests,
        has_unread_requests: false,
        is_paused: false,
    };
    if connection.executor.role() == Role::Unauthenticated {
        connection.decoder.require_auth();
        connection.unauthenticated_bytes_left = Some(MAX_UNAUTHENTICATED_BYTES);
    } else {
        connection.permit.mark_authenticated();
    }
    let evicted = connection.permit.evicted();
    tokio::select! {
        biased;
        outcome = connection.run(stop) => match outcome {
            Ok(()) if connection.is_a_node() => {
                let Connection { stream, permit: _permit, .. } = connection;
                Box::pin(accept_node(stream, shared.group.as_ref())).await;
            }
            Ok(()) => Box::pin(connection.finish(stop)).await,
            Err(error) => tracing::debug!("a connection broke: {error}"),
        },
        () = evicted => Box::pin(connection.report_eviction()).await,
    }
}

struct Connection<'a, S> {
    stream: S,
    shared: &'a Shared,
    /// In a group, the requests of this turn that are for the leader.
    forwarded: Option<Box<Forwarded>>,
    /// This node is in a group, and has yet to see the first byte.
    may_be_a_node: bool,
    permit: ConnectionPermit,
    decoder: Decoder,
    executor: Executor<'a>,
    meter: Meter<'a>,
    /// `None` once the caller needs no password.
    unauthenticated_bytes_left: Option<usize>,
    input: Buffer,
    outbox: Outbox,
    charge: BufferCharge<'a>,
    stall: Stall,
    alarm: Alarm,
    /// Runs while the buffers of a large request are kept.
    keep_buffers: Option<Pin<Box<Sleep>>>,
    /// Read or written since the executor was last told.
    moved_bytes: usize,
    reading: Reading,
    /// The input may hold whole requests that have not been executed.
    has_unread_requests: bool,
    /// The socket was last left unread for lack of room.
    is_paused: bool,
}

/// What becomes of the bytes that the caller sends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Requests,
    /// The connection is closing, but its caller may read only once its write has finished.
    Discarding,
    /// The caller has closed its side.
    Ended,
}

impl<S: Stream> Connection<'_, S> {
    async fn run(&mut self, stop: &CancellationToken) -> io::Result<()> {
        let mut engine = self.executor.engine().clone();
        let mut stopped = pin!(stop.cancelled());
        loop {
            let moved_bytes = std::mem::take(&mut self.moved_bytes);
            self.pace(moved_bytes).await;
            if self.has_unread_requests {
                if self.is_a_node() {
                    return Ok(());
                }
                self.may_be_a_node = false;
                self.execute_input(&mut engine).await;
            }
            let journal = &*engine.namespace.journal;
            self.outbox.release(journal);
            self.meter.release(journal);
            if self.is_finished() {
                // TLS may still hold the end of the last reply.
                return self.stream.flush().await;
            }
            let awaited = self.outbox.awaited();
            let mut reached = pin!(awaited.map(|ticket| journal.wait(ticket)));
            poll_fn(|context| {
                if self.reading == Reading::Requests && stopped.as_mut().poll(context).is_ready() {
                    self.reading = Reading::Discarding;
                    return Poll::Ready(Ok(()));
                }
                let moved = self.poll_socket(context)?;
                let reached = reached.as_mut().as_pin_mut().map(|reached| reached.poll(context));
                if moved || reached == Some(Poll::Ready(())) {
                    return Poll::Ready(Ok(()));
                }
                if let Some(deadline) = self.outbox.deadline() {
                    if deadline <= Instant::now() {
                        return Poll::Ready(Ok(()));
                    }
                    self.alarm.wake_by(deadline, context);
                }
                self.poll_wait(context)
            })
            .await?;
        }
    }

    /// Counts `bytes` as work done, and lets other connections run when there has been enough.
    #[inline]
    async fn pace(&mut self, bytes: usize) {
        let held_bytes = self.held_bytes();
        before_waits(pin!(self.executor.pace_transfer(bytes)), |_| self.charge.set(held_bytes))
            .await
    }

    fn is_finished(&self) -> bool {
        (self.reading != Reading::Requests || self.outbox.is_refusing())
            && !self.has_unread_requests
            && self.outbox.is_empty()
    }

    fn is_a_node(&self) -> bool {
        self.may_be_a_node && self.input.unread() == [maybed_cluster::MAGIC]
    }

    /// `engine` is the one whose journal the held replies wait for.
    async fn execute_input(&mut self, engine: &mut Arc<Engine>) {
        let buffers = &self.shared.buffers;
        busy_poll::note_turn(self.permit.id());
        self.meter.begin_turn();
        self.executor.begin_turn();
        self.outbox.begin_turn();
        if buffers.pressure() >= Pressure::High {
            // A request that waits would keep all of the thread's large buffer.
            self.input.shrink();
        }
        let max_unsent_bytes = self.outbox.unsent_bytes() + self.reply_room().min(TURN_WRITE_BYTES);
        while self.has_unread_requests
            && self.outbox.unsent_bytes() < max_unsent_bytes
            && !self.is_transaction_paused()
        {
            let unread = self.input.unread();
            let allowed = self.unauthenticated_bytes_left.and_then(|left| unread.get(..left));
            let decoder_bytes = self.decoder.held_bytes();
            match self.decoder.decode(allowed.unwrap_or(unread)) {
                Ok(Some(Frame { consumed, format, .. })) if self.outbox.is_refusing() => {
                    self.outbox.refuse(format.commands());
                    self.input.consume(consumed);
                    self.pace(REFUSAL_WORK_BYTES).await;
                }
                Ok(Some(Frame { consumed, request, format }))
                    if !format.closes()
                        && self.executor.is_for_leader(&request, self.forwarded.is_some()) =>
                {
                    let is_full = self.forwarded.get_or_insert_default().push(&request, format);
                    self.input.consume(consumed);
                    if is_full {
                        break;
                    }
                }
                Ok(Some(Frame { consumed, request, format })) => {
                    let journal = &*engine.namespace.journal;
                    if let Some(forwarded) = self.forwarded.take() {
                        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
                        self.charge.set(buffer_bytes + decoder_bytes + forwarded.held_bytes());
                        let (outbox, stream) = (&mut self.outbox, &mut self.stream);
                        Box::pin(forwarded.send(self.shared, outbox, stream, journal)).await;
                        self.executor.begin_turn();
                    }
                    if matches!(request, Request::FilterOp(_)) && !self.outbox.is_empty() {
                        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
                        self.charge.set(buffer_bytes + decoder_bytes);
                        let (outbox, stream) = (&mut self.outbox, &mut self.stream);
                        Box::pin(answer_earlier_writes(outbox, stream, journal)).await;
                    }
                    self.meter.begin_request();
                    let mut waiting_since = None;
                    let while_waiting = |context: &mut Context| {
                        if !self.outbox.is_empty() {
                            let now = Instant::now();
                            if now >= *waiting_since.get_or_insert(now) + FLUSH_INTERVAL {
                                send_earlier_replies(
                                    &mut self.outbox,
                                    &mut self.stream,
                                    journal,
                                    context,
                                );
                            }
                            self.alarm.wake_by(now + FLUSH_INTERVAL, context);
                        }
                        self.outbox.shrink();
                        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
                        let request_bytes = decoder_bytes + decoded_bytes(&request, consumed);
                        let later_bytes = decoding_bytes(unread.len() - consumed);
                        self.charge.set(buffer_bytes + request_bytes + later_bytes);
                    };
                    let executed = before_waits(
                        pin!(self.executor.execute(&request, format.caller_resends())),
                        while_waiting,
                    )
                    .await;
                    if !Arc::ptr_eq(engine, self.executor.engine()) {
                        // The old engine's journal has failed, so no reply waits for it after this.
                        self.outbox.release(journal);
                        self.meter.release(journal);
                        *engine = self.executor.engine().clone();
                    }
                    let journal = &*engine.namespace.journal;
                    let (commands, closes) = (format.commands(), format.closes());
                    let held =
                        self.outbox.push(format, &executed, journal).then_some(executed.ticket);
                    self.meter.end_request(&request, commands, &executed.reply, held);
                    if let Some(left) = &mut self.unauthenticated_bytes_left {
                        *left -= consumed;
                    }
                    if let Request::Auth { .. } = request {
                        self.finish_auth(executed.reply == Reply::Done);
                    }
                    self.input.consume(consumed);
                    if consumed >= LARGE_REQUEST_BYTES {
                        self.keep_buffers = Some(Box::pin(sleep(KEEP_BUFFERS_TIME)));
                    }
                    if closes {
                        self.close_with(&[]);
                    }
                }
                Ok(None) if allowed.is_some() => {
                    let message = format!(
                        "Authentication required within {MAX_UNAUTHENTICATED_BYTES} bytes."
                    );
                    self.close_with_error(ErrorCode::Unauthenticated, &message);
                }
                Ok(None) => self.has_unread_requests = false,
                Err(fatal) => {
                    self.send_forwarded(engine).await;
                    self.close_with(&fatal.last_reply);
                }
            }
        }
        self.send_forwarded(engine).await;
        self.meter.end_turn();
        self.outbox.request_sync(&*engine.namespace.journal);
    }

    #[inline]
    async fn send_forwarded(&mut self, engine: &Engine) {
        if let Some(forwarded) = self.forwarded.take() {
            self.charge.set(self.held_bytes() + forwarded.held_bytes());
            let (outbox, stream, journal) =
                (&mut self.outbox, &mut self.stream, &*engine.namespace.journal);
            Box::pin(forwarded.send(self.shared, outbox, stream, journal)).await;
        }
    }

    fn finish_auth(&mut self, accepted: bool) {
        self.decoder.finish_auth(accepted);
        if accepted {
            self.unauthenticated_bytes_left = None;
            self.permit.mark_authenticated();
        }
    }

    /// Writes and reads what the socket allows. Returns whether there is something new to do.
    fn poll_socket(&mut self, context: &mut Context) -> io::Result<bool> {
        let mut stream = Pin::new(&mut self.stream);
        while let sendable @ [_, ..] = self.outbox.sendable() {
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
            (Reading::Requests, room @ 1..) if has_reply_room => self.poll_read(room, context),
            (Reading::Requests, _) => {
                self.is_paused = true;
                Poll::Pending
            }
        };
        match read {
            Poll::Ready(Ok(0)) => self.reading = Reading::Ended,
            Poll::Ready(Ok(read)) => {
                self.has_unread_requests |= self.reading == Reading::Requests;
                self.stall.clear();
                self.moved_bytes += read;
            }
            // Many TLS clients close without saying so. A request that was cut is never executed.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.reading = Reading::Ended
            }
            Poll::Ready(Err(error)) => return Err(error),
            Poll::Pending => return Ok(false),
        }
        Ok(true)
    }

    fn poll_read(&mut self, room: usize, context: &mut Context) -> Poll<io::Result<usize>> {
        let read = self.input.poll_fill(Pin::new(&mut self.stream), room, context);
        // A caller who is owed a reply may be waiting for it, and the log may need this core.
        if read.is_pending()
            && self.shared.config.busy_poll
            && self.outbox.is_empty()
            && room == MAX_READ_BYTES
            && !self.input.has_grown()
            && let Some(socket) = self.stream.plain_socket()
        {
            return busy_poll::poll(self.permit.id(), || self.input.try_fill(socket));
        }
        read
    }

    fn close_with_error(&mut self, code: ErrorCode, message: &str) {
        self.shared.meters.count_error(code);
        let fatal = self.decoder.fatal(None, &Error::new(code, message));
        self.close_with(&fatal.last_reply);
    }

    /// Forgets all that the caller has sent, and closes once `last_reply` is out.
    fn close_with(&mut self, last_reply: &[u8]) {
        self.outbox.push_last(last_reply);
        self.input = Buffer::default();
        self.decoder.discard();
        self.has_unread_requests = false;
        if self.reading == Reading::Requests {
            self.reading = Reading::Discarding;
        }
    }

    async fn finish(mut self, stop: &CancellationToken) {
        self.close_with(&[]);
        self.outbox = Outbox::default();
        self.charge.set(0);
        // A new caller may be waiting for the permit, or the server for its last connection.
        let is_awaited = self.unauthenticated_bytes_left.is_some() || stop.is_cancelled();
        linger(&mut self.stream, if is_awaited { SHORT_LINGER } else { LONG_LINGER }).await;
    }

    /// Tells the caller why it is cut off, if that takes no waiting: another may need its permit.
    async fn report_eviction(&mut self) {
        let message = "Authentication required, and none came in time.";
        self.close_with_error(ErrorCode::Unauthenticated, message);
        let mut report = pin!(async {
            self.stream.write_all(self.outbox.sendable()).await?;
            self.stream.shutdown().await
        });
        let _ = poll_fn(|context| Poll::Ready(report.as_mut().poll(context))).await;
    }
}

/// Runs `future`, and calls `action` each time that it has to wait.
#[inline(always)]
fn before_waits<F: Future>(
    mut future: Pin<&mut F>,
    mut action: impl FnMut(&mut Context),
) -> impl Future<Output = F::Output> {
    poll_fn(move |context| {
        let poll = future.as_mut().poll(context);
        if poll.is_pending() {
            action(context);
        }
        poll
    })
}

/// What decoding `request` took, at most. The decoder cannot say while the request borrows it.
fn decoded_bytes(request: &Request, consumed: usize) -> usize {
    match request {
        Request::Keys(request) => request.keys.len().min(MAX_READ_BYTES / 2) * DECODED_KEY_BYTES,
        _ => 2 * decoding_bytes(consumed),
    }
}
