//! One spell of following: taking the lock, resuming or starting anew, and then four tasks.
//!
//! The stream adds the changes, the standby lets their commits finish, the copier fills a new filter
//! whenever one is needed, and the voucher keeps the filter ready. Adds commute, so the stream never
//! waits for a copy.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::time::Duration;

use maybed_client::{FilterInfo, State};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::sleep;

use super::shared::Shared;
use super::stored::StoredPosition;
use super::tag::{Origin, last_tag};
use super::target::{self, Target};
use super::{Follow, awaited, copy, stream, vouch};
use crate::error::{Error, Result, printable};
use crate::source::Source;
use crate::source::changes::Replication;
use crate::source::objects::Slot;
use crate::source::table::{Purpose, Table};
use crate::wire::Connection;

const LOCK_INTERVAL: Duration = Duration::from_millis(100);
const REFUSAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Session<'a> {
    follow: &'a Follow,
    source: Source,
    /// From then on no failure ends the follower, since commits may wait for it.
    pub has_begun: bool,
    /// The last run may have made the filter ready.
    pub has_filter: bool,
    pub has_streamed: bool,
    /// The filter has been this follower's, so `replace` has had its effect.
    has_taken: bool,
    /// The tag of the filter that had the name at the first look, if one did. `replace` is for that
    /// filter alone.
    first_seen: OnceLock<Option<Option<u64>>>,
}

impl<'a> Session<'a> {
    pub fn new(follow: &'a Follow) -> Self {
        let (has_begun, has_filter, has_streamed, has_taken) = Default::default();
        let (source, first_seen) = (follow.source(), OnceLock::new());
        Self { follow, source, has_begun, has_filter, has_streamed, has_taken, first_seen }
    }

    pub async fn run(&mut self) -> Result<Infallible> {
        let mut sql = self.source.connect().await?;
        let Follow { table, column, .. } = self.follow;
        let origin =
            Origin::new(&format!("{} {table:?} {column:?}", self.source.identity(&mut sql).await?));
        self.lock(&mut sql, origin).await?;
        let slot = self.source.slot(&mut sql).await?;
        // Commits may be waiting already, and among them the one that would mend the table.
        self.has_begun |= self.source.is_listed(&mut sql).await?;
        let table = match self.inspect(&mut sql).await {
            Err(error) if self.has_begun && !error.is_passing() => None,
            table => Some(table?),
        };
        let replication = Replication::for_changes(&self.source).await?;
        let info = self.own_filter(origin, slot != Slot::Missing).await?;
        let lacks_options =
            info.as_ref().is_some_and(|info| target::lacks(info, &self.follow.options));
        let tag = info
            .filter(|info| info.state != State::Damaged)
            .and_then(|info| target::number(&info, "tag"));
        let is_filled = |table: &Table| tag == Some(self.tag(origin, &replication, table).get());
        let resumed = table.filter(|table| matches!(slot, Slot::At(_)) && is_filled(table));
        // If PostgreSQL has no sender for it, a first start ends before it has made a slot.
        let mut standby = match self.follow.max_lag {
            None => Some(Replication::standby(&self.source).await?),
            Some(_) => None,
        };
        let (copies, table, mut replication) = match resumed {
            Some(table) => (1, table, replication),
            None => {
                replication.close().await;
                let table = self.start_anew(&mut sql, origin, standby.as_mut()).await?;
                (0, table, Replication::for_changes(&self.source).await?)
            }
        };
        (self.has_taken, self.has_filter) = (true, true);
        replication.start_changes(&self.source).await?;
        (self.has_begun, self.has_streamed) = (true, true);
        let filter =
            self.follow.filter.client().until_disconnect().filter(self.follow.filter.name());
        let stored =
            StoredPosition::align(&self.source, &mut sql, &filter, origin, copies > 0).await?;
        let verb = if copies == 0 { "began" } else { "resumed" };
        let column = printable(&format!("{} of {}", table.column, table.name));
        tracing::info!("{verb} following {column} at {}", self.follow.database);

        let shared = &Shared {
            follow: self.follow,
            filter,
            source: &self.source,
            tag: self.tag(origin, &replication, &table),
            table,
            position: watch::Sender::new(0),
            stored,
            listed: Notify::new(),
            copies: watch::Sender::new(copies),
            rebuild_wanted: Notify::new(),
            confirming: Mutex::default(),
            definitions: Mutex::default(),
        };
        if copies > 0 && lacks_options {
            shared.rebuild_wanted.notify_one();
        }
        tokio::select! {
            biased;
            outcome = stream::run(shared, replication) => outcome,
            outcome = awaited::confirm(shared, standby) => outcome,
            outcome = vouch::run(shared, sql) => outcome,
            outcome = copy::run(shared) => outcome,
        }
    }

