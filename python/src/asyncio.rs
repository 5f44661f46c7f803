//! Calls for asyncio, which `_coroutines.py` awaits.
//!
//! A call runs on the client's thread, and tells its event loop through a socket when it is done.
//! That thread never takes the GIL: waiting for it would hold up other calls and a mirror's
//! records, and taking it while the interpreter exits would crash.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::errors::{self, OrRaise};
use crate::fork::{GilLock, Local};
use crate::imports;
use crate::link::{Link, Output, Request};

/// Turns a call's result into a Python value or exception.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// One call. Nothing is sent before `poll`.
#[pyclass(frozen, module = "maybed._native")]
pub struct Call(Local<(GilLock<Stage>, Arc<Link>)>);

enum Stage {
    Unspawned(Pin<Box<dyn Future<Output = Outcome> + Send>>),
    Spawned(AbortHandle, oneshot::Receiver<Outcome>),
    Done(Outcome),
    Over,
}

impl Call {
    pub fn new<T: Output>(link: Arc<Link>, request: impl Request<T>) -> Self {
        let future = async {
            let result = request.await;
            Box::new(|py: Python<'_>| result.or_raise(py)?.into_py_any(py)) as Outcome
        };
        Self(Local::new((GilLock::new(Stage::Unspawned(Box::pin(future))), link)))
    }

    pub fn into_coroutine(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        imports::get().coroutines.call_method1(py, "call", (self,))
    }

    fn parts(&self, py: Python<'_>) -> PyResult<&(GilLock<Stage>, Arc<Link>)> {
        self.0.get().ok_or_else(|| errors::forked(py))
    }
}

#[pymethods]
impl Call {
    /// Begins the call, and tells whether it is done already, as a mirror's check is.
    fn poll(&self, py: Python<'_>) -> PyResult<bool> {
        let (stage, link) = self.parts(py)?;
        let mut stage = stage.lock(py);
        let _inside = link.runtime.handle().enter();
        // The task that `spawn` makes replaces the waker.
        if let Stage::Unspawned(future) = &mut *stage
            && let Poll::Ready(outcome) =
                future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            *stage = Stage::Done(outcome);
        }
        Ok(matches!(*stage, Stage::Done(_)))
    }

    /// Lets the client's thread finish the call, and then put the token into the inbox.
    fn spawn(&self, py: Python<'_>, inbox: &Inbox, token: u64) -> PyResult<()> {
        let (stage, link) = self.parts(py)?;
        let tokens = inbox.0.get().ok_or_else(|| errors::forked(py))?;
        let mut stage = stage.lock(py);
        if let Stage::Unspawned(future) = std::mem::replace(&mut *stage, Stage::Over) {
            let (sender, receiver) = oneshot::channel();
            let notice = Notice { tokens: tokens.clone(), token };
            let task = link.runtime.handle().spawn(async move {
                let _ = sender.send(future.await);
                drop(notice);
            });
            *stage = Stage::Spawned(task.abort_handle(), receiver);
        }
        Ok(())
    }

    /// The result of a call that is done.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let stage = std::mem::replace(&mut *self.parts(py)?.0.lock(py), Stage::Over);
        let outcome = match stage {
            Stage::Done(outcome) => Some(outcome),
            Stage::Spawned(_, mut receiver) => receiver.try_recv().ok(),
            Stage::Unspawned(_) | Stage::Over => None,
        };
        outcome.ok_or_else(|| PyRuntimeError::new_err("the call ended without a result"))?(py)
    }

    /// Drops the call, so that what is not yet sent never will be.
    fn cancel(&self, py: Python<'_>) {
        if let Some((stage, _)) = self.0.get()
            && let Stage::Spawned(task, _) = std::mem::replace(&mut *stage.lock(py), Stage::Over)
        {
            task.abort();
        }
    }
}

/// The tokens of one event loop's finished calls. Its socket is readable while there are some.
#[pyclass(frozen, module = "maybed._native")]
pub struct Inbox(Local<Arc<Tokens>>);

struct Tokens {
    finished: Mutex<Vec<u64>>,
    /// Kept beside its other end, so that no write raises SIGPIPE.
    reader: UnixStream,
    bell: UnixStream,
}

impl Tokens {
    fn lock(&self) -> MutexGuard<'_, Vec<u64>> {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Inbox {
    #[new]
    fn new() -> io::Result<Self> {
        let (reader, bell) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        Ok(Self(Local::new(Arc::new(Tokens { finished: Mutex::default(), reader, bell }))))
    }

    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        Ok(self.0.get().ok_or_else(|| errors::forked(py))?.reader.as_raw_fd())
    }

    fn take(&self) -> Vec<u64> {
        let Some(tokens) = self.0.get() else { return Vec::new() };
        // Before the tokens are taken, so that the byte of a later one stays.
        let _ = (&tokens.reader).read(&mut [0; 16]);
        std::mem::take(&mut tokens.lock())
    }
}

/// Tells the event loop when it is dropped, so that even a call that panics is not awaited forever.
struct Notice {
    tokens: Arc<Tokens>,
    token: u64,
}

impl Drop for Notice {
    fn drop(&mut self) {
        let mut finished = self.tokens.lock();
        finished.push(self.token);
        let is_first = finished.len() == 1;
        drop(finished);
        if is_first {
            // A full socket is readable already.
            let _ = (&self.tokens.bell).write(&[0]);
        }
    }
}
