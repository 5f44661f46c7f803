//! The classes `Filter` and `AsyncFilter`, and how their calls are made.

use std::sync::Arc;

use maybed_client::{Batch, Filter as Remote};
use pyo3::prelude::*;

use crate::arguments::{self, Keys, Name};
use crate::link::{Link, Output, Request};
use crate::session::{Mode, Session};

#[pyclass(frozen, subclass, module = "maybed._native")]
#[derive(Clone)]
pub struct BaseFilter {
    pub session: Arc<Session>,
    pub name: Arc<[u8]>,
}

/// A filter on the server. One that does not exist gives an exception, never False.
#[pyclass(frozen, extends = BaseFilter, module = "maybed")]
pub struct Filter;

/// A Filter whose calls are coroutines.
#[pyclass(frozen, extends = BaseFilter, module = "maybed")]
pub struct AsyncFilter;

/// Becomes a `Filter` or an `AsyncFilter`, as its client is.
pub struct NewFilter(pub BaseFilter);

impl BaseFilter {
    pub fn new(session: &Arc<Session>, name: Name) -> Self {
        Self { session: session.clone(), name: name.0.into() }
    }

    /// The `repr` of an object that stands for this filter.
    pub fn describe(&self, object: &Bound<'_, PyAny>) -> PyResult<String> {
        let name = Name(self.name.to_vec()).into_pyobject(object.py())?.repr()?;
        Ok(format!("<maybed.{} {name}>", object.get_type().getattr("__name__")?))
    }

    pub fn remote(&self, link: &Link) -> Remote {
        link.client.filter(&self.name)
    }

    pub fn run<T: Output, R: Request<T>>(
        &self,
        py: Python<'_>,
        start: impl FnOnce(Remote) -> R,
    ) -> PyResult<Py<PyAny>> {
        self.session.run(py, |link| start(self.remote(link)))
    }

    pub fn run_on_key<T: Output, R: Request<T>>(
        &self,
        key: &Bound<'_, PyAny>,
        start: impl FnOnce(Remote, Vec<u8>) -> R,
    ) -> PyResult<Py<PyAny>> {
        let bytes = arguments::key(key)?.to_vec();
        self.run(key.py(), |filter| start(filter, bytes))
    }

    pub fn run_batch(
        &self,
        keys: &Bound<'_, PyAny>,
        start: impl FnOnce(Remote, Vec<&[u8]>) -> Batch,
    ) -> PyResult<Py<PyAny>> {
        let held = Keys::new(keys)?;
        let bytes = held.bytes()?;
        self.run(keys.py(), |filter| start(filter, bytes))
    }
}

impl<'py> IntoPyObject<'py> for NewFilter {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let (mode, base) = (self.0.session.mode, PyClassInitializer::from(self.0));
        Ok(match mode {
            Mode::Blocking => Bound::new(py, base.add_subclass(Filter))?.into_any(),
            Mode::Asyncio => Bound::new(py, base.add_subclass(AsyncFilter))?.into_any(),
        })
    }
}