    /// The filter as it is. It fails if that has keys which are not this follower's to drop.
    async fn own_filter(&self, origin: Origin, has_slot: bool) -> Result<Option<FilterInfo>> {
        let info = Target(&self.follow.filter).info().await?;
        let seen = info.as_ref().map(last_tag);
        let is_first_seen = *self.first_seen.get_or_init(|| seen) == seen;
        let Some(info) = info else { return Ok(None) };
        let may_replace = self.follow.replace && is_first_seen;
        if self.has_taken || !may_replace {
            origin.require_own(&info)?;
        }
        let is_new_here = !has_slot && !self.has_taken && !may_replace;
        if is_new_here && info.size > 0 && !target::is_followed(&info) {
            return Err(Error::Foreign("has keys from elsewhere"));
        }
        Ok(Some(info))
    }

    async fn lock(&mut self, sql: &mut Connection, origin: Origin) -> Result<()> {
        let mut has_waited = false;
        while !self.source.try_lock(sql).await? {
            if !std::mem::replace(&mut has_waited, true) {
                // It must be able to take over, and is told now if it is not.
                if !self.has_begun {
                    self.inspect(sql).await?;
                    self.own_filter(origin, true).await?;
                }
                tracing::info!("another follower has this filter, so this one stands by");
            }
            self.has_begun = true;
            sleep(LOCK_INTERVAL).await;
        }
        Ok(())
    }

    /// Makes the filter answer Yes, and lets commits go on until all has been made anew. Without a
    /// `standby`, it connects one for that time.
    async fn start_anew(
        &self,
        sql: &mut Connection,
        origin: Origin,
        standby: Option<&mut Replication>,
    ) -> Result<Table> {
        let target = Target(&self.follow.filter);
        match target.info().await? {
            Some(_) => target.invalidate().await?,
            None => target.create(&self.follow.options, origin.empty_tag()).await?,
        }
        let mut stand_in = None;
        let standby = match standby {
            Some(standby) => standby,
            None => stand_in.insert(Replication::standby(&self.source).await?),
        };
        // It may confirm commits only if this is still the follower that has the lock.
        sql.query("").await?;
        let table = tokio::select! {
            Err(error) = standby.confirm_everything() => Err(error),
            table = self.keep_remaking(sql, origin) => table,
        };
        if let Some(stand_in) = stand_in {
            stand_in.close().await;
        }
        table
    }

    async fn keep_remaking(&self, sql: &mut Connection, origin: Origin) -> Result<Table> {
        let mut last_cause = String::new();
        loop {
            match self.remake(sql, origin).await {
                Err(error @ Error::Foreign(_)) => return Err(error),
                Err(error) if self.has_begun && !error.is_passing() => {
                    if error.to_string() != last_cause {
                        tracing::error!("{error}; the filter answers Yes until that is changed");
                    }
                    last_cause = error.to_string();
                    sleep(REFUSAL_INTERVAL).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Empties the filter, and makes a new publication and slot. The publication's id is part of
    /// the tag, so no filter that was filled before can pass for one of the new slot.
    async fn remake(&self, sql: &mut Connection, origin: Origin) -> Result<Table> {
        self.source.drop_objects(sql).await?;
        let table = self.inspect(sql).await?;
        // A refusal may have lasted long, so the name is looked at again.
        let (target, options) = (Target(&self.follow.filter), &self.follow.options);
        match self.own_filter(origin, true).await? {
            Some(_) => target.clear(options, origin.empty_tag()).await?,
            None => target.create(options, origin.empty_tag()).await?,
        }
        let is_covered =
            self.follow.max_lag.is_some() || self.source.create_trigger(sql, &table).await?;
        tracing::info!("making a slot, once the transactions under way have ended");
        self.source.create_objects(sql, &table).await?;
        if !is_covered {
            tracing::warn!(
                "only a superuser may make an event trigger, so rows that ALTER TABLE brings, as \
                 by ATTACH PARTITION, may get No for a second"
            );
        }
        self.inspect(sql).await
    }

    async fn inspect(&self, sql: &mut Connection) -> Result<Table> {
        let Follow { table, column, .. } = self.follow;
        Table::inspect(sql, &self.source, (table, column), Purpose::Following).await
    }

    fn tag(&self, origin: Origin, replication: &Replication, table: &Table) -> NonZeroU64 {
        let is_synchronous = self.follow.max_lag.is_none();
        origin.tag(&format!("{} {} {is_synchronous}", replication.history, table.signature))
    }
}
