//! The clock that leases go by.

/// Nanoseconds on a clock that never steps, and that goes on while the machine sleeps.
#[cfg(unix)]
#[inline]
pub fn steady_ns() -> u64 {
    use rustix::time::{ClockId, clock_gettime};

    // Linux's monotonic clock stands still during a sleep.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Nanoseconds on a clock that never steps, and that goes on while the machine sleeps.
#[cfg(not(unix))]
pub fn steady_ns() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_nanos() as u64
}
