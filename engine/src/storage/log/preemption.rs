//! Keeps the log's thread from preempting a thread that yields to it anyway.
//!
//! If the disk's interrupt comes to another core, preempting takes an interrupt between the cores.
//! In a virtual machine that costs over 10 µs, and a sync wakes its thread twice.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// Whether the log's thread takes the core from another when it wakes.
#[derive(Default)]
pub struct Preemption {
    /// That thread's id, while it runs. Its policy changes only under this lock.
    thread: Mutex<Option<i32>>,
    /// Where that thread last began a flush.
    core: AtomicUsize,
    is_suspended: AtomicBool,
}

/// Calls [`Preemption::resume`] when it is dropped.
pub struct Suspension<'a>(&'a Preemption);

impl Preemption {
    /// Makes the calling thread the log's until `work` returns.
    pub(super) fn run(&self, work: impl FnOnce()) {
        *self.thread.lock() = Some(system::thread());
        work();
        // Its id may now go to any other thread.
        *self.thread.lock() = None;
    }

    pub(super) fn note_core(&self) {
        self.core.store(system::core(), Relaxed);
    }

    /// For a caller that is about to yield its core again and again. It does nothing if that is
    /// not the log's core, or if the operator has given the thread another policy.
    pub fn suspend(&self) -> Option<Suspension<'_>> {
        let lock = (self.core.load(Relaxed) == system::core()).then(|| self.thread.lock())?;
        lock.filter(|&thread| system::switch(thread, false))?;
        self.is_suspended.store(true, Relaxed);
        Some(Suspension(self))
    }

    /// Ends any suspension. That is for a caller that is about to keep its core.
    #[inline]
    pub fn resume(&self) {
        if self.is_suspended.load(Relaxed)
            && let Some(thread) = *self.thread.lock()
            && self.is_suspended.swap(false, Relaxed)
        {
            system::switch(thread, true);
        }
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        self.0.resume();
    }
}

/// These are plain system calls, since musl's functions of the same names always fail.
#[cfg(target_os = "linux")]
mod system {
    use libc::{
        SCHED_BATCH, SCHED_OTHER, SYS_sched_getscheduler, SYS_sched_setscheduler, c_int, c_long,
    };
    pub use rustix::thread::sched_getcpu as core;

    pub fn thread() -> i32 {
        rustix::thread::gettid().as_raw_pid()
    }

    /// Goes from one of two policies to the other, and does nothing to a thread that has a third.
    /// They differ only in whether a waking thread preempts, and the change needs no rights.
    pub fn switch(thread: i32, preempts: bool) -> bool {
        let (from, to) =
            if preempts { (SCHED_BATCH, SCHED_OTHER) } else { (SCHED_OTHER, SCHED_BATCH) };
        has_policy(thread, from) && set_policy(thread, to)
    }

    pub fn has_policy(thread: i32, policy: c_int) -> bool {
        // SAFETY: the call takes a number, and touches no memory.
        unsafe {
            libc::syscall(SYS_sched_getscheduler, c_long::from(thread)) == c_long::from(policy)
        }
    }

    pub fn set_policy(thread: i32, policy: c_int) -> bool {
        let (thread, policy, priority) = (c_long::from(thread), c_long::from(policy), 0 as c_int);
        // SAFETY: the kernel's `sched_param` is one `int`, which it only reads during the call.
        unsafe { libc::syscall(SYS_sched_setscheduler, thread, policy, &raw const priority) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn core() -> usize {
        0
    }

    pub fn thread() -> i32 {
        0
    }

    pub fn switch(_: i32, _: bool) -> bool {
        false
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use libc::{SCHED_BATCH, SCHED_IDLE, SCHED_OTHER};
    use rustix::thread::{CpuSet, sched_setaffinity};

    use super::*;

    /// Runs `test` as the log's thread, on one core. Some sandboxes allow no change of policy.
    fn as_log_thread(test: fn(&Preemption, i32)) {
        let run = move || {
            let (preemption, thread) = (Preemption::default(), system::thread());
            let mut cores = CpuSet::new();
            cores.set(system::core());
            sched_setaffinity(None, &cores).unwrap();
            if [SCHED_BATCH, SCHED_OTHER].iter().all(|&policy| system::set_policy(thread, policy)) {
                preemption.note_core();
                preemption.run(|| test(&preemption, thread));
                system::set_policy(thread, SCHED_OTHER);
                preemption.note_core();
                assert!(preemption.suspend().is_none(), "the thread is no longer the log's");
            }
        };
        std::thread::spawn(run).join().unwrap();
    }

    #[test]
    fn a_suspension_ends_when_it_is_dropped_or_work_comes() {
        as_log_thread(|preemption, thread| {
            let suspension = preemption.suspend();
            assert!(system::has_policy(thread, SCHED_BATCH));
            drop(suspension);
            assert!(system::has_policy(thread, SCHED_OTHER));

            let _suspension = preemption.suspend().unwrap();
            preemption.resume();
            assert!(system::has_policy(thread, SCHED_OTHER));
        });
    }

    #[test]
    fn a_thread_on_another_core_is_left_alone() {
        as_log_thread(|preemption, thread| {
            preemption.core.fetch_add(1, Relaxed);
            let _suspension = preemption.suspend();
            assert!(system::has_policy(thread, SCHED_OTHER));
        });
    }

    #[test]
    fn the_operators_policy_is_left_alone() {
        as_log_thread(|preemption, thread| {
            system::set_policy(thread, SCHED_BATCH);
            drop(preemption.suspend());
            preemption.resume();
            assert!(system::has_policy(thread, SCHED_BATCH));

            system::set_policy(thread, SCHED_OTHER);
            let suspension = preemption.suspend().unwrap();
            system::set_policy(thread, SCHED_IDLE);
            drop(suspension);
            assert!(system::has_policy(thread, SCHED_IDLE));
        });
    }
}
