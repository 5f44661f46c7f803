//! Filling a new filter from the whole column, beside the stream: at first, and to shed dead keys.

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use maybed_client::{Filter, Options};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::shared::Shared;
use super::target::Target;
use super::{Follow, Progress};
use crate::error::{Error, Result};
use crate::source::keys::KeyBatch;
use crate::source::rows::{Rows, wait_for_transactions};
use crate::source::table::{Purpose, Table};

/// More would hold up the stream's adds, which commits wait for.
const MAX_OPEN_BATCHES: usize = 4;
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(15);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// Renews a resumed filter's offset, and then makes the copies. What fails is tried again later,
/// while the stream goes on.
pub async fn run(shared: &Shared<'_>) -> Result<Infallible> {
    let target = Target(&shared.filter);
    target.cancel_rebuild().await?;
    // This can wait for a commit that waits for the stream, so it must not come before the stream.
    if *shared.copies.borrow() > 0 {
        let failure = "the slot cannot move until the publication's comment is written";
        with_retries(target, failure, || renew_offset(shared)).await?;
    }
    loop {
        if *shared.copies.borrow() > 0 {
            shared.rebuild_wanted.notified().await;
            tracing::info!("rebuilding the filter, which stays ready");
        }
        with_retries(target, "the copy failed", || copy(shared)).await?;
        shared.copies.send_modify(|copies| *copies += 1);
    }
}

async fn with_retries<F>(target: Target<'_>, failure: &str, attempt: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut backoff = MIN_BACKOFF;
    loop {
        let error = match attempt().await {
            // The rebuild that is under way may be the next follower's.
            outcome @ (Ok(()) | Err(Error::LostLock)) => return outcome,
            Err(error) => error,
        };
        tracing::error!("{failure}: {error}; trying again in {backoff:?}");
        let _ = target.cancel_rebuild().await;
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

async fn renew_offset(Shared { source, stored, .. }: &Shared<'_>) -> Result<()> {
    // PostgreSQL's log piles up meanwhile, so a long wait is reported.
    let renewal = async {
        let mut sql = source.connect().await?;
        sql.query("SET lock_timeout = '2s'").await?;
        stored.renew_offset(source, &mut sql).await
    };
    let outcome = timeout(RENEWAL_TIMEOUT, renewal).await;
    outcome.map_err(|_| io::Error::other("it has stopped answering"))?
}

/// The stream's adds go to the new filter from the start of the rebuild on. A transaction whose
/// keys it had added by then has ended before the rows are read.
async fn copy(Shared { follow, filter, source, tag, stored, .. }: &Shared<'_>) -> Result<()> {
    let Follow { table, column, options, progress, .. } = follow;
    let mut sql = source.connect().await?;
    let table = Table::inspect(&mut sql, source, (table, column), Purpose::Reading).await?;
    stored.mark_again(source, &mut sql).await?;
    let capacity = options.capacity_for(table.estimated_rows).max(options.capacity.unwrap_or(0));
    let options = Options { capacity: Some(capacity), ..options.clone() };
    let next = Target(filter).begin_rebuild(&options, *tag).await?;
    wait_for_transactions(&mut sql).await?;

    let began = Instant::now();
    let rows = Rows::read(&mut sql, &table).await?;
    let count = load(rows, &next, table.estimated_rows, progress).await?;
    stored.renew_offset(source, &mut sql).await?;
    next.force_promote().await?;
    tracing::info!("copied {count} keys in {:.2} s", began.elapsed().as_secs_f64());
    Ok(())
}

async fn load(
    mut rows: Rows<'_>,
    filter: &Filter,
    estimated_rows: u64,
    progress: &Progress,
) -> Result<u64> {
    /// Ends the display also when the copy is dropped.
    struct Shown<'a>(&'a Progress);
    impl Drop for Shown<'_> {
        fn drop(&mut self) {
            (self.0)(None);
        }
    }

    let (shown, mut keys, mut count) = (Shown(progress), KeyBatch::default(), 0);
    let mut open = JoinSet::new();
    loop {
        let has_more = rows.next(&mut keys).await?;
        if has_more {
            open.spawn(filter.add_many(keys.iter()));
            count += keys.len() as u64;
            (shown.0)(Some((count, estimated_rows.max(count))));
            // The stream shares this task, and rows may never run out.
            tokio::task::yield_now().await;
        }
        while (open.len() >= MAX_OPEN_BATCHES || !has_more)
            && let Some(added) = open.join_next().await
        {
            added.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        }
        if !has_more {
            return Ok(count);
        }
    }
}
