//! Zeroed, aligned memory that is reserved before it is allocated and may be refused.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use super::{LINE_BYTES, Line};
use crate::{Budget, NoMemory, Reservation};

/// One huge page. Smaller arrays use the heap, since a process may hold only about 65,000 mappings.
const MIN_MAPPED_BYTES: u64 = 2 << 20;
const LINE_WORDS: usize = size_of::<Line>() / size_of::<u64>();
const SLACK_WORDS: usize = LINE_WORDS - 1;

#[derive(Default)]
pub(super) struct Memory {
    backing: Backing,
    /// How much of a mapping, at its end, may still lack pages. It publishes nothing.
    uncommitted_bytes: AtomicUsize,
    _reservation: Option<Reservation>,
}

enum Backing {
    /// The lines, and [`SLACK_WORDS`] to align them in. glibc seldom reuses a freed aligned block
    /// for another of its size, so asking it for those lets the heap grow far past the budget.
    Heap(Box<[u64]>),
    Mapped(MmapMut),
}

impl Default for Backing {
    fn default() -> Self {
        Self::Heap(Box::default())
    }
}

impl Memory {
    pub fn zeroed(line_count: u64, budget: &Budget) -> Result<Self, NoMemory> {
        let needed_bytes = line_count.saturating_mul(LINE_BYTES);
        let reservation = budget.reserve(needed_bytes)?;
        let backing = if needed_bytes < MIN_MAPPED_BYTES {
            let word_count = line_count as usize * LINE_WORDS + SLACK_WORDS;
            bytemuck::try_zeroed_slice_box(word_count).ok().map(Backing::Heap)
        } else {
            map(needed_bytes).map(Backing::Mapped)
        };
        let backing = backing.ok_or(NoMemory { needed_bytes })?;
        let uncommitted_bytes = match &backing {
            Backing::Heap(_) => 0.into(),
            Backing::Mapped(map) => map.len().into(),
        };
        Ok(Self { backing, uncommitted_bytes, _reservation: Some(reservation) })
    }

    #[inline(always)]
    pub fn is_committed(&self) -> bool {
        self.uncommitted_bytes.load(Relaxed) == 0
    }

    /// Has the kernel supply one more huge page. Returns false if none was lacking.
    pub fn commit_step(&self) -> bool {
        let step = MIN_MAPPED_BYTES as usize;
        let take = |left: usize| (left > 0).then(|| left.saturating_sub(step));
        let Ok(_left) = self.uncommitted_bytes.fetch_update(Relaxed, Relaxed, take) else {
            return false;
        };
        // Where this fails or is missing, the first write to each page does it instead.
        #[cfg(target_os = "linux")]
        if let Backing::Mapped(map) = &self.backing {
            let advice = memmap2::Advice::PopulateWrite;
            let _ = map.advise_range(advice, map.len() - _left, _left.min(step));
        }
        true
    }

    /// For a caller that is about to write all of it.
    pub fn assume_committed(&mut self) {
        *self.uncommitted_bytes.get_mut() = 0;
    }
}

fn map(size_bytes: u64) -> Option<MmapMut> {
    let map = MmapMut::map_anon(size_bytes.try_into().ok()?).ok()?;
    // Without huge pages nearly every probe also misses the TLB. A kernel may lack them.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Some(map)
}

#[inline(always)]
fn line_aligned(address: usize) -> usize {
    (address + align_of::<Line>() - 1) & !(align_of::<Line>() - 1)
}

// A checked cast here would test alignment and length again at every probe.
impl Deref for Memory {
    type Target = [Line];

    #[inline(always)]
    fn deref(&self) -> &[Line] {
        match &self.backing {
            // SAFETY: aligning skips at most the slack, which the division leaves out of the length.
            // Any bytes are a valid `Line`, and the slice borrows the words.
            Backing::Heap(words) => unsafe {
                let first = words.as_ptr().map_addr(line_aligned);
                std::slice::from_raw_parts(first.cast(), words.len() / LINE_WORDS)
            },
            // SAFETY: a mapping is page-aligned, the length is rounded down, any bytes are a valid
            // `Line`, and the slice borrows the mapping.
            Backing::Mapped(map) => unsafe {
                std::slice::from_raw_parts(map.as_ptr().cast(), map.len() / size_of::<Line>())
            },
        }
    }
}

impl DerefMut for Memory {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Line] {
        match &mut self.backing {
            // SAFETY: as in `deref`, and the borrow is exclusive.
            Backing::Heap(words) => unsafe {
                let line_count = words.len() / LINE_WORDS;
                let first = words.as_mut_ptr().map_addr(line_aligned);
                std::slice::from_raw_parts_mut(first.cast(), line_count)
            },
            // SAFETY: as in `deref`, and the borrow is exclusive.
            Backing::Mapped(map) => unsafe {
                let line_count = map.len() / size_of::<Line>();
                std::slice::from_raw_parts_mut(map.as_mut_ptr().cast(), line_count)
            },
        }
    }
}
