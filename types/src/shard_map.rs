//! The map of a cluster: its groups, and the owner of each slot.
//!
//! Each part has one author, who raises its number with every change: a slot is changed only by
//! its owner, and a group's entry only by that group. So any two maps merge into one that is at
//! least as new as both, and a group's own copy is always right about what that group has given up.
//! The one exception is that a silent group can be marked as having left, which no merge undoes.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::slots::{SLOT_COUNT, Slot, Slots};

/// How many groups a cluster may ever have had.
pub const MAX_GROUPS: usize = 4096;
/// No epoch or version comes near this, so counting on from one never overflows.
const MAX_COUNT: u64 = u64::MAX / 4;
/// The longest address that a map may hold.
pub const MAX_ADDRESS_BYTES: usize = 300;
const MAX_NODES: usize = 32;

/// A group's place among those that have joined the cluster. The first has 0.
pub type GroupNumber = u16;

/// A cluster's groups and slots. These types are stored, so the order of their fields is the format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct ShardMap {
    groups: Vec<Group>,
    /// Each range of slots by its first. Neighbours differ.
    ranges: Vec<(Slot, Assignment)>,
}

#[derive(Deserialize)]
struct Unchecked {
    groups: Vec<Group>,
    ranges: Vec<(Slot, Assignment)>,
}

/// One group of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// Random, and chosen when the group formed.
    pub id: [u8; 16],
    /// Grows with each change of the fields below.
    pub version: u64,
    /// Its members. The first is the one that was last known to lead.
    pub nodes: Vec<GroupNode>,
    /// It takes no more slots, and is out of the cluster unless it has any.
    pub has_left: bool,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupNode {
    /// What Raft knows it by.
    pub id: u64,
    /// Its `HOST:PORT`, as other nodes reach it.
    pub address: String,
    /// The `HOST:PORT` that Redis Cluster's clients are given.
    pub announced: String,
}

/// Whose a slot is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Grows with each change of the fields below.
    pub epoch: u64,
    /// The group that alone may change them.
    pub owner: GroupNumber,
    /// How far a move has come.
    pub phase: Phase,
}

/// How far the move of a slot has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// None is under way.
    Settled,
    /// The owner serves it, and copies its filters to this group. It may still call that off.
    Copying(GroupNumber),
    /// This group has all its filters, and is sure to become the owner. Nobody serves it.
    Fenced(GroupNumber),
}

impl Assignment {
    /// The group that answers for the slot, if any does.
    pub fn server(self) -> Option<GroupNumber> {
        (!matches!(self.phase, Phase::Fenced(_))).then_some(self.owner)
    }

    /// The group that it is moving to, if it is.
    pub fn destination(self) -> Option<GroupNumber> {
        match self.phase {
            Phase::Settled => None,
            Phase::Copying(to) | Phase::Fenced(to) => Some(to),
        }
    }
}

impl ShardMap {
    /// That of a cluster of one group.
    pub fn new(first: Group) -> Self {
        let everything = Assignment { epoch: 0, owner: 0, phase: Phase::Settled };
        Self { groups: vec![first], ranges: vec![(0, everything)] }
    }

    /// The group with this number, even if it has left.
    pub fn group(&self, number: GroupNumber) -> Option<&Group> {
        self.groups.get(usize::from(number))
    }

    /// The groups that have not left, in order. The first gives new groups their numbers.
    pub fn groups(&self) -> impl Iterator<Item = (GroupNumber, &Group)> {
        self.groups
            .iter()
            .zip(0..)
            .filter(|(_, at)| self.has_group(*at))
            .map(|(group, at)| (at, group))
    }

    /// Whether it is one of [`ShardMap::groups`]. One that was taken out while it was silent may
    /// have got slots at that moment, and then stays until it has given them away.
    pub fn has_group(&self, number: GroupNumber) -> bool {
        let owns_any = || self.ranges.iter().any(|(_, whose)| whose.owner == number);
        self.group(number).is_some_and(|group| !group.has_left || owns_any())
    }

