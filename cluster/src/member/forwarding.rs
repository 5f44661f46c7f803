//! Getting requests to the leader, and holding them while there is none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::Instant as _;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::elections::LastElection;
use super::epoch::Writing;
use super::peers::{Lane, Peer};
use super::{ELECTION_HOLD_TIME, HOLD_TIME, Member, POLL_INTERVAL, Unavailable};
use crate::link::{Answer, Call, CallError};

/// Nothing is sent to a leader that has been silent for this long. Its fate would be unknown,
/// while a request that is held can go to the next leader.
pub const SUSPECT_TIME: Duration = Duration::from_millis(450);
/// An answer is given up once its node has been suspect, out of reach or no leader for this long.
pub const LOST_TIME: Duration = Duration::from_millis(1100);
/// A request that comes this soon after a refusal may be the next of the same pipeline.
pub const PIPELINE_GAP: Duration = Duration::from_millis(100);

/// Carries out forwarded requests on the leader. Gives the replies once they may be sent.
pub type WriteHandler = Box<dyn Fn(Writing, Bytes) -> BoxFuture<'static, Bytes> + Send + Sync>;

/// Why forwarded requests have no replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForwardError {
    /// No leader took them.
    #[error(transparent)]
    Unavailable(Unavailable),
    /// The leader may have carried them out, so they are never sent again.
    #[error("the leader did not answer")]
    OutcomeUnknown,
}

pub enum Leader {
    ThisNode,
    Other(Arc<Peer>),
}

/// The time for which a request waits for a leader.
pub struct Hold<'a> {
    election: &'a LastElection,
    usual_end: Instant,
    /// An election does not make it longer than this.
    last_end: Instant,
}

impl Hold<'_> {
    /// The time until which it lasts at least. `None` once it is over.
    fn deadline(&self) -> Option<Instant> {
        let now = Instant::now();
        let end = match now >= self.usual_end && self.election.is_under_way() {
            true => self.last_end.min(now + SUSPECT_TIME),
            false => self.usual_end,
        };
        (now < end).then_some(end)
    }

    pub async fn run_out(self) {
        while let Some(deadline) = self.deadline() {
            sleep_until(deadline).await;
        }
    }
}

impl Member {
    /// Has the leader's [`WriteHandler`] carry out requests, and returns what that gave.
    pub async fn forward(self: &Arc<Self>, requests: Bytes) -> Result<Bytes, ForwardError> {
        self.forward_within(requests, HOLD_TIME).await
    }

    /// Does the same for a caller that never sends them again, so they outwait a slow election.
    pub async fn forward_patiently(
        self: &Arc<Self>,
        requests: Bytes,
    ) -> Result<Bytes, ForwardError> {
        self.forward_within(requests, ELECTION_HOLD_TIME).await
    }

    async fn forward_within(
        self: &Arc<Self>,
        requests: Bytes,
        limit: Duration,
    ) -> Result<Bytes, ForwardError> {
        match self.ask_leader_within(|| Call::Forward(requests.clone()), limit).await? {
            Answer::Replies(replies) => Ok(replies),
            _ => Err(ForwardError::OutcomeUnknown),
        }
    }

    /// Makes a call that may take long, to whichever node leads. It goes to another node only after
    /// one has said that it did nothing.
    pub(super) async fn ask_leader(
        self: &Arc<Self>,
        call: impl Fn() -> Call,
    ) -> Result<Answer, ForwardError> {
        self.ask_leader_within(call, HOLD_TIME).await
    }

    async fn ask_leader_within(
        self: &Arc<Self>,
        call: impl Fn() -> Call,
        limit: Duration,
    ) -> Result<Answer, ForwardError> {
        let hold = self.begin_hold(limit);
        while let Some(deadline) = hold.deadline() {
            let answer = match self.leader() {
                None => Answer::NotServed,
                Some(Leader::ThisNode) => self.answer(call()).await,
                Some(Leader::Other(peer)) => self.ask(&peer, call(), deadline).await?,
            };
            match answer {
                Answer::NotServed => sleep(POLL_INTERVAL).await,
                answer => return Ok(answer),
            }
        }
        Err(ForwardError::Unavailable(self.give_up()))
    }

    /// How long a request may wait for a leader. A pipeline waits once, and not for each part.
    pub(super) fn begin_hold(&self, limit: Duration) -> Hold<'_> {
        let has_just_given_up =
            self.gave_up_at.lock().is_some_and(|at| at.elapsed() < PIPELINE_GAP);
        let (usual, limit) = match has_just_given_up && self.status().leader.is_none() {
            true => (POLL_INTERVAL, POLL_INTERVAL),
            false => (HOLD_TIME, limit),
        };
        let now = Instant::now();
        Hold { election: &self.last_election, usual_end: now + usual, last_end: now + limit }
    }

    pub(super) fn give_up(&self) -> Unavailable {
        *self.gave_up_at.lock() = Some(Instant::now());
        Unavailable
    }

    /// The leader, if it has been heard from lately.
    pub(super) fn leader(&self) -> Option<Leader> {
        self.with_metrics(|metrics| match metrics.current_leader? {
            id if id == metrics.id => Some(Leader::ThisNode),
            _ if metrics.last_leader_contact?.elapsed() >= SUSPECT_TIME => None,
            id => Some(Leader::Other(
                self.peers.get(id, &metrics.membership_config.get_node(&id)?.addr),
            )),
        })?
    }

    /// Once a write has begun, it runs to its end whatever becomes of the link that it came on.
    pub(super) async fn carry_out(&self, requests: Bytes) -> Answer {
        let Some((handler, writing)) = self.handler.get().zip(self.begin_write()) else {
            return Answer::NotServed;
        };
        let replies = tokio::spawn(handler(writing, requests)).await;
        replies.map_or_else(|error| Answer::Done(Err(error.to_string())), Answer::Replies)
    }

    async fn ask(
        &self,
        peer: &Peer,
        call: Call,
        deadline: Instant,
    ) -> Result<Answer, ForwardError> {
        let dial_by = deadline.min(Instant::now() + SUSPECT_TIME);
        if !matches!(
            timeout_at(dial_by, self.peers.prepare(peer, Lane::Requests)).await,
            Ok(Ok(()))
        ) {
            return Ok(Answer::NotServed);
        }
        let lost = async {
            let mut heard_at = Instant::now();
            while heard_at.elapsed() < LOST_TIME {
                sleep(SUSPECT_TIME / 3).await;
                if matches!(self.leader(), Some(Leader::Other(leader)) if leader.id == peer.id)
                    && !self.reachability.cannot_call_leader.load(Relaxed)
                {
                    heard_at = Instant::now();
                }
            }
            peer.hang_up(Lane::Requests);
        };
        tokio::select! {
            biased;
            answer = peer.send(Lane::Requests, call) => match answer {
                Ok(answer) => Ok(answer),
                Err(CallError::NotSent(_)) => Ok(Answer::NotServed),
                Err(CallError::NoAnswer) => Err(ForwardError::OutcomeUnknown),
            },
            () = lost => Err(ForwardError::OutcomeUnknown),
        }
    }
}
