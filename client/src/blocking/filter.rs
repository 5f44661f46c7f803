//! The blocking calls that are about one filter.

use std::sync::Arc;
use std::time::Duration;

use super::Runtime;
use crate::{Comparison, FilterInfo, Options, Result, Ttl};

/// A blocking [`crate::Filter`].
#[derive(Clone, Debug)]
pub struct Filter {
    pub(super) inner: crate::Filter,
    pub(super) runtime: Arc<Runtime>,
}

impl Filter {
    blocking_methods! { Filter:
        fn check(key: impl AsRef<[u8]>) -> bool;
        fn add(key: impl AsRef<[u8]>) -> bool;
        fn add_new(key: impl AsRef<[u8]>) -> bool;
        fn remove(key: impl AsRef<[u8]>) -> bool;
        fn check_many(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool>;
        fn add_many(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool>;
        fn add_new_many(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool>;
        fn remove_many(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool>;
        fn count(key: impl AsRef<[u8]>) -> u64;
        fn info() -> FilterInfo;
        fn ttl() -> Option<Ttl>;
        fn ready() -> ();
        fn ready_for(time: Duration) -> ();
        fn unready() -> ();
        fn promote() -> ();
        fn force_promote() -> ();
        fn reset() -> ();
        fn delete() -> ();
        fn expire(after: Duration) -> ();
        fn persist() -> ();
        fn set_lease(lease: Option<Duration>) -> ();
        fn flush() -> ();
        fn close() -> ();
        fn clear() -> ();
        fn merge(sources: impl IntoIterator<Item: AsRef<[u8]>>, prob: Option<f64>) -> ();
        fn shrink(prob: Option<f64>) -> ();
        fn compare(other: impl AsRef<[u8]>) -> Comparison;
    }

    #[cfg(feature = "filter")]
    blocking_methods! { Filter:
        fn download(max_bytes: u64) -> crate::LocalCopy;
    }

    /// Waits for [`crate::Filter::rebuild`].
    pub fn rebuild(&self, next: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        Ok(Self::new(self.runtime.block_on(self.inner.rebuild(next, options))?, &self.runtime))
    }

    /// Waits for [`crate::Filter::rename`].
    pub fn rename(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self::new(self.runtime.block_on(self.inner.rename(name))?, &self.runtime))
    }

    /// Waits for [`crate::Filter::rename_replacing`].
    pub fn rename_replacing(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self::new(self.runtime.block_on(self.inner.rename_replacing(name))?, &self.runtime))
    }

    /// The filter's name.
    pub fn name(&self) -> &[u8] {
        self.inner.name()
    }

    /// The async handle underneath, which works while this one or its client lives. See
    /// [`Runtime::handle`] for what that costs.
    pub fn as_async(&self) -> &crate::Filter {
        self.runtime.handle();
        &self.inner
    }

    pub(super) fn new(inner: crate::Filter, runtime: &Arc<Runtime>) -> Self {
        Self { inner, runtime: runtime.clone() }
    }
}
