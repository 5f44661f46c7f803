//! Connections to PostgreSQL, on the messages and the authentication of `postgres-protocol`.
//!
//! The usual clients cannot acknowledge a change at once, nor stand in as a physical standby.
//! Messages are also parsed in place here, which a copy of millions of rows needs.

mod database;
mod startup;

use std::collections::HashMap;
use std::io;
use std::str::FromStr;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

pub use self::database::Database;
use crate::error::{Error, Result, printable};

const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 128 << 10;
/// PostgreSQL's own limit, with room for a header.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + 64;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    input: Vec<u8>,
    /// How much of that has been taken.
    taken: usize,
}

/// The values of a row that are not NULL, by their columns' names.
#[derive(Default)]
pub struct Row(HashMap<String, String>);

impl Connection {
    fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: Vec::new(), taken: 0 }
    }

    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.socket.write_all(&message).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn send_statements(&mut self, statements: &str) -> Result<()> {
        self.send(|out| frontend::query(statements, out)).await
    }

    /// Runs statements as one transaction, and returns the last row.
    pub async fn query(&mut self, statements: &str) -> Result<Row> {
        self.send_statements(statements).await?;
        let (mut columns, mut outcome) = (Vec::new(), Ok(Row::default()));
        loop {
            match self.message().await {
                Ok((b'T', body)) => columns = column_names(body)?,
                Ok((b'D', body)) => outcome = Ok(Row::read(&columns, body)?),
                Ok((b'Z', _)) => return outcome,
                Ok(_) => {}
                // The session goes on after most of these.
                Err(error @ Error::Postgres { .. }) => outcome = Err(error),
                Err(error) => return outcome.and(Err(error)),
            }
        }
    }

    /// Runs a statement after which both sides send `d` messages.
    pub async fn begin_stream(&mut self, statement: &str) -> Result<()> {
        self.send_statements(statement).await?;
        while self.message().await?.0 != b'W' {}
        Ok(())
    }

    /// Returns once PostgreSQL has ended the session, and so has room for another.
    pub async fn close(mut self) {
        let mut message = BytesMut::new();
        frontend::terminate(&mut message);
        if self.socket.write_all(&message).await.and(self.socket.flush().await).is_ok() {
            let _ =
                timeout(CLOSE_TIMEOUT, tokio::io::copy(&mut self.socket, &mut tokio::io::sink()))
                    .await;
        }
    }

    /// The next message's tag and body.
    pub async fn message(&mut self) -> Result<(u8, &[u8])> {
        while self.next_length()?.is_none() {
            self.fill().await?;
        }
        self.buffered()?.ok_or(Error::Malformed)
    }

    /// The same, if all of it has been read.
    #[inline]
    pub fn buffered(&mut self) -> Result<Option<(u8, &[u8])>> {
        let Some(length) = self.next_length()? else { return Ok(None) };
        let message = &self.input[self.taken..][..length];
        self.taken += length;
        match (message[0], &message[HEADER_BYTES..]) {
            (b'E', body) => Err(error_response(body)),
            other => Ok(Some(other)),
        }
    }

    /// Reads more. It is safe to cancel.
    pub async fn fill(&mut self) -> Result<()> {
        if self.taken > 0 {
            self.input.drain(..std::mem::take(&mut self.taken));
            // A large row must not keep its memory.
            self.input.shrink_to(self.input.len() + 2 * READ_BYTES);
        }
        self.input.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(io::Error::other("it closed the connection").into()),
            _ => Ok(()),
        }
    }

    #[inline]
    fn next_length(&self) -> Result<Option<usize>> {
        let unread = &self.input[self.taken..];
        let Some([_, length @ ..]) = unread.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        match u32::from_be_bytes(*length) as usize + 1 {
            length @ HEADER_BYTES..=MAX_MESSAGE_BYTES => {
                Ok(Some(length).filter(|l| *l <= unread.len()))
            }
            _ => Err(Error::Malformed),
        }
    }
}

impl Row {
    /// `None` for NULL, and if there was no row.
    pub fn text(&self, column: &str) -> Option<&str> {
        self.0.get(column).map(String::as_str)
    }

    pub fn is(&self, column: &str) -> bool {
        self.text(column) == Some("t")
    }

    pub fn parse<T: FromStr>(&self, column: &str) -> Result<T> {
        self.text(column).and_then(|text| text.parse().ok()).ok_or(Error::Malformed)
    }

    /// A position in PostgreSQL's log.
    pub fn position(&self, column: &str) -> Result<u64> {
        let (high, low) =
            self.text(column).and_then(|text| text.split_once('/')).unwrap_or_default();
        let half =
            |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| Error::Malformed);
        Ok(half(high)? << 32 | half(low)?)
    }

    fn read(columns: &[String], mut body: &[u8]) -> Result<Self> {
        let mut row = Self::default();
        for column in columns.iter().take(body.try_get_u16()?.into()) {
            let value =
                take_value(&mut body)?.map(|value| String::from_utf8_lossy(value).into_owned());
            row.0.extend(value.map(|value| (column.clone(), value)));
        }
        Ok(row)
    }
}

/// Takes a length and that many bytes, or the length that stands for NULL.
#[inline]
pub fn take_value<'a>(body: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(body.try_get_i32()?) else { return Ok(None) };
    body.split_off(..length).map(Some).ok_or(Error::Malformed)
}

/// Takes a string and the zero that ends it.
pub fn take_string<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    let text = std::ffi::CStr::from_bytes_until_nul(body).map_err(|_| Error::Malformed)?.to_bytes();
    *body = &body[text.len() + 1..];
    Ok(text)
}

pub fn skip(body: &mut &[u8], bytes: usize) -> Result<()> {
    body.split_off(..bytes).map(drop).ok_or(Error::Malformed)
}

fn column_names(mut body: &[u8]) -> Result<Vec<String>> {
    const TYPE_AND_SOURCE_BYTES: usize = 18;

    let names = (0..body.try_get_u16()?).map(|_| {
        let name = String::from_utf8_lossy(take_string(&mut body)?).into_owned();
        skip(&mut body, TYPE_AND_SOURCE_BYTES).map(|()| name)
    });
    names.collect()
}

#[cold]
fn error_response(body: &[u8]) -> Error {
    let field = |wanted: u8| {
        let value = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[wanted]));
        value.map(|value| printable(&String::from_utf8_lossy(value)))
    };
    let message = [field(b'M'), field(b'H')].into_iter().flatten().collect::<Vec<_>>().join(". ");
    Error::Postgres { code: field(b'C').unwrap_or_default(), message }
}
