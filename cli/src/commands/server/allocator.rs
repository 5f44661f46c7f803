//! How the C library's allocator treats large blocks.
#![allow(unsafe_code)]

/// Gives each large block a mapping of its own, which grows without a copy and is returned when
/// freed. By default glibc moves them into its heap once it has seen one, and copying a growing
/// request there holds up other connections for milliseconds. Call it before any thread starts.
pub fn map_large_blocks() {
    // Fixing one threshold fixes the other, whose default would return memory at every request.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)]
    {
        // SAFETY: `mallopt` takes two integers, and no other thread is allocating.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}
