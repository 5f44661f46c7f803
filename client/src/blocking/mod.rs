//! The same client for code without a runtime. Its calls must not be made from async code.
//!
//! ```no_run
//! let client = maybed_client::blocking::Client::connect("127.0.0.1:8673")?;
//! let answers = client.filter("users").check_many(["ann", "bo"])?;
//! # Ok::<(), maybed_client::Error>(())
//! ```

/// Methods that wait for those of the same names on `self.inner`.
macro_rules! blocking_methods {
    ($type:ident: $(fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)+) => {$(
        #[doc = concat!("Waits for [`crate::", stringify!($type), "::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $kind),*) -> crate::Result<$output> {
            self.runtime.block_on(self.inner.$name($($argument),*))
        }
    )+};
}

mod filter;
mod guard;
#[cfg(feature = "mirror")]
mod mirror;
mod runtime;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

pub use self::filter::Filter;
pub use self::guard::Guard;
#[cfg(feature = "mirror")]
pub use self::mirror::Mirror;
pub use self::runtime::Runtime;
pub use self::transfer::{Export, Import};
use crate::{
    Builder, GroupNumber, ListRow, Node, Options, Reply, Result, Shard, SlotMove, Stats, Which,
};

/// A blocking [`crate::Client`]. Clones share one connection, and the calls of several threads are
/// pipelined.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: Arc<Runtime>,
}

impl Client {
    /// Connects with the default settings. For others, see [`Builder::connect_blocking`].
    pub fn connect(address: impl ToString) -> Result<Self> {
        crate::Client::builder(address).connect_blocking()
    }

    /// A client on the same connection whose calls have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { inner: self.inner.with_timeout(timeout), runtime: self.runtime.clone() }
    }

    /// See [`crate::Client::failing_fast`].
    #[must_use]
    pub fn failing_fast(&self) -> Self {
        Self { inner: self.inner.failing_fast(), runtime: self.runtime.clone() }
    }

    /// A handle for the filter of that name. The server is not asked whether it exists.
    pub fn filter(&self, name: impl AsRef<[u8]>) -> Filter {
        Filter::new(self.inner.filter(name), &self.runtime)
    }

    /// Waits for [`crate::Client::create`].
    pub fn create(&self, name: impl AsRef<[u8]>, options: &Options) -> Result<Filter> {
        self.runtime.block_on(self.inner.create(&name, options)).map(|_| self.filter(name))
    }

    /// Waits for [`crate::Client::open_or_create`].
    pub fn open_or_create(&self, name: impl AsRef<[u8]>, options: &Options) -> Result<Filter> {
        self.runtime.block_on(self.inner.open_or_create(&name, options)).map(|_| self.filter(name))
    }

    /// Waits for [`crate::Client::create_if_missing`].
    pub fn create_if_missing(&self, name: impl AsRef<[u8]>, options: &Options) -> Result<Filter> {
        let created = self.runtime.block_on(self.inner.create_if_missing(&name, options));
        created.map(|_| self.filter(name))
    }

    blocking_methods! { Client:
        fn list(prefix: impl AsRef<[u8]>) -> Vec<ListRow>;
        fn which(prefix: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Vec<Vec<u8>>;
        fn which_many(prefix: impl AsRef<[u8]>, keys: &[impl AsRef<[u8]>]) -> Which;
        fn stats() -> Stats;
        fn ping() -> ();
        fn flush() -> ();
        fn accept_loss() -> ();
        fn nodes() -> Vec<Node>;
        fn add_node(address: &str) -> ();
        fn remove_node(address: &str) -> ();
        fn transfer_leadership(address: Option<&str>) -> ();
        fn shards() -> Vec<Shard>;
        fn plan_moves(drained: Option<GroupNumber>) -> Vec<SlotMove>;
        fn poll_move(step: &SlotMove) -> Option<u64>;
        fn remove_group(group: GroupNumber) -> ();
        fn command(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply;
        fn query(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply;
    }

    /// The async client underneath, which works while any clone of this one lives. See
    /// [`Runtime::handle`] for what that costs.
    pub fn as_async(&self) -> &crate::Client {
        self.runtime.handle();
        &self.inner
    }

    /// The client's runtime, on which async calls can be spawned and waited for. See
    /// [`Runtime::handle`] for what that costs.
    pub fn runtime(&self) -> &Handle {
        self.runtime.handle()
    }
}

impl Builder {
    /// Connects, on a runtime of the client's own.
    pub fn connect_blocking(self) -> Result<Client> {
        let runtime = Arc::new(Runtime::start()?);
        Ok(Client { inner: runtime.block_on(self.connect())?, runtime })
    }
}
