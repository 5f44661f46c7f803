//! The task that owns the socket, and replaces it when it fails.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use maybed_protocol::binary::CodecError;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::codec::Decoder;

use super::Status;
use super::calls::{Call, Calls};
use super::dial::Link;
use super::servers::{Servers, Traffic, is_passing};
use crate::Error;

const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 16 << 10;
/// How often the driver yields so that other tasks can add their calls to one write.
const MAX_COALESCING_YIELDS: usize = 8;

/// Runs until every clone of the client is gone.
pub(super) async fn run(
    servers: Servers,
    mut first: Option<(usize, Link)>,
    incoming: UnboundedReceiver<Call>,
    status: Arc<Status>,
) -> Option<()> {
    let mut driver = Driver {
        incoming,
        calls: Calls::new(servers.count(), status.losses.clone()),
        timer: Box::pin(sleep(Duration::ZERO)),
        backoff: Duration::ZERO,
        grace_period: servers.connect_timeout,
    };
    let mut next_server = 0;
    loop {
        let link = match first.take() {
            Some(link) => link,
            None => driver.reconnect(&servers, next_server).await?,
        };
        status.update(Some(&link));
        let (server, link) = link;
        let cause = driver.serve(link, &servers, server).await?;
        next_server = server + 1;
        status.update(None);
        driver.calls.disconnect(&cause);
    }
}

/// The state of the task. Its methods return `None` once the client is gone.
struct Driver {
    incoming: UnboundedReceiver<Call>,
    calls: Calls,
    timer: Pin<Box<Sleep>>,
    /// The pause before the next attempt to connect. Only a call that is served resets it.
    backoff: Duration,
    /// How long a reply may be overdue before the connection is replaced.
    grace_period: Duration,
}

impl Driver {
    /// Returns why the connection ended.
    async fn serve(&mut self, link: Link, servers: &Servers, server: usize) -> Option<Error> {
        let Link { stream, mut codec, mut input, limit_bytes, .. } = link;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut output = BytesMut::new();
        let mut writing = false;
        // Whether the last read answered several calls, whose tasks are about to call again.
        let mut busy = false;
        let traffic = Traffic::default();
        let mut silence = pin!(servers.silence(server, &traffic));
        loop {
            if self.calls.is_leaving() && !self.calls.awaits_reply() {
                return Some(Error::Disconnected("its group is unavailable".to_owned()));
            }
            if !writing {
                self.calls.send(limit_bytes, &mut output);
                writing = !output.is_empty();
            }
            traffic.note_awaited(self.calls.awaits_reply());
            input.reserve(READ_BYTES);
            let timed = self.set_timer();
            tokio::select! {
                call = self.incoming.recv() => {
                    self.calls.push(call?);
                    self.coalesce(busy).await;
                }
                written = write(&mut writer, &mut output), if writing => match written {
                    Ok(()) => writing = false,
                    Err(error) => return Some(Error::Disconnected(error.to_string())),
                },
                read = reader.read_buf(&mut input) => {
                    match read {
                        Ok(0) => return Some(Error::Disconnected("it was closed".to_owned())),
                        Ok(_) => traffic.note_heard(),
                        Err(error) => return Some(Error::Disconnected(error.to_string())),
                    }
                    match self.answer(|| codec.decode(&mut input)) {
                        Ok(replies) => busy = replies > 1,
                        Err(error) => return Some(error),
                    }
                }
                () = &mut silence, if servers.count() > 1 => return Some(stopped_answering()),
                () = &mut self.timer, if timed => {
                    if self.calls.expire(&Error::Timeout, self.grace_period) {
                        return Some(stopped_answering());
                    }
                }
            }
        }
    }

    /// tokio runs a woken task next, so without yielding each call would get a write of its own.
    async fn coalesce(&mut self, busy: bool) {
        self.take_queued();
        for _ in 0..if busy { MAX_COALESCING_YIELDS } else { 0 } {
            tokio::task::yield_now().await;
            if !self.take_queued() {
                break;
            }
        }
    }

    fn take_queued(&mut self) -> bool {
        let count = self.incoming.len();
        let queued = std::iter::from_fn(|| self.incoming.try_recv().ok());
        queued.take(count).for_each(|call| self.calls.push(call));
        count > 0
    }

    /// Gives each complete reply to its call, and returns how many there were.
    fn answer(
        &mut self,
        mut decode: impl FnMut() -> Result<Option<crate::Reply>, CodecError>,
    ) -> Result<usize, Error> {
        let mut count = 0;
        while let Some(reply) = decode().map_err(|error| Error::Disconnected(error.to_string()))? {
            self.calls.answer(reply)?;
            if !self.calls.is_leaving() {
                self.backoff = Duration::ZERO;
            }
            count += 1;
        }
        Ok(count)
    }

    async fn reconnect(&mut self, servers: &Servers, first: usize) -> Option<(usize, Link)> {
        let mut cause = servers.failure("no attempt has finished yet");
        loop {
            // Jitter keeps many clients from coming back at the same moment.
            let pause = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.backoff = (self.backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
            let attempt = async {
                sleep(pause).await;
                servers.dial(first).await
            };
            cause = match self.while_down(attempt, &cause).await? {
                Ok(link) => return Some(link),
                Err(error) => error,
            };
            match cause.code() {
                None => self.calls.connect_failed(&cause),
                Some(code) if is_passing(code) => {}
                // Waiting does not help with a refusal such as a wrong password.
                Some(_) => self.calls.fail_unsent(&cause),
            }
        }
    }

    /// Queues new calls and times them out until `work` is done.
    async fn while_down<T>(&mut self, work: impl Future<Output = T>, cause: &Error) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let timed = self.set_timer();
            tokio::select! {
                done = &mut work => return Some(done),
                call = self.incoming.recv() => self.calls.push(call?),
                () = &mut self.timer, if timed => {
                    self.calls.expire(cause, self.grace_period);
                }
            }
        }
    }

    /// Returns whether there is a deadline to wait for.
    fn set_timer(&mut self) -> bool {
        let next: Option<Instant> = self.calls.next_expiry;
        if let Some(next) = next.filter(|next| *next != self.timer.deadline()) {
            self.timer.as_mut().reset(next);
        }
        next.is_some()
    }
}

fn stopped_answering() -> Error {
    Error::Disconnected("it stopped answering".to_owned())
}

/// Safe to cancel and call again: what was written is taken out of `output`.
async fn write(writer: &mut (impl AsyncWrite + Unpin), output: &mut BytesMut) -> io::Result<()> {
    writer.write_all_buf(output).await?;
    writer.flush().await
}
