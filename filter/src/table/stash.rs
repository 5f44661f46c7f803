//! The entries that found no room in their groups: about one in 10,000, or most of those whose keys
//! were chosen to collide.
//!
//! It is a digital search tree (Knuth, TAOCP 6.3). Each node holds an interval, and a search goes
//! left or right by the next bit of what it looks for. So no search takes more steps than an entry
//! has bits, and nodes are only ever appended. An interval of n bits lies at most n deep, because a
//! node at that depth on its path would overlap it.

use super::interval::Interval;
use crate::lines::Lines;
use crate::{Budget, NoMemory};

/// The interval's low and high halves, and the indexes of two children, of which 0 means none.
const NODE_WORDS: usize = 3;
/// So many fill whole lines.
const MIN_NODES: u64 = 8;

#[derive(Default)]
pub(super) struct Stash {
    pub lines: Lines,
    pub len: u32,
}

/// Where a search ended.
enum End {
    Overlap { node: usize, depth: u32 },
    NoChild { node: usize, side: u32 },
}

impl Stash {
    /// The array doubles as the stash fills.
    pub fn line_count(len: u32) -> u64 {
        let nodes = if len == 0 { 0 } else { u64::from(len).next_power_of_two().max(MIN_NODES) };
        nodes * NODE_WORDS as u64 / 8
    }

    #[cold]
    pub fn overlaps(&self, interval: Interval) -> bool {
        self.len > 0 && matches!(self.search(interval), End::Overlap { .. })
    }

    /// Adds intervals that overlap nothing in it, or fails and changes nothing.
    #[cold]
    pub fn extend(&mut self, intervals: &[Interval], budget: &Budget) -> Result<(), NoMemory> {
        let len = u32::try_from(self.len as usize + intervals.len());
        let line_count = Self::line_count(len.map_err(|_| NoMemory { needed_bytes: u64::MAX })?);
        if line_count > self.lines.len() as u64 {
            let mut lines = Lines::zeroed(line_count, budget)?;
            lines.fill()[..self.lines.len()].copy_from_slice(&self.lines);
            self.lines = lines;
        }
        for &interval in intervals {
            if self.len > 0
                && let End::NoChild { node, side } = self.search(interval)
            {
                let index = u64::from(self.len);
                self.node_mut(node)[2] |= index << (32 * side);
            }
            let node = [interval.0 as u64, (interval.0 >> 64) as u64, 0];
            self.node_mut(self.len as usize).copy_from_slice(&node);
            self.len += 1;
        }
        Ok(())
    }

    /// In the order in which they came.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        (0..self.len as usize).map(|node| self.interval(node))
    }

    /// Whether every search ends, and finds each interval where it must be.
    pub fn is_valid(&self) -> bool {
        let nodes = 0..self.len as usize;
        let is_later = |node, child| child == 0 || node < child && child < nodes.end;
        let has_children = |node| (0..2).all(|side| is_later(node, self.child(node, side)));
        let is_in_place = |index| {
            let interval = self.interval(index);
            interval.0 != 0
                && matches!(self.search(interval), End::Overlap { node, depth }
                    if node == index && depth <= interval.bits())
        };
        // A second link to a node would let later ones be put at the wrong depth.
        let children = nodes.clone().flat_map(|node| [0, 1].map(|side| self.child(node, side)));
        children.filter(|&child| child != 0).count() == nodes.end.saturating_sub(1)
            && nodes.clone().all(has_children)
            && nodes.clone().all(is_in_place)
    }

    fn search(&self, interval: Interval) -> End {
        let (mut node, mut depth) = (0, 0);
        while !self.interval(node).overlaps(interval) {
            let side = (interval.0.unbounded_shl(depth) >> 127) as u32;
            match self.child(node, side) {
                0 => return End::NoChild { node, side },
                child => (node, depth) = (child, depth + 1),
            }
        }
        End::Overlap { node, depth }
    }

    fn interval(&self, node: usize) -> Interval {
        let words = self.node(node);
        Interval(u128::from(words[1]) << 64 | u128::from(words[0]))
    }

    fn child(&self, node: usize, side: u32) -> usize {
        (self.node(node)[2] >> (32 * side)) as u32 as usize
    }

    fn node(&self, node: usize) -> &[u64] {
        &bytemuck::cast_slice(&self.lines)[node * NODE_WORDS..][..NODE_WORDS]
    }

    fn node_mut(&mut self, node: usize) -> &mut [u64] {
        self.lines.words_mut(node * NODE_WORDS..(node + 1) * NODE_WORDS)
    }
}
