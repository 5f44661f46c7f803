//! Everything about a filter but its keys.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use maybed_filter::{LayerPlan, Settings, Summary};
use maybed_types::{LEASE_MS, MAX_NAME_BYTES};
use serde::{Deserialize, Serialize};

/// The largest id or log position that is believed when read from a file. It leaves room to
/// count on.
pub const MAX_NUMBER: u64 = u64::MAX / 4;

/// A filter's name: any bytes.
pub type Name = Arc<[u8]>;

/// Stands for a filter in records and paths. No id is used twice.
pub type FilterId = u64;

/// A filter as the catalogue lists it, and as a record creates it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: FilterId,
    pub definition: Definition,
    pub attributes: Attributes,
    pub base: Base,
    /// The parts of the log that hold the key records to replay on `base`, in order.
    pub unsaved: Vec<Range<u64>>,
    /// Lets `list` and `info` answer without the filter's file.
    pub summary: Summary,
}

/// What never changes about a filter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Its structure.
    pub settings: Settings,
    /// When its writes are acknowledged.
    pub durability: Durability,
}

/// When a filter's writes are acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// As the server's `sync` setting says at the time.
    ServerDefault,
    /// Once they are committed.
    Disk,
    /// Once the kernel has them.
    Os,
    /// At once. Its keys are never saved.
    Memory,
}

/// What commands can change about a filter, apart from its keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    /// What callers know it by.
    pub name: Name,
    /// When it is dropped, on the engine's clock.
    pub expires_at_ms: Option<u64>,
    /// Whether it may say No.
    pub status: Status,
    /// `clear` has hidden it until it is created again.
    pub cleared: bool,
    /// Its part in a rebuild.
    pub rebuild: Option<Rebuild>,
    /// The length of its mirrors' leases, if it may have mirrors.
    pub lease_ms: Option<u16>,
    /// A change feed's mark. Whatever may leave the filter without that feed's keys removes it.
    pub tag: Option<NonZeroU64>,
    /// The tag that was removed, which still says whose the name is.
    pub former_tag: Option<NonZeroU64>,
    /// Set if it is ready only for a time.
    pub ready_time: Option<Box<ReadyTime>>,
    /// The place in a change feed's source up to which it has all keys. It goes with the tag.
    pub feed_position: u64,
}

/// The time for which a change feed vouches for a filter, on the engine's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadyTime {
    /// When the filter was last known to have all its keys.
    pub since_ms: u64,
    /// From then on it is loading.
    pub until_ms: u64,
}

/// Whether a filter has all its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It has.
    Ready,
    /// It takes keys, and answers Yes to every check.
    Loading,
    /// It only holds the name for a dump that will replace it. It takes no keys, answers Yes, and
    /// never gets another status.
    Restoring,
    /// It is loading only because it was restored from a backup, so it has every key up to then.
    FromBackup,
}

/// A filter's part in a rebuild. The other filter always says the converse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rebuild {
    /// It is the live filter, and its adds also go to the named one.
    Into(Name),
    /// It will replace the named filter. A rebuild that began in format 1 has no progress.
    Of(Name, Option<Box<RebuildProgress>>),
}

/// What shows whether a rebuild has been given the live filter's keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RebuildProgress {
    /// When the rebuild began.
    pub began_ms: u64,
    /// The live filter's size then.
    pub live_size: u64,
    /// The time of the last add to the live filter before then.
    pub prior_add_ms: Option<u64>,
    /// What the new filter has taken since.
    pub coverage: Coverage,
}

/// Counts of the keys that the new filter of a rebuild has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// Those that were added to it directly.
    pub loaded: u64,
    /// Those that came from adds to the live filter.
    pub forwarded: u64,
    /// Those of either sort that the live filter already answered Yes to.
    pub matched: u64,
}

