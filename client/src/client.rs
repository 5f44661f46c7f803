//! The async client, and the calls that are about the server as a whole.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use maybed_protocol::binary::CommandCall;

use crate::connection::{Connection, Effect, Request};
use crate::{Address, Builder, Error, ErrorCode, Filter, ListRow, Options, Reply, Result};

/// A connection to a server that mends itself. Clones are cheap and share it.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Arc<Connection>,
    timeout: Duration,
}

/// The server's counters and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stats {
    /// Names and values, in the server's order.
    pub fields: Vec<(String, String)>,
}

impl Client {
    /// Connects to `HOST:PORT`, `tls://HOST:PORT` or `unix:PATH` with the default settings.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Settings for a connection to that address.
    pub fn builder(address: impl ToString) -> Builder {
        Builder::new(address.to_string())
    }

    /// A client on the same connection whose calls have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { connection: self.connection.clone(), timeout }
    }

    /// The server's address.
    pub fn address(&self) -> &Address {
        &self.connection.address
    }

    /// Whether there is a connection now. Without one, calls wait for the next.
    pub fn is_connected(&self) -> bool {
        self.connection.is_connected()
    }

    /// A handle for the filter of that name. The server is not asked whether it exists.
    pub fn filter(&self, name: impl AsRef<[u8]>) -> Filter {
        Filter::new(self.clone(), name.as_ref().into())
    }

    /// Makes a filter. Fails with [`ErrorCode::Exists`] if the name is taken.
    pub async fn create(&self, name: impl AsRef<[u8]>, options: &Options) -> Result<Filter> {
        self.change_with_options(&[b"create", name.as_ref()], options).await?;
        Ok(self.filter(name))
    }

    /// Makes a filter unless one has that name, whose settings then stay as they are.
    pub async fn open_or_create(
        &self,
        name: impl AsRef<[u8]>,
        options: &Options,
    ) -> Result<Filter> {
        match self.create(&name, options).await {
            Err(error) if error.code() == Some(ErrorCode::Exists) => Ok(self.filter(name)),
            other => other,
        }
    }

    /// The filters whose names start with `prefix`, sorted by name.
    pub async fn list(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<ListRow>> {
        match self.query([b"list", prefix.as_ref()]).await? {
            Reply::List(rows) => Ok(rows),
            _ => Err(Error::UnfitReply),
        }
    }

    /// The server's counters and limits.
    pub async fn stats(&self) -> Result<Stats> {
        match self.query(["stats"]).await? {
            Reply::Fields(fields) => Ok(Stats { fields }),
            _ => Err(Error::UnfitReply),
        }
    }

    /// Makes a round trip.
    pub async fn ping(&self) -> Result<()> {
        self.query(["ping"]).await.map(drop)
    }

    /// Writes a snapshot of every filter that has changed. Acknowledged writes are safe without it.
    pub async fn flush(&self) -> Result<()> {
        self.change(&[b"flush"]).await
    }

    /// Runs any command of the text protocol, given as words of any bytes. It is treated as a
    /// write, and so never repeated. A [`Reply::Error`] comes back as `Err`.
    pub async fn command(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Reply> {
        self.call(encode(words, Effect::Write)?).await
    }

    /// Like [`command`](Self::command), for one that changes nothing and so may be retried.
    pub async fn query(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Reply> {
        self.call(encode(words, Effect::Read)?).await
    }

    pub(crate) fn new(connection: Connection, timeout: Duration) -> Self {
        Self { connection: Arc::new(connection), timeout }
    }

    pub(crate) fn call(&self, request: Request) -> impl Future<Output = Result<Reply>> {
        self.connection.call(request, self.timeout)
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.connection.limit_bytes()
    }

    pub(crate) async fn change(&self, words: &[&[u8]]) -> Result<()> {
        match self.call(encode(words, Effect::Write)?).await? {
            Reply::Done => Ok(()),
            _ => Err(Effect::Write.after_sending(Error::UnfitReply)),
        }
    }

    pub(crate) async fn change_with_options(
        &self,
        words: &[&[u8]],
        options: &Options,
    ) -> Result<()> {
        let options = options.to_words();
        let all: Vec<_> =
            words.iter().copied().chain(options.iter().map(String::as_bytes)).collect();
        self.change(&all).await
    }
}

impl Stats {
    /// The value of one field.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|field| field.0 == name).map(|field| field.1.as_str())
    }

    /// The value of a field that is a count or a size.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }
}

fn encode(words: impl IntoIterator<Item: AsRef<[u8]>>, effect: Effect) -> Result<Request> {
    let mut frame = BytesMut::new();
    CommandCall(words).write(usize::MAX, &mut frame).map_err(|_| Error::OVER_ANY_LIMIT)?;
    Ok(Request { frame, effect, keys: None })
}
