//! Disk space that the log holds back, so that an operator can still drop filters on a full disk.
//!
//! It is a real file, because another program may be the one that fills the disk. It is given up
//! only as far as needed, since that program would take the rest.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::segment;
use crate::storage::disk::{self, Disk};

pub const PATH: &str = "log/reserve";
/// Half as much again as the most that the log queues.
const MAX_BYTES: u64 = 48 << 20;
/// A small disk gives up this share of its size instead.
const DISK_SHARE: u64 = 32;

pub struct Reserve {
    disk: Arc<dyn Disk>,
    full_bytes: u64,
    held_bytes: Mutex<u64>,
    in_use: AtomicBool,
}

impl Reserve {
    /// One that holds nothing, for a log that is only written offline.
    pub fn none(disk: Arc<dyn Disk>) -> Self {
        Self { disk, full_bytes: 0, held_bytes: Mutex::new(0), in_use: false.into() }
    }

    pub fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let space = disk.space(segment::FOLDER)?;
        let full_bytes = space.map_or(0, |space| MAX_BYTES.min(space.total_bytes / DISK_SHARE));
        let file = disk::if_present(disk.open(PATH))?;
        let held_bytes = file.map_or(Ok(0), |file| file.size_bytes())?.into();
        let reserve = Self { full_bytes, held_bytes, ..Self::none(disk) };
        reserve.refill();
        Ok(reserve)
    }

    /// Its size when none of it is in use.
    pub fn full_bytes(&self) -> u64 {
        self.full_bytes
    }

    /// The free space that other files must leave for the log.
    pub fn margin_bytes(&self) -> u64 {
        self.full_bytes / 4
    }

    pub fn held_bytes(&self) -> u64 {
        *self.held_bytes.lock()
    }

    /// Whether the disk is full: some of the reserve was given up, and there is no room to take it
    /// back.
    pub fn is_in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    /// Frees up to `bytes`. Returns whether it freed any.
    pub fn release(&self, bytes: u64) -> bool {
        let mut held_bytes = self.held_bytes.lock();
        let left_bytes = held_bytes.saturating_sub(bytes);
        let released = *held_bytes > 0 && self.disk.allocate(PATH, left_bytes).is_ok();
        if released {
            *held_bytes = left_bytes;
            self.set_in_use(true);
        }
        released
    }

    /// Takes back what was released, if the log would still have its margin.
    pub fn refill(&self) {
        let mut held_bytes = self.held_bytes.lock();
        if *held_bytes >= self.full_bytes {
            return;
        }
        let needed_bytes = self.full_bytes - *held_bytes + self.margin_bytes();
        let outcome = disk::free_bytes(&*self.disk, segment::FOLDER).and_then(|free_bytes| {
            if free_bytes < needed_bytes {
                return Err(io::ErrorKind::StorageFull.into());
            }
            // A failure may leave the file longer than it was.
            let undo = |_: &io::Error| drop(self.disk.allocate(PATH, *held_bytes));
            self.disk.allocate(PATH, self.full_bytes).inspect_err(undo)
        });
        if outcome.is_ok() {
            *held_bytes = self.full_bytes;
        }
        // A disk that fails for another cause shows that when the log is written.
        self.set_in_use(outcome.is_err_and(|error| disk::is_out_of_space(&error)));
    }

    fn set_in_use(&self, in_use: bool) {
        match (self.in_use.swap(in_use, Relaxed), in_use) {
            (false, true) => tracing::error!("the disk is full: writes are refused, but for drops"),
            (true, false) => tracing::info!("the disk has room again, and writes resume"),
            _ => {}
        }
    }
}
