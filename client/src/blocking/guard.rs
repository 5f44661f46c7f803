//! The blocking guard. The caller's lookups and commits run outside the client's runtime.

use std::sync::Arc;
use std::time::Duration;

use super::{Filter, Runtime};
use crate::{Error, GuardCounts};

/// A blocking [`crate::Guard`].
#[derive(Clone, Debug)]
pub struct Guard {
    pub(super) inner: crate::Guard,
    pub(super) runtime: Arc<Runtime>,
}

impl Guard {
    /// See [`crate::Guard::new`].
    pub fn new(filter: Filter) -> Self {
        Self { inner: crate::Guard::new(filter.inner), runtime: filter.runtime }
    }

    /// How long to wait for a check before running the lookup anyway.
    #[must_use]
    pub fn check_timeout(self, timeout: Duration) -> Self {
        Self { inner: self.inner.check_timeout(timeout), ..self }
    }

    /// `Ok(None)` if the filter says No. On Yes and on any error, what `lookup` finds.
    pub fn read<T, E>(
        &self,
        key: impl AsRef<[u8]>,
        lookup: impl FnOnce() -> Result<Option<T>, E>,
    ) -> Result<Option<T>, E> {
        if self.may_exist(key) { lookup() } else { Ok(None) }
    }

    /// Adds the key, and runs `commit` only once that is acknowledged.
    pub fn write<T, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        commit: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.runtime.block_on(self.inner.writes.add(key))?;
        commit()
    }

    /// `false` only if the filter says No.
    pub fn may_exist(&self, key: impl AsRef<[u8]>) -> bool {
        let by_mirror = self.inner.may_exist_by_mirror(key.as_ref());
        by_mirror.unwrap_or_else(|| self.runtime.block_on(self.inner.may_exist(key)))
    }

    /// The counts so far.
    pub fn counts(&self) -> GuardCounts {
        self.inner.counts()
    }
}
