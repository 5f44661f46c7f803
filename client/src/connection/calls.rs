//! The calls that have no reply yet, and what becomes of them when time or the connection ends.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::{Effect, MAX_TIMEOUT, Request};
use crate::{Error, Reply, Result};

/// How often a read is sent. A read that makes the server hang up would otherwise go on doing so.
const MAX_SENDS: u8 = 3;
/// The size of one socket write. Calls beyond it stay unsent, so a disconnect cannot fail them.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct Call {
    request: Request,
    deadline: Instant,
    /// `None` once the caller has its outcome.
    caller: Option<oneshot::Sender<Result<Reply>>>,
    fails_fast: bool,
    sends: u8,
    _permit: OwnedSemaphorePermit,
}

impl Call {
    pub fn new(
        request: Request,
        deadline: Instant,
        fails_fast: bool,
        caller: oneshot::Sender<Result<Reply>>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self { request, deadline, caller: Some(caller), fails_fast, sends: 0, _permit: permit }
    }

    fn finish(&mut self, outcome: Result<Reply>) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(outcome);
        }
    }

    fn fail_after_sending(&mut self, cause: Error) {
        self.finish(Err(self.request.effect.after_sending(cause)));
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

#[derive(Default)]
pub(super) struct Calls {
    unsent: VecDeque<Call>,
    /// In the order of their replies.
    sent: VecDeque<Call>,
    /// `expire` has nothing to do before this.
    pub next_expiry: Option<Instant>,
}

impl Calls {
    pub fn push(&mut self, call: Call) {
        self.expire_by(call.deadline);
        self.unsent.push_back(call);
    }

    /// Moves frames into `output`. From here on their calls count as sent.
    pub fn send(&mut self, limit_bytes: usize, output: &mut BytesMut) {
        while output.len() < WRITE_BYTES
            && let Some(mut call) = self.unsent.pop_front()
        {
            if call.request.frame.len() > limit_bytes {
                call.finish(Err(Error::TooLarge { limit_bytes }));
            } else if call.is_awaited() {
                output.extend_from_slice(&call.request.frame);
                call.sends += 1;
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
        call.finish(match reply {
            Reply::Error(error) => Err(error.into()),
            reply => Ok(reply),
        });
        Ok(())
    }

    /// Fails the calls whose time is up, the unsent ones with `unsent_cause`. Returns whether the
    /// next reply is overdue by more than `grace_period`.
    pub fn expire(&mut self, unsent_cause: &Error, grace_period: Duration) -> bool {
        let now = Instant::now();
        self.unsent.retain_mut(|call| {
            if call.deadline <= now {
                call.finish(Err(unsent_cause.clone()));
            }
            call.is_awaited()
        });
        for call in self.sent.iter_mut().filter(|call| call.deadline <= now) {
            call.fail_after_sending(Error::Timeout);
        }
        let grace_period = grace_period.min(MAX_TIMEOUT);
        let deadlines = self.unsent.iter().chain(&self.sent).map(|call| call.deadline);
        // An overdue call is looked at again, since it may be the oldest by then.
        let next = |deadline: Instant| match deadline {
            _ if deadline > now => deadline,
            _ if deadline + grace_period > now => deadline + grace_period,
            _ => now + grace_period,
        };
        self.next_expiry = deadlines.map(next).min();
        self.sent.front().is_some_and(|call| call.deadline + grace_period <= now)
    }

    /// The connection has ended: sent reads are queued again, and sent writes fail.
    pub fn disconnect(&mut self, cause: &Error) {
        while let Some(mut call) = self.sent.pop_back() {
            if call.request.effect == Effect::Read && call.sends < MAX_SENDS && call.is_awaited() {
                self.unsent.push_front(call);
            } else {
                call.fail_after_sending(cause.clone());
            }
        }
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
