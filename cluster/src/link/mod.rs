//! Connections between nodes. They arrive on the port that callers use, and begin with [`MAGIC`].
//!
//! Each message is a length of four bytes, and then a value in postcard's format.

mod calls;
mod handshake;
mod messages;
mod shard_messages;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub use self::calls::{CallClient, CallError, serve_calls};
pub use self::handshake::{Handshaker, Refused, VERSION};
pub use self::messages::{
    Answer, Call, Change, CopyPiece, Hello, Purpose, Standing, Status, Stored, VoteReport,
    is_well_formed,
};
pub use self::shard_messages::{Report, ShardAnswer, ShardCall};

/// The first byte from another node. No UTF-8 text starts with it.
pub const MAGIC: u8 = 0xC1;

/// What a connection between nodes runs over.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// Opens connections to other nodes.
pub trait Dialer: Send + Sync {
    /// Looks the address up anew each time.
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;
}

pub type Link = Framed<Box<dyn Socket>, LengthDelimitedCodec>;

pub async fn send(link: &mut Link, message: &impl Serialize) -> io::Result<()> {
    link.send(encode(message)?).await
}

pub async fn receive<T: DeserializeOwned>(link: &mut Link) -> io::Result<T> {
    decode(&link.next().await.ok_or_else(closed)??)
}

pub fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    Ok(postcard::to_stdvec(message).map_err(io::Error::other)?.into())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| io::Error::other("its message makes no sense"))
}

pub fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")
}

/// Gives up on a node that has stopped, or is cut off.
pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?
}
