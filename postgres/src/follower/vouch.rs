//! Keeping the filter ready, for as long as its keys are known to be whole.
//!
//! Each round reads the server's clock, and then the end of PostgreSQL's log. Once the stream has
//! passed that end, the filter had every row at that time. While commits wait for the follower, it
//! then goes on having them.
//!
//! It also stores the stream's position in the filter, which then lets the slot move there.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use maybed_client::State;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::awaited;
use super::dead_keys::DeadKeys;
use super::shared::Shared;
use super::target::{self, Target};
use crate::error::{Error, Result};
use crate::source::standby;
use crate::source::table::{Purpose, Table};
use crate::wire::{Connection, Row};

/// How long the filter stays ready while commits wait. It outlasts them by this much at most.
const SYNCHRONOUS_TIME: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_millis(500);
/// The end of the log may be unflushed, and so unsent. After this long, a commit flushes it.
const FLUSH_WAIT: Duration = Duration::from_millis(20);
/// Each costs a record in maybed's log. After a crash, the changes since the last one come again.
const STORE_INTERVAL: Duration = Duration::from_secs(1);
const ROUND_TIMEOUT: Duration = Duration::from_secs(15);

struct Voucher<'a> {
    shared: &'a Shared<'a>,
    sql: Connection,
    /// Times on the server's clock, each with where the log ended afterwards.
    ends: VecDeque<(u64, u64)>,
    /// Commits wait for the follower, and the stream has passed all that did not.
    is_awaited: bool,
    /// What was last logged about the filter's state.
    said: String,
    dead_keys: DeadKeys,
    stored_at: Instant,
}

pub async fn run(shared: &Shared<'_>, sql: Connection) -> Result<Infallible> {
    let time = shared.follow.max_lag.unwrap_or(SYNCHRONOUS_TIME);
    let (ends, is_awaited, said) = Default::default();
    let dead_keys = DeadKeys::new(*shared.copies.borrow());
    let mut voucher =
        Voucher { shared, sql, ends, is_awaited, said, dead_keys, stored_at: Instant::now() };
    let mut copies = shared.copies.subscribe();
    loop {
        let round_end = Instant::now() + MAX_INTERVAL.min(time / 4);
        let round = timeout(ROUND_TIMEOUT, voucher.round(time, round_end)).await;
        round.map_err(|_| io::Error::other("it has stopped answering"))??;
        tokio::select! {
            () = sleep_until(round_end) => {}
            _ = copies.changed() => {}
        }
    }
}

