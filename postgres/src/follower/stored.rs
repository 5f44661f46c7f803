//! The position that the filter stores, and the proof that following may resume from the slot.
//!
//! PostgreSQL's files may be put back, and its log then uses the same positions for other changes.
//! The filter still has every row that the slot will not bring, if three things hold.
//!
//! - **The files are from after the filter's last copy**, which lacks the rows deleted before it.
//!   So each copy ends by committing a random offset, and the filter stores its position plus that.
//!   With the offsets in older files, the stored number gives no position in their log.
//! - **The slot has moved only within the filter's own history.** Another history begins with a
//!   restart, and so with a new session. Each that resumes commits a new offset before it moves the slot.
//! - **Only a follower has moved the slot.** PostgreSQL's own positions are aligned, so a follower
//!   moves the slot only to odd ones. Somebody who works out an odd one by hand escapes that.
//!
//! maybed may be put back too, and a node that forwards calls hides the lost connection. So the slot
//! moves, and a copy is promoted, only while the process that answered at the start still does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use maybed_client::{Filter, FilterInfo};
use tokio::sync::Mutex;

use super::tag::Origin;
use super::target::{self, Target};
use crate::error::{Error, Result};
use crate::source::Source;
use crate::source::objects::{Mark, Slot};
use crate::wire::Connection;

const DROPPED: Error = Error::NeedsCopy("the filter has been dropped");

pub struct StoredPosition {
    filter: Filter,
    origin: Origin,
    answered_by: Option<u64>,
    slot_made_at: u64,
    /// PostgreSQL's process for the connection that has the follower's lock.
    lock_holder: u32,
    position: AtomicU64,
    /// It is locked while the filter's number is read or changed.
    offset: Mutex<u64>,
    /// The offset is that of an earlier session.
    is_inherited: AtomicBool,
}

impl StoredPosition {
    /// Gives the filter the slot's position. It fails if a filter that is resumed may lack a row
    /// before that. The stream must have the slot by now, so that nobody else can move it, and
    /// `sql` the follower's lock.
    pub async fn align(
        source: &Source,
        sql: &mut Connection,
        filter: &Filter,
        origin: Origin,
        resumes: bool,
    ) -> Result<Self> {
        const PASSED: Error =
            Error::NeedsCopy("the slot has passed changes that the filter may lack");

        // This is read first, so a follower that has stalled cannot set its successor's position back.
        let found = target::position(&Target(filter).info().await?.ok_or(DROPPED)?);
        let Slot::At(start) = source.slot(sql).await? else { return Err(PASSED) };
        let (mut slot_made_at, mut offset) = (start, 0);
        if resumes {
            let log = sql.query("SELECT pg_catalog.pg_current_wal_flush_lsn() AS end").await?;
            let (log_end, mark) = (log.position("end")?, source.mark(sql).await?);
            let fitting = mark.offsets.into_iter().find(|it| found.wrapping_sub(*it) <= log_end);
            offset = fitting.ok_or(Error::NeedsCopy(
                "PostgreSQL or the filter has been put back to an earlier state",
            ))?;
            slot_made_at = mark.slot_made_at;
            let is_own = start == own_position(start) || start == slot_made_at;
            if !is_own || start > found.wrapping_sub(offset) {
                return Err(PASSED);
            }
        }
        Target(filter).set_position(found, start.wrapping_add(offset)).await?;
        let answered_by = answered_by(&Target(filter).info().await?.ok_or(DROPPED)?);
        let (filter, position, offset) = (filter.clone(), start.into(), offset.into());
        let lock_holder =
            sql.query("SELECT pg_catalog.pg_backend_pid() AS pid").await?.parse("pid")?;
        let is_inherited = resumes.into();
        Ok(Self {
            filter,
            origin,
            answered_by,
            slot_made_at,
            lock_holder,
            position,
            offset,
            is_inherited,
        })
    }

    /// The slot never passes this.
    pub fn get(&self) -> u64 {
        self.position.load(Relaxed)
    }

    /// The filter, unless it may have lost keys since `align`.
    pub async fn info(&self) -> Result<FilterInfo> {
        let offset = self.offset.lock().await;
        self.info_at(self.get().wrapping_add(*offset)).await
    }

    /// Stores how far the filter has all keys. Returns false if that is no further, or must wait
    /// for [`Self::renew_offset`].
    pub async fn advance(&self, reached: u64) -> Result<bool> {
        let (offset, position) = (self.offset.lock().await, own_position(reached));
        if position <= self.get() || self.is_inherited.load(Relaxed) {
            return Ok(false);
        }
        self.store(self.get().wrapping_add(*offset), position.wrapping_add(*offset)).await?;
        self.position.store(position, Relaxed);
        Ok(true)
    }

    /// Writes the mark as it is, so that a copy which could not write its own fails before it reads.
    pub async fn mark_again(&self, source: &Source, sql: &mut Connection) -> Result<()> {
        let offsets = vec![*self.offset.lock().await];
        self.mark(source, sql, offsets).await
    }

    /// Commits a new offset: after a resumption, and between a copy's last add and its promotion,
    /// on the connection that read its rows.
    pub async fn renew_offset(&self, source: &Source, sql: &mut Connection) -> Result<()> {
        let (old, new) = (*self.offset.lock().await, fastrand::u64(..));
        self.mark(source, sql, vec![old, new]).await?;
        let mut offset = self.offset.lock().await;
        self.store(self.get().wrapping_add(old), self.get().wrapping_add(new)).await?;
        *offset = new;
        drop(offset);
        // Data with the old offset may hold half of this copy, and a forwarded promotion may reach it.
        self.mark(source, sql, vec![new]).await?;
        self.is_inherited.store(false, Relaxed);
        Ok(())
    }

    async fn mark(&self, source: &Source, sql: &mut Connection, offsets: Vec<u64>) -> Result<()> {
        let mark = Mark { slot_made_at: self.slot_made_at, offsets };
        source.set_mark(sql, &mark, self.lock_holder).await
    }

    async fn store(&self, from: u64, to: u64) -> Result<()> {
        Target(&self.filter).set_position(from, to).await?;
        self.info_at(to).await.map(drop)
    }

    async fn info_at(&self, number: u64) -> Result<FilterInfo> {
        let info = Target(&self.filter).info().await?.ok_or(DROPPED)?;
        self.origin.require_own(&info)?;
        if target::position(&info) != number {
            return Err(Error::OtherPosition);
        }
        if answered_by(&info) != self.answered_by {
            return Err(Error::OtherServer);
        }
        Ok(info)
    }
}

/// The last odd position up to this one. No record begins in between, so it skips the same changes.
fn own_position(position: u64) -> u64 {
    position.saturating_sub(1) | 1
}

fn answered_by(info: &FilterInfo) -> Option<u64> {
    target::number(info, "answered_by")
}
