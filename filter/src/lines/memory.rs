//! Zeroed, aligned memory that is reserved before it is allocated and may be refused.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};

use super::pages::{Advice, Due, HUGE_PAGE_BYTES, PrefaultStep, advise};
use super::pool::Slot;
use super::{LINE_BYTES, Line};
use crate::{Budget, NoMemory, Reservation};

/// For fewer pages, a call to the kernel saves nothing.
const MIN_POPULATED_BYTES: usize = 16 << 10;
/// Writes wait until an array of up to this size is prefaulted. In a virtual machine that can take
/// two seconds for each gigabyte.
const MAX_PAUSING_BYTES: u64 = 128 << 20;

pub(super) struct Memory {
    /// Points into the backing, so that a probe need not ask which sort that is.
    lines: NonNull<[Line]>,
    backing: Backing,
    /// How much of a mapping, at its end, may still lack pages. It orders no other memory.
    unfaulted_bytes: AtomicUsize,
    due: Due,
    _reservation: Option<Reservation>,
}

enum Backing {
    Pooled(#[expect(dead_code, reason = "it is held until the memory is dropped")] Slot),
    Mapped(Arc<MmapRaw>),
}

// SAFETY: this is the only way to its lines, which are plain bytes.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`, and a shared reference only reads them.
unsafe impl Sync for Memory {}

impl Default for Memory {
    fn default() -> Self {
        Self::pooled(Slot::default())
    }
}

impl Memory {
    pub fn zeroed(line_count: u64, budget: &Budget) -> Result<Self, NoMemory> {
        let needed_bytes = line_count.saturating_mul(LINE_BYTES);
        let reservation = budget.reserve(needed_bytes)?;
        // Small arrays share mappings, since a process may hold only about 65,000.
        let memory = if needed_bytes < HUGE_PAGE_BYTES as u64 {
            Slot::zeroed(line_count as usize).map(Self::pooled)
        } else {
            let is_large = budget.pauses() && needed_bytes > MAX_PAUSING_BYTES;
            let due = if is_large { Due::AfterWrites } else { Due::BeforeWrites };
            needed_bytes.try_into().ok().and_then(|bytes| Self::mapped(bytes, due))
        };
        Ok(Self { _reservation: Some(reservation), ..memory.ok_or(NoMemory { needed_bytes })? })
    }

    fn pooled(mut slot: Slot) -> Self {
        let (lines, backing) = (NonNull::from(slot.lines_mut()), Backing::Pooled(slot));
        let (unfaulted_bytes, due) = (0.into(), Due::BeforeWrites);
        Self { lines, backing, unfaulted_bytes, due, _reservation: None }
    }

    /// The lines start at a huge page, so that only their end has small pages. The rest of the
    /// mapping is never touched.
    fn mapped(bytes: usize, due: Due) -> Option<Self> {
        let map = MmapOptions::new().len(bytes.checked_add(HUGE_PAGE_BYTES)?).map_anon().ok()?;
        let (map, unfaulted_bytes) = (Arc::new(MmapRaw::from(map)), bytes.into());
        let base = map.as_ptr().addr();
        advise(Advice::UseSmallPages, base..base + map.len());
        let first = map.as_mut_ptr().wrapping_add(base.wrapping_neg() % HUGE_PAGE_BYTES);
        let lines =
            NonNull::slice_from_raw_parts(NonNull::new(first)?.cast(), bytes / size_of::<Line>());
        let backing = Backing::Mapped(map);
        let memory = Self { lines, backing, unfaulted_bytes, due, _reservation: None };
        if due == Due::BeforeWrites {
            memory.use_huge_pages();
        }
        Some(memory)
    }

    /// Without huge pages nearly every probe also misses the TLB. A last one that is only partly
    /// used would be resident as a whole.
    fn use_huge_pages(&self) {
        let Range { start, end } = self.addresses();
        advise(Advice::UseHugePages, start..end - end % HUGE_PAGE_BYTES);
    }

    /// When its remaining steps are to be run, unless all have been handed out.
    #[inline(always)]
    pub fn prefault_due(&self) -> Option<Due> {
        (self.unfaulted_bytes.load(Relaxed) > 0).then_some(self.due)
    }

