//! The async client, and the calls that are about the server as a whole.

use std::sync::Arc;
use std::time::Duration;

use maybed_protocol::escape_name;

use crate::connection::{Effect, Request, Router, WaitLimits};
use crate::{
    Address, Builder, Error, ErrorCode, Filter, ListRow, Options, Reply, Result, ServerError,
    State, lacking_option,
};

/// A connection to a server that reconnects by itself. Clones are cheap and share it.
#[derive(Clone, Debug)]
pub struct Client {
    router: Arc<Router>,
    limits: WaitLimits,
    /// How many connections had been lost at `until_disconnect`.
    losses: Option<u64>,
    /// For further connections.
    settings: Arc<Builder>,
}

/// The server's counters and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stats {
    /// Names and values, in the server's order.
    pub fields: Vec<(String, String)>,
}

impl Client {
    /// Connects to `HOST:PORT`, `tls://HOST:PORT` or `unix:PATH` with the default settings.
    ///
    /// Give the nodes of a group with commas between. The client uses the first that answers, and
    /// turns to the next when that one fails or is cut off from the others. Never list separate
    /// servers, since each would deny the keys that were added to another.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::builder(address).connect().await
    }

    /// Settings for a connection to that address, or to those of a group.
    pub fn builder(address: impl ToString) -> Builder {
        Builder::new(address.to_string())
    }

    /// A client on the same connection whose calls have another timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { limits: WaitLimits { timeout, ..self.limits }, ..self.clone() }
    }

    /// A client on the same connection whose calls do not wait for a server that is down: they
    /// fail as soon as an attempt to reconnect has failed at every address, or each has answered
    /// [`ErrorCode::Unavailable`].
    #[must_use]
    pub fn failing_fast(&self) -> Self {
        Self { limits: WaitLimits { fails_fast: true, ..self.limits }, ..self.clone() }
    }

    /// A client on the same connection whose calls all fail once that, or one to another group, has
    /// been lost. So no call reaches a server that was restarted after an earlier one.
    #[must_use]
    pub fn until_disconnect(&self) -> Self {
        Self { losses: Some(self.router.first.losses()), ..self.clone() }
    }

    /// The address of the server that it is connected to, or last was.
    pub fn address(&self) -> &Address {
        self.router.first.address()
    }

    /// Whether there is a connection now. Without one, calls wait for the next.
    pub fn is_connected(&self) -> bool {
        self.router.first.is_connected()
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
    ///
    /// With `loading=1`, a filter that exists must be loading, or the call fails with
    /// [`ErrorCode::Exists`]: a ready one would deny the keys that the caller has yet to add.
    pub async fn open_or_create(
        &self,
        name: impl AsRef<[u8]>,
        options: &Options,
    ) -> Result<Filter> {
        match self.create(&name, options).await {
            Err(error) if error.code() == Some(ErrorCode::Exists) => {
                let filter = self.filter(name);
                if options.loading == Some(true) && filter.info().await?.state != State::Loading {
                    let name = escape_name(filter.name());
                    let message = format!(
                        "{name} exists, and is not loading: use unready to put it into that state"
                    );
                    return Err(ServerError::new(ErrorCode::Exists, message).into());
                }
                Ok(filter)
            }
            other => other,
        }
    }

    /// Makes a filter unless one has that name and these options. One that lacks an option fails
    /// with [`ErrorCode::Exists`].
    pub async fn create_if_missing(
        &self,
        name: impl AsRef<[u8]>,
        options: &Options,
    ) -> Result<Filter> {
        let outcome = self.create(&name, options).await;
        if !outcome.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::Exists)) {
            return outcome;
        }
        let filter = self.filter(name);
        let Some((word, command)) = lacking_option(&filter.info().await?, options) else {
            return Ok(filter);
        };
        let message = format!(
            "{} exists, and not with {word}: leave that option out, or change the filter with {command}",
            escape_name(filter.name())
        );
        Err(ServerError::new(ErrorCode::Exists, message).into())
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

    /// Lets unknown names read as missing again, after a repair that may have lost a filter.
    pub async fn accept_loss(&self) -> Result<()> {
        self.change(&[b"accept-loss"]).await
    }

    /// Runs any command of the text protocol, given as words of any bytes. It is treated as a
    /// write, and so never repeated. A [`Reply::Error`] comes back as `Err`.
    pub async fn command(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Reply> {
        self.call(Request::command(words, Effect::Write)?).await
    }

    /// Like [`command`](Self::command), for one that changes nothing and so may be retried.
    pub async fn query(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Reply> {
        self.call(Request::command(words, Effect::Read)?).await
    }

    pub(crate) fn new(router: Router, timeout: Duration, settings: Builder) -> Self {
        let limits = WaitLimits { timeout, fails_fast: false };
        Self { router: Arc::new(router), limits, losses: None, settings: Arc::new(settings) }
    }

    #[cfg_attr(not(feature = "mirror"), expect(dead_code, reason = "only a mirror connects again"))]
    pub(crate) fn settings(&self) -> &Builder {
        &self.settings
    }

    pub(crate) fn call(&self, request: Request) -> impl Future<Output = Result<Reply>> {
        self.router.call(Request { losses: self.losses, ..request }, self.limits)
    }

    pub(crate) fn has_connected(&self) -> bool {
        self.router.first.has_connected()
    }

    pub(crate) fn limit_bytes(&self) -> usize {
        self.router.first.limit_bytes()
    }

    pub(crate) async fn change(&self, words: &[&[u8]]) -> Result<()> {
        self.call_for_done(Request::command(words, Effect::Write)?).await
    }

    /// The second word names the filter.
    pub(crate) async fn change_filter(&self, words: &[&[u8]]) -> Result<()> {
        self.call_for_done(Request::about_filter(words, Effect::Write)?).await
    }

    /// The second word names the filter.
    pub(crate) async fn query_filter(&self, words: &[impl AsRef<[u8]>]) -> Result<Reply> {
        self.call(Request::about_filter(words, Effect::Read)?).await
    }

    async fn call_for_done(&self, request: Request) -> Result<()> {
        match self.call(request).await? {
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
        self.change_filter(&all).await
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
