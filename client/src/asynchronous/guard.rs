//! A filter in front of a database.

use std::sync::Arc;
use std::time::Duration;

use super::counter::Counter;
use crate::{Error, Filter};

/// A check that takes longer than this has saved no time.
const CHECK_TIMEOUT: Duration = Duration::from_millis(100);

/// Skips the lookups of keys that were never written. It never hides a row, provided that the
/// filter had the older rows' keys when it became ready, and every new row goes through
/// [`write`](Self::write). Clones share their counts.
#[derive(Clone, Debug)]
pub struct Guard {
    pub(crate) writes: Filter,
    checks: Filter,
    #[cfg(feature = "mirror")]
    mirror: Option<crate::Mirror>,
    counts: Arc<Counts>,
}

/// What a guard has done with its reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GuardCounts {
    /// Lookups saved, because the filter said No.
    pub skipped: u64,
    /// Lookups run because it said Yes.
    pub passed: u64,
    /// Lookups run because it gave no answer.
    pub unguarded: u64,
}

#[derive(Debug, Default)]
struct Counts {
    skipped: Counter,
    passed: Counter,
    unguarded: Counter,
}

impl Guard {
    /// A guard that waits up to 100 ms for a check, and for an add as long as the filter's client.
    pub fn new(filter: Filter) -> Self {
        let guard = Self {
            checks: filter.clone(),
            writes: filter,
            #[cfg(feature = "mirror")]
            mirror: None,
            counts: Arc::default(),
        };
        guard.check_timeout(CHECK_TIMEOUT)
    }

    /// How long to wait for a check before running the lookup anyway.
    #[must_use]
    pub fn check_timeout(self, timeout: Duration) -> Self {
        let checks = self.writes.client().with_timeout(timeout).filter(self.writes.name());
        Self { checks, ..self }
    }

    /// `Ok(None)` if the filter says No. On Yes and on any error, what `lookup` finds.
    pub async fn read<T, E, Lookup>(
        &self,
        key: impl AsRef<[u8]>,
        lookup: impl FnOnce() -> Lookup,
    ) -> Result<Option<T>, E>
    where
        Lookup: Future<Output = Result<Option<T>, E>>,
    {
        if self.may_exist(key).await { lookup().await } else { Ok(None) }
    }

    /// Adds the key, and runs `commit` only once that is acknowledged. If `commit` fails, the key
    /// is merely one more false positive.
    pub async fn write<T, E: From<Error>, Commit>(
        &self,
        key: impl AsRef<[u8]>,
        commit: impl FnOnce() -> Commit,
    ) -> Result<T, E>
    where
        Commit: Future<Output = Result<T, E>>,
    {
        self.writes.add(key).await?;
        commit().await
    }

    /// `false` only if the filter says No. While the server is down it is `true` at once.
    pub async fn may_exist(&self, key: impl AsRef<[u8]>) -> bool {
        match self.may_exist_by_mirror(key.as_ref()) {
            Some(answer) => answer,
            None if self.checks.client().is_connected() => {
                self.count(self.checks.check(key).await.ok())
            }
            None => self.count(None),
        }
    }

    /// The counts so far.
    pub fn counts(&self) -> GuardCounts {
        let Counts { skipped, passed, unguarded } = &*self.counts;
        GuardCounts {
            skipped: skipped.total(),
            passed: passed.total(),
            unguarded: unguarded.total(),
        }
    }

    #[cfg(feature = "mirror")]
    pub(crate) fn on_mirror(self, mirror: crate::Mirror) -> Self {
        Self { mirror: Some(mirror), ..self }
    }

    /// [`may_exist`](Self::may_exist) if a mirror can answer, and else `None`. It never waits.
    #[cfg_attr(not(feature = "mirror"), expect(unused_variables, reason = "only a mirror looks"))]
    pub fn may_exist_by_mirror(&self, key: &[u8]) -> Option<bool> {
        #[cfg(feature = "mirror")]
        if let Some(answer) = self.mirror.as_ref().and_then(|mirror| mirror.try_check(key)) {
            return Some(self.count(Some(answer)));
        }
        None
    }

    /// Returns whether the lookup must run.
    fn count(&self, answer: Option<bool>) -> bool {
        let count = match answer {
            Some(false) => &self.counts.skipped,
            Some(true) => &self.counts.passed,
            None => &self.counts.unguarded,
        };
        count.add(1);
        answer != Some(false)
    }
}
