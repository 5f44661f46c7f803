//! Getting a request past whatever blocks it, without holding up other connections.
//!
//! Redis's clients send a command again after 3 to 5 s without a reply, and a repeated removal can
//! take out another key. So their writes have a deadline: one that is still blocked then is refused.

use std::sync::Arc;
use std::time::Duration;

use maybed_engine::{Blocked, Claim, Engine, Next, Retry, Ticket, Work};
use maybed_protocol::{Error, ErrorCode};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::Executor;
use super::auth::refusal_for;

/// Keys' worth of work, a fraction of a millisecond, after which other connections get a turn.
const TURN_WORK: usize = 8192;
/// Moving this many bytes through a socket counts for one key.
const BYTES_PER_WORK: usize = 32;
/// Running a script for this long counts for one key.
const NANOSECONDS_PER_WORK: u128 = 32;
/// What a command that is not about keys counts for.
pub const COMMAND_WORK: usize = 128;
/// How long a request sleeps while other callers have the memory that it needs.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A write with a deadline is answered within 2 s. The rest of that is for the reply's way.
const WRITE_TIMEOUT: Duration = Duration::from_millis(1800);
/// Its scripts end this long before its deadline, so that their writes can still be synced.
const SYNC_TIME: Duration = Duration::from_millis(300);
/// What the scripts of one transaction, or of one forwarded batch, may take between them.
pub const MAX_SCRIPTS_TIME: Duration = WRITE_TIMEOUT.saturating_sub(SYNC_TIME);
/// Such a write waits this long for a journal that is no more than this far past its limit.
const OVERDRAFT_WAIT: Duration = Duration::from_millis(200);
const MAX_OVERDRAFT_BYTES: u64 = 256 << 10;

/// When the present write must be answered.
#[derive(Default)]
pub struct Deadline {
    /// The present request is a write from a caller that would send it again.
    pub applies: bool,
    /// Set when it first has to wait. It stays while writes keep missing it, so that a pipeline of
    /// them waits once and not for each.
    at: Option<Instant>,
    was_missed: bool,
    /// The request runs scripts, so its time passes even while it waits for nothing.
    is_running: bool,
}

impl Deadline {
    /// Ends a request. Returns when its reply must be sent, if it `is_held` and has a deadline.
    #[inline]
    pub fn finish_request(&mut self, is_held: bool) -> Option<Instant> {
        if !std::mem::take(&mut self.applies) {
            return None;
        }
        let was_running = std::mem::take(&mut self.is_running);
        if std::mem::take(&mut self.was_missed) {
            return self.at.filter(|_| is_held);
        }
        let at = self.at.take();
        if was_running {
            return at.filter(|_| is_held);
        }
        // A write that got through after an earlier one was refused has a wait of its own.
        let now = is_held.then(Instant::now)?;
        Some(at.filter(|at| *at > now).unwrap_or(now + WRITE_TIMEOUT))
    }

    /// Counts all time since `began`, and grants no other wait afterwards.
    pub(super) fn run_from(&mut self, began: Instant) {
        if self.applies {
            // One that an earlier write has missed is not this request's.
            let (own, unmissed) = (began + WRITE_TIMEOUT, self.at.filter(|at| *at > began));
            (self.at, self.is_running) = (Some(unmissed.map_or(own, |at| at.min(own))), true);
        }
    }

    /// How long scripts may still run.
    pub(super) fn time_to_run(&self) -> Duration {
        let left = |at: Instant| at.saturating_duration_since(Instant::now() + SYNC_TIME);
        self.at.filter(|_| self.is_running).map_or(Duration::MAX, left)
    }

    /// Forgets a missed deadline, when new input has arrived.
    #[inline]
    pub fn reset(&mut self) {
        self.at = None;
    }

    /// `None` if the deadline comes first.
    async fn bound<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        if !self.applies {
            return Some(wait.await);
        }
        let now = Instant::now();
        let at = *self.at.get_or_insert(now + WRITE_TIMEOUT);
        let outcome = if now < at { timeout_at(at, wait).await.ok() } else { None };
        self.was_missed |= outcome.is_none();
        outcome
    }
}

/// Runs blocking work on this thread, after handing its other connections to another.
pub async fn run_blocking<T>(permits: &Semaphore, work: impl FnOnce() -> T) -> T {
    let _permit = permits.acquire().await;
    tokio::task::block_in_place(work)
}

/// Runs blocking work on another thread. The connection can send earlier replies meanwhile, and the
/// work is finished even if nobody waits for it any more.
pub async fn spawn_blocking<T: Send + 'static>(
    permits: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let permit = permits.clone().acquire_owned().await;
    let task = tokio::task::spawn_blocking(move || (work(), permit).0);
    task.await.map_err(|error| Error::new(ErrorCode::Internal, error.to_string()))
}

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
                Err(blocked) => self.unblock(blocked, progress, &mut retry).await?,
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
            Blocked::Needs(work) => self.do_work(work, retry).await,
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

    async fn do_work(&mut self, work: Work, retry: &mut Retry) -> Result<(), Error> {
        retry.set_claim(self.claim.as_deref());
        let (pager, mut moved) = (self.engine.pager.clone(), std::mem::take(retry));
        let task = spawn_blocking(&self.shared.slow_requests, move || {
            (pager.unblock(work, &mut moved), moved)
        });
        let finished = self.deadline.bound(task).await;
        let next;
        (next, *retry) = finished.ok_or_else(|| too_late("its filter is not in memory yet"))??;
        if next.map_err(|error| refusal_for(&self.caller, error))? == Next::Soon {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Counts as work the bytes that the connection has read or written.
    pub async fn pace_transfer(&mut self, bytes: usize) {
        self.pace(bytes / BYTES_PER_WORK).await;
    }

    /// Counts as work the time that a script has taken.
    pub(super) async fn pace_time(&mut self, time: Duration) {
        self.pace((time.as_nanos() / NANOSECONDS_PER_WORK).min(TURN_WORK as u128) as usize).await;
    }

    /// Counts work done, and lets other connections run when there has been enough.
    pub(super) async fn pace(&mut self, work: usize) {
        self.work += work;
        if self.work >= TURN_WORK {
            self.work = 0;
            tokio::task::yield_now().await;
        }
    }
}

pub fn too_late(cause: &str) -> Error {
    Error::new(ErrorCode::Overloaded, format!("the write was not applied: {cause}; try again"))
}