    /// Hands out the next huge page that is lacking.
    pub fn prefault_step(&self) -> Option<PrefaultStep> {
        let Backing::Mapped(map) = &self.backing else { return None };
        let take = |left: usize| (left > 0).then(|| left.saturating_sub(HUGE_PAGE_BYTES));
        let left = self.unfaulted_bytes.fetch_update(Relaxed, Relaxed, take).ok()?;
        let start = self.addresses().end - left;
        Some(PrefaultStep {
            _map: map.clone(),
            due: self.due,
            addresses: start..start + left.min(HUGE_PAGE_BYTES),
        })
    }

    pub fn populate(&mut self) {
        self.assume_prefaulted();
        if self.addresses().len() >= MIN_POPULATED_BYTES {
            advise(Advice::Populate, self.addresses());
        }
    }

    fn addresses(&self) -> Range<usize> {
        let lines = self.as_ptr_range();
        lines.start.addr()..lines.end.addr()
    }

    /// For a caller that is about to write all of it.
    pub fn assume_prefaulted(&mut self) {
        if std::mem::take(self.unfaulted_bytes.get_mut()) > 0 && self.due == Due::AfterWrites {
            self.use_huge_pages();
        }
    }
}

impl Deref for Memory {
    type Target = [Line];

    #[inline(always)]
    fn deref(&self) -> &[Line] {
        // SAFETY: the lines are aligned and lie within the backing, which lives as long as `self`
        // and is not used in any other way. Any bytes are a valid `Line`.
        unsafe { self.lines.as_ref() }
    }
}

impl DerefMut for Memory {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Line] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { self.lines.as_mut() }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    fn smaps() -> String {
        std::fs::read_to_string("/proc/self/smaps").unwrap()
    }

    /// One figure of the mapping that has this address.
    fn smaps_line<'a>(smaps: &'a str, address: usize, name: &str) -> &'a str {
        let range_of = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
        };
        let is_other = |line: &&str| !range_of(line).is_some_and(|it| it.contains(&address));
        smaps.lines().skip_while(is_other).find(|line| line.starts_with(name)).unwrap()
    }

    /// The kernel's flag for each 2 MiB of it: `hg` for huge pages, and `nh` for small ones.
    fn page_sizes(memory: &Memory) -> Vec<Option<&'static str>> {
        let (smaps, pieces) = (smaps(), memory.addresses().step_by(HUGE_PAGE_BYTES));
        let flags = pieces.map(|address| smaps_line(&smaps, address, "VmFlags:"));
        flags.map(|flags| ["hg", "nh"].into_iter().find(|flag| flags.contains(flag))).collect()
    }

    const LARGE_LINES: u64 = MAX_PAUSING_BYTES / LINE_BYTES + 1;

    #[test]
    fn a_step_makes_its_part_resident_even_if_that_has_been_read() {
        for budget in [Budget::unlimited(), Budget::with_pauses(u64::MAX)] {
            let memory = Memory::zeroed(LARGE_LINES, &budget).unwrap();
            assert_eq!(std::hint::black_box(&memory)[0].0[0], 0);
            memory.prefault_step().unwrap().run();
            let resident = smaps_line(&smaps(), memory.addresses().start, "Rss:").to_owned();
            let kib: usize = resident.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert!(kib << 10 >= HUGE_PAGE_BYTES, "{resident}");
        }
    }

    #[test]
    fn a_large_array_has_small_pages_until_it_is_prefaulted_or_filled() {
        let zeroed = |budget| Memory::zeroed(LARGE_LINES, &budget).unwrap();
        let usual = page_sizes(&zeroed(Budget::unlimited()));
        // A kernel without huge pages has neither flag.
        let (huge, small) = (&usual[0], usual.last().unwrap());
        let mut memory = zeroed(Budget::with_pauses(u64::MAX));
        assert!(page_sizes(&memory).iter().all(|it| it == small));

        memory[1].0[0] = 7;
        memory.prefault_step().unwrap().run();
        assert!(page_sizes(&memory).iter().take(2).eq([huge, small]));
        assert_eq!(memory[1].0[0], 7);
        memory.assume_prefaulted();
        assert_eq!(page_sizes(&memory), usual);
    }
}
