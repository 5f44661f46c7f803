//! The entries that found no room in their groups: about one in 10,000, or most of those whose keys
//! were chosen to collide.
//!
//! It is a digital search tree (Knuth, TAOCP 6.3). Each node holds an interval, and a search goes
//! left or right by the next bit of what it looks for. So no search takes more steps than an entry
//! has bits, and nodes are only ever appended. An interval of n bits lies at most n deep, because a
//! node at that depth on its path would overlap it.
//!
//! A removal leaves a vacant node, which is all zeros and nobody's child.

use super::Holds;
use super::group::MAX_GROUP_ENTRIES;
use super::interval::Interval;
use crate::lines::Lines;
use crate::{Budget, NoMemory};

/// The interval's low and high halves, and the indexes of two children, of which 0 means none.
const NODE_WORDS: usize = 3;
/// No entry reaches these bits of the low half. They count its copies beyond the first.
const REPEATS: u64 = 0xff;
/// So many fill whole lines.
const MIN_NODES: u64 = 8;

#[derive(Default)]
pub(super) struct Stash {
    pub lines: Lines,
    /// The nodes, vacant ones included.
    pub len: u32,
    vacant: u32,
}

/// A node's place for one child.
#[derive(Clone, Copy)]
struct Link {
    parent: usize,
    side: u32,
}

/// Where a search ended.
enum End {
    Overlap { node: usize, depth: u32, link: Option<Link> },
    NoChild(Link),
    Empty,
}

impl Stash {
    /// The array doubles as the stash fills.
    pub fn line_count(len: u32) -> u64 {
        let nodes = if len == 0 { 0 } else { u64::from(len).next_power_of_two().max(MIN_NODES) };
        nodes * NODE_WORDS as u64 / 8
    }

    /// `None` unless every search ends, and finds each interval where it must be.
    pub fn restore(lines: Lines, len: u32, holds: Holds) -> Option<Self> {
        let mut stash = Self { lines, len, vacant: 0 };
        let used_count = stash.used_nodes().count();
        stash.vacant = len - used_count as u32;
        let (most_copies, most_vacant) = match holds {
            Holds::Set => (1, 0),
            Holds::Multiset => (MAX_GROUP_ENTRIES, len.saturating_sub(1)),
        };
        let is_later = |node, child| child == 0 || node < child && child < len as usize;
        let has_children = |node| (0..2).all(|side| is_later(node, stash.child(node, side)));
        let is_in_place = |index| {
            let interval = stash.interval(index);
            interval.0 != 0
                && stash.copies(index) <= most_copies
                && matches!(stash.search(interval), End::Overlap { node, depth, .. }
                    if node == index && depth <= interval.bits())
        };
        // A second link to a node would let later ones be put at the wrong depth.
        let children = stash.used_nodes().flat_map(|it| [0, 1].map(|side| stash.child(it, side)));
        let link_count = children.filter(|&child| child != 0).count();
        let is_valid = stash.vacant <= most_vacant
            && link_count == used_count.saturating_sub(1)
            && stash.used_nodes().all(has_children)
            && stash.used_nodes().all(is_in_place);
        is_valid.then_some(stash)
    }

    #[cold]
    pub fn overlaps(&self, interval: Interval) -> bool {
        self.find(interval).is_some()
    }

    /// An interval that overlaps this one, and its copies.
    pub fn find(&self, interval: Interval) -> Option<(Interval, usize)> {
        let End::Overlap { node, .. } = self.search(interval) else { return None };
        Some((self.interval(node), self.copies(node)))
    }

