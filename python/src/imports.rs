//! The package's Python modules, as the binding calls them.
//!
//! They are loaded with the binding. A value that is made on first use has a lock around its making,
//! which a fork could leave held.

use std::sync::OnceLock;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pub struct Imports {
    pub coroutines: Py<PyModule>,
    pub errors: Py<PyModule>,
    pub records: Py<PyModule>,
}

static IMPORTS: OnceLock<Imports> = OnceLock::new();

pub fn load(py: Python<'_>) -> PyResult<()> {
    let import = |name| py.import(name).map(Bound::unbind);
    let imports = Imports {
        coroutines: import("maybed._coroutines")?,
        errors: import("maybed._errors")?,
        records: import("maybed._records")?,
    };
    IMPORTS.set(imports).map_err(|_| PyRuntimeError::new_err("maybed is loaded already"))
}

pub fn get() -> &'static Imports {
    IMPORTS.get().expect("they are loaded with the module")
}
