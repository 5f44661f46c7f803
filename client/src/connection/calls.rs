//! The calls that have no reply yet, and what becomes of them when time or the connection ends.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::{Effect, Losses, MAX_TIMEOUT, Request};
use crate::{Answer, Error, ErrorCode, Reply, Result, ServerError};

/// How often a read is sent. A read that makes the server hang up would otherwise go on doing so.
const MAX_SENDS: u8 = 3;
/// Allows for a refusal that is slower than the one before.
const REFUSAL_MARGIN: Duration = Duration::from_millis(100);
/// The size of one socket write. Calls beyond it stay unsent, so a disconnect cannot fail them.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Call {
    request: Request,
    deadline: Instant,
    /// `None` once the caller has its outcome.
    caller: Option<oneshot::Sender<Result<Reply>>>,
    fails_fast: bool,
    /// How many connections have ended while it was on them.
    lost_connections: u8,
    sent_at: Instant,
    refusal: Option<Box<Refusal>>,
    _permit: OwnedSemaphorePermit,
}

/// The latest `Unavailable` that a call got.
struct Refusal {
    error: ServerError,
    /// How many it has had.
    count: usize,
    /// How long the server held the call first.
    took: Duration,
}

impl Call {
    pub fn new(
        request: Request,
        deadline: Instant,
        fails_fast: bool,
        caller: oneshot::Sender<Result<Reply>>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            request,
            deadline,
            caller: Some(caller),
            fails_fast,
            lost_connections: 0,
            sent_at: deadline,
            refusal: None,
            _permit: permit,
        }
    }

    fn finish(&mut self, outcome: Result<Reply>) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(outcome);
        }
    }

    fn fail_after_sending(&mut self, cause: Error) {
        self.finish(Err(self.request.effect.after_sending(cause)));
    }

    /// Fails a call that no server has now, with its latest refusal or else with `cause`.
    fn fail_unsent(&mut self, cause: &Error) {
        let refusal = self.refusal.take();
        self.finish(Err(refusal.map_or_else(|| cause.clone(), |refusal| refusal.error.into())));
    }

    /// The error, if the reply says that the server's group was unavailable and nothing changed.
    fn unavailable<'r>(&self, reply: &'r Reply) -> Option<&'r ServerError> {
        let error = match reply {
            Reply::Error(error) => Some(error),
            Reply::Answers(answers) => answers.refusal.as_ref().filter(|_| {
                self.request.effect == Effect::Read
                    || answers.values.iter().all(|answer| *answer == Answer::Refused)
            }),
            _ => None,
        };
        error.filter(|error| error.code == ErrorCode::Unavailable)
    }

    /// Whether every server has refused it, and one more refusal would come too late. Sending a
    /// write then would only turn a known failure into an unknown outcome.
    fn is_hopeless(&self, server_count: usize, now: Instant) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| {
            refusal.count >= server_count
                && (self.fails_fast || now + 2 * refusal.took + REFUSAL_MARGIN >= self.deadline)
        })
    }

    fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    fn matches_reply(&self, reply: &Reply) -> bool {
        match (self.request.keys, reply) {
            (None, _) | (_, Reply::Error(_)) => true,
            (Some(keys), Reply::Answers(answers)) if answers.refusal.is_some() => {
                answers.values.len() <= keys
            }
            (Some(keys), Reply::Answers(answers)) => answers.values.len() == keys,
            _ => false,
        }
    }
}

pub(super) struct Calls {
    server_count: usize,
    losses: Losses,
    unsent: VecDeque<Call>,
    /// In the order of their replies.
    sent: VecDeque<Call>,
    /// The server has answered `Unavailable`. It gets no more calls, and is left once it has
    /// answered those that it has, so that no write's outcome becomes unknown.
    is_leaving: bool,
    /// The calls that it has refused, which wait for the next server.
    refused: VecDeque<Call>,
    /// `expire` has nothing to do before this.
    pub next_expiry: Option<Instant>,
}

impl Calls {
    pub fn new(server_count: usize, losses: Losses) -> Self {
        let (unsent, sent) = Default::default();
        Self {
            server_count,
            losses,
            unsent,
            sent,
            is_leaving: false,
            refused: VecDeque::new(),
            next_expiry: None,
        }
    }

