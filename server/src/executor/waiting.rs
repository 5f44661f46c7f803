//! Getting a request past whatever blocks it, within its deadline if it has one.

use std::time::Duration;

use maybed_engine::{Blocked, Claim, Engine, Next, Retry, Ticket, Work};
use maybed_protocol::{Error, ErrorCode};
use tokio::sync::SemaphorePermit;
use tokio::time::{sleep, timeout};

use super::Executor;
use super::auth::refusal_for;
use super::deadline::too_late;
use super::pacing::spawn_blocking;

/// How long a request sleeps while other callers have the memory that it needs.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A write with a deadline waits this long for a journal that is no more than this far past its limit.
const OVERDRAFT_WAIT: Duration = Duration::from_millis(200);
const MAX_OVERDRAFT_BYTES: u64 = 256 << 10;

impl<'a> Executor<'a> {
    /// Waits until no other request is dropping many filters.
    pub(super) async fn long_claim_permit(&mut self) -> Result<SemaphorePermit<'a>, Error> {
        let permits = &self.shared.long_claims;
        // After a missed deadline nothing may wait, but a free permit can still be taken.
        if let Ok(permit) = permits.try_acquire() {
            return Ok(permit);
        }
        let permit = self.deadline.bound(permits.acquire()).await.and_then(Result::ok);
        permit.ok_or_else(|| too_late("many other filters are being dropped"))
    }

    /// Calls `attempt` until it succeeds or fails for good.
    pub(super) async fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&Engine, Option<&mut Claim>) -> Result<T, Blocked>,
    ) -> Result<T, Error> {
        let mut retry = Retry::default();
        loop {
            let engine = &self.engine;
            let progress = engine.namespace.progress.count();
            match attempt(engine, self.claim.as_deref_mut()) {
                Ok(value) => return Ok(value),
                Err(Blocked::Failed(error)) => return Err(refusal_for(&self.caller, error)),
                // Boxed, since few requests wait, and each would carry the state for it.
                Err(blocked) => Box::pin(self.unblock(blocked, progress, &mut retry)).await?,
            }
        }
    }

    /// Returns once the blocked call is worth making again. `progress` is the count of the
    /// namespace's signal from before that call.
    pub(super) async fn unblock(
        &mut self,
        blocked: Blocked,
        progress: u64,
        retry: &mut Retry,
    ) -> Result<(), Error> {
        let namespace = &self.engine.namespace;
        match blocked {
            Blocked::Failed(error) => Err(refusal_for(&self.caller, error)),
            Blocked::Busy => {
                let wait = namespace.progress.fired_since(progress);
                self.deadline.bound(wait).await.ok_or_else(|| too_late("its filter is busy"))
            }
            Blocked::Backlog(ticket) => {
                let journal = &namespace.journal;
                journal.request(ticket);
                let is_hopeless = self.deadline.applies && journal.is_stalled();
                if is_hopeless || self.deadline.bound(journal.wait(ticket)).await.is_none() {
                    let behind = if journal.is_replicated() { "group" } else { "disk" };
                    let message =
                        format!("the write was not applied: the {behind} is too far behind");
                    return Err(Error::new(ErrorCode::Storage, message));
                }
                Ok(())
            }
            Blocked::Needs(work) => {
                if self.do_work(work, retry).await? == Next::Soon {
                    sleep(POLL_INTERVAL).await;
                }
                Ok(())
            }
        }
    }

    /// Waits briefly for a backlog, and returns whether the write may go on despite it. One that
    /// waited out a slow sync or two would have no time left for its own.
    pub(super) async fn may_overdraw(&mut self, backlog: Ticket) -> bool {
        let journal = &self.engine.namespace.journal;
        let is_close = || {
            backlog.committed <= journal.reached().committed + MAX_OVERDRAFT_BYTES
                && !journal.is_stalled()
        };
        if !self.deadline.applies || !is_close() {
            return false;
        }
        journal.request(backlog);
        let wait = timeout(OVERDRAFT_WAIT, journal.wait(backlog));
        matches!(self.deadline.bound(wait).await, Some(Err(_))) && is_close()
    }

    pub(super) async fn do_work(&mut self, work: Work, retry: &mut Retry) -> Result<Next, Error> {
        retry.set_claim(self.claim.as_deref());
        let (pager, mut moved) = (self.engine.pager.clone(), std::mem::take(retry));
        let task = spawn_blocking(&self.shared.slow_requests, move || {
            (pager.unblock(work, &mut moved), moved)
        });
        let finished = self.deadline.bound(task).await;
        let next;
        (next, *retry) = finished.ok_or_else(|| too_late("its filter is not in memory yet"))??;
        next.map_err(|error| refusal_for(&self.caller, error))
    }
}
