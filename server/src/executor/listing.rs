//! Requests that list or count filters.

use std::sync::Arc;

use maybed_engine::{Blocked, Entry, Error as EngineError, Name, Page};
use maybed_protocol::{Error, Keys, ListRow, Reply, Scan, glob_matches, glob_prefix, has_prefix};

use super::Executor;
use super::pacing::{COMMAND_WORK, run_blocking};

/// Looking at more filters than this takes too long for a runtime thread.
const MAX_QUICK_FILTERS: usize = 512;

impl Executor<'_> {
    pub(super) async fn count_existing(&mut self, names: Keys<'_>) -> Result<Reply, Error> {
        let mut count = 0;
        for name in names.iter() {
            let exists =
                self.retry(|engine, claim| match engine.namespace.expiry(name, claim.as_deref()) {
                    Err(Blocked::Failed(EngineError::NoSuchFilter(_))) => Ok(false),
                    found => found.map(|_| true),
                });
            count += u64::from(exists.await?);
            self.pace(COMMAND_WORK / 8).await;
        }
        Ok(Reply::Number(count))
    }

    pub(super) async fn count_filters(&mut self) -> Reply {
        let counts_all = self.caller.sees_all() && self.claim.is_none() && self.scope.is_none();
        Reply::Number(match counts_all.then(|| self.engine.namespace.listed_count()).flatten() {
            Some(count) => count,
            None => self.with_filters(b"", |page| page.len()).await,
        } as u64)
    }

    pub(super) async fn list(&mut self, prefix: &[u8]) -> Reply {
        let namespace = &self.engine.namespace.clone();
        self.with_filters(prefix, |mut page| {
            page.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            let row = |(name, entry): &(Name, Arc<Entry>)| {
                let summary = namespace.describe_entry(entry).summary;
                ListRow {
                    name: name.to_vec(),
                    prob: entry.definition.settings.prob,
                    bytes: summary.bytes,
                    capacity: summary.capacity,
                    size: summary.size,
                }
            };
            Reply::List(page.iter().map(row).collect())
        })
        .await
    }

    pub(super) async fn scan(&mut self, scan: &Scan<'_>) -> Reply {
        let count = usize::try_from(scan.count).unwrap_or(usize::MAX).max(1);
        // Matching costs up to the pattern's length times the name's.
        let cheap = scan.pattern.is_none_or(|pattern| pattern.len() <= 32);
        // A page counts the names that do not match too, so that its time is bounded.
        let prefix = scan.pattern.filter(|_| count == usize::MAX).map_or(&[][..], glob_prefix);
        self.with_page(prefix, scan.cursor, count, cheap, |page, next| {
            let wanted = |(name, entry): &(Name, Arc<Entry>)| {
                scan.family.is_none_or(|family| family == entry.family())
                    && scan.pattern.is_none_or(|pattern| glob_matches(pattern, name))
            };
            let names = page.into_iter().filter(wanted).map(|(name, _)| name).collect();
            Reply::Page { cursor: next.unwrap_or(0), names }
        })
        .await
    }

    /// Looks at all the caller's filters whose names begin with `prefix`.
    pub(super) async fn with_filters<T>(
        &mut self,
        prefix: &[u8],
        look: impl FnOnce(Page) -> T,
    ) -> T {
        self.with_page(prefix, 0, usize::MAX, true, |page, _| look(page)).await
    }

    /// `cheap` says that `look` spends little on each filter.
    async fn with_page<T>(
        &mut self,
        prefix: &[u8],
        cursor: u64,
        count: usize,
        cheap: bool,
        look: impl FnOnce(Page, Option<u64>) -> T,
    ) -> T {
        let namespace = &self.engine.namespace.clone();
        let most = if self.caller.sees_all() { count } else { usize::MAX };
        let filters = most.min(namespace.filter_count());
        self.pace(filters.min(MAX_QUICK_FILTERS) * 8).await;
        let work = || {
            let (mut page, next) = namespace.page_of(
                |name| has_prefix(name, prefix) && self.caller.sees(name),
                cursor,
                count,
                self.claim.as_deref(),
            );
            if let Some(scope) = &self.scope {
                page.retain(|(name, _)| scope.contains_name(name));
            }
            look(page, next)
        };
        if cheap && filters <= MAX_QUICK_FILTERS {
            work()
        } else {
            run_blocking(&self.shared.slow_requests, work).await
        }
    }
}
