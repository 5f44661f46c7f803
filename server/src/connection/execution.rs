//! One request on its way through the executor and into the outbox.

use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use maybed_engine::{Engine, Namespace};
use maybed_protocol::{Frame, Reply, Request};
use tokio::time::Instant;

use super::alarm::Alarm;
use super::backpressure::decoding_bytes;
use super::buffer::MAX_READ_BYTES;
use super::earlier_replies::{answer_earlier_writes, send_earlier_replies};
use super::forwarded::Forwarded;
use super::outbox::Outbox;
use super::{Stream, before_waits};
use crate::executor::{Executed, Executor, Shared};
use crate::limits::BufferCharge;
use crate::metrics::Meter;

/// While one request takes longer than this, the replies before it are sent at this interval.
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);
/// A key's position, with spare room, and its answer.
const DECODED_KEY_BYTES: usize = 24;

/// The parts of a connection that a request needs, apart from the input that it borrows.
pub struct Execution<'c, 'a, S> {
    pub shared: &'a Shared,
    pub stream: &'c mut S,
    pub outbox: &'c mut Outbox,
    pub executor: &'c mut Executor<'a>,
    pub meter: &'c mut Meter<'a>,
    pub charge: &'c mut BufferCharge<'a>,
    pub alarm: &'c mut Alarm,
    /// The memory of the input and its decoder.
    pub input_bytes: usize,
    /// How much input follows the request.
    pub later_bytes: usize,
}

/// What is left to do once the request no longer borrows the input.
pub struct Finished {
    pub consumed: usize,
    /// If it gave a password, whether that was accepted.
    pub login: Option<bool>,
    /// It was a batch, whose last commands are still in the input.
    pub was_cut: bool,
    pub closes: bool,
}

impl<S: Stream> Execution<'_, '_, S> {
    /// `earlier` are the requests before it that are for the leader. `engine` is the one whose
    /// journal the held replies wait for.
    #[inline]
    pub async fn run(
        &mut self,
        Frame { mut consumed, mut request, mut format }: Frame<'_>,
        earlier: Option<Box<Forwarded>>,
        engine: &mut Arc<Engine>,
    ) -> Finished {
        let namespace = &*engine.namespace;
        if let Some(earlier) = earlier {
            self.charge.set(self.input_bytes + self.outbox.held_bytes() + earlier.held_bytes());
            Box::pin(earlier.send(self.shared, self.outbox, self.stream, namespace)).await;
            self.executor.resume_turn();
        }
        if matches!(request, Request::FilterOp(_)) && !self.outbox.is_empty() {
            self.charge.set(self.input_bytes + self.outbox.held_bytes());
            Box::pin(answer_earlier_writes(self.outbox, self.stream, namespace)).await;
        }
        if let Request::Topology { .. } = request {
            self.executor.note_reached_at(self.stream.reached_at());
        }
        self.meter.begin_request();
        let executed = self.execute(&request, consumed, format.caller_resends(), namespace).await;
        if !Arc::ptr_eq(engine, self.executor.engine()) {
            // The old engine's journal has failed, so only its mirrors are waited for.
            Box::pin(self.outbox.release_all(namespace)).await;
            self.meter.release(namespace);
            *engine = self.executor.engine().clone();
        }
        let cut_at = self.executor.batch_cut_at.take();
        if let (Some(count), Request::Batch(requests)) = (cut_at, &mut request) {
            requests.truncate(count);
            consumed = format.truncate_batch(count).unwrap_or(consumed);
        }
        let (commands, closes) = (format.commands(), format.closes());
        let held =
            self.outbox.push(format, &executed, &engine.namespace).then_some(executed.ticket);
        self.meter.end_request(&request, commands, &executed.reply, held);
        let login = matches!(request, Request::Auth { .. }).then(|| executed.reply == Reply::Done);
        Finished { consumed, login, was_cut: cut_at.is_some(), closes }
    }

    /// While the request waits, this sends the replies before it, and charges for the memory held.
    #[inline]
    async fn execute(
        &mut self,
        request: &Request<'_>,
        consumed: usize,
        caller_resends: bool,
        namespace: &Namespace,
    ) -> Executed {
        let mut waiting_since = None;
        let while_waiting = |context: &mut Context| {
            if !self.outbox.is_empty() {
                let now = Instant::now();
                if now >= *waiting_since.get_or_insert(now) + FLUSH_INTERVAL {
                    send_earlier_replies(self.outbox, self.stream, namespace, context);
                }
                self.alarm.wake_by(now + FLUSH_INTERVAL, context);
            }
            self.outbox.shrink();
            let request_bytes = decoded_bytes(request, consumed) + decoding_bytes(self.later_bytes);
            self.charge.set(self.input_bytes + self.outbox.held_bytes() + request_bytes);
        };
        before_waits(pin!(self.executor.execute(request, caller_resends)), while_waiting).await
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