    /// Adds intervals that overlap nothing in it, or fails and changes nothing. The copies of an
    /// interval must stand together.
    #[cold]
    pub fn extend(&mut self, intervals: &[Interval], budget: &Budget) -> Result<(), NoMemory> {
        let different = intervals.chunk_by(Interval::eq);
        let len = u32::try_from(self.len as usize + different.clone().count());
        let line_count = Self::line_count(len.map_err(|_| NoMemory { needed_bytes: u64::MAX })?);
        if line_count > self.lines.len() as u64 {
            if self.vacant > self.len / 2 {
                return self.compact(intervals, budget);
            }
            let mut lines = Lines::zeroed(line_count, budget)?;
            lines.fill()[..self.lines.len()].copy_from_slice(&self.lines);
            self.lines = lines;
        }
        for copies in different {
            let interval = copies[0];
            if let End::NoChild(link) = self.search(interval) {
                self.set_child(link, self.len);
            }
            let node =
                [interval.0 as u64 | (copies.len() - 1) as u64, (interval.0 >> 64) as u64, 0];
            self.node_mut(self.len as usize).copy_from_slice(&node);
            self.len += 1;
        }
        Ok(())
    }

    /// Starts afresh with its own intervals and `more`, which sheds the vacant nodes.
    fn compact(&mut self, more: &[Interval], budget: &Budget) -> Result<(), NoMemory> {
        let own =
            self.counted().flat_map(|(interval, copies)| std::iter::repeat_n(interval, copies));
        let mut compacted = Self::default();
        compacted.extend(&own.chain(more.iter().copied()).collect::<Vec<_>>(), budget)?;
        *self = compacted;
        Ok(())
    }

    /// Takes one copy of an interval.
    #[cold]
    pub fn remove(&mut self, interval: Interval) {
        let End::Overlap { mut node, mut link, .. } = self.search(interval) else { return };
        if self.copies(node) > 1 {
            self.node_mut(node)[0] -= 1;
            return;
        }
        // An interval may lie anywhere on its path, so each child can move up into its parent.
        while let Some(side) = (0..2).find(|&side| self.child(node, side) != 0) {
            let child = self.child(node, side);
            let halves = [self.node(child)[0], self.node(child)[1]];
            self.node_mut(node)[..2].copy_from_slice(&halves);
            (node, link) = (child, Some(Link { parent: node, side }));
        }
        let Some(link) = link else { return *self = Self::default() };
        self.set_child(link, 0);
        self.node_mut(node).fill(0);
        self.vacant += 1;
    }

    /// In the order of their nodes.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        self.counted().map(|(interval, _)| interval)
    }

    /// Each interval and its copies.
    pub fn counted(&self) -> impl Iterator<Item = (Interval, usize)> {
        self.used_nodes().map(|node| (self.interval(node), self.copies(node)))
    }

    fn used_nodes(&self) -> impl Iterator<Item = usize> {
        (0..self.len as usize).filter(|&node| self.node(node) != [0; NODE_WORDS])
    }

    fn search(&self, interval: Interval) -> End {
        if self.len == 0 {
            return End::Empty;
        }
        let (mut node, mut depth, mut link) = (0, 0, None);
        while !self.interval(node).overlaps(interval) {
            let side = (interval.0.unbounded_shl(depth) >> 127) as u32;
            let next = Link { parent: node, side };
            match self.child(node, side) {
                0 => return End::NoChild(next),
                child => (node, depth, link) = (child, depth + 1, Some(next)),
            }
        }
        End::Overlap { node, depth, link }
    }

    fn interval(&self, node: usize) -> Interval {
        let words = self.node(node);
        Interval(u128::from(words[1]) << 64 | u128::from(words[0] & !REPEATS))
    }

    fn copies(&self, node: usize) -> usize {
        (self.node(node)[0] & REPEATS) as usize + 1
    }

    fn child(&self, node: usize, side: u32) -> usize {
        (self.node(node)[2] >> (32 * side)) as u32 as usize
    }

    fn set_child(&mut self, Link { parent, side }: Link, child: u32) {
        bytemuck::cast_slice_mut(&mut self.node_mut(parent)[2..])[side as usize] = child;
    }

    fn node(&self, node: usize) -> &[u64] {
        &bytemuck::cast_slice(&self.lines)[node * NODE_WORDS..][..NODE_WORDS]
    }

    fn node_mut(&mut self, node: usize) -> &mut [u64] {
        self.lines.words_mut(node * NODE_WORDS..(node + 1) * NODE_WORDS)
    }
}
