//! The named filters, in memory and on disk.
//!
//! Requests use the store through methods that never wait. Where one would have to, it changes
//! nothing more and returns a [`Stop`] that says what is needed; the executor sees to that and
//! calls again. Methods that say they block are for threads outside the runtime.
//!
//! Lock order: `checkpoints`, `files`, `loads`, the registry, a live filter, the filter that is
//! being rebuilt from it, `logged_lead_ms`, the log.

mod adoption;
mod algebra;
mod blocking;
mod checkpoint;
mod chunks;
mod claim;
mod copies;
mod dumps;
mod entry;
mod errors;
mod keys;
mod lifecycle;
mod listing;
mod loads;
mod paging;
mod recovery;
mod registry;
mod room;
mod signal;
mod snapshot;
mod spread;
mod transfers;
mod upkeep;
mod which;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use maybed_filter::Budget;
use maybed_protocol::{Error, SyncMode};
use parking_lot::Mutex;

pub use self::adoption::Adoption;
pub use self::claim::Claim;
pub use self::entry::{Entry, Pin};
pub use self::errors::out_of_memory;
pub use self::keys::Target;
pub use self::lifecycle::NewFilter;
pub use self::listing::Description;
use self::registry::Registry;
pub use self::room::{Holdings, Room, RoomWait};
use self::signal::Signal;
pub use self::spread::GROUP_CHECKS;
pub use self::transfers::Arrival;
pub use self::upkeep::Upkeep;
pub use self::which::KeyRun;
use crate::clock::Clock;
use crate::storage::disk::Disk;
use crate::storage::log::{Log, Ticket};
use crate::storage::record::{Durability, Record};

pub struct Store {
    pub log: Log,
    pub budget: Budget,
    pub clock: Clock,
    /// Fires when something that returned [`Stop::Wait`] may now get through.
    pub progress: Signal,
    /// Of all filters, dropped ones too.
    pub page_ins: AtomicU64,
    pub page_outs: AtomicU64,
    disk: Arc<dyn Disk>,
    registry: Registry,
    default_sync: SyncMode,
    next_id: AtomicU64,
    /// The time of the last upkeep: enough for choosing idle filters, and cheaper than the clock.
    coarse_now_ms: AtomicU64,
    /// The wall clock's lead as the next start will find it.
    logged_lead_ms: Mutex<u64>,
    /// Held through a checkpoint.
    checkpoints: Mutex<checkpoint::Checkpoints>,
    checkpoint_status: Mutex<CheckpointStatus>,
    /// Held while filters' files are written or removed. Its holder never waits for a claim.
    files: Mutex<()>,
    transfers: Mutex<transfers::Transfers>,
    loads: Mutex<loads::Loads>,
    /// Dropped filters that still have memory or a file.
    dropped: Mutex<Vec<Arc<Entry>>>,
}

/// Why a call could not finish.
pub enum Stop {
    /// Another caller or a snapshot is in the way. Call again after `Store::progress` fires.
    Wait,
    /// The log is behind. Call again once it honours this ticket.
    Backlog(Ticket),
    /// Call again after `Store::page_in`.
    PageIn(Pin),
    /// Call again after `Store::verify`.
    Verify(Arc<Entry>),
    /// Call again after `Entry::commit_memory`.
    Commit(Arc<Entry>),
    /// Call again after `Store::make_room`, which must spare the filter that is to grow.
    MakeRoom {
        bytes: u64,
        growing: Option<Pin>,
    },
    Fail(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

/// How the last round of snapshots went.
#[derive(Clone, Copy, Default)]
pub struct CheckpointStatus {
    /// When one last succeeded.
    pub succeeded_at_ms: Option<u64>,
    pub last_failed: bool,
    pub failures: u64,
    /// The log before this position has been removed.
    log_start: u64,
    catalogue_bytes: u64,
}

/// How long a blocking caller sleeps before it looks at a claimed or opening filter again. Both
/// are brief, and such callers are in no hurry.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

impl Store {
    pub fn checkpoint_status(&self) -> CheckpointStatus {
        *self.checkpoint_status.lock()
    }

    /// How much of the log a restart would have to read.
    pub fn log_bytes(&self) -> u64 {
        let log_start = self.checkpoint_status().log_start;
        self.log.end() - log_start
    }

    /// How many filters there are, counting cleared ones and those about to be dropped as expired.
    pub fn filter_count(&self) -> usize {
        self.registry.len()
    }

    /// `None` if keys are never saved.
    fn sync_mode(&self, durability: Durability) -> Option<SyncMode> {
        match durability {
            Durability::ServerDefault => Some(self.default_sync),
            Durability::Disk => Some(SyncMode::Disk),
            Durability::Os => Some(SyncMode::Os),
            Durability::Memory => None,
        }
    }

    fn coarse_now_ms(&self) -> u64 {
        self.coarse_now_ms.load(Ordering::Relaxed)
    }

    /// Logs any step of the wall clock, which the next start would otherwise take for downtime.
    fn log_clock_step(&self) {
        let mut logged_ms = self.logged_lead_ms.lock();
        // A lag is not kept: a reboot often undoes a step back, and that would age everything.
        let ms = self.clock.wall_lead_ms().max(0).cast_unsigned();
        if std::mem::replace(&mut *logged_ms, ms) != ms {
            let mut record = Vec::new();
            Record::WallLead { ms }.encode(&[], &mut record);
            let end = self.log.append(&record);
            self.log.request(Ticket { written: end, synced: end });
        }
    }

    /// Refuses a write before it is applied, if its record could not be stored.
    fn require_log(&self) -> Result<(), Error> {
        self.log.failure().map_or(Ok(()), |cause| Err(errors::writes_refused(&cause)))
    }
}