    /// Whether the server has yet to answer some call.
    pub fn awaits_reply(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Whether the server has answered `Unavailable` on this connection.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn push(&mut self, call: Call) {
        self.expire_by(call.deadline);
        self.unsent.push_back(call);
    }

    /// Moves frames into `output`. From here on their calls count as sent.
    pub fn send(&mut self, limit_bytes: usize, output: &mut BytesMut) {
        if self.is_leaving || self.unsent.is_empty() {
            return;
        }
        let now = Instant::now();
        while output.len() < WRITE_BYTES
            && let Some(mut call) = self.unsent.pop_front()
        {
            if call.request.frame.len() > limit_bytes {
                call.finish(Err(Error::TooLarge { limit_bytes }));
            } else if call.request.losses.is_some_and(|n| n != self.losses.load(Relaxed)) {
                call.fail_unsent(&Error::Disconnected("it may have been restarted".to_owned()));
            } else if call.is_hopeless(self.server_count, now) {
                call.fail_unsent(&Error::Timeout);
            } else if call.is_awaited() {
                output.extend_from_slice(&call.request.frame);
                call.sent_at = now;
                self.sent.push_back(call);
            }
        }
    }

    /// An error means that replies and calls may be out of step, so the connection must end.
    pub fn answer(&mut self, reply: Reply) -> Result<()> {
        let mut call = self.sent.pop_front().ok_or(Error::UnfitReply)?;
        if !call.matches_reply(&reply) {
            call.fail_after_sending(Error::UnfitReply);
            return Err(Error::UnfitReply);
        }
        if let Some(error) = call.unavailable(&reply) {
            self.refuse(call, error.clone());
            return Ok(());
        }
        call.finish(match reply {
            Reply::Error(error) => Err(error.into()),
            reply => Ok(reply),
        });
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, mut call: Call, error: ServerError) {
        self.is_leaving = true;
        let now = Instant::now();
        let count = call.refusal.as_ref().map_or(0, |refusal| refusal.count) + 1;
        call.refusal = Some(Box::new(Refusal { error, count, took: now - call.sent_at }));
        if call.is_hopeless(self.server_count, now) {
            call.fail_unsent(&Error::Timeout);
        } else {
            self.refused.push_back(call);
        }
    }

    /// Fails the calls whose time is up, the unsent ones with `unsent_cause`. Returns whether the
    /// next reply is overdue by more than `grace_period`.
    pub fn expire(&mut self, unsent_cause: &Error, grace_period: Duration) -> bool {
        let now = Instant::now();
        for waiting in [&mut self.unsent, &mut self.refused] {
            waiting.retain_mut(|call| {
                if call.deadline <= now {
                    call.fail_unsent(unsent_cause);
                }
                call.is_awaited()
            });
        }
        for call in self.sent.iter_mut().filter(|call| call.deadline <= now) {
            call.fail_after_sending(Error::Timeout);
        }
        let grace_period = grace_period.min(MAX_TIMEOUT);
        let deadlines =
            self.unsent.iter().chain(&self.sent).chain(&self.refused).map(|call| call.deadline);
        // An overdue call is looked at again, since it may be the oldest by then.
        let next = |deadline: Instant| match deadline {
            _ if deadline > now => deadline,
            _ if deadline + grace_period > now => deadline + grace_period,
            _ => now + grace_period,
        };
        self.next_expiry = deadlines.map(next).min();
        self.sent.front().is_some_and(|call| call.deadline + grace_period <= now)
    }

    /// The connection has ended: refused calls and sent reads are queued again, and sent writes fail.
    pub fn disconnect(&mut self, cause: &Error) {
        self.losses.fetch_add(1, Relaxed);
        while let Some(mut call) = self.sent.pop_back() {
            call.lost_connections += 1;
            if call.request.effect == Effect::Read
                && call.lost_connections < MAX_SENDS
                && call.is_awaited()
            {
                self.unsent.push_front(call);
            } else {
                call.fail_after_sending(cause.clone());
            }
        }
        self.refused.drain(..).rev().for_each(|call| self.unsent.push_front(call));
        self.is_leaving = false;
    }

    pub fn fail_unsent(&mut self, cause: &Error) {
        self.unsent.drain(..).for_each(|mut call| call.finish(Err(cause.clone())));
    }

    /// An attempt to connect has failed, which ends the calls that fail fast.
    pub fn connect_failed(&mut self, cause: &Error) {
        self.unsent.retain_mut(|call| {
            if call.fails_fast {
                call.finish(Err(cause.clone()));
            }
            call.is_awaited()
        });
    }

    fn expire_by(&mut self, deadline: Instant) {
        self.next_expiry = Some(self.next_expiry.map_or(deadline, |next| next.min(deadline)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::Semaphore;

    use super::*;

    /// The outcome so far of a write with a minute left, which one server held and then refused.
    fn outcome_of_refusal(server_count: usize, held: Duration) -> Option<Result<Reply>> {
        let request = Request {
            frame: "w".into(),
            effect: Effect::Write,
            keys: None,
            slot: None,
            losses: None,
        };
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let ((caller, mut outcome), mut calls) =
            (oneshot::channel(), Calls::new(server_count, Losses::default()));
        let deadline = Instant::now() + Duration::from_secs(60);
        calls.push(Call::new(request, deadline, false, caller, permit));
        calls.send(1, &mut BytesMut::new());
        calls.sent[0].sent_at -= held;
        calls.answer(Reply::Error(ServerError::new(ErrorCode::Unavailable, "no leader"))).unwrap();
        outcome.try_recv().ok()
    }

    #[test]
    fn a_write_that_all_servers_refused_is_not_sent_again_too_close_to_its_deadline() {
        let (briefly, long) = (Duration::from_secs(2), Duration::from_secs(40));
        assert_eq!(outcome_of_refusal(1, briefly), None);
        assert_eq!(outcome_of_refusal(2, long), None);
        let error = outcome_of_refusal(1, long).unwrap().unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::Unavailable));
    }
}
