//! The client's results as Python's values, and as the data classes of `_records.py`.

use std::collections::BTreeMap;

use maybed_client::{FilterInfo, GuardCounts, MirrorStatus};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::imports;

/// `None`, where PyO3 would make an empty tuple of `()`.
pub struct Nothing(pub ());

impl<'py> IntoPyObject<'py> for Nothing {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(py.None().into_bound(py))
    }
}

pub struct Info(pub FilterInfo);

#[derive(IntoPyObject)]
struct InfoFields {
    kind: String,
    state: String,
    capacity: u64,
    size: u64,
    prob: f64,
    rate: f64,
    fill: f64,
    bytes: u64,
    layers: u32,
    grow: u16,
    loaded: bool,
    sync: Option<String>,
    check_hits: u64,
    check_misses: u64,
    set_hits: u64,
    set_misses: u64,
    details: BTreeMap<String, String>,
}

impl<'py> IntoPyObject<'py> for Info {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self(info) = self;
        let fields = InfoFields {
            kind: info.kind.to_string(),
            state: info.state.to_string(),
            capacity: info.capacity,
            size: info.size,
            prob: info.prob,
            rate: info.rate,
            fill: info.fill,
            bytes: info.bytes,
            layers: info.layers,
            grow: info.grow,
            loaded: info.loaded,
            sync: info.sync.map(|sync| sync.to_string()),
            check_hits: info.counters.check_hits,
            check_misses: info.counters.check_misses,
            set_hits: info.counters.set_hits,
            set_misses: info.counters.set_misses,
            details: info.details.into_iter().collect(),
        };
        let fields: Bound<'_, PyDict> = fields.into_pyobject(py)?;
        imports::get().records.bind(py).call_method("FilterInfo", (), Some(&fields))
    }
}

pub fn guard_counts(py: Python<'_>, counts: GuardCounts) -> PyResult<Py<PyAny>> {
    let GuardCounts { skipped, passed, unguarded } = counts;
    imports::get().records.call_method1(py, "GuardCounts", (skipped, passed, unguarded))
}

pub fn mirror_status(py: Python<'_>, status: MirrorStatus) -> PyResult<Py<PyAny>> {
    let MirrorStatus { has_lease, checks, snapshots, error, .. } = status;
    let fields = (has_lease, checks, snapshots, error.map(|error| error.to_string()));
    imports::get().records.call_method1(py, "MirrorStatus", fields)
}
