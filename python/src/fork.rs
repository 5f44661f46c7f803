//! State that belongs to one process.
//!
//! The child of a fork has the parent's sockets and none of its threads. Using a connection there
//! would take the parent's replies, and even dropping it would remove the parent's socket from the
//! epoll set that they share, or wait for a lock that no thread will release. So the child forgets
//! what it inherited, and makes its own on first use.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// How many forks lie between the process that loaded the module and this one. A process id would
/// cost a system call on each check, and may be used again.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Counts forks from now on, also those made by C code that does not tell Python.
#[allow(unsafe_code)]
pub fn watch() -> io::Result<()> {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only changes an atomic, which is async-signal-safe, and Python never
    // unloads an extension module.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A value that only the process that made it can reach or drop.
pub struct Local<T> {
    generation: u64,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { generation: GENERATION.load(Ordering::Relaxed), value: Some(value) }
    }

    /// `None` in a child.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited())
    }

    /// `None` in a child.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_inherited() { None } else { self.value.as_mut() }
    }

    fn is_inherited(&self) -> bool {
        self.generation != GENERATION.load(Ordering::Relaxed)
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A lock that is held only within one turn of the GIL. Python forks with the GIL held, so a child
/// finds it free, provided that its holders run no Python code.
#[derive(Default)]
pub struct GilLock<T>(Mutex<T>);

impl<T> GilLock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self, _: Python<'_>) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value that each process makes for itself.
pub struct PerProcess<T>(GilLock<Option<Local<Arc<T>>>>);

impl<T> PerProcess<T> {
    pub fn empty() -> Self {
        Self(GilLock::new(None))
    }

    /// This process's value, if it has made one.
    pub fn get(&self, py: Python<'_>) -> Option<Arc<T>> {
        self.0.lock(py).as_ref()?.get().cloned()
    }

    /// `make` must run no Python code.
    pub fn get_or_make<E>(
        &self,
        py: Python<'_>,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let mut slot = self.0.lock(py);
        if let Some(value) = slot.as_ref().and_then(Local::get) {
            return Ok(value.clone());
        }
        let value = Arc::new(make()?);
        *slot = Some(Local::new(value.clone()));
        Ok(value)
    }

    /// Takes this process's value out, if it has one.
    pub fn take(&self, py: Python<'_>) -> Option<Arc<T>> {
        self.0.lock(py).take()?.get().cloned()
    }
}
