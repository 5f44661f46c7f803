//! A replication connection: either the slot's changes, or the standby that commits wait for.
//!
//! They are two, because one report to PostgreSQL would both finish commits and move the slot. The
//! slot must stay behind until the filter has stored its position.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::message::frontend::CopyData;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use super::Source;
use crate::error::{Error, Result};
use crate::wire::{Connection, skip};

/// The position is repeated this often. PostgreSQL releases commits only when it hears one.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// A connection is given up if PostgreSQL answers nothing for this long.
const MAX_SILENCE: Duration = Duration::from_secs(60);

pub struct Replication {
    connection: Connection,
    /// The cluster and its timeline.
    pub history: String,
    /// Where its log ended at the connect.
    log_end: u64,
    confirmed: u64,
    reports: Interval,
    heard_at: Instant,
}

pub enum Message<'a> {
    /// Log or decoded changes, and the position at which they start.
    Data(u64, &'a [u8]),
    /// All has been sent up to this position.
    Reached(u64),
}

impl Replication {
    /// A connection for the slot. Its name is not the standby's, or PostgreSQL would count two.
    pub async fn for_changes(source: &Source) -> Result<Self> {
        Self::connect(source, &format!("changes of {}", source.name)).await
    }

    /// Becomes the standby. It is sent the plain log, which needs no slot.
    pub async fn standby(source: &Source) -> Result<Self> {
        let mut standby = Self::connect(source, &source.name).await?;
        let (high, low) = (standby.log_end >> 32, standby.log_end as u32);
        let start = format!("START_REPLICATION PHYSICAL {high:X}/{low:X}");
        standby.connection.begin_stream(&start).await?;
        Ok(standby)
    }

    async fn connect(source: &Source, name: &str) -> Result<Self> {
        let parameters = [
            ("replication", "database"),
            ("application_name", name),
            // A follower that stalls must free the slot before another gets its lock.
            ("wal_sender_timeout", "3s"),
        ];
        let mut connection = source.database.connect(&parameters).await?;
        let system = connection.query("IDENTIFY_SYSTEM").await?;
        let history =
            format!("{} {}", system.parse::<String>("systemid")?, system.parse::<u32>("timeline")?);
        let mut reports = interval(REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (log_end, heard_at) = (system.position("xlogpos")?, Instant::now());
        Ok(Self { connection, history, log_end, confirmed: 0, reports, heard_at })
    }

    /// Begins the changes after the slot's position.
    pub async fn start_changes(&mut self, Source { name, .. }: &Source) -> Result<()> {
        let options = format!(
            "proto_version '1', publication_names '{name}', binary 'true', messages 'true'"
        );
        self.connection
            .begin_stream(&format!("START_REPLICATION SLOT {name} LOGICAL 0/0 ({options})"))
            .await
    }

    /// Confirms the plain log as it comes, so that commits go on while there is no slot. Making a
    /// slot waits for them. The filter must be loading. It returns only with an error.
    pub async fn confirm_everything(&mut self) -> Result<Infallible> {
        let mut position = self.log_end;
        loop {
            while let Some(message) = self.buffered()? {
                position = position.max(match message {
                    Message::Data(start, bytes) => start.saturating_add(bytes.len() as u64),
                    Message::Reached(end) => end,
                });
            }
            self.confirm(position).await?;
            if self.wait(true).await? {
                self.report().await?;
            }
        }
    }

    /// Confirms each position that it is given, and discards the plain log.
    pub async fn confirm_each(&mut self, positions: &watch::Sender<u64>) -> Result<Infallible> {
        let mut positions = positions.subscribe();
        loop {
            let position = *positions.borrow_and_update();
            self.confirm(position).await?;
            tokio::select! {
                biased;
                _ = positions.changed() => {}
                is_due = self.wait(true) => if is_due? {
                    self.report().await?;
                },
            }
            while self.buffered()?.is_some() {}
        }
    }

    /// Lets PostgreSQL forget the changes up to a position. The second report takes that position
    /// back for all else, so that no commit waits for this connection even where `*` lists it.
    pub async fn move_slot(&mut self, position: u64) -> Result<()> {
        self.send_reports(&[position, 0]).await
    }

    pub async fn close(self) {
        self.connection.close().await;
    }

    /// The next message, if all of it has been read.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<Message<'_>>> {
        const END_AND_TIME_BYTES: usize = 16;

        // Notices and settings may come in between, and stand for no progress.
        let mut body = match self.connection.buffered()? {
            None => return Ok(None),
            Some((b'd', body)) => body,
            Some((b'c' | b'C', _)) => return Err(io::Error::other("it is shutting down").into()),
            Some(_) => return Ok(Some(Message::Reached(0))),
        };
        match (body.try_get_u8()?, body.try_get_u64()?) {
            (b'w', start) => {
                skip(&mut body, END_AND_TIME_BYTES).map(|()| Some(Message::Data(start, body)))
            }
            (b'k', end) => Ok(Some(Message::Reached(end))),
            _ => Err(Error::Malformed),
        }
    }

    /// Waits for more input if it `reads`, or until a report is due. Returns whether one is. It is
    /// safe to cancel.
    pub async fn wait(&mut self, reads: bool) -> Result<bool> {
        let is_due = tokio::select! {
            biased;
            _ = self.reports.tick() => true,
            filled = self.connection.fill(), if reads => filled.map(|()| false)?,
        };
        if !is_due || !reads {
            self.heard_at = Instant::now();
        }
        match self.heard_at.elapsed() < MAX_SILENCE {
            true => Ok(is_due),
            false => Err(io::Error::other("it has stopped answering").into()),
        }
    }

    /// Lets PostgreSQL finish the commits up to a position.
    async fn confirm(&mut self, position: u64) -> Result<()> {
        if position <= self.confirmed {
            return Ok(());
        }
        self.confirmed = position;
        self.report().await
    }

    pub async fn report(&mut self) -> Result<()> {
        self.send_reports(&[self.confirmed]).await
    }

    async fn send_reports(&mut self, positions: &[u64]) -> Result<()> {
        let wants_answer = self.heard_at.elapsed() > MAX_SILENCE / 10;
        let write = |position: u64, out: &mut BytesMut| {
            let mut report = vec![b'r'];
            // Written, flushed and applied, and then the time, which PostgreSQL only displays.
            [position, position, position, 0].into_iter().for_each(|n| report.put_u64(n));
            report.put_u8(wants_answer.into());
            CopyData::new(&report[..]).map(|data| data.write(out))
        };
        self.connection.send(|out| positions.iter().try_for_each(|at| write(*at, out))).await
    }
}
