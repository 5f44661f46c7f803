//! Keeps the C library's allocator from holding memory that the server has freed.
//!
//! Filters' arrays do not come from it. Requests, replies and the filters' bookkeeping do. musl
//! gives freed memory back by itself.
#![allow(unsafe_code)]

use std::time::Duration;

use maybed_server::MemoryGauge;

const TRIM_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// Trimming takes the allocator's locks, so it waits until there may be this much to gain.
const MIN_TRIM_BYTES: i64 = 8 << 20;
const IS_GLIBC: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

/// Gives each large block a mapping of its own, which grows without a copy and is returned when
/// freed. By default glibc moves them into its heap once it has seen one, and copying a growing
/// request there holds up other connections for milliseconds. Call it before any thread starts.
pub fn map_large_blocks() {
    // Fixing one threshold fixes the other, whose default would return memory at every request.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)]
    {
        // SAFETY: `mallopt` takes two integers, and no other thread is allocating.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}

/// Starts a thread that gives free pages back whenever the process has grown by more than its
/// budgets explain. By itself glibc gives back only the top of each thread's heap.
pub fn trim_in_background(gauge: MemoryGauge) -> std::io::Result<()> {
    if !IS_GLIBC {
        return Ok(());
    }
    let watch = move || {
        let mut lowest = 0;
        loop {
            std::thread::sleep(TRIM_CHECK_INTERVAL);
            let Some(unexplained) = gauge.unexplained_bytes() else { continue };
            lowest = unexplained.min(lowest);
            if unexplained - lowest >= MIN_TRIM_BYTES {
                trim();
                lowest = gauge.unexplained_bytes().unwrap_or(lowest);
            }
        }
    };
    std::thread::Builder::new().name("trim".to_owned()).spawn(watch).map(drop)
}

fn trim() {
    // SAFETY: `malloc_trim` takes an integer, and locks what it changes.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}
