//! Slots for arrays that are too small for a mapping of their own.
//!
//! A general allocator keeps freed memory for the thread that used it, and mixes arrays with
//! long-lived objects, so paging filters in and out grows the process far past its budget. Here
//! arrays of about one size share a mapping, and a page goes back to the system as soon as no
//! array touches it, except that of one small slot. Free slots hold only zeros.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};

use super::Line;

/// With these, the 65,000 mappings that a process may hold have room for 60 million arrays or 1 TiB.
const MAX_SLAB_SLOTS: usize = 1024;
const MAX_SLAB_BYTES: usize = 32 << 20;
/// A slot's size is rounded up to this many significant bits, so that similar sizes share slabs.
const SIZE_BITS: u32 = 4;
/// A slot of up to this many lines is freed only when the next such one is dropped. Otherwise making
/// and dropping one small filter after another would map and unmap a slab each time.
const MAX_DELAYED_LINES: usize = 32;

static POOL: Mutex<Pool> = Mutex::new(Pool::new());

struct Pool {
    /// By address.
    slabs: BTreeMap<usize, Slab>,
    /// The slot size and address of each slab that has a free slot.
    with_room: BTreeSet<(usize, usize)>,
    /// The address of a slot that has been dropped, and still counts as in use.
    delayed: Option<usize>,
}

/// One mapping, cut into equal slots.
struct Slab {
    map: MmapRaw,
    slot_bytes: usize,
    in_use: Box<[bool]>,
    free_count: usize,
    /// No slot before this one is free.
    search_from: usize,
}

/// Zeroed lines, owned as a `Box<[Line]>` would own them.
pub(super) struct Slot(NonNull<[Line]>);

// SAFETY: a slot is the only way to its lines, which are plain bytes.
unsafe impl Send for Slot {}
// SAFETY: as for `Send`, and a shared slot only reads.
unsafe impl Sync for Slot {}

impl Slot {
    /// `None` if the system has no memory.
    pub fn zeroed(line_count: usize) -> Option<Self> {
        if line_count == 0 {
            return Some(Self::default());
        }
        let unit = 1 << (line_count.ilog2() + 1).saturating_sub(SIZE_BITS);
        let slot_bytes = line_count.next_multiple_of(unit) * size_of::<Line>();
        let start = POOL.lock().unwrap_or_else(PoisonError::into_inner).allocate(slot_bytes)?;
        Some(Self(NonNull::slice_from_raw_parts(start.cast(), line_count)))
    }

    pub fn lines_mut(&mut self) -> &mut [Line] {
        // SAFETY: the lines are empty, or lie in a slab that stays mapped until this slot is freed,
        // at a multiple of their size from its start. No other slot overlaps them, any bytes are a
        // valid `Line`, and the borrow is exclusive.
        unsafe { self.0.as_mut() }
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
            pool.take_back(self.0.addr().get(), self.0.len());
        }
    }
}

impl Pool {
    const fn new() -> Self {
        Self { slabs: BTreeMap::new(), with_room: BTreeSet::new(), delayed: None }
    }

    /// Takes the free slot with the lowest address, which keeps the arrays close together.
    fn allocate(&mut self, slot_bytes: usize) -> Option<NonNull<u8>> {
        let address = match self.with_room.range((slot_bytes, 0)..(slot_bytes + 1, 0)).next() {
            Some(&(_, address)) => address,
            None => {
                let slab = Slab::new(slot_bytes)?;
                let address = slab.map.as_ptr().addr();
                self.slabs.insert(address, slab);
                self.with_room.insert((slot_bytes, address));
                address
            }
        };
        let slab = self.slabs.get_mut(&address)?;
        let index = (slab.search_from..slab.in_use.len()).find(|index| !slab.in_use[*index])?;
        (slab.in_use[index], slab.search_from) = (true, index + 1);
        slab.free_count -= 1;
        if slab.free_count == 0 {
            self.with_room.remove(&(slot_bytes, address));
        }
        NonNull::new(slab.map.as_mut_ptr().wrapping_add(index * slot_bytes))
    }

    fn take_back(&mut self, address: usize, line_count: usize) {
        let is_small = line_count <= MAX_DELAYED_LINES;
        if let Some(due) = if is_small { self.delayed.replace(address) } else { Some(address) } {
            self.free(due);
        }
    }

    fn free(&mut self, slot_address: usize) {
        let (&address, slab) =
            self.slabs.range_mut(..=slot_address).next_back().expect("a slot lies in a slab");
        let index = (slot_address - address) / slab.slot_bytes;
        (slab.in_use[index], slab.search_from) = (false, slab.search_from.min(index));
        slab.free_count += 1;
        if slab.free_count == slab.in_use.len() {
            self.with_room.remove(&(slab.slot_bytes, address));
            self.slabs.remove(&address);
        } else {
            slab.clear(index);
            self.with_room.insert((slab.slot_bytes, address));
        }
    }
}