    /// Whether a group owns a slot, or one is moving to it.
    pub fn involves(&self, number: GroupNumber) -> bool {
        self.ranges.iter().any(|(_, it)| it.owner == number || it.destination() == Some(number))
    }

    /// The number of the group with this id.
    pub fn number_of(&self, id: [u8; 16]) -> Option<GroupNumber> {
        self.groups.iter().position(|group| group.id == id).map(|index| index as GroupNumber)
    }

    /// Whose a slot is.
    pub fn assignment(&self, slot: Slot) -> Assignment {
        self.ranges[self.ranges.partition_point(|(first, _)| *first <= slot) - 1].1
    }

    /// Every slot, in ranges that have one assignment each.
    pub fn ranges(&self) -> impl Iterator<Item = (RangeInclusive<Slot>, Assignment)> {
        let ends = self.ranges.iter().skip(1).map(|(first, _)| *first).chain([SLOT_COUNT]);
        self.ranges.iter().zip(ends).map(|((first, whose), end)| (*first..=end - 1, *whose))
    }

    /// The slots whose assignment is wanted.
    pub fn slots(&self, is_wanted: impl Fn(Assignment) -> bool) -> Slots {
        let mut slots = Slots::default();
        self.ranges()
            .filter(|(_, whose)| is_wanted(*whose))
            .for_each(|(range, _)| slots.insert(range));
        slots
    }

    /// Gives a new group the next number. `None` if there is none left.
    pub fn add_group(&mut self, group: Group) -> Option<GroupNumber> {
        let number = Some(self.groups.len()).filter(|count| *count < MAX_GROUPS)?;
        self.groups.push(group);
        Some(number as GroupNumber)
    }

    /// Changes a group's entry, which only that group may do.
    pub fn change_group(&mut self, number: GroupNumber, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.groups.get_mut(usize::from(number)) else { return };
        let before = group.clone();
        change(group);
        group.version += u64::from(*group != before);
    }

    /// Assigns slots under a new epoch, which only their owner may do.
    pub fn assign(&mut self, slots: &Slots, owner: GroupNumber, phase: Phase) -> Assignment {
        let epoch = self.ranges.iter().map(|(_, whose)| whose.epoch).max().unwrap_or(0) + 1;
        let new = Assignment { epoch, owner, phase };
        let cuts = slots.ranges().flat_map(|range| [*range.start(), range.end() + 1]);
        self.rewrite(cuts, |slot, old| if slots.contains(slot) { new } else { old });
        new
    }

    /// Whether both are maps of one cluster.
    fn is_of_same_cluster(&self, other: &Self) -> bool {
        self.groups.iter().zip(&other.groups).all(|(own, other)| own.id == other.id)
    }

    /// Takes over whatever is newer in `other`, unless that is the map of another cluster.
    pub fn merge(&mut self, other: &Self) {
        if self == other || !self.is_of_same_cluster(other) {
            return;
        }
        for (index, theirs) in other.groups.iter().enumerate() {
            match self.groups.get_mut(index) {
                Some(own) if (own.has_left, own.version) < (theirs.has_left, theirs.version) => {
                    own.clone_from(theirs)
                }
                Some(_) => {}
                None => self.groups.push(theirs.clone()),
            }
        }
        self.rewrite(other.ranges.iter().map(|(first, _)| *first), |slot, own| {
            Some(other.assignment(slot)).filter(|theirs| theirs.epoch > own.epoch).unwrap_or(own)
        });
    }

    /// Cuts the ranges at `cuts`, and gives each piece the assignment that `new` has for its first.
    fn rewrite(
        &mut self,
        cuts: impl Iterator<Item = Slot>,
        new: impl Fn(Slot, Assignment) -> Assignment,
    ) {
        let mut firsts: Vec<_> = self.ranges.iter().map(|(first, _)| *first).chain(cuts).collect();
        firsts.retain(|first| *first < SLOT_COUNT);
        firsts.sort_unstable();
        self.ranges = firsts.into_iter().map(|at| (at, new(at, self.assignment(at)))).collect();
        self.ranges.dedup_by_key(|(_, whose)| *whose);
    }
}

