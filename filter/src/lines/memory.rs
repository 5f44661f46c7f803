//! Zeroed, aligned memory that is reserved before it is allocated and may be refused.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};

use super::pool::Slot;
use super::{LINE_BYTES, Line};
use crate::{Budget, NoMemory, Reservation};

/// Smaller arrays share mappings, since a process may hold only about 65,000.
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// For fewer pages, a call to the kernel saves nothing.
const MIN_POPULATED_BYTES: usize = 16 << 10;

pub(super) struct Memory {
    /// Points into the backing, so that a probe need not ask which sort that is.
    lines: NonNull<[Line]>,
    _backing: Backing,
    /// How much of a mapping, at its end, may still lack pages. It orders no other memory.
    unfaulted_bytes: AtomicUsize,
    _reservation: Option<Reservation>,
}

#[expect(dead_code, reason = "it is held until the memory is dropped")]
enum Backing {
    Pooled(Slot),
    Mapped(Box<MmapRaw>),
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
        let memory = if needed_bytes < HUGE_PAGE_BYTES as u64 {
            Slot::zeroed(line_count as usize).map(Self::pooled)
        } else {
            needed_bytes.try_into().ok().and_then(Self::mapped)
        };
        Ok(Self { _reservation: Some(reservation), ..memory.ok_or(NoMemory { needed_bytes })? })
    }

    fn pooled(mut slot: Slot) -> Self {
        let (lines, unfaulted_bytes) = (NonNull::from(slot.lines_mut()), 0.into());
        Self { lines, _backing: Backing::Pooled(slot), unfaulted_bytes, _reservation: None }
    }

    /// The lines start at a huge page, so that only their end has small pages. The rest of the
    /// mapping is never touched.
    fn mapped(bytes: usize) -> Option<Self> {
        let map = MmapOptions::new().len(bytes.checked_add(HUGE_PAGE_BYTES)?).map_anon().ok()?;
        let map = Box::new(MmapRaw::from(map));
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        // Without huge pages nearly every probe also misses the TLB. A kernel may lack them. A last
        // one that is only partly used would be resident as a whole.
        #[cfg(target_os = "linux")]
        {
            let end = start + bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
            let _ = map.advise_range(memmap2::Advice::HugePage, 0, end);
            let _ = map.advise_range(memmap2::Advice::NoHugePage, end, map.len() - end);
        }
        let first = NonNull::new(map.as_mut_ptr().wrapping_add(start))?.cast();
        let lines = NonNull::slice_from_raw_parts(first, bytes / size_of::<Line>());
        let (_backing, unfaulted_bytes) = (Backing::Mapped(map), bytes.into());
        Some(Self { lines, _backing, unfaulted_bytes, _reservation: None })
    }

    #[inline(always)]
    pub fn is_prefaulted(&self) -> bool {
        self.unfaulted_bytes.load(Relaxed) == 0
    }

    /// Has the kernel supply one more huge page. Returns false if none was lacking.
    pub fn prefault_step(&self) -> bool {
        let take = |left: usize| (left > 0).then(|| left.saturating_sub(HUGE_PAGE_BYTES));
        let Ok(left) = self.unfaulted_bytes.fetch_update(Relaxed, Relaxed, take) else {
            return false;
        };
        let start = size_of_val(&**self) - left;
        self.populate_range(start..start + left.min(HUGE_PAGE_BYTES));
        true
    }

    pub fn populate(&mut self) {
        let bytes = size_of_val(&**self);
        if bytes >= MIN_POPULATED_BYTES {
            self.populate_range(0..bytes);
        }
        self.assume_prefaulted();
    }

    /// Where this fails or is missing, the first write to each page does it instead.
    fn populate_range(&self, _bytes: Range<usize>) {
        #[cfg(target_os = "linux")]
        {
            let start = self.lines.as_ptr().cast::<u8>().wrapping_add(_bytes.start);
            let lead = start.addr() % super::pool::page_bytes();
            let (page, len) = (start.wrapping_sub(lead).cast(), lead + _bytes.len());
            // SAFETY: the pages are mapped, and this advice changes none of their contents.
            unsafe { libc::madvise(page, len, libc::MADV_POPULATE_WRITE) };
        }
    }

    /// For a caller that is about to write all of it.
    pub fn assume_prefaulted(&mut self) {
        *self.unfaulted_bytes.get_mut() = 0;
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
