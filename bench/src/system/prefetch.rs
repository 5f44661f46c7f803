//! Asks the processor to fetch a cache line early, as the server's batches do.

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "prefetching has no safe form")]
pub fn prefetch(byte: &u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing that a program sees.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn prefetch(_: &u8) {}
