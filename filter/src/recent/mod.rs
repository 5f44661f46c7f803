//! The opposite of a Bloom filter: a fixed table of whole digests, which may forget a key but
//! never says Yes to one that was not added.
//!
//! A digest picks one line. The line keeps the four digests most recently added to it, newest first.

use crate::cpu::{self, Cpu};
use crate::digest::scale;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::structure::{Outcome, Request, Structure};
use crate::{Budget, Change, Digest, NoMemory, Refusal, Settings, Summary};

const LINE_SLOTS: usize = 4;
/// The one digest with this value is always forgotten.
const FREE: Slot = [0; 2];

/// A digest's low and high words.
type Slot = [u64; 2];

pub(crate) struct Recent {
    lines: Lines,
    size: u64,
}

impl Recent {
    pub fn new(settings: &Settings, budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self { lines: Lines::zeroed(Self::line_count(settings), budget)?, size: 0 })
    }

    pub fn line_count(settings: &Settings) -> u64 {
        settings.capacity.div_ceil(LINE_SLOTS as u64)
    }

    pub fn restore(arrays: &mut impl Iterator<Item = Lines>) -> Self {
        let lines = arrays.next().expect("the header promised one array");
        let slots: &[Slot] = bytemuck::cast_slice(&lines);
        let size = slots.iter().filter(|&&slot| slot != FREE).count() as u64;
        Self { lines, size }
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
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal> {
        let is_new = !self.contains(request.cpu, digest, request.now_ms);
        match request.change {
            Change::Remove => return Err(Refusal::NoRemoval),
            Change::AddNew if !is_new => return Ok(Outcome { answer: false, is_effect: false }),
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
        Ok(Outcome { answer: is_new, is_effect: true })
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

    fn metadata(&self) -> Metadata {
        Metadata::Recent
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        std::iter::once(&self.lines)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        std::iter::once(&mut self.lines)
    }
}
