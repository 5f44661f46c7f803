//! One turn of a connection: executing the requests that have arrived.

use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use maybed_engine::Engine;
use maybed_protocol::{ErrorCode, Frame, Reply, Request};
use tokio::time::{Instant, sleep};

use super::backpressure::decoding_bytes;
use super::buffer::MAX_READ_BYTES;
use super::earlier_replies::{answer_earlier_writes, send_earlier_replies};
use super::forwarded::Forwarded;
use super::{
    Connection, MAX_UNAUTHENTICATED_BYTES, Stream, TURN_WRITE_BYTES, before_waits, busy_poll,
};
use crate::executor::{Executed, too_late};
use crate::limits::Pressure;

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

impl<S: Stream> Connection<'_, S> {
    /// `engine` is the one whose journal the held replies wait for.
    pub(super) async fn execute_input(&mut self, engine: &mut Arc<Engine>) {
        let buffers = &self.shared.buffers;
        busy_poll::note_turn(self.permit.id());
        self.meter.begin_turn();
        self.silence.begin_turn();
        self.executor.begin_turn();
        self.outbox.begin_turn();
        self.decoder.allow_batches(true);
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
                Ok(Some(Frame { request: request @ Request::Batch(_), .. }))
                    if self.executor.must_take_apart(&request)
                        || self.silence.refuses(&request) =>
                {
                    self.decoder.allow_batches(false);
                }
                Ok(Some(Frame { consumed, request, format }))
                    if self.silence.refuses(&request)
                        && format.caller_resends()
                        && self.unauthenticated_bytes_left.is_none() =>
                {
                    self.send_forwarded(engine).await;
                    let error = too_late("it has waited behind a slow command");
                    self.shared.meters.count_error(error.code);
                    self.outbox.push(
                        format,
                        &Executed::at_once(Reply::Error(error)),
                        &engine.namespace,
                    );
                    self.input.consume(consumed);
                }
                Ok(Some(Frame { consumed, request, format }))
                    if self.executor.must_forward(&request, self.forwarded.is_some()) =>
                {
                    let closes = format.closes();
                    let new = || Box::new(Forwarded::new(self.executor.caller().clone()));
                    let is_full = self.forwarded.get_or_insert_with(new).push(&request, format);
                    self.input.consume(consumed);
                    if closes {
                        self.send_forwarded(engine).await;
                        self.close_with(&[]);
                    } else if is_full {
                        break;
                    }
                }
                Ok(Some(Frame { mut consumed, mut request, mut format })) => {
                    let namespace = &*engine.namespace;
                    if let Some(forwarded) = self.forwarded.take() {
                        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
                        self.charge.set(buffer_bytes + decoder_bytes + forwarded.held_bytes());
                        let (outbox, stream) = (&mut self.outbox, &mut self.stream);
                        Box::pin(forwarded.send(self.shared, outbox, stream, namespace)).await;
                        self.executor.resume_turn();
                    }
                    if matches!(request, Request::FilterOp(_)) && !self.outbox.is_empty() {
                        let buffer_bytes = self.input.held_bytes() + self.outbox.held_bytes();
                        self.charge.set(buffer_bytes + decoder_bytes);
                        let (outbox, stream) = (&mut self.outbox, &mut self.stream);
                        Box::pin(answer_earlier_writes(outbox, stream, namespace)).await;
                    }
                    if let Request::Topology { .. } = request {
                        self.executor.note_reached_at(self.stream.reached_at());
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
                                    namespace,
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
                        // The old engine's journal has failed, so only its mirrors are waited for.
                        Box::pin(self.outbox.release_all(namespace)).await;
                        self.meter.release(namespace);
                        *engine = self.executor.engine().clone();
                    }
                    let namespace = &*engine.namespace;
                    let cut_at = self.executor.batch_cut_at.take();
                    if let (Some(count), Request::Batch(requests)) = (cut_at, &mut request) {
                        requests.truncate(count);
                        consumed = format.truncate_batch(count).unwrap_or(consumed);
                    }
                    let (commands, closes) = (format.commands(), format.closes());
                    let held =
                        self.outbox.push(format, &executed, namespace).then_some(executed.ticket);
                    self.silence.end();
                    self.meter.end_request(&request, commands, &executed.reply, held);
                    if let Some(left) = &mut self.unauthenticated_bytes_left {
                        *left -= consumed;
                    }
                    if let Request::Auth { .. } = request {
                        self.finish_auth(executed.reply == Reply::Done);
                    }
                    if cut_at.is_some() {
                        self.decoder.allow_batches(false);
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
    }

    #[inline]
    async fn send_forwarded(&mut self, engine: &Engine) {
        if let Some(forwarded) = self.forwarded.take() {
            self.charge.set(self.held_bytes() + forwarded.held_bytes());
            let (outbox, stream, namespace) =
                (&mut self.outbox, &mut self.stream, &*engine.namespace);
            Box::pin(forwarded.send(self.shared, outbox, stream, namespace)).await;
            self.silence.end();
        }
    }

    fn finish_auth(&mut self, accepted: bool) {
        self.decoder.finish_auth(accepted);
        if accepted {
            self.unauthenticated_bytes_left = None;
            self.admit_caller();
        }
    }

    /// Follows each change of the caller to one that may make requests.
    pub(super) fn admit_caller(&mut self) {
        let caller = self.executor.caller();
        self.permit.mark_authenticated();
        self.session.begin(caller);
        self.decoder.use_scripts(self.shared.scripts.of(caller).cache.clone());
    }
}

/// What decoding `request` took, at most. The decoder cannot say while the request borrows it.
fn decoded_bytes(request: &Request, consumed: usize) -> usize {
    match request {
        Request::Keys(request) => request.keys.len().min(MAX_READ_BYTES / 2) * DECODED_KEY_BYTES,
        Request::Batch(requests) => {
            let keys: usize = requests.iter().map(Request::key_count).sum();
            requests.len() * (size_of::<Request>() + DECODED_KEY_BYTES) + keys * DECODED_KEY_BYTES
        }
        _ => 2 * decoding_bytes(consumed),
    }
}
