//! Copy on write, a line at a time.
//!
//! Filter writes are scattered, so copying pages or regions would duplicate a whole array within
//! moments. Instead the first write to a line that the reader has not passed saves those 64 bytes
//! in its region's undo list, which is patched in and freed when the region is read.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::{Line, Lines, REGION_LINES};

/// Keeps alive the arrays that were dropped before the snapshot had read them.
pub(crate) type DroppedArrays = Arc<Mutex<Vec<Lines>>>;

pub(super) struct Frozen {
    /// The array's index in the file.
    array_index: usize,
    read_regions: usize,
    /// Grows on demand, so that freezing costs the same at any size.
    undo_lists: Vec<Option<Box<UndoList>>>,
    copy_bytes: u64,
    dropped_arrays: Weak<Mutex<Vec<Lines>>>,
}

struct UndoList {
    is_saved: [u64; REGION_LINES / 64],
    /// Each saved line's offset and words. Not a `Line`, whose alignment would double an entry's
    /// size.
    lines: Vec<(u16, [u64; 8])>,
}

impl UndoList {
    fn size_bytes(&self) -> u64 {
        (size_of::<Self>() + self.lines.capacity() * size_of::<(u16, [u64; 8])>()) as u64
    }
}

impl Frozen {
    /// Called before `line` is written.
    #[inline(never)]
    pub fn save(&mut self, index: usize, line: &Line) {
        let (region, offset) = (index / REGION_LINES, index % REGION_LINES);
        if region < self.read_regions {
            return;
        }
        if region >= self.undo_lists.len() {
            self.undo_lists.resize_with(region + 1, || None);
        }
        let slot = &mut self.undo_lists[region];
        let bytes_before = slot.as_ref().map_or(0, |list| list.size_bytes());
        let list = slot.get_or_insert_with(|| {
            Box::new(UndoList { is_saved: [0; REGION_LINES / 64], lines: Vec::new() })
        });
        let (word, mask) = (&mut list.is_saved[offset / 64], 1 << (offset % 64));
        if *word & mask == 0 {
            *word |= mask;
            list.lines.push((offset as u16, line.0));
            self.copy_bytes += list.size_bytes() - bytes_before;
        }
    }
}

impl Lines {
    /// Starts keeping the present contents, as array number `array_index` of a file.
    pub fn freeze(&mut self, array_index: usize, dropped_arrays: &DroppedArrays) {
        self.frozen = (!self.is_empty()).then(|| {
            Box::new(Frozen {
                array_index,
                read_regions: 0,
                undo_lists: Vec::new(),
                copy_bytes: 0,
                dropped_arrays: Arc::downgrade(dropped_arrays),
            })
        });
    }

    pub fn thaw(&mut self) {
        self.frozen = None;
    }

    /// The array's index in the file, for as long as some of it is unread.
    pub fn frozen_index(&self) -> Option<usize> {
        self.frozen.as_ref().map(|frozen| frozen.array_index)
    }

    pub fn frozen_copy_bytes(&self) -> u64 {
        self.frozen.as_ref().map_or(0, |frozen| frozen.copy_bytes)
    }

    /// Appends the next region as it was at the freeze, and thaws after the last.
    pub fn read_frozen_region(&mut self, out: &mut Vec<u8>) {
        let Some(frozen) = &mut self.frozen else { return };
        let first = frozen.read_regions * REGION_LINES;
        let end = self.memory.len().min(first + REGION_LINES);
        let start = out.len();
        out.extend_from_slice(bytemuck::cast_slice(&self.memory[first..end]));
        if let Some(list) = frozen.undo_lists.get_mut(frozen.read_regions).and_then(Option::take) {
            let (copies, _) = out[start..].as_chunks_mut::<64>();
            for &(offset, words) in &list.lines {
                copies[usize::from(offset)] = bytemuck::cast(words);
            }
            frozen.copy_bytes -= list.size_bytes();
        }
        frozen.read_regions += 1;
        if end == self.memory.len() {
            self.thaw();
        }
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        if let Some(mut frozen) = self.frozen.take()
            && let Some(dropped_arrays) = std::mem::take(&mut frozen.dropped_arrays).upgrade()
        {
            let dropped = Lines { memory: std::mem::take(&mut self.memory), frozen: Some(frozen) };
            dropped_arrays.lock().unwrap_or_else(PoisonError::into_inner).push(dropped);
        }
    }
}
