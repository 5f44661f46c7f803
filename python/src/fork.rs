//! State that belongs to one process.
//!
//! The child of a fork has the parent's sockets and none of its threads. Using a connection there
//! would take the parent's replies, and even dropping it would remove the parent's socket from the
//! epoll set that they share, or wait for a lock that no thread will release. So the child forgets
//! what it inherited, and makes its own on first use.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use maybed_client::fork_count;
use pyo3::prelude::*;

/// A value that only the process that made it can reach or drop.
pub struct Local<T> {
    fork_count: u64,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { fork_count: fork_count(), value: Some(value) }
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
        self.fork_count != fork_count()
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

    pub fn new(value: T) -> Self {
        Self(GilLock::new(Some(Local::new(Arc::new(value)))))
    }

    /// This process's value, if it has made one.
    pub fn get(&self, py: Python<'_>) -> Option<Arc<T>> {
        self.0.lock(py).as_ref()?.get().cloned()
    }

    /// Uses this process's value in place, if it has made one. `read` must run no Python code.
    #[inline]
    pub fn with<R>(&self, py: Python<'_>, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        read(self.0.lock(py).as_ref()?.get()?)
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
