//! Noticing a fork. The child has a mirror's copy and its lease, and not the thread that keeps it fresh.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// A number that changes in the child of every fork after the first call. Bindings can tell by it
/// what they have inherited. A process id would cost a system call, and may be used again.
#[inline]
pub fn fork_count() -> u64 {
    #[cfg(unix)]
    {
        static WATCH: std::sync::Once = std::sync::Once::new();
        WATCH.call_once(watch);
    }
    FORKS.load(Relaxed)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn watch() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic, which is allowed in the child of a fork.
    let code = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    assert_eq!(code, 0, "only a lack of memory keeps a fork handler from being set");
}
