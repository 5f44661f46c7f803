//! `Client` and `AsyncClient`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::arguments::{self, Name, Seconds};
use crate::asyncio::Call;
use crate::filter::{BaseFilter, NewFilter};
use crate::imports;
use crate::link::{self, Link, Output, Request};
use crate::records::Nothing;
use crate::session::{Mode, Session};

#[pyclass(frozen, subclass, module = "maybed._native")]
pub struct BaseClient {
    session: Arc<Session>,
    address: String,
    is_lazy: bool,
}

/// A connection to a maybed server, or to a group, that reconnects by itself.
///
/// Threads may share it, and so may the children of a fork. It connects at once unless `lazy`.
#[pyclass(frozen, extends = BaseClient, module = "maybed")]
pub struct Client;

/// A Client whose calls are coroutines. It connects in the background, and `async with` waits for
/// that unless `lazy`. It is not tied to one event loop.
#[pyclass(frozen, extends = BaseClient, module = "maybed")]
pub struct AsyncClient;

/// The methods of a client class, with the constructor that both have.
macro_rules! client_methods {
    ($class:ident, $mode:expr, { $($methods:tt)* }) => {
        #[pymethods]
        impl $class {
            #[new]
            #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
            #[pyo3(signature = (
                address, *, user = None, password = None, tls_ca = None, timeout = None, connect_timeout = None,
                fail_fast = false, lazy = false
            ))]
            fn new(
                address: &Bound<'_, PyAny>,
                user: Option<&str>,
                password: Option<&Bound<'_, PyAny>>,
                tls_ca: Option<PathBuf>,
                timeout: Option<Seconds>,
                connect_timeout: Option<Seconds>,
                fail_fast: bool,
                lazy: bool,
            ) -> PyResult<PyClassInitializer<Self>> {
                let password = password.map(arguments::key).transpose()?;
                let settings =
                    Settings { user, password, tls_ca, timeout, connect_timeout, fail_fast, lazy };
                let base = BaseClient::open($mode, address, settings)?;
                Ok(PyClassInitializer::from(base).add_subclass(Self))
            }

            $($methods)*
        }
    };
}

client_methods!(Client, Mode::Blocking, {
    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        this.as_super().get().close(this.py())
    }
});

client_methods!(AsyncClient, Mode::Asyncio, {
    fn __aenter__(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let (py, base) = (this.py(), this.as_super().get());
        let link = base.session.link(py)?;
        let connect = (!base.is_lazy).then(|| Call::new(link.clone(), connect(&link)));
        imports::get().coroutines.call_method1(py, "give", (this, connect))
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let py = this.py();
        this.as_super().get().close(py)?;
        imports::get().coroutines.call_method1(py, "give", (py.None(),))
    }
});

struct Settings<'a> {
    user: Option<&'a str>,
    password: Option<&'a [u8]>,
    tls_ca: Option<PathBuf>,
    timeout: Option<Seconds>,
    connect_timeout: Option<Seconds>,
    fail_fast: bool,
    lazy: bool,
}

impl BaseClient {
    fn open(mode: Mode, addresses: &Bound<'_, PyAny>, settings: Settings) -> PyResult<Self> {
        let py = addresses.py();
        let address: String = match addresses.is_instance_of::<PyString>() {
            true => addresses.extract()?,
            false => PyString::new(py, ",").call_method1("join", (addresses,))?.extract()?,
        };
        let mut builder = maybed_client::Client::builder(&address);
        let address = builder.address().to_owned();
        if let Some(user) = settings.user {
            builder = builder.user(user);
        }
        if let Some(password) = settings.password {
            builder = builder.password(password);
        }
        if let Some(tls_ca) = settings.tls_ca {
            // A child reads the file again, perhaps from another working directory.
            builder = builder.tls_ca(std::path::absolute(tls_ca)?);
        }
        if let Some(Seconds(timeout)) = settings.timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(Seconds(timeout)) = settings.connect_timeout {
            builder = builder.connect_timeout(timeout);
        }
        let session = Arc::new(Session::new(mode, builder, settings.fail_fast));
        let link = session.link(py)?;
        if mode == Mode::Blocking && !settings.lazy {
            link::wait(py, link.clone(), connect(&link))?;
        }
        Ok(Self { session, address, is_lazy: settings.lazy })
    }

    fn run<T: Output, R: Request<T>>(
        &self,
        py: Python<'_>,
        start: impl FnOnce(maybed_client::Client) -> R,
    ) -> PyResult<Py<PyAny>> {
        self.session.run(py, |link| start(link.client.clone()))
    }
}

/// Succeeds once there is a connection, and fails with the first attempt that does.
fn connect(link: &Link) -> impl Request<Nothing> + use<> {
    let client = link.client.failing_fast();
    async move { client.ping().await.map(Nothing) }
}

#[pymethods]
impl BaseClient {
    /// The filter of that name. The server is not asked whether it exists.
    fn filter(&self, name: Name) -> NewFilter {
        NewFilter(BaseFilter::new(&self.session, name))
    }

    /// Makes a filter, with the options of the server's `create`. With `exist_ok`, one that has the
    /// name and those options already is used.
    #[pyo3(signature = (name, *, exist_ok = false, **options))]
    fn create(
        &self,
        py: Python<'_>,
        name: Name,
        exist_ok: bool,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let (options, filter) = (arguments::options(options)?, self.filter(name.clone()));
        self.run(py, async move |client| {
            match exist_ok {
                true => client.create_if_missing(name.0, &options).await?,
                false => client.create(name.0, &options).await?,
            };
            Ok(filter)
        })
    }

    /// The sorted names of the filters that start with `prefix`.
    #[pyo3(signature = (prefix = Name::default()), text_signature = "($self, prefix='')")]
    fn names(&self, py: Python<'_>, prefix: Name) -> PyResult<Py<PyAny>> {
        self.run(py, async move |client| {
            Ok(client
                .list(prefix.0)
                .await?
                .into_iter()
                .map(|row| Name(row.name))
                .collect::<Vec<_>>())
        })
    }

    /// The sorted names of the filters that start with `prefix` and may hold the key.
    fn which(&self, prefix: Name, key: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (py, key) = (key.py(), arguments::key(key)?.to_vec());
        self.run(py, async move |client| {
            Ok(client.which(prefix.0, key).await?.into_iter().map(Name).collect::<Vec<_>>())
        })
    }

    /// The server's counters and limits.
    fn stats(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |client| Ok(BTreeMap::from_iter(client.stats().await?.fields)))
    }

    /// Makes a round trip.
    fn ping(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.run(py, async |client| client.ping().await.map(Nothing))
    }

    /// Ends the client, its filters and its mirrors in this process. Calls in flight still finish.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.session.close(py)
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Ok(format!("<maybed.{} {}>", this.get_type().getattr("__name__")?, this.get().address))
    }
}
