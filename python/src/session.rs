//! What a client shares with its filters, guards and mirrors: its settings, this process's
//! connection, and the way in which calls are waited for.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};

use maybed_client::blocking::Runtime;
use maybed_client::{Builder, Mirror};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::asyncio::Call;
use crate::errors::{self, OrRaise};
use crate::fork::{GilLock, PerProcess};
use crate::link::{Link, Output, Request, wait};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Blocking,
    Asyncio,
}

pub struct Session {
    pub mode: Mode,
    builder: Builder,
    fails_fast: bool,
    link: PerProcess<Link>,
    mirrors: GilLock<Vec<Weak<PerProcess<Mirror>>>>,
    is_closed: AtomicBool,
}

impl Session {
    pub fn new(mode: Mode, builder: Builder, fails_fast: bool) -> Self {
        let (builder, link) = (builder.lazy(), PerProcess::empty());
        Self {
            mode,
            builder,
            fails_fast,
            link,
            mirrors: GilLock::default(),
            is_closed: false.into(),
        }
    }

    /// This process's connection, which begins to connect on first use.
    pub fn link(&self, py: Python<'_>) -> PyResult<Arc<Link>> {
        if self.is_closed() {
            return Err(errors::closed(py, "the client is closed"));
        }
        let start = || {
            let runtime = Runtime::start()?;
            let client = runtime.block_on(self.builder.clone().connect())?;
            let client = if self.fails_fast { client.failing_fast() } else { client };
            Ok(Link { client, runtime })
        };
        self.link.get_or_make(py, start).or_raise(py)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Whether a mirror's answer may be returned as it is. A coroutine must look when it is awaited.
    pub fn answers_at_once(&self) -> bool {
        self.mode == Mode::Blocking && !self.is_closed()
    }

    /// Makes `close` end the mirror too.
    pub fn adopt(&self, py: Python<'_>, mirror: &Arc<PerProcess<Mirror>>) {
        let mut mirrors = self.mirrors.lock(py);
        mirrors.retain(|mirror| mirror.strong_count() > 0);
        mirrors.push(Arc::downgrade(mirror));
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.is_closed.store(true, Ordering::Relaxed);
        let mirrors = std::mem::take(&mut *self.mirrors.lock(py));
        let mirrors = mirrors.iter().filter_map(|mirror| mirror.upgrade()?.get(py)).collect();
        let outcome = self.close_mirrors(py, mirrors);
        self.link.take(py);
        outcome
    }

    /// Blocking code waits until their leases are handed back. An event loop cannot, but dropping
    /// a mirror waits too, if need be.
    pub fn close_mirrors(&self, py: Python<'_>, mirrors: Vec<Arc<Mirror>>) -> PyResult<()> {
        for mirror in &mirrors {
            // The first poll stops it.
            let _ = pin!(mirror.close()).poll(&mut Context::from_waker(Waker::noop()));
        }
        match self.link.get(py) {
            Some(link) if self.mode == Mode::Blocking => wait(py, link, async move {
                for mirror in mirrors {
                    mirror.close().await;
                }
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    /// Gives the call's result, or a coroutine for it. `start` must run no Python code.
    pub fn run<T: Output, R: Request<T>>(
        &self,
        py: Python<'_>,
        start: impl FnOnce(&Link) -> R,
    ) -> PyResult<Py<PyAny>> {
        let link = self.link(py)?;
        let request = start(&link);
        match self.mode {
            Mode::Blocking => wait(py, link, request)?.into_py_any(py),
            Mode::Asyncio => Call::new(link, request).into_coroutine(py),
        }
    }
}
