//! Which slots to move, so that the groups hold about the same or one of them holds nothing.
//!
//! Only a group that has more than its share gives, and only one that has less takes. Slots are
//! taken from the top down, which keeps the ranges few.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maybed_engine::SlotUsage;
use maybed_types::{GroupNumber, SLOT_COUNT, ShardMap, Slot, Slots};

/// Groups that differ by less than one part in this many of a share count as even.
const TOLERANCE: u64 = 20;
/// A slot is *heavy* with more than one part in this many of a share.
const HEAVY: u64 = 16;
/// One move takes about this much, so that an interruption loses little.
const MOVE_BYTES: u64 = 256 << 20;
const MOVE_FILTERS: u64 = 8192;

/// Slots that are to go from one group to another in one step.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedMove {
    /// Their owner.
    pub from: GroupNumber,
    /// Their next owner.
    pub to: GroupNumber,
    /// The slots.
    pub slots: Slots,
    /// What their filters take.
    pub usage: SlotUsage,
}

#[derive(Clone, Copy, Default)]
struct Load {
    bytes: u64,
    slots: u64,
}

struct Plan {
    owners: Vec<GroupNumber>,
    bytes: Vec<u64>,
    /// A rebuild keeps these where they are.
    tied: Slots,
    loads: BTreeMap<GroupNumber, Load>,
    drained: Option<GroupNumber>,
    /// What each group that stays should have.
    share: Load,
}

/// `usage` has the slots with filters. It fails if `drained` is no group, or the only one.
pub fn plan(
    map: &ShardMap,
    usage: &BTreeMap<Slot, SlotUsage>,
    drained: Option<GroupNumber>,
) -> Result<Vec<PlannedMove>, String> {
    if let Some(number) = drained.filter(|number| map.group(*number).is_none()) {
        return Err(format!("the cluster has no group {number}"));
    }
    let staying = map.groups().filter(|(number, _)| Some(*number) != drained);
    let loads: BTreeMap<_, _> = staying.map(|(number, _)| (number, Load::default())).collect();
    if loads.is_empty() {
        return Err("a cluster cannot do without its last group".to_owned());
    }
    let used = |slot| usage.get(&slot).copied().unwrap_or_default();
    let mut plan = Plan::new(map, (0..SLOT_COUNT).map(|slot| used(slot).bytes), loads, drained);
    plan.tied = usage.iter().filter(|(_, it)| it.is_tied).map(|(slot, _)| *slot).collect();
    plan.place_heavy_slots();
    plan.place_light_slots();
    plan.place_empty_slots();

    let mut moves = BTreeMap::<_, Vec<PlannedMove>>::new();
    for (slot, &to) in (0..SLOT_COUNT).zip(&plan.owners) {
        let (from, more) = (map.assignment(slot).owner, used(slot));
        if from == to {
            continue;
        }
        let steps = moves.entry((from, to)).or_default();
        let is_full =
            |it: &PlannedMove| it.usage.bytes >= MOVE_BYTES || it.usage.filters >= MOVE_FILTERS;
        if steps.last().is_none_or(|last| is_full(last) && more.filters > 0) {
            steps.push(PlannedMove {
                from,
                to,
                slots: Slots::default(),
                usage: SlotUsage::default(),
            });
        }
        if let Some(step) = steps.last_mut() {
            step.slots.insert(slot..=slot);
            step.usage = step.usage.plus(more);
        }
    }
    Ok(moves.into_values().flatten().collect())
}

impl Plan {
    fn new(
        map: &ShardMap,
        bytes: impl Iterator<Item = u64>,
        mut loads: BTreeMap<GroupNumber, Load>,
        drained: Option<GroupNumber>,
    ) -> Self {
        // No sum overflows, whatever a group reports.
        let bytes: Vec<_> = bytes.map(|bytes| bytes.min(u64::MAX >> 20)).collect();
        let owners: Vec<_> = (0..SLOT_COUNT).map(|slot| map.assignment(slot).owner).collect();
        let count = loads.len() as u64;
        let share =
            Load { bytes: bytes.iter().sum::<u64>() / count, slots: u64::from(SLOT_COUNT) / count };
        for (owner, bytes) in owners.iter().zip(&bytes) {
            loads.entry(*owner).and_modify(|load| load.add(*bytes));
        }
        Self { owners, bytes, tied: Slots::default(), loads, drained, share }
    }

