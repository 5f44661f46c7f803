//! A filter's file, going out of the server or into it a piece at a time.
//!
//! The server ends a transfer that has been idle for a minute, so a dropped one needs no call.

use maybed_protocol::MAX_PIECE_BYTES;

use crate::fields::reply_field;
use crate::{Client, Error, Filter, Options, Reply, Result};

/// The bytes kept free in a request for the words before its piece.
const COMMAND_BYTES: usize = 128;

/// The file of a filter as it was when the export began.
#[derive(Debug)]
pub struct Export(Transfer);

/// A file on its way to the server. Nothing changes there before [`Import::finish`].
#[derive(Debug)]
pub struct Import {
    transfer: Transfer,
    /// The server commits on the last byte, so a piece is sent only once more has followed it.
    unsent: Vec<u8>,
}

#[derive(Debug)]
struct Transfer {
    client: Client,
    id: String,
    size_bytes: u64,
    offset: u64,
}

impl Filter {
    /// Begins to fetch the filter's file, which holds every key acknowledged by now.
    pub async fn export(&self) -> Result<Export> {
        let reply = self.client().query([b"export", self.name()]).await?;
        Ok(Export(self.transfer(&reply, reply_field(&reply, "bytes")?)?))
    }

    /// Begins to send a plain filter file of `size_bytes`, which is to take this name. Of the
    /// options, `sync`, `in_memory`, `ttl`, `loading` and `mirror` apply.
    ///
    /// Unless it is to be loading, a file with under half as many keys as the filter that it would
    /// replace fails at its end with [`ErrorCode::Conflict`](crate::ErrorCode::Conflict).
    pub async fn import(
        &self,
        size_bytes: u64,
        replace: bool,
        options: &Options,
    ) -> Result<Import> {
        self.begin_import(size_bytes, if replace { &["replace=1"] } else { &[] }, options).await
    }

    /// Like [`import`](Self::import), but replaces a filter however few keys the file has.
    pub async fn force_import(&self, size_bytes: u64, options: &Options) -> Result<Import> {
        self.begin_import(size_bytes, &["replace=1", "force=1"], options).await
    }

    async fn begin_import(
        &self,
        size_bytes: u64,
        switches: &[&str],
        options: &Options,
    ) -> Result<Import> {
        let mut rest = vec![size_bytes.to_string()];
        rest.extend(switches.iter().map(ToString::to_string).chain(options.to_words()));
        let words = [b"import", self.name()].into_iter().chain(rest.iter().map(String::as_bytes));
        let reply = self.client().query(words.collect::<Vec<_>>()).await?;
        Ok(Import { transfer: self.transfer(&reply, size_bytes)?, unsent: Vec::new() })
    }

    fn transfer(&self, reply: &Reply, size_bytes: u64) -> Result<Transfer> {
        let id = reply_field(reply, "transfer")?;
        // A transfer ends with its server, so there is no use in waiting for a restart.
        Ok(Transfer { client: self.client().failing_fast(), id, size_bytes, offset: 0 })
    }
}

impl Export {
    /// The length of the whole file.
    pub fn size_bytes(&self) -> u64 {
        self.0.size_bytes
    }

    /// The next piece, of up to 1 MiB, or `None` after the last.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let Transfer { client, id, size_bytes, offset } = &mut self.0;
        if offset == size_bytes {
            return Ok(None);
        }
        match client.query(["export-read", id, &offset.to_string()]).await? {
            Reply::Bytes(piece) if (1..=*size_bytes - *offset).contains(&(piece.len() as u64)) => {
                *offset += piece.len() as u64;
                Ok(Some(piece))
            }
            _ => Err(Error::UnfitReply),
        }
    }
}

impl Import {
    /// Takes the file's next bytes, however many. After an error, begin a new import.
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        if bytes.len() as u64 > self.missing_bytes() {
            return Err(Error::Transfer("the file is longer than was announced".into()));
        }
        let limit_bytes = self.transfer.client.limit_bytes().saturating_sub(COMMAND_BYTES);
        let piece_bytes = limit_bytes.clamp(1, MAX_PIECE_BYTES);
        while !bytes.is_empty() {
            if self.unsent.len() >= piece_bytes {
                self.send().await.map_err(|error| match error {
                    // Only the last piece can change a filter.
                    Error::OutcomeUnknown(cause) => *cause,
                    other => other,
                })?;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(piece_bytes - self.unsent.len()));
            self.unsent.extend_from_slice(taken);
            bytes = rest;
        }
        Ok(())
    }

    /// Puts the filter in place, whole and durable, if the server finds the file intact.
    pub async fn finish(mut self) -> Result<()> {
        if self.missing_bytes() > 0 {
            return Err(Error::Transfer("the file is shorter than was announced".into()));
        }
        self.send().await
    }

    fn missing_bytes(&self) -> u64 {
        self.transfer.size_bytes - self.transfer.offset - self.unsent.len() as u64
    }

    async fn send(&mut self) -> Result<()> {
        let Transfer { client, id, offset, .. } = &mut self.transfer;
        let at = offset.to_string();
        client.change(&[b"import-write", id.as_bytes(), at.as_bytes(), &self.unsent]).await?;
        *offset += self.unsent.len() as u64;
        self.unsent.clear();
        Ok(())
    }
}