impl Voucher<'_> {
    async fn round(&mut self, time: Duration, round_end: Instant) -> Result<()> {
        let Shared { follow, filter, source, tag, stored, .. } = self.shared;
        let (target, copies) = (Target(filter), *self.shared.copies.borrow());
        let info = stored.info().await?;
        let reached = *self.shared.position.borrow();
        if self.stored_at.elapsed() >= STORE_INTERVAL && stored.advance(reached).await? {
            self.stored_at = Instant::now();
        }
        let definitions = self.shared.definitions.lock().await.clone();
        let status = self.status(&definitions).await?;
        if standby::mentions(status.text("standbys").unwrap_or_default(), &source.name) {
            self.shared.listed.notify_one();
        }
        let table = Table::inspect(
            &mut self.sql,
            source,
            (&follow.table, &follow.column),
            Purpose::Following,
        )
        .await?;
        if table.signature != self.shared.table.signature {
            return Err(Error::NeedsCopy("the table or its publication has changed"));
        }
        if status.is("are_defined") {
            self.shared.definitions.lock().await.drain(..definitions.len());
        }
        let trouble = follow.max_lag.is_none().then(|| awaited::why_not(follow, &status)).flatten();
        if let Some(trouble) = &trouble {
            (self.is_awaited, self.ends) = Default::default();
            self.say(&format!("the filter answers Yes, because {trouble}"));
        }
        if trouble.is_some() || copies == 0 {
            return if info.state == State::Ready { target.lapse().await } else { Ok(()) };
        }
        if target::number(&info, "tag") != Some(tag.get()) || info.state == State::Damaged {
            return Err(Error::NeedsCopy("the filter has been changed"));
        }
        // A plain `ready` has taken the limit away.
        let Some(now_ms) = target::number(&info, "clock_ms") else { return target.lapse().await };
        // The size is outdated if a copy has been promoted meanwhile.
        let is_current = copies == *self.shared.copies.borrow();
        if is_current && self.dead_keys.are_too_many(copies, info.size, &table, follow.max_dead) {
            self.shared.rebuild_wanted.notify_waiters();
        }
        match self.whole_at_ms(now_ms, &status, round_end).await? {
            Some(since_ms) => {
                let definitions = self.shared.definitions.lock().await;
                if definitions.is_empty() {
                    target.vouch(time, since_ms, *tag).await?;
                    drop(definitions);
                    self.say("the filter is ready");
                }
            }
            None if info.state != State::Ready => {
                self.say("the filter answers Yes until it has caught up")
            }
            None => {}
        }
        Ok(())
    }

    /// The latest time at which the filter is known to have had every row.
    async fn whole_at_ms(
        &mut self,
        now_ms: u64,
        status: &Row,
        round_end: Instant,
    ) -> Result<Option<u64>> {
        let mut end = status.position("log_end")?;
        match self.shared.follow.max_lag {
            None if self.is_awaited => return Ok(Some(now_ms)),
            // Other sessions take a moment to see a new setting.
            None if status.is("was_reloaded") => return Ok(None),
            None if !self.ends.is_empty() => {}
            None if !awaited::try_commit(self.shared, &mut self.sql).await? => return Ok(None),
            None => {
                end = self.status(&[]).await?.position("log_end")?;
                self.ends.push_back((now_ms, end));
            }
            Some(max_lag) => {
                self.ends.retain(|(at_ms, _)| {
                    Duration::from_millis(now_ms.saturating_sub(*at_ms)) < max_lag
                });
                self.ends.push_back((now_ms, end));
            }
        }
        let mut position = self.shared.position.subscribe();
        if timeout(FLUSH_WAIT, position.wait_for(|at| *at >= end)).await.is_err() {
            self.sql.query("SELECT pg_catalog.pg_logical_emit_message(true, 'maybed', '')").await?;
            let _ = timeout_at(round_end, position.wait_for(|at| *at >= end)).await;
        }
        let passed = self.ends.partition_point(|(_, end)| *end <= *position.borrow());
        let whole_at_ms = self.ends.drain(..passed).next_back().map(|(at_ms, _)| at_ms);
        self.is_awaited = whole_at_ms.is_some() && self.shared.follow.max_lag.is_none();
        Ok(if self.is_awaited { Some(now_ms) } else { whole_at_ms })
    }

    async fn status(&mut self, definitions: &[u64]) -> Result<Row> {
        let ids = definitions.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        // A transaction holds the lock on its id until after its changes are visible.
        let query = format!(
            "SET LOCAL search_path = pg_catalog;
             SELECT current_setting('synchronous_standby_names') AS standbys,
               (SELECT reset_val FROM pg_settings WHERE name = 'synchronous_commit') AS commits,
               clock_timestamp() - pg_conf_load_time() < '500ms' AS was_reloaded,
               (SELECT string_agg(application_name, chr(10)) FROM pg_stat_replication) AS connected,
               pg_current_wal_insert_lsn() AS log_end,
               NOT EXISTS (
                 SELECT FROM unnest('{{{ids}}}'::xid8[]) id, pg_locks
                 WHERE locktype = 'transactionid' AND transactionid = xid(id) AND mode = 'ExclusiveLock'
               ) AS are_defined"
        );
        self.sql.query(&query).await
    }

    fn say(&mut self, text: &str) {
        if self.said != text {
            self.said = text.to_owned();
            tracing::info!("{text}");
        }
    }
}