    /// Each goes to the lightest group, the heaviest first, if that clearly narrows the gap.
    fn place_heavy_slots(&mut self) {
        let mut heavy: Vec<_> = (0..self.bytes.len()).filter(|slot| self.is_heavy(*slot)).collect();
        heavy.sort_by_key(|slot| Reverse((self.bytes[*slot], *slot)));
        for slot in heavy {
            let (to, bytes) = (self.least(|load| load.bytes), self.bytes[slot]);
            let narrows = |from: Load| {
                from.bytes > self.share.bytes
                    && bytes + bytes / 2 <= from.bytes - self.loads[&to].bytes
            };
            if self.may_give(slot, narrows) {
                self.give(slot, to);
            }
        }
    }

    /// They fill one group after another. The empty slots among them go along while those are due.
    fn place_light_slots(&mut self) {
        let (share, mut to) = (self.share, self.least(|load| load.bytes));
        let heaviest = self.loads.values().map(|load| load.bytes).max().unwrap_or(0);
        if self.drained.is_none() && heaviest - self.loads[&to].bytes <= share.bytes / TOLERANCE {
            return;
        }
        for slot in (0..self.bytes.len()).rev() {
            let bytes = self.bytes[slot];
            if self.loads[&to].bytes + bytes / 2 >= share.bytes {
                to = self.least(|load| load.bytes);
            }
            let taker = self.loads[&to];
            let has_more = |from: Load| {
                from.bytes > share.bytes + bytes / 2 && from.bytes > taker.bytes + bytes
            };
            let is_due = match bytes {
                0 => {
                    taker.slots < share.slots
                        && self.may_give(slot, |from| from.slots > share.slots && has_more(from))
                }
                _ => !self.is_heavy(slot) && self.may_give(slot, has_more),
            };
            if is_due {
                self.give(slot, to);
            }
        }
    }

    /// They cost nothing to move, and decide where new filters go.
    fn place_empty_slots(&mut self) {
        let (share, mut to) = (self.share, self.least(|load| load.slots));
        for slot in (0..self.bytes.len()).rev() {
            if self.loads[&to].slots >= share.slots {
                to = self.least(|load| load.slots);
            }
            let has_more = |from: Load| from.slots > share.slots.max(self.loads[&to].slots + 1);
            if self.bytes[slot] == 0 && self.may_give(slot, has_more) {
                self.give(slot, to);
            }
        }
    }

    fn is_heavy(&self, slot: usize) -> bool {
        self.bytes[slot] > self.share.bytes / HEAVY
    }

    /// A group that is drained gives everything, and then no other gives anything.
    fn may_give(&self, slot: usize, has_more: impl Fn(Load) -> bool) -> bool {
        self.loads.get(&self.owners[slot]).is_none_or(|load| {
            self.drained.is_none() && !self.tied.contains(slot as Slot) && has_more(*load)
        })
    }

    fn least(&self, measure: impl Fn(&Load) -> u64) -> GroupNumber {
        self.loads.iter().min_by_key(|(_, load)| measure(load)).map_or(0, |(number, _)| *number)
    }

    fn give(&mut self, slot: usize, to: GroupNumber) {
        let (from, bytes) = (std::mem::replace(&mut self.owners[slot], to), self.bytes[slot]);
        self.loads.entry(from).and_modify(|load| {
            *load = Load { bytes: load.bytes - bytes, slots: load.slots - 1 };
        });
        self.loads.entry(to).and_modify(|load| load.add(bytes));
    }
}

impl Load {
    fn add(&mut self, slot_bytes: u64) {
        (self.bytes, self.slots) = (self.bytes + slot_bytes, self.slots + 1);
    }
}

#[cfg(test)]
mod tests {
    use maybed_types::{Group, GroupNode, Phase};

    use super::*;

    type Usage = BTreeMap<Slot, SlotUsage>;

    fn add_group(map: &mut ShardMap) {
        map.add_group(map.group(0).unwrap().clone());
    }

