//! Copies of entries, and their removal.
//!
//! Two entries are equal or disjoint, so at most one interval covers a digest. Its copies lie side by
//! side in slots, or else all in one node of the stash, and its weight counts once. No sweep divides
//! an entry: one with no bit left to give moves to the stash. So a removal leaves nothing behind.

use super::extent::{self, Search};
use super::group::Header;
use super::{Interval, Table};
use crate::cpu::Cpu;
use crate::structure::Context;
use crate::{Digest, packed};

/// More copies in slots would make long runs. Both limits are part of the log's format.
const MAX_COPIES: usize = 4;
/// Copies leave the rest of a group to new entries, which would otherwise need the stash.
const MAX_ENTRIES_FOR_COPY: usize = 34;

/// The entry that covers a digest. Any change to the table outdates it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub interval: Interval,
    pub copies: usize,
    digest: Digest,
    /// With the rank of its first copy, and that copy's value. `None` if it is in the stash.
    in_slot: Option<(Search, u64)>,
}

/// What became of one more copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Copied {
    Stored,
    /// The caller must count it.
    NoSlot,
    /// A plan must be carried out first.
    NoRoom,
}

impl Table {
    #[inline(always)]
    pub fn entry(&self, cpu: Cpu, digest: Digest) -> Option<Entry> {
        let (extent, address) = self.locate(digest);
        let (shape, search) = (extent.shape, extent.search(cpu, address));
        if !search.is_covered {
            let stashed =
                search.header.has_stashed().then(|| self.stash.find(Interval::of(digest)));
            let (interval, copies) = stashed.flatten()?;
            return Some(Entry { interval, copies, digest, in_slot: None });
        }
        let start = extent.run_start(address.group, search.header, search.run);
        let value_at = |rank| extent.value_at(start + rank * usize::from(shape.slot_bits));
        let covers = |&rank: &usize| shape.covers(value_at(rank), address.rest);
        let mut ranks = (0..search.run.len).filter(covers);
        let rank = ranks.next()?;
        let (value, copies) = (value_at(rank), 1 + ranks.count());
        let in_slot = Some((Search { rank, ..search }, value));
        Some(Entry { interval: shape.interval_at(digest, value), copies, digest, in_slot })
    }

    /// Only [`Copied::Stored`] changes anything.
    pub fn add_copy(&mut self, entry: Entry, context: &Context) -> Copied {
        let Some((search, value)) = entry.in_slot else { return Copied::NoSlot };
        if entry.copies >= MAX_COPIES || search.header.entries() >= MAX_ENTRIES_FOR_COPY {
            return Copied::NoSlot;
        }
        if self.is_step_due(context) {
            return Copied::NoRoom;
        }
        let (lines, shape, address) = self.locate_mut(entry.digest);
        if !extent::insert(context.cpu, lines, shape, address, search, value) {
            return Copied::NoSlot;
        }
        self.entries += 1;
        Copied::Stored
    }

    /// Takes one copy.
    #[inline(always)]
    pub fn remove(&mut self, entry: Entry) {
        if let Some((search, _)) = entry.in_slot {
            let (lines, shape, address) = self.locate_mut(entry.digest);
            extent::remove(lines, shape, address, search);
        } else {
            self.unstash(entry);
        }
        self.entries -= 1;
        if entry.copies == 1 {
            self.weight -= entry.interval.weight();
            self.size = self.size.saturating_sub(1);
        }
    }

    /// Also clears the group's flag if it can, or keys that come and go would end up flagging all.
    #[cold]
    fn unstash(&mut self, entry: Entry) {
        self.stash.remove(entry.interval);
        let group_bits = self.locate(entry.digest).0.shape.group_bits;
        if !self.stash.overlaps(Interval::of(entry.digest).cut(group_bits.into())) {
            let (lines, _, address) = self.locate_mut(entry.digest);
            let header = packed::word_mut(lines, address.group);
            *header = Header(*header).without_stashed().0;
        }
    }
}