impl Slab {
    fn new(slot_bytes: usize) -> Option<Self> {
        let slots = (MAX_SLAB_BYTES / slot_bytes).clamp(1, MAX_SLAB_SLOTS);
        let bytes = (slots * slot_bytes).next_multiple_of(page_bytes());
        let map = MmapRaw::from(MmapOptions::new().len(bytes).map_anon().ok()?);
        // One array would keep a whole huge page resident. A kernel may lack them.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::NoHugePage);
        let in_use = vec![false; slots].into();
        Some(Self { map, slot_bytes, in_use, free_count: slots, search_from: 0 })
    }

    /// Zeroes a free slot, by giving its pages back where no other slot needs them.
    fn clear(&mut self, index: usize) {
        let (page, slot) = (page_bytes(), index * self.slot_bytes..(index + 1) * self.slot_bytes);
        let mut pages = slot.start / page * page..slot.end.next_multiple_of(page);
        if self.is_in_use(pages.start..pages.start + page) {
            pages.start += page;
        }
        if self.is_in_use(pages.end - page..pages.end) {
            pages.end -= page;
        }
        if pages.is_empty() || !self.release(pages.clone()) {
            pages = slot.end..slot.end;
        }
        for edge in [slot.start..pages.start, pages.end..slot.end] {
            if !edge.is_empty() {
                // SAFETY: the range lies within the free slot, to which nothing refers.
                unsafe { self.map.as_mut_ptr().add(edge.start).write_bytes(0, edge.len()) };
            }
        }
    }

    fn is_in_use(&self, bytes: Range<usize>) -> bool {
        let slots = self.in_use.iter().take(bytes.end.div_ceil(self.slot_bytes));
        slots.skip(bytes.start / self.slot_bytes).any(|in_use| *in_use)
    }

    /// Gives back whole pages that hold only free slots. Returns whether they now read as zeros.
    #[cfg(target_os = "linux")]
    fn release(&mut self, pages: Range<usize>) -> bool {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the range is page-aligned, and nothing refers to a free slot.
        unsafe { self.map.unchecked_advise_range(advice, pages.start, pages.len()).is_ok() }
    }

    /// Other systems do not promise zeros.
    #[cfg(not(target_os = "linux"))]
    fn release(&mut self, _pages: Range<usize>) -> bool {
        false
    }
}

#[cfg(target_os = "linux")]
pub(super) fn page_bytes() -> usize {
    // SAFETY: `sysconf` takes an integer and only reads.
    let bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    usize::try_from(bytes).expect("Linux knows its page size")
}

/// No page is given back, so any size will do.
#[cfg(not(target_os = "linux"))]
fn page_bytes() -> usize {
    4096
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_start_as_zeros_and_keep_their_bytes_while_their_neighbours_are_freed() {
        let mut random = fastrand::Rng::with_seed(1);
        let is_all = |slot: &mut Slot, mark: u8| {
            bytemuck::cast_slice::<_, u8>(slot.lines_mut()).iter().all(|byte| *byte == mark)
        };
        let mut slots: Vec<(Slot, u8)> = (0..400).map(|_| Default::default()).collect();
        for _ in 0..20_000 {
            let line_count = random.choice([1, 3, 40, 64, 65, 71, 150, 1000]).expect("a size");
            let (mut slot, mark) = (Slot::zeroed(line_count).expect("memory"), random.u8(1..));
            assert!(slot.lines_mut().len() == line_count && is_all(&mut slot, 0));
            bytemuck::cast_slice_mut(slot.lines_mut()).fill(mark);
            let (mut old, old_mark) =
                std::mem::replace(&mut slots[random.usize(..400)], (slot, mark));
            assert!(is_all(&mut old, old_mark));
        }
    }

    #[test]
    fn only_the_slab_of_the_last_small_slot_outlives_its_arrays() {
        let mut pool = Pool::new();
        for (line_count, kept_lines) in [(64, None), (1, Some(1)), (32, Some(32)), (64, Some(32))] {
            let slot = pool.allocate(line_count * size_of::<Line>()).expect("memory");
            pool.take_back(slot.addr().get(), line_count);
            let kept = pool.slabs.values().map(|slab| slab.slot_bytes / size_of::<Line>());
            assert_eq!(Vec::from_iter(kept), Vec::from_iter(kept_lines), "after {line_count}");
        }
    }
}