/// What a filter's key records are replayed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Base {
    /// An empty filter with this first layer, whatever file there may be.
    Empty(LayerPlan),
    /// Its file.
    Snapshot(Snapshot),
    /// The file that its chunk records spell out.
    Chunks,
    /// Nothing: some of its records are gone, so no file can make it whole.
    Lost,
}

/// A filter's file that is known to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The file holds every key record that ends at or before this position.
    pub position: u64,
    /// When it was written.
    pub at_ms: u64,
}

impl Row {
    /// A checksum shows that a row is as it was written, not that it makes sense.
    pub fn is_plausible(&self) -> bool {
        self.id <= MAX_NUMBER
            && self.attributes.is_plausible()
            && self.definition.settings.check_ranges().is_ok()
            && self.base.position() <= MAX_NUMBER
            // A page-in starts again if the base has changed, as one with a NaN always seems to.
            && self.base.eq(&self.base)
            && self.unsaved.iter().all(|range| range.start < range.end && range.end <= MAX_NUMBER)
            && self.unsaved.is_sorted_by(|earlier, later| earlier.end <= later.start)
    }
}

impl Attributes {
    /// Those of a ready filter with no expiry.
    pub fn new(name: &[u8]) -> Self {
        Self {
            name: name.into(),
            expires_at_ms: None,
            status: Status::Ready,
            cleared: false,
            rebuild: None,
            lease_ms: None,
            tag: None,
            former_tag: None,
            ready_time: None,
            feed_position: 0,
        }
    }

    pub(crate) fn remove_tag(&mut self) {
        self.former_tag = self.tag.take().or(self.former_tag);
        self.feed_position = 0;
    }

    pub(crate) fn is_plausible(&self) -> bool {
        self.name.len() <= MAX_NAME_BYTES && self.lease_ms.is_none_or(|ms| LEASE_MS.contains(&ms))
    }

    /// The same on a clock that is `by_ms` ahead.
    pub(crate) fn shifted(mut self, by_ms: i64) -> Self {
        let mut times: Vec<_> = self.expires_at_ms.iter_mut().collect();
        if let Some(Rebuild::Of(_, Some(progress))) = &mut self.rebuild {
            times.extend(progress.prior_add_ms.iter_mut().chain([&mut progress.began_ms]));
        }
        if let Some(time) = &mut self.ready_time {
            times.extend([&mut time.since_ms, &mut time.until_ms]);
        }
        times.into_iter().for_each(|at_ms| *at_ms = at_ms.saturating_add_signed(by_ms));
        self
    }

    /// From when on it must not say No.
    pub(crate) fn ready_until_ms(&self) -> u64 {
        match self.status {
            Status::Ready => self.ready_time.as_ref().map_or(u64::MAX, |time| time.until_ms),
            Status::Loading | Status::Restoring | Status::FromBackup => 0,
        }
    }

    /// The progress of the rebuild of which it is the new filter.
    pub fn rebuild_progress(&self) -> Option<&RebuildProgress> {
        if let Some(Rebuild::Of(_, progress)) = &self.rebuild { progress.as_deref() } else { None }
    }

    pub(crate) fn coverage_mut(&mut self) -> Option<&mut Coverage> {
        match &mut self.rebuild {
            Some(Rebuild::Of(_, Some(progress))) => Some(&mut progress.coverage),
            _ => None,
        }
    }
}

impl Status {
    /// Whether the filter is taken to have all its keys, as of now or as of a backup.
    pub(crate) fn is_complete(self) -> bool {
        matches!(self, Self::Ready | Self::FromBackup)
    }
}

impl Rebuild {
    /// The other filter's name.
    pub fn partner(&self) -> &Name {
        match self {
            Self::Into(name) | Self::Of(name, _) => name,
        }
    }
}

impl Base {
    pub fn snapshot(&self) -> Option<Snapshot> {
        if let Self::Snapshot(snapshot) = self { Some(*snapshot) } else { None }
    }

    /// It holds every key record that ends at or before this position.
    pub fn position(&self) -> u64 {
        self.snapshot().map_or(0, |snapshot| snapshot.position)
    }
}
