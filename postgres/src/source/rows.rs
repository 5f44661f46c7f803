//! Reading the whole column.

use std::time::Duration;

use bytes::Buf;

use super::keys::{KeyBatch, KeyType};
use super::table::Table;
use crate::error::{Error, Result};
use crate::wire::{Connection, skip, take_value};

/// What a binary copy begins with, before its flags and its extension.
const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The keys of all rows, one partition after another.
pub struct Rows<'a> {
    session: &'a mut Connection,
    key_type: KeyType,
    /// The header of the present partition has been read.
    has_begun: bool,
    has_ended: bool,
}

impl<'a> Rows<'a> {
    pub async fn read(session: &'a mut Connection, table: &Table) -> Result<Self> {
        session.send_statements(&table.copy_statements).await?;
        Ok(Self { session, key_type: table.key_type, has_begun: false, has_ended: false })
    }

    /// Replaces `batch` with the next keys. Returns false once there are no more.
    pub async fn next(&mut self, batch: &mut KeyBatch) -> Result<bool> {
        batch.clear();
        while !self.has_ended && !batch.is_full() {
            match self.session.buffered()? {
                None => self.session.fill().await?,
                Some((b'd', mut row)) => {
                    if !std::mem::replace(&mut self.has_begun, true) {
                        row = row.strip_prefix(SIGNATURE).ok_or(Error::Malformed)?;
                        skip(&mut row, size_of::<u32>())?;
                        take_value(&mut row)?;
                    }
                    // The last message has no columns.
                    if row.try_get_i16()? == 1
                        && let Some(value) = take_value(&mut row)?
                    {
                        batch.push(self.key_type, value)?;
                    }
                }
                Some((b'H', _)) => self.has_begun = false,
                // An error would come before this.
                Some((b'Z', _)) => self.has_ended = true,
                Some(_) => {}
            }
        }
        Ok(!batch.is_empty())
    }
}

/// Waits for the transactions that are under way. The stream may have passed their commits
/// already, and a commit is not visible while it waits for a standby.
pub async fn wait_for_transactions(session: &mut Connection) -> Result<()> {
    let id: u64 =
        session.query("SELECT pg_catalog.pg_current_xact_id() AS id").await?.parse("id")?;
    let oldest = "SELECT pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()) AS id";
    for round in 1_u32.. {
        if session.query(oldest).await?.parse::<u64>("id")? > id {
            break;
        }
        if round == 100 {
            tracing::info!("the copy waits for older transactions to end");
        }
        tokio::time::sleep(POLL_INTERVAL * round.min(10)).await;
    }
    Ok(())
}