    fn one_group() -> ShardMap {
        let nodes = vec![GroupNode { id: 0, address: String::new(), announced: String::new() }];
        ShardMap::new(Group { id: [0; 16], version: 0, nodes, has_left: false })
    }

    fn owned_ranges(map: &ShardMap) -> Vec<(std::ops::RangeInclusive<Slot>, GroupNumber)> {
        let owned = |number| {
            let slots = map.slots(|whose| whose.owner == number);
            Vec::from_iter(slots.ranges().map(|range| (range, number)))
        };
        map.groups().flat_map(|(number, _)| owned(number)).collect()
    }

    fn filters(sizes: impl IntoIterator<Item = u64>, rng: &mut fastrand::Rng) -> Usage {
        let mut usage = Usage::new();
        for bytes in sizes {
            let slot = usage.entry(rng.u16(..SLOT_COUNT)).or_default();
            *slot = slot.plus(SlotUsage { filters: 1, bytes, is_tied: false });
        }
        usage
    }

    /// Returns the bytes that were moved.
    fn carry_out(map: &mut ShardMap, usage: &Usage, drained: Option<GroupNumber>) -> u64 {
        let moves = plan(map, usage, drained).unwrap();
        for step in &moves {
            assert!(map.slots(|whose| whose.owner == step.from).covers(&step.slots));
            map.assign(&step.slots, step.to, Phase::Settled);
        }
        moves.iter().map(|step| step.usage.bytes).sum()
    }

    fn loads(map: &ShardMap, usage: &Usage) -> Vec<u64> {
        let mut loads = vec![0; map.groups().count()];
        usage
            .iter()
            .for_each(|(slot, it)| loads[usize::from(map.assignment(*slot).owner)] += it.bytes);
        loads
    }

    #[test]
    fn a_new_group_gets_its_share_and_no_more_is_moved() {
        for seed in 0..4 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sizes: Vec<_> =
                (0..[300, 50_000][seed as usize % 2]).map(|_| rng.u64(1..1 << 20)).collect();
            let (usage, mut map) = (filters(sizes.clone(), &mut rng), one_group());
            for count in 2..=4 {
                add_group(&mut map);
                let share = sizes.iter().sum::<u64>() / count;
                let moved = carry_out(&mut map, &usage, None);
                let is_near = |bytes: &u64| bytes.abs_diff(share) < share / TOLERANCE;
                assert!(is_near(&moved) && loads(&map, &usage).iter().all(is_near), "seed {seed}");
                assert_eq!(carry_out(&mut map, &usage, None), 0, "seed {seed}");
            }
            let ranges = owned_ranges(&map).len();
            assert!(ranges < 300, "seed {seed}: {ranges} ranges");
            let before = loads(&map, &usage);
            assert_eq!(carry_out(&mut map, &usage, Some(1)), before[1]);
            assert!(map.slots(|whose| whose.owner == 1).is_empty());
        }
    }

    #[test]
    fn large_filters_are_spread_and_a_lone_one_stays() {
        let mut rng = fastrand::Rng::with_seed(0);
        for (large, expected) in [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1]), (6, [2, 2, 2])] {
            let sizes = std::iter::repeat_n(1 << 30, large).chain([1000; 100]);
            let (usage, mut map) = (filters(sizes, &mut rng), one_group());
            (0..2).for_each(|_| add_group(&mut map));
            carry_out(&mut map, &usage, None);
            assert_eq!(
                loads(&map, &usage).iter().map(|bytes| bytes >> 30).collect::<Vec<_>>(),
                expected
            );
            for number in 0..3 {
                assert!(map.slots(|whose| whose.owner == number).len().abs_diff(5461) <= 1);
            }
        }
    }

    #[test]
    fn an_empty_cluster_gets_one_range_for_each_group() {
        let mut map = one_group();
        assert!(plan(&map, &Usage::new(), Some(0)).unwrap_err().contains("last group"));
        (0..3).for_each(|_| add_group(&mut map));
        carry_out(&mut map, &Usage::new(), None);
        assert_eq!(
            owned_ranges(&map),
            [(0..=4095, 0), (12288..=16383, 1), (8192..=12287, 2), (4096..=8191, 3)]
        );
    }
}
