//! `Mirror` and `AsyncMirror`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use maybed_client::{Mirror as Inner, MirrorOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{self, Keys, Seconds};
use crate::errors::{self, OrRaise};
use crate::filter::{BaseFilter, NewFilter};
use crate::fork::PerProcess;
use crate::guard::BaseGuard;
use crate::session::Mode;
use crate::{imports, records};

#[pyclass(frozen, subclass, module = "maybed._native")]
#[derive(Clone)]
pub struct BaseMirror {
    filter: BaseFilter,
    options: MirrorOptions,
    inner: Arc<PerProcess<Inner>>,
    is_closed: Arc<AtomicBool>,
}

/// A filter whose checks need no round trip. It never denies a key that was acknowledged to anyone.
///
/// It answers from a copy in this process, and asks the server whenever it cannot be sure of that
/// copy. The child of a fork fetches one of its own.
#[pyclass(frozen, extends = BaseMirror, module = "maybed")]
pub struct Mirror;

/// A Mirror whose checks and adds are coroutines.
#[pyclass(frozen, extends = BaseMirror, module = "maybed")]
pub struct AsyncMirror;

#[pymethods]
impl Mirror {
    fn __contains__(this: &Bound<'_, Self>, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        let base = this.as_super().get();
        match base.try_check(key)? {
            Some(answer) => Ok(answer),
            None => base.filter.check(key)?.extract(this.py()),
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        this.as_super().get().close(this.py())
    }
}

#[pymethods]
impl AsyncMirror {
    fn __aenter__(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        imports::get().coroutines.call_method1(this.py(), "give", (this,))
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let py = this.py();
        this.as_super().get().close(py)?;
        imports::get().coroutines.call_method1(py, "give", (py.None(),))
    }
}

#[pymethods]
impl BaseMirror {
    /// The filter at the server, for all other calls.
    #[getter]
    fn filter(&self) -> NewFilter {
        NewFilter(self.filter.clone())
    }

    /// Whether the key may be present. False is certain.
    fn check(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let py = key.py();
        if self.filter.session.answers_at_once()
            && let Some(answer) = self.try_check(key)?
        {
            return answer.into_py_any(py);
        }
        let (key, mirror) = (arguments::key(key)?.to_vec(), self.inner(py)?);
        self.filter.session.run(py, |_| async move { mirror.check(key).await })
    }

    /// `check` for any number of keys.
    fn check_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (py, held) = (keys.py(), Keys::new(keys)?);
        let (keys, mirror) = (held.bytes()?, self.inner(py)?);
        if self.filter.session.answers_at_once()
            && let Some(answers) = mirror.try_check_many(&keys)
        {
            return answers.into_py_any(py);
        }
        let keys: Vec<_> = keys.into_iter().map(<[u8]>::to_vec).collect();
        self.filter.session.run(py, |_| async move { mirror.check_many(keys).await })
    }

    /// The copy's answer, or None if the server must be asked. It never waits.
    #[inline]
    fn try_check(&self, key: &Bound<'_, PyAny>) -> PyResult<Option<bool>> {
        let (py, key) = (key.py(), arguments::key(key)?);
        self.ensure_open(py)?;
        match self.inner.with(py, |mirror| mirror.try_check(key)) {
            None => self.inner(py).map(|_| None),
            answer => Ok(answer),
        }
    }

    /// False if the key is certainly absent. It never waits: in doubt it is True.
    fn may_contain(&self, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(self.try_check(key)? != Some(false))
    }

    /// Adds a key at the server. Once this returns, every mirror has it or has stopped answering.
    fn add(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.ensure_open(key.py())?;
        self.filter.add(key)
    }

    /// `add` for any number of keys.
    fn add_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.ensure_open(keys.py())?;
        self.filter.add_many(keys)
    }

    /// A guard whose checks go to this mirror, and to the server once it is closed.
    #[pyo3(signature = (*, check_timeout = None))]
    fn guard(&self, py: Python<'_>, check_timeout: Option<Seconds>) -> PyResult<Py<PyAny>> {
        let this = self.clone();
        BaseGuard::create(py, &self.filter.session, check_timeout, move |py, link| {
            match this.is_closed.load(Ordering::Relaxed) {
                true => Ok(maybed_client::Guard::new(this.filter.remote(link))),
                false => Ok(this.inner(py)?.guard()),
            }
        })
    }

    /// How it is doing in this process.
    fn status(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        records::mirror_status(py, self.inner(py)?.status())
    }

    /// Frees this process's copy and hands back its lease, so that no write waits for it.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.is_closed.store(true, Ordering::Relaxed);
        self.filter.session.close_mirrors(py, Vec::from_iter(self.inner.get(py)))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().filter.describe(this)
    }
}

impl BaseMirror {
    #[inline]
    fn ensure_open(&self, py: Python<'_>) -> PyResult<()> {
        match self.is_closed.load(Ordering::Relaxed) || self.filter.session.is_closed() {
            true => Err(errors::closed(py, "the mirror is closed")),
            false => Ok(()),
        }
    }

    /// This process's mirror. A child's first call starts one, and does not wait for its copy.
    fn inner(&self, py: Python<'_>) -> PyResult<Arc<Inner>> {
        self.ensure_open(py)?;
        let link = self.filter.session.link(py)?;
        let start = || self.filter.remote(&link).lazy_mirror(self.options);
        self.inner.get_or_make(py, start).or_raise(py)
    }
}

/// Becomes a `Mirror` or an `AsyncMirror`, as its client is.
pub struct NewMirror {
    pub filter: BaseFilter,
    pub options: MirrorOptions,
    pub inner: Inner,
}

impl<'py> IntoPyObject<'py> for NewMirror {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self { filter, options, inner } = self;
        let (mode, inner) = (filter.session.mode, Arc::new(PerProcess::new(inner)));
        filter.session.adopt(py, &inner);
        let base = BaseMirror { filter, options, inner, is_closed: Arc::default() };
        // The client may have been closed while the copy came.
        base.ensure_open(py)?;
        let base = PyClassInitializer::from(base);
        Ok(match mode {
            Mode::Blocking => Bound::new(py, base.add_subclass(Mirror))?.into_any(),
            Mode::Asyncio => Bound::new(py, base.add_subclass(AsyncMirror))?.into_any(),
        })
    }
}
