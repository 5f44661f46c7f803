//! The shortest chain of moves that makes room for a key whose buckets are full.
//!
//! A breadth-first search needs no random choice, so a replay makes the same moves. It also loads
//! many buckets at once, and a shortest chain never passes through a bucket twice.

use super::bucket::slots_of;
use super::geometry::{BUCKET_SLOTS, Class};
use super::layer::Layer;

/// The buckets within two moves. Most searches end there, and need not set up a long one.
pub(super) const SHORT_SEARCH: usize = 42;
/// The buckets within five moves.
pub(super) const LONG_SEARCH: usize = 2730;
const ROOTS: usize = 2;
/// Once all buckets that were reached have been looked at, this many of them lead on to more.
const BURST_PARENTS: usize = 4;

/// The tree of buckets reached. Slot `s` of node `n` leads to node `ROOTS + 4n + s`.
pub(super) struct Search<const BUCKETS: usize> {
    buckets: [u64; BUCKETS],
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    FreeSlot,
    /// A slot whose class has another. Only sought once no free slot is in reach.
    Repeat,
}

/// The slot at which a chain ends.
#[derive(Clone, Copy)]
pub(super) struct ChainEnd {
    pub slot: u64,
    node: usize,
}

impl<const BUCKETS: usize> Search<BUCKETS> {
    pub fn starting_at(class: Class) -> Self {
        let mut buckets = [0; BUCKETS];
        buckets[..ROOTS].copy_from_slice(&class.buckets);
        Self { buckets }
    }

    #[inline(always)]
    pub fn find(&mut self, layer: &Layer, goal: Goal) -> Option<ChainEnd> {
        let (mut reached, mut expanded) = (ROOTS, 0);
        for node in 0..BUCKETS {
            if node == reached {
                let parents = expanded..node.min(expanded + BURST_PARENTS);
                expanded = parents.end;
                for parent in parents {
                    for slot in slots_of(self.buckets[parent]).take(BUCKETS - reached) {
                        let [_, other] = layer.class_at(slot).buckets;
                        layer.prefetch(other);
                        self.buckets[reached] = other;
                        reached += 1;
                    }
                }
            }
            let bucket = self.buckets[node];
            let slot = match goal {
                Goal::FreeSlot => {
                    let free = layer.slots_with(bucket, 0);
                    slots_of(bucket).nth(free.trailing_zeros() as usize)
                }
                Goal::Repeat => {
                    slots_of(bucket).find(|&slot| layer.copies(layer.class_at(slot)) > 1)
                }
            };
            if let Some(slot) = slot {
                return Some(ChainEnd { slot, node });
            }
        }
        None
    }

    /// The chain's other slots, from the end back to one in the key's own buckets.
    pub fn slots_before(&self, end: ChainEnd) -> impl Iterator<Item = u64> {
        let mut node = end.node;
        std::iter::from_fn(move || {
            let position = node.checked_sub(ROOTS)? as u64;
            node = (position / BUCKET_SLOTS) as usize;
            Some(self.buckets[node] * BUCKET_SLOTS + position % BUCKET_SLOTS)
        })
    }
}
