//! One process's connection, and waiting for a call on it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use maybed_client::blocking::Runtime;
use maybed_client::{Client, Result};
use pyo3::prelude::*;
use tokio::time::timeout;

use crate::errors::{self, OrRaise};
use crate::fork::Local;

/// How often a blocking call lets Python's signal handlers run.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// What a call gives. It holds no Python object, so that any thread may drop it.
pub trait Output: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Output for T {}

/// A call to the server.
pub trait Request<T>: Future<Output = Result<T>> + Send + 'static {}

impl<T, F: Future<Output = Result<T>> + Send + 'static> Request<T> for F {}

/// One process's connection. A call in flight keeps it open.
pub struct Link {
    pub client: Client,
    pub runtime: Runtime,
}

/// Waits without the GIL. If a signal handler raises, the request is dropped.
pub fn wait<T: Send>(py: Python<'_>, link: Arc<Link>, request: impl Request<T>) -> PyResult<T> {
    // A signal handler may fork.
    let mut call = Local::new((Box::pin(request), link));
    loop {
        let (request, link) = call.get_mut().ok_or_else(|| errors::forked(py))?;
        match py.detach(|| wait_briefly(link, request.as_mut())) {
            Some(outcome) => return outcome.or_raise(py),
            None => py.check_signals()?,
        }
    }
}

fn wait_briefly<T>(link: &Link, request: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    link.runtime.block_on(async { timeout(SIGNAL_INTERVAL, request).await.ok() })
}
