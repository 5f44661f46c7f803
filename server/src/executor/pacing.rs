//! Keeping one connection's work from holding up the others on its thread.

use std::sync::Arc;
use std::time::Duration;

use maybed_protocol::{Error, ErrorCode, Request};
use tokio::sync::Semaphore;

use super::Executor;

/// Keys' worth of work, a fraction of a millisecond, after which other connections get a turn.
const TURN_WORK: usize = 8192;
/// Moving this many bytes through a socket counts for one key.
const BYTES_PER_WORK: usize = 32;
/// Running a script for this long counts for one key.
const NANOSECONDS_PER_WORK: u128 = 32;
/// What a command that is not about keys counts for.
pub const COMMAND_WORK: usize = 128;

/// What a request counts for before it is carried out.
#[inline]
pub fn work_of(request: &Request) -> usize {
    match request {
        Request::CountExisting { .. }
        | Request::Ttl { .. }
        | Request::Info { has_details: false, .. } => COMMAND_WORK / 8,
        Request::Expire { .. } | Request::Persist { .. } => COMMAND_WORK / 4,
        _ => COMMAND_WORK,
    }
}

impl Executor<'_> {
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
            self.yield_now().await;
        }
    }

    /// Counts work done, but leaves the yield for later, so that a write can ask for its sync first.
    pub(super) fn count_work(&mut self, work: usize) {
        self.work += work;
    }

    /// Lets other connections run.
    pub async fn yield_now(&mut self) {
        self.work = 0;
        tokio::task::yield_now().await;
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
