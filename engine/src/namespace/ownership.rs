//! Which slots a group answers for, once it is part of a cluster of groups.
//!
//! The namespace also holds filters that are on their way in or out. Lists and the sweeper pass
//! over those, and it is for whoever takes a request to see that none reaches them by name.

use std::sync::Arc;

use maybed_types::{GroupNumber, Phase, ShardMap, Slots};

use super::Namespace;
use crate::error::Error;
use crate::record::{FilterId, Record, Shard};

/// A group's place in its cluster, as of one record.
#[derive(Debug)]
pub struct Ownership {
    /// The group's number.
    pub number: GroupNumber,
    /// Its copy of the map.
    pub map: Arc<ShardMap>,
    /// The slots that it answers for.
    pub served: Slots,
    /// Every other group has left, so it serves as if there had never been one.
    pub is_alone: bool,
    /// Where the record ends.
    pub position: u64,
    /// How often `served` has gained slots, and lost some, in this engine's life.
    gains: u64,
    losses: u64,
}

impl Ownership {
    pub(super) fn new(Shard { number, map }: Shard, position: u64, earlier: Option<&Self>) -> Self {
        let served = map.slots(|whose| whose.server() == Some(number));
        let (gains, losses) = earlier.map_or((0, 0), |earlier| {
            let gains = earlier.gains + u64::from(!earlier.served.covers(&served));
            (gains, earlier.losses + u64::from(!served.covers(&earlier.served)))
        });
        let is_alone = served == Slots::all() && map.groups().count() == 1;
        Self { number, map: Arc::new(map), served, is_alone, position, gains, losses }
    }

    /// Whether a slot may have left and come back since `earlier`, which is of the same engine.
    pub fn may_have_regained(&self, earlier: Option<&Self>) -> bool {
        let (gains, losses) = earlier.map_or((0, 0), |earlier| (earlier.gains, earlier.losses));
        self.gains != gains && self.losses != losses
    }

    /// The slots whose filters the group has no more use for.
    pub fn foreign(&self) -> Slots {
        self.map.slots(|whose| match whose.phase {
            Phase::Settled => whose.owner != self.number,
            Phase::Copying(to) | Phase::Fenced(to) => ![whose.owner, to].contains(&self.number),
        })
    }

    pub(crate) fn shard(&self) -> Shard {
        Shard { number: self.number, map: ShardMap::clone(&self.map) }
    }

    /// A group that joins counts its filters from a random id on, since one backup holds the files
    /// of all groups.
    pub(super) fn first_filter_id(&self) -> Option<FilterId> {
        let id = self.map.group(self.number).filter(|_| self.number > 0)?.id;
        Some(u64::from_le_bytes(*id.first_chunk()?) >> 4)
    }
}

impl Namespace {
    /// `None` unless it has ever been part of a cluster of groups.
    #[inline]
    pub fn ownership(&self) -> Option<Arc<Ownership>> {
        self.registry.ownership()
    }

    /// Whether callers may be given the filter of this name.
    pub fn serves(&self, name: &[u8]) -> bool {
        self.ownership().is_none_or(|ownership| ownership.served.contains_name(name))
    }

    /// Logs a group's first map, unless it has one.
    pub fn enter_cluster(
        self: &Arc<Self>,
        number: GroupNumber,
        map: ShardMap,
    ) -> Result<(), Error> {
        let _alone = self.changing_map.lock();
        self.require_writable_with_reserve()?;
        if self.ownership().is_none() {
            self.log(Record::SetShard(Box::new(Shard { number, map })), &[]);
        }
        Ok(())
    }

    /// Logs whatever `change` makes of the map. It is also given the group's number.
    pub fn change_map<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut ShardMap, GroupNumber) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _alone = self.changing_map.lock();
        let ownership = self.ownership().ok_or_else(|| Error::move_failed("there is no map"))?;
        let mut shard = ownership.shard();
        let outcome = change(&mut shard.map, shard.number)?;
        if shard.map != *ownership.map {
            // A full disk is a reason to move filters away.
            self.require_writable_with_reserve()?;
            self.log(Record::SetShard(Box::new(shard)), &[]);
        }
        Ok(outcome)
    }
}
