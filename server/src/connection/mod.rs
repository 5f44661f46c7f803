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
mod execution;
mod forwarded;
mod group_commit;
mod late_removals;
mod outbox;
mod prefetcher;
mod refusals;
mod socket_io;
mod stall;
mod stream;
mod sync_poll;
mod turn;
mod when_woken;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use maybed_protocol::{Decoder, Error, ErrorCode};
use tokio::io::AsyncWriteExt;
use tokio::time::Sleep;
use tokio_util::sync::CancellationToken;

use self::alarm::Alarm;
use self::buffer::Buffer;
pub use self::closing::reject;
use self::closing::{LONG_LINGER, SHORT_LINGER, accept_node, linger};
use self::forwarded::Forwarded;
use self::late_removals::LateRemovals;
use self::outbox::Outbox;
use self::stall::Stall;
pub use self::stream::Stream;
use self::when_woken::WhenWoken;
use crate::access::Session;
use crate::executor::{Executor, Shared};
use crate::limits::{BufferCharge, ConnectionPermit};
use crate::metrics::Meter;

/// The most that is rendered before a write, and written before other connections get a turn.
const TURN_WRITE_BYTES: usize = 256 << 10;
/// All that a caller may send before it has given a password. This bounds its replies too.
const MAX_UNAUTHENTICATED_BYTES: usize = 4096;

/// Where a caller has come in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Main,
    /// The port that `CLUSTER SLOTS` gives out.
    RedisCluster,
}

/// Serves a connection until it closes, or until `stop` is cancelled and its replies are out.
/// A reload that takes away its rights cancels that too.
pub async fn serve(
    stream: impl Stream + 'static,
    port: Port,
    shared: &Shared,
    permit: ConnectionPermit,
    stop: &CancellationToken,
) {
    let caller = shared.access.anonymous(stream.peer());
    let mut connection = Connection {
        stream,
        shared,
        forwarded: None,
        may_be_a_node: shared.group.is_some(),
        port,
        decoder: Decoder::new(permit.id(), shared.config.max_request_bytes),
        executor: Executor::new(shared, caller),
        session: shared.access.session(permit.id(), stop),
        meter: Meter::new(&shared.meters),
        unauthenticated_bytes_left: None,
        input: Buffer::default(),
        outbox: Outbox::default(),
        permit,
        charge: shared.buffers.charge(),
        stall: Stall::default(),
        late_removals: LateRemovals::new(),
        alarm: Alarm::default(),
        keep_buffers: None,
        moved_bytes: 0,
        pipeline_bytes: 0,
        reading: Reading::Requests,
        has_unread_requests: false,
        is_paused: false,
    };
    if !connection.executor.caller().is_authenticated() {
        connection.decoder.require_auth();
        connection.unauthenticated_bytes_left = Some(MAX_UNAUTHENTICATED_BYTES);
    } else {
        connection.admit_caller();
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
    port: Port,
    permit: ConnectionPermit,
    decoder: Decoder,
    executor: Executor<'a>,
    session: Session<'a>,
    meter: Meter<'a>,
    /// `None` once the caller needs no password.
    unauthenticated_bytes_left: Option<usize>,
    input: Buffer,
    outbox: Outbox,
    charge: BufferCharge<'a>,
    stall: Stall,
    late_removals: LateRemovals,
    alarm: Alarm,
    /// Runs while the buffers of a large request are kept.
    keep_buffers: Option<Pin<Box<Sleep>>>,
    /// Read or written since the executor was last told.
    moved_bytes: usize,
    /// The input that the next request for a sync will cover.
    pipeline_bytes: usize,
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
        let stopped = pin!(stop.cancelled());
        let mut stopped = WhenWoken::new(stopped);
        loop {
            let moved_bytes = std::mem::take(&mut self.moved_bytes);
            self.pace(moved_bytes).await;
            if self.has_unread_requests {
                if self.is_a_node() {
                    return Ok(());
                }
                if std::mem::take(&mut self.may_be_a_node)
                    && self.port == Port::RedisCluster
                    && Decoder::is_resp(self.input.unread())
                {
                    self.executor.redirect_from_now_on();
                }
                self.execute_input(&mut engine).await;
            }
            let namespace = &*engine.namespace;
            self.outbox.release(namespace);
            self.meter.release(namespace);
            if self.is_finished() {
                // TLS may still hold the end of the last reply.
                return self.stream.flush().await;
            }
            let awaited = self.outbox.awaited();
            let mut reached = pin!(awaited.map(|ticket| namespace.wait(ticket)));
            let journal = &*namespace.journal;
            if self.read_rest_of_pipeline().inspect_err(|_| self.outbox.request_sync(namespace))? {
                continue;
            }
            if self.outbox.has_unrequested() && busy_poll::is_alone(self.permit.id()) {
                self.outbox.request_sync(namespace);
                if awaited.is_some_and(|ticket| ticket.committed > journal.reached().committed) {
                    self.yield_during_sync().await;
                }
            }
            let may_poll = self.shared.config.busy_poll;
            let mut gathering =
                pin!(self.outbox.request_sync_with_others(&engine.namespace, may_poll));
            poll_fn(|context| {
                if self.reading == Reading::Requests && stopped.poll(context).is_ready() {
                    self.reading = Reading::Discarding;
                    return Poll::Ready(Ok(()));
                }
                if is_done(gathering.as_mut(), context) {
                    gathering.set(None);
                }
                // `reached` comes last: a wake-up for a task that is still polling could move it to
                // another thread. A gathering only ever yields, so its task runs again after the
                // thread's other ready tasks, with no wake-up.
                if awaited.is_some_and(|ticket| namespace.has_reached(ticket))
                    || self.poll_socket(journal, context)?
                    || gathering.is_none() && is_done(reached.as_mut(), context)
                {
                    return Poll::Ready(Ok(()));
                }
                if self.outbox.deadline().is_some_and(|at| self.alarm.has_passed(at, context)) {
                    return Poll::Ready(Ok(()));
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

    /// Yields while the sync runs, so that no yield has to delay its replies or the next request.
    async fn yield_during_sync(&mut self) {
        self.charge.set(self.held_bytes());
        self.executor.yield_now().await;
        busy_poll::note_yield();
    }

    fn is_finished(&self) -> bool {
        (self.reading != Reading::Requests || self.outbox.is_refusing())
            && !self.has_unread_requests
            && self.outbox.is_empty()
    }

    fn is_a_node(&self) -> bool {
        self.may_be_a_node && self.input.unread() == [maybed_cluster::MAGIC]
    }

    fn close_with_error(&mut self, code: ErrorCode, message: &str) {
        self.shared.meters.count_error(code);
        let fatal = self.decoder.fatal(&Error::new(code, message));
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

#[inline(always)]
fn is_done(future: Pin<&mut Option<impl Future<Output = ()>>>, context: &mut Context) -> bool {
    future.as_pin_mut().is_some_and(|future| future.poll(context).is_ready())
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
