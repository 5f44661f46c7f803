//! `Guard` and `AsyncGuard`.

use std::sync::Arc;

use maybed_client::{Error, Guard as Inner};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::arguments::{self, Seconds};
use crate::asyncio::Call;
use crate::fork::PerProcess;
use crate::link::{self, Link, Request};
use crate::session::{Mode, Session};
use crate::{imports, records};

type Make = Box<dyn Fn(Python<'_>, &Link) -> PyResult<Inner> + Send + Sync>;
/// A lookup or a commit, to be called if the answer is true. Without one, the answer is the result.
type Action<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[pyclass(frozen, subclass, module = "maybed._native")]
pub struct BaseGuard {
    session: Arc<Session>,
    make: Make,
    inner: PerProcess<Inner>,
}

/// Skips the lookups of keys that were never written.
///
/// It never hides a row, provided that the filter had the older rows' keys when it became ready,
/// and every new row goes through `write`.
#[pyclass(frozen, extends = BaseGuard, module = "maybed")]
pub struct Guard;

/// A Guard whose calls, lookups and commits are coroutines.
#[pyclass(frozen, extends = BaseGuard, module = "maybed")]
pub struct AsyncGuard;

#[pymethods]
impl BaseGuard {
    /// None if the filter says No. On Yes and on any failure of the check, what `lookup()` gives.
    fn read(&self, key: &Bound<'_, PyAny>, lookup: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.check(key, Some(lookup))
    }

    /// Adds the key, and calls `commit()` only once that is acknowledged. Gives what that gives.
    fn write(&self, key: &Bound<'_, PyAny>, commit: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run(key, Some(commit), async |guard, key| {
            guard.write(key, || async { Ok::<_, Error>(true) }).await
        })
    }

    /// False only if the filter says No. While the server is down it is True at once.
    fn may_exist(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.check(key, None)
    }

    /// What the guard has done with this process's reads.
    fn counts(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        records::guard_counts(py, self.inner.get(py).map(|it| it.counts()).unwrap_or_default())
    }
}

impl BaseGuard {
    /// `make` gives the client's guard, once in each process.
    pub fn create(
        py: Python<'_>,
        session: &Arc<Session>,
        check_timeout: Option<Seconds>,
        make: impl Fn(Python<'_>, &Link) -> PyResult<Inner> + Send + Sync + 'static,
    ) -> PyResult<Py<PyAny>> {
        let make: Make = match check_timeout {
            Some(Seconds(it)) => Box::new(move |py, link| Ok(make(py, link)?.check_timeout(it))),
            None => Box::new(make),
        };
        let guard = Self { session: session.clone(), make, inner: PerProcess::empty() };
        let base = PyClassInitializer::from(guard);
        match session.mode {
            Mode::Blocking => Py::new(py, base.add_subclass(Guard)).map(Py::into_any),
            Mode::Asyncio => Py::new(py, base.add_subclass(AsyncGuard)).map(Py::into_any),
        }
    }

    fn check(&self, key: &Bound<'_, PyAny>, action: Action) -> PyResult<Py<PyAny>> {
        let (py, bytes) = (key.py(), arguments::key(key)?);
        // When a mirror answers, letting go of the GIL would cost far more than the check.
        if self.session.answers_at_once()
            && let Some(answer) = self.inner.with(py, |guard| guard.may_exist_by_mirror(bytes))
        {
            return act(py, answer, action);
        }
        self.run(key, action, async |guard, key| Ok(guard.may_exist(key).await))
    }

    fn run<R: Request<bool>>(
        &self,
        key: &Bound<'_, PyAny>,
        action: Action,
        start: impl FnOnce(Arc<Inner>, Vec<u8>) -> R,
    ) -> PyResult<Py<PyAny>> {
        let (py, key) = (key.py(), arguments::key(key)?.to_vec());
        let link = self.session.link(py)?;
        let request = start(self.inner(py, &link)?, key);
        match (self.session.mode, action) {
            (Mode::Blocking, _) => act(py, link::wait(py, link, request)?, action),
            (Mode::Asyncio, None) => Call::new(link, request).into_coroutine(py),
            (Mode::Asyncio, Some(action)) => {
                let arguments = (Call::new(link, request), action);
                imports::get().coroutines.call_method1(py, "call_then", arguments)
            }
        }
    }

    fn inner(&self, py: Python<'_>, link: &Link) -> PyResult<Arc<Inner>> {
        if let Some(inner) = self.inner.get(py) {
            return Ok(inner);
        }
        let made = (self.make)(py, link)?;
        self.inner.get_or_make(py, || Ok(made))
    }
}

fn act(py: Python<'_>, answer: bool, action: Action) -> PyResult<Py<PyAny>> {
    match action {
        None => answer.into_py_any(py),
        Some(action) if answer => action.call0().map(Bound::unbind),
        Some(_) => Ok(py.None()),
    }
}
