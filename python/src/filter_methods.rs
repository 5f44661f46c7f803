//! The methods of `Filter` and `AsyncFilter`.

use maybed_client::MirrorOptions;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{self, Name, Seconds};
use crate::filter::{BaseFilter, Filter, NewFilter};
use crate::guard::BaseGuard;
use crate::link::Link;
use crate::mirror::NewMirror;
use crate::records::{Info, Nothing};

#[pymethods]
impl Filter {
    fn __contains__(this: &Bound<'_, Self>, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        this.as_super().get().check(key)?.extract(this.py())
    }
}

#[pymethods]
impl BaseFilter {
    /// The filter's name.
    #[getter]
    pub fn name(&self) -> Name {
        Name(self.name.to_vec())
    }

    /// Whether the key may be present. False is certain.
    pub fn check(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_on_key(key, async |filter, key| filter.check(key).await)
    }

    /// Adds a key, and tells whether it was new. Once this returns, the add is acknowledged.
    pub fn add(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_on_key(key, async |filter, key| filter.add(key).await)
    }

    /// Adds a key unless it seems present, and tells whether it did. It differs from `add` on
    /// cuckoo and counting filters, where every add counts.
    fn add_new(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_on_key(key, async |filter, key| filter.add_new(key).await)
    }

    /// Removes a key from a cuckoo or counting filter, and tells whether it did. Remove only keys
    /// that were added, or other keys may lose their True.
    fn remove(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_on_key(key, async |filter, key| filter.remove(key).await)
    }

    /// At most how many copies of the key a cuckoo or counting filter holds.
    fn count(&self, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_on_key(key, async |filter, key| filter.count(key).await)
    }

    /// `check` for any number of keys.
    fn check_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_batch(keys, |filter, keys| filter.check_many(keys))
    }

    /// `add` for any number of keys.
    pub fn add_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_batch(keys, |filter, keys| filter.add_many(keys))
    }

    /// `add_new` for any number of keys.
    fn add_new_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_batch(keys, |filter, keys| filter.add_new_many(keys))
    }

    /// `remove` for any number of keys.
    fn remove_many(&self, keys: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.run_batch(keys, |filter, keys| filter.remove_many(keys))
    }

    /// A guard that saves a database the lookups of keys that the filter lacks. It waits up to
    /// `check_timeout` for a check, by default 0.1 s.
    #[pyo3(signature = (*, check_timeout = None))]
    fn guard(&self, py: Python<'_>, check_timeout: Option<Seconds>) -> PyResult<Py<PyAny>> {
        let name = self.name.clone();
        let make = move |_: Python<'_>, link: &Link| {
            Ok(maybed_client::Guard::new(link.client.filter(&name)))
        };
        BaseGuard::create(py, &self.session, check_timeout, make)
    }

    /// Fetches a copy that answers checks in this process. The filter must have a lease. The mirror
    /// takes twice the filter's size, and may take `max_bytes`, by default 1 GiB.
    #[pyo3(signature = (*, max_bytes = None))]
    fn mirror(&self, py: Python<'_>, max_bytes: Option<u64>) -> PyResult<Py<PyAny>> {
        let options = max_bytes.map(|max_bytes| MirrorOptions { max_bytes }).unwrap_or_default();
        let filter = self.clone();
        self.run(py, async move |remote| {
            Ok(NewMirror { inner: remote.mirror_with(options).await?, filter, options })
        })
    }

    /// Allows mirrors with a lease of that length, or with None forbids them.
    fn set_lease(&self, py: Python<'_>, lease: Option<Seconds>) -> PyResult<Py<PyAny>> {
        self.run(py, async move |filter| filter.set_lease(lease.map(|it| it.0)).await.map(Nothing))
    }

    /// Describes the filter.
    fn info(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.info().await.map(Info))
    }

    /// Deletes the filter and its files.
    fn drop(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.delete().await.map(Nothing))
    }

    /// Empties the filter and keeps its settings.
    fn reset(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.reset().await.map(Nothing))
    }

    /// Ends the loading state, in which every check answers True.
    fn ready(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.ready().await.map(Nothing))
    }

    /// Puts the filter back into the loading state, as when it is known to lack keys.
    fn unready(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.unready().await.map(Nothing))
    }

    /// Drops the filter after that long.
    fn expire(&self, py: Python<'_>, after: Seconds) -> PyResult<Py<PyAny>> {
        self.run(py, async move |filter| filter.expire(after.0).await.map(Nothing))
    }

    /// Cancels the filter's expiry, if it has one.
    fn persist(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| filter.persist().await.map(Nothing))
    }

    /// The seconds until the filter expires, or None.
    fn ttl(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |filter| Ok(filter.ttl().await?.map(|ttl| ttl.remaining.as_secs_f64())))
    }

    /// Renames the filter, and gives it under its new name. Only `replace` drops one that has it.
    #[pyo3(signature = (name, *, replace = false))]
    fn rename(&self, py: Python<'_>, name: Name, replace: bool) -> PyResult<Py<PyAny>> {
        let renamed = Self::new(&self.session, name);
        self.run(py, async move |filter| {
            match replace {
                true => filter.rename_replacing(&renamed.name).await?,
                false => filter.rename(&renamed.name).await?,
            };
            Ok(NewFilter(renamed))
        })
    }

    /// Makes a filter in the loading state that gets every later add to this one. Options that are
    /// left out follow this filter's.
    #[pyo3(signature = (name, **options))]
    fn rebuild(
        &self,
        py: Python<'_>,
        name: Name,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let (next, options) = (Self::new(&self.session, name), arguments::options(options)?);
        self.run(py, async move |filter| {
            filter.rebuild(&next.name, &options).await?;
            Ok(NewFilter(next))
        })
    }

    /// Replaces the filter that this one was rebuilt from, and takes its name. Without `force` it
    /// fails if this one was given under half of that one's keys.
    #[pyo3(signature = (*, force = false))]
    fn promote(&self, py: Python<'_>, force: bool) -> PyResult<Py<PyAny>> {
        self.run(py, async move |filter| match force {
            true => filter.force_promote().await.map(Nothing),
            false => filter.promote().await.map(Nothing),
        })
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        this.get().describe(this)
    }
}
