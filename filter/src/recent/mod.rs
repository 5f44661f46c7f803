//! The opposite of a Bloom filter: a fixed table of whole digests, which may forget a key but
//! never says Yes to one that was not added.
//!
//! A digest picks one line. The line keeps the four digests most recently added to it, newest first.

use serde::{Deserialize, Serialize};

use crate::checksum::Checksum;
use crate::cpu::{self, Cpu};
use crate::digest::scale;
use crate::lines::Lines;
use crate::structure::{Context, Outcome, Structure};
use crate::{Budget, Change, Digest, Refusal, ReplayError, Settings, Summary};

const LINE_SLOTS: usize = 4;
/// Marks a free slot. A digest with this value is never stored.
const FREE: Slot = [0; 2];

/// A digest's low and high words.
type Slot = [u64; 2];

pub(crate) struct Recent {
    lines: Lines,
    size: u64,
    /// The wrapping sum of the slots' low words. It shows a difference once the table is full and
    /// its size no longer changes.
    sum: u64,
}

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecentPlan {
    line_count: u64,
}

impl RecentPlan {
    pub fn first(settings: &Settings) -> Self {
        Self { line_count: Recent::line_count(settings) }
    }
}

impl Recent {
    pub fn new(
        plan: &RecentPlan,
        settings: &Settings,
        budget: &Budget,
    ) -> Result<Self, ReplayError> {
        if plan.line_count != Self::line_count(settings) {
            return Err(ReplayError::Diverged("its table does not fit its capacity"));
        }
        Ok(Self { lines: Lines::zeroed(plan.line_count, budget)?, size: 0, sum: 0 })
    }

    /// A file does not state the table's length, so this formula is part of its format.
    pub fn line_count(settings: &Settings) -> u64 {
        settings.capacity.div_ceil(LINE_SLOTS as u64)
    }

    pub fn restore(arrays: &mut impl Iterator<Item = Lines>) -> Self {
        let lines = arrays.next().expect("the header promised one array");
        let slots: &[Slot] = bytemuck::cast_slice(&lines);
        let size = slots.iter().filter(|&&slot| slot != FREE).count() as u64;
        let sum = slots.iter().map(|[low, _]| *low).fold(0, u64::wrapping_add);
        Self { lines, size, sum }
    }

    #[inline(always)]
    fn line_index(&self, digest: Digest) -> usize {
        scale(digest.high, self.lines.len() as u64) as usize
    }

    #[inline(always)]
    fn slots(&self, digest: Digest) -> &[Slot; LINE_SLOTS] {
        bytemuck::cast_ref(&self.lines[self.line_index(digest)])
    }
}

impl Structure for Recent {
    type Plan = RecentPlan;

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        cpu::prefetch(&self.lines, self.line_index(digest));
    }

    #[inline(always)]
    fn contains(&self, _cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        let wanted = [digest.low, digest.high];
        self.slots(digest).iter().fold(false, |found, &slot| found | (slot == wanted))
            & (wanted != FREE)
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        let is_new = !self.contains(context.cpu, digest, context.now_ms);
        match context.change {
            Change::Remove => return Err(Refusal::NoRemoval),
            Change::AddNew if !is_new => {
                return Ok(Some(Outcome { answer: false, is_effect: false }));
            }
            Change::Add | Change::AddNew => {}
        }
        let added = [digest.low, digest.high];
        let line = self.lines.line_mut(self.line_index(digest));
        // Each slot moves back by one, up to the key's old place or off the end of the line.
        let mut carried = added;
        for slot in bytemuck::cast_mut::<_, [Slot; LINE_SLOTS]>(line) {
            carried = std::mem::replace(slot, carried);
            if carried == added {
                break;
            }
        }
        self.size = self.size + u64::from(added != FREE) - u64::from(carried != FREE);
        self.sum = self.sum.wrapping_add(added[0]).wrapping_sub(carried[0]);
        Ok(Some(Outcome { answer: is_new, is_effect: true }))
    }

    fn plan_layer(&self, _context: &Context) -> Result<RecentPlan, Refusal> {
        Err(Refusal::Full)
    }

    fn push_layer(&mut self, _plan: &RecentPlan, _context: &Context) -> Result<(), ReplayError> {
        Err(ReplayError::Diverged("a recent filter has only one table"))
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn summary(&self, _settings: &Settings, _now_ms: u64) -> Summary {
        let capacity = (self.lines.len() * LINE_SLOTS) as u64;
        Summary {
            size: self.size,
            capacity,
            bytes: self.lines.size_bytes(),
            layers: 1,
            fill: self.size as f64 / capacity as f64,
            ..Summary::default()
        }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        checksum.add([self.lines.len() as u64, self.size, self.sum]);
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        std::iter::once(&self.lines)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        std::iter::once(&mut self.lines)
    }
}
