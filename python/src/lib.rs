//! The Python binding of `maybed-client`.
//!
//! Each call is written once, on a base class. Its two subclasses differ in what the
//! [`session`] does with the call's future: wait for it, or wrap it in a coroutine.
//!
//! Two rules keep forks and the interpreter's exit safe. The client's threads never touch Python,
//! and all that they do touch is kept in a [`fork::Local`], which a child neither uses nor drops.

mod arguments;
mod asyncio;
mod client;
mod errors;
mod filter;
mod filter_methods;
mod fork;
mod guard;
mod imports;
mod link;
mod mirror;
mod records;
mod session;

use pyo3::prelude::*;

/// The compiled part of the package `maybed`.
// The GIL is what keeps a fork from finding one of this module's locks held.
#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::asyncio::{Call, Inbox};
    #[pymodule_export]
    use crate::client::{AsyncClient, Client};
    #[pymodule_export]
    use crate::filter::{AsyncFilter, Filter};
    #[pymodule_export]
    use crate::guard::{AsyncGuard, Guard};
    #[pymodule_export]
    use crate::mirror::{AsyncMirror, Mirror};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        // The first call begins the count.
        maybed_client::fork_count();
        crate::imports::load(module.py())
    }
}
