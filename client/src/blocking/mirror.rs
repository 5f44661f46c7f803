//! The blocking mirror. A check that its copy can answer does not enter the runtime.

use std::sync::Arc;

use super::{Filter, Guard, Runtime};
use crate::{MirrorOptions, MirrorStatus, Result};

/// A blocking [`crate::Mirror`].
#[derive(Clone, Debug)]
pub struct Mirror {
    inner: crate::Mirror,
    runtime: Arc<Runtime>,
}

impl Filter {
    /// Waits for [`crate::Filter::mirror`].
    pub fn mirror(&self) -> Result<Mirror> {
        self.mirror_with(MirrorOptions::default())
    }

    /// Waits for [`crate::Filter::mirror_with`].
    pub fn mirror_with(&self, options: MirrorOptions) -> Result<Mirror> {
        let inner = self.runtime.block_on(self.inner.mirror_with(options))?;
        Ok(Mirror { inner, runtime: self.runtime.clone() })
    }
}

impl Mirror {
    /// See [`crate::Mirror::check`].
    #[inline]
    pub fn check(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.try_check(&key).map_or_else(|| self.filter().check(key), Ok)
    }

    /// See [`crate::Mirror::check_many`].
    pub fn check_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<bool>> {
        let keys: Vec<_> = keys.into_iter().collect();
        self.try_check_many(&keys).map_or_else(|| self.filter().check_many(keys), Ok)
    }

    /// See [`crate::Mirror::may_contain`].
    #[inline]
    pub fn may_contain(&self, key: impl AsRef<[u8]>) -> bool {
        self.inner.may_contain(key)
    }

    /// See [`crate::Mirror::try_check`].
    #[inline]
    pub fn try_check(&self, key: impl AsRef<[u8]>) -> Option<bool> {
        self.inner.try_check(key)
    }

    /// See [`crate::Mirror::try_check_many`].
    pub fn try_check_many(&self, keys: &[impl AsRef<[u8]>]) -> Option<Vec<bool>> {
        self.inner.try_check_many(keys)
    }

    blocking_methods! { Mirror:
        fn add(key: impl AsRef<[u8]>) -> bool;
        fn add_many(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<bool>;
    }

    /// A guard whose checks go to this mirror.
    pub fn guard(&self) -> Guard {
        Guard { inner: self.inner.guard(), runtime: self.runtime.clone() }
    }

    /// The filter at the server, for all other calls.
    pub fn filter(&self) -> Filter {
        Filter::new(self.inner.filter().clone(), &self.runtime)
    }

    /// How it is doing.
    pub fn status(&self) -> MirrorStatus {
        self.inner.status()
    }

    /// Waits for [`crate::Mirror::close`].
    pub fn close(&self) {
        self.runtime.block_on(self.inner.close());
    }
}
