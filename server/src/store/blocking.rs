//! Getting past stops on a thread that may block.

use maybed_protocol::Error;

use super::{Claim, Holdings, POLL_INTERVAL, Room, RoomWait, Stop, Store, errors};

impl Store {
    /// Calls `attempt` until it succeeds or fails for good.
    pub(super) fn persist<T>(
        &self,
        claim: Option<&Claim>,
        attempt: impl FnMut() -> Result<T, Stop>,
    ) -> Result<T, Error> {
        self.persist_holding(claim, 0, attempt)
    }

    /// Does the same for a caller that has `copy_bytes` of filters of its own.
    pub(super) fn persist_holding<T>(
        &self,
        claim: Option<&Claim>,
        copy_bytes: u64,
        mut attempt: impl FnMut() -> Result<T, Stop>,
    ) -> Result<T, Error> {
        let mut pins = Vec::new();
        let mut wait = RoomWait::default();
        let mut stop = None;
        loop {
            stop = match stop {
                None => match attempt() {
                    Ok(value) => return Ok(value),
                    Err(stop) => Some(stop),
                },
                Some(Stop::Fail(error)) => return Err(error),
                Some(Stop::Wait | Stop::Backlog(_)) => {
                    std::thread::sleep(POLL_INTERVAL);
                    None
                }
                Some(Stop::Commit(entry)) => {
                    entry.commit_memory();
                    None
                }
                Some(Stop::Verify(entry)) => self.verify(&entry).err(),
                Some(Stop::PageIn(pin)) => {
                    let stop = self.page_in(&pin).err();
                    pins.push(pin);
                    stop
                }
                Some(Stop::MakeRoom { bytes, .. }) => {
                    let holdings = Holdings { pins: &pins, claim, copy_bytes };
                    let room = match wait.has_time() {
                        true => wait.judge(self.make_room(bytes, holdings)?),
                        false => Room::Never,
                    };
                    match room {
                        Room::Made => None,
                        Room::Later => Some(Stop::Wait),
                        Room::Never => return Err(errors::out_of_memory(bytes, &self.budget)),
                    }
                }
            }
        }
    }
}
