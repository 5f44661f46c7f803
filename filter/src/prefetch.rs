//! Prefetching of whole values, so that work on many filters waits for their memory together.

use std::sync::Arc;

use crate::cpu::prefetch_at;
use crate::lines::LINE_BYTES;

/// A longer value is read in order, which the processor notices by itself.
const MAX_BYTES: usize = 512;

/// Starts loading a value into the cache.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// Does the same, and includes the reference counts, which lie just before the value.
#[inline(always)]
pub fn prefetch_shared<T: ?Sized>(value: &Arc<T>) {
    let count_bytes = 2 * size_of::<usize>();
    let start = Arc::as_ptr(value).cast::<u8>().wrapping_sub(count_bytes);
    prefetch_bytes(start, count_bytes + size_of_val(&**value));
}

#[inline(always)]
fn prefetch_bytes(start: *const u8, bytes: usize) {
    let last = bytes.clamp(1, MAX_BYTES) - 1;
    for offset in (0..last).step_by(LINE_BYTES as usize) {
        prefetch_at(start.wrapping_add(offset));
    }
    prefetch_at(start.wrapping_add(last));
}
