//! One turn of a connection: deciding what becomes of each request that has arrived.

use std::sync::Arc;
use std::time::Duration;

use maybed_engine::{Engine, Preemption};
use maybed_protocol::{ErrorCode, Frame, Reply, Request};
use tokio::time::sleep;

use super::execution::{Execution, Finished};
use super::forwarded::Forwarded;
use super::prefetcher::Prefetcher;
use super::{Connection, MAX_UNAUTHENTICATED_BYTES, Stream, TURN_WRITE_BYTES, busy_poll};
use crate::executor::{Executed, too_late};
use crate::limits::Pressure;

/// After a request this large, its buffers are kept for a moment in case another follows. Growing
/// them again means page faults, which hold up the thread's other connections for milliseconds.
const LARGE_REQUEST_BYTES: usize = 1 << 20;
const KEEP_BUFFERS_TIME: Duration = Duration::from_millis(200);
/// Decoding a refused request counts as much work as moving this many bytes.
const REFUSAL_WORK_BYTES: usize = 4 << 10;

impl<S: Stream> Connection<'_, S> {
    /// `engine` is the one whose journal the held replies wait for.
    pub(super) async fn execute_input(&mut self, engine: &mut Arc<Engine>) {
        let buffers = &self.shared.buffers;
        busy_poll::note_turn(self.permit.id());
        engine.namespace.journal.preemption().into_iter().for_each(Preemption::resume);
        self.meter.begin_turn();
        self.late_removals.begin_turn();
        self.executor.begin_turn();
        self.outbox.begin_turn();
        self.decoder.allow_batches(true);
        if buffers.pressure() >= Pressure::High {
            // A request that waits would keep all of the thread's large buffer.
            self.input.shrink();
        }
        let max_unsent_bytes = self.outbox.unsent_bytes() + self.reply_room().min(TURN_WRITE_BYTES);
        let mut prefetcher = Prefetcher::default();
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
                    if self.executor.must_decode_singly(&request)
                        || self.late_removals.refuses(&request) =>
                {
                    self.decoder.allow_batches(false);
                }
                Ok(Some(Frame { consumed, request, format }))
                    if self.late_removals.refuses(&request)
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
                Ok(Some(frame)) => {
                    let is_one_command = frame.format.commands() == 1;
                    let mut execution = Execution {
                        shared: self.shared,
                        stream: &mut self.stream,
                        outbox: &mut self.outbox,
                        executor: &mut self.executor,
                        meter: &mut self.meter,
                        charge: &mut self.charge,
                        alarm: &mut self.alarm,
                        input_bytes: self.input.held_bytes() + decoder_bytes,
                        later_bytes: unread.len() - frame.consumed,
                    };
                    let finished = execution.run(frame, self.forwarded.take(), engine).await;
                    self.finish_request(finished);
                    if is_one_command {
                        let (unread, caller) = (self.input.unread(), self.executor.caller());
                        prefetcher.advance(&self.decoder, unread, caller, &engine.namespace);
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
            self.late_removals.end_request();
        }
    }

    #[inline]
    fn finish_request(&mut self, Finished { consumed, login, was_cut, closes }: Finished) {
        self.late_removals.end_request();
        if let Some(left) = &mut self.unauthenticated_bytes_left {
            *left -= consumed;
        }
        if let Some(accepted) = login {
            self.finish_auth(accepted);
        }
        if was_cut {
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
