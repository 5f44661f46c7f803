//! Zeroed, aligned memory that is reserved before it is allocated and may be refused.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

use super::pool::Slot;
use super::{LINE_BYTES, Line};
use crate::{Budget, NoMemory, Reservation};

/// One huge page. Smaller arrays share mappings, since a process may hold only about 65,000.
const MIN_MAPPED_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Memory {
    backing: Backing,
    /// How much of a mapping, at its end, may still lack pages. It orders no other memory.
    unfaulted_bytes: AtomicUsize,
    _reservation: Option<Reservation>,
}

enum Backing {
    Pooled(Slot),
    Mapped(MmapMut),
}

impl Default for Backing {
    fn default() -> Self {
        Self::Pooled(Slot::default())
    }
}

impl Memory {
    pub fn zeroed(line_count: u64, budget: &Budget) -> Result<Self, NoMemory> {
        let needed_bytes = line_count.saturating_mul(LINE_BYTES);
        let reservation = budget.reserve(needed_bytes)?;
        let backing = if needed_bytes < MIN_MAPPED_BYTES {
            Slot::zeroed(line_count as usize).map(Backing::Pooled)
        } else {
            map(needed_bytes).map(Backing::Mapped)
        };
        let backing = backing.ok_or(NoMemory { needed_bytes })?;
        let unfaulted_bytes = match &backing {
            Backing::Pooled(_) => 0.into(),
            Backing::Mapped(map) => map.len().into(),
        };
        Ok(Self { backing, unfaulted_bytes, _reservation: Some(reservation) })
    }

    #[inline(always)]
    pub fn is_prefaulted(&self) -> bool {
        self.unfaulted_bytes.load(Relaxed) == 0
    }

    /// Has the kernel supply one more huge page. Returns false if none was lacking.
    pub fn prefault_step(&self) -> bool {
        let step = MIN_MAPPED_BYTES as usize;
        let take = |left: usize| (left > 0).then(|| left.saturating_sub(step));
        let Ok(_left) = self.unfaulted_bytes.fetch_update(Relaxed, Relaxed, take) else {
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
    pub fn assume_prefaulted(&mut self) {
        *self.unfaulted_bytes.get_mut() = 0;
    }
}

fn map(size_bytes: u64) -> Option<MmapMut> {
    let map = MmapMut::map_anon(size_bytes.try_into().ok()?).ok()?;
    // Without huge pages nearly every probe also misses the TLB. A kernel may lack them.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Some(map)
}

// A checked cast here would test alignment and length again at every probe.
impl Deref for Memory {
    type Target = [Line];

    #[inline(always)]
    fn deref(&self) -> &[Line] {
        match &self.backing {
            Backing::Pooled(slot) => slot.lines(),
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
            Backing::Pooled(slot) => slot.lines_mut(),
            // SAFETY: as in `deref`, and the borrow is exclusive.
            Backing::Mapped(map) => unsafe {
                let line_count = map.len() / size_of::<Line>();
                std::slice::from_raw_parts_mut(map.as_mut_ptr().cast(), line_count)
            },
        }
    }
}