impl TryFrom<Unchecked> for ShardMap {
    type Error = &'static str;

    fn try_from(Unchecked { groups, ranges }: Unchecked) -> Result<Self, Self::Error> {
        let is_sound = |(first, whose): &(Slot, Assignment)| {
            *first < SLOT_COUNT
                && whose.epoch <= MAX_COUNT
                && usize::from(whose.owner.max(whose.destination().unwrap_or(0))) < groups.len()
        };
        let is_map = groups.len() <= MAX_GROUPS
            && groups.iter().all(Group::is_plausible)
            && ranges.first().is_some_and(|(first, _)| *first == 0)
            && ranges.is_sorted_by(|earlier, later| earlier.0 < later.0)
            && ranges.iter().all(is_sound);
        if is_map { Ok(Self { groups, ranges }) } else { Err("the map of shards makes no sense") }
    }
}

impl Group {
    /// Whether a map may hold it.
    pub fn is_plausible(&self) -> bool {
        self.version <= MAX_COUNT
            && (1..=MAX_NODES).contains(&self.nodes.len())
            && self
                .nodes
                .iter()
                .all(|node| node.address.len().max(node.announced.len()) <= MAX_ADDRESS_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(id: u8) -> Group {
        let [address, announced] = [1, 2].map(|port| format!("node{id}:{port}"));
        let nodes = vec![GroupNode { id: id.into(), address, announced }];
        Group { id: [id; 16], version: 0, nodes, has_left: false }
    }

    #[test]
    fn maps_merge_to_the_same_in_any_order() {
        let mut first = ShardMap::new(group(0));
        assert_eq!([1, 2].map(|id| first.add_group(group(id))), [Some(1), Some(2)]);
        first.assign(&"100-199".parse().unwrap(), 1, Phase::Settled);
        let (old, mut second) = (first.clone(), first.clone());
        first.assign(&"0-9,200,16383".parse().unwrap(), 2, Phase::Settled);
        second.assign(&"150-199".parse().unwrap(), 2, Phase::Settled);
        second.change_group(1, |group| group.nodes[0].id = 7);
        let merged = |maps: [&ShardMap; 3]| {
            let mut merged = ShardMap::new(group(0));
            maps.into_iter().for_each(|map| merged.merge(map));
            merged
        };
        let map = merged([&old, &first, &second]);
        assert_eq!(map, merged([&second, &first, &old]));
        let owned = |number| Vec::from_iter(map.slots(|whose| whose.owner == number).ranges());
        assert_eq!(owned(0), [10..=99, 201..=16382]);
        assert_eq!(owned(1), [100..=149]);
        assert_eq!(owned(2), [0..=9, 150..=200, 16383..=16383]);
        assert_eq!(map.group(1).unwrap().nodes[0].id, 7);

        let mut stranger = ShardMap::new(group(9));
        stranger.merge(&map);
        assert_eq!(stranger, ShardMap::new(group(9)));
    }

    #[test]
    fn a_group_that_was_taken_out_stays_out_unless_it_owns_slots() {
        let mut map = ShardMap::new(group(0));
        map.add_group(group(1));
        let mut unheard = map.clone();
        (7..9).for_each(|id| unheard.change_group(1, |group| group.nodes[0].id = id));
        map.change_group(1, |group| group.has_left = true);
        map.merge(&unheard);
        assert_eq!(map.groups().count(), 1);
        map.assign(&"5".parse().unwrap(), 1, Phase::Settled);
        assert_eq!(map.groups().count(), 2);
    }

    #[test]
    fn a_map_that_is_read_gives_every_slot_to_a_group_that_it_has() {
        let whose = |owner| Assignment { epoch: 1, owner, phase: Phase::Settled };
        let read = |ranges| ShardMap::try_from(Unchecked { groups: vec![group(0)], ranges });
        assert!(read(vec![(0, whose(0))]).is_ok());
        for ranges in [vec![], vec![(1, whose(0))], vec![(0, whose(1))], vec![(0, whose(0)); 2]] {
            assert!(read(ranges).is_err());
        }
    }
}
