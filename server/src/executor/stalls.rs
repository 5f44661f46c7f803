//! Getting a request past whatever stopped it, without holding up other connections.

use std::time::Duration;

use maybed_protocol::Error;
use tokio::sync::Semaphore;

use super::Executor;
use crate::store::{Claim, Holdings, Pin, Room, RoomWait, Stop, Store, out_of_memory};

/// Keys' worth of work, a fraction of a millisecond, after which other connections get a turn.
const TURN_WORK: usize = 8192;
/// Moving this many bytes through a socket counts for one key.
const BYTES_PER_WORK: usize = 32;
/// What a command that is not about keys counts for.
pub const COMMAND_WORK: usize = 128;
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What a request has gathered on its way past stops.
#[derive(Default)]
pub struct Stalls {
    pins: Vec<Pin>,
    room: RoomWait,
}

impl Stalls {
    /// A request that gets on may wait for room again, however long it has been running.
    pub fn note_progress(&mut self) {
        self.room = RoomWait::default();
    }
}

/// Runs blocking work on this thread, after handing its other connections to another.
pub async fn off_runtime<T>(permits: &Semaphore, work: impl FnOnce() -> T) -> T {
    let _permit = permits.acquire().await;
    tokio::task::block_in_place(work)
}

impl Executor<'_> {
    /// Calls `attempt` until it succeeds or fails for good.
    pub(super) async fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&std::sync::Arc<Store>, Option<&mut Claim>) -> Result<T, Stop>,
    ) -> Result<T, Error> {
        let store = &self.shared.store;
        let mut stalls = Stalls::default();
        loop {
            let epoch = store.progress.epoch();
            match attempt(store, self.claim.as_deref_mut()) {
                Ok(value) => return Ok(value),
                Err(stop) => self.get_past(stop, epoch, &mut stalls).await?,
            }
        }
    }

    /// `epoch` is the store's progress from before the attempt that was stopped.
    pub(super) async fn get_past(
        &self,
        mut stop: Stop,
        epoch: u64,
        stalls: &mut Stalls,
    ) -> Result<(), Error> {
        let store = &self.shared.store;
        loop {
            let outcome = match stop {
                Stop::Fail(error) => return Err(error),
                Stop::Wait => {
                    store.progress.fired_since(epoch).await;
                    Ok(())
                }
                Stop::Backlog(ticket) => {
                    store.log.request(ticket);
                    store.log.settled(ticket).await;
                    Ok(())
                }
                Stop::Commit(entry) => {
                    self.slowly(|| entry.commit_memory()).await;
                    Ok(())
                }
                Stop::Verify(entry) => self.slowly(|| store.verify(&entry)).await,
                Stop::PageIn(pin) => {
                    let outcome = self.slowly(|| store.page_in(&pin)).await;
                    stalls.pins.push(pin);
                    outcome
                }
                Stop::MakeRoom { bytes, growing } => {
                    stalls.pins.extend(growing);
                    return self.make_room(bytes, stalls).await;
                }
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(next) => stop = next,
            }
        }
    }

    async fn make_room(&self, bytes: u64, stalls: &mut Stalls) -> Result<(), Error> {
        let store = &self.shared.store;
        if bytes <= store.budget.limit() && stalls.room.has_time() {
            let holdings =
                Holdings { pins: &stalls.pins, claim: self.claim.as_deref(), copy_bytes: 0 };
            let room = self.slowly(|| store.make_room(bytes, holdings)).await?;
            match stalls.room.judge(room) {
                Room::Made => return Ok(()),
                Room::Later => {
                    // Two requests that each kept what they have could wait for one another.
                    stalls.pins.clear();
                    tokio::time::sleep(ROOM_POLL_INTERVAL).await;
                    return Ok(());
                }
                Room::Never => {}
            }
        }
        Err(out_of_memory(bytes, &store.budget))
    }

    pub(super) async fn slowly<T>(&self, work: impl FnOnce() -> T) -> T {
        off_runtime(&self.shared.slow_requests, work).await
    }

    /// Counts as work the bytes that the connection has read or written.
    pub async fn pace_transfer(&mut self, bytes: usize) {
        self.pace(bytes / BYTES_PER_WORK).await;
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
