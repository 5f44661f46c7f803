//! Following a column: the commands, and the loop that outlasts failures.

mod awaited;
mod copy;
mod dead_keys;
mod session;
mod shared;
mod stored;
mod stream;
mod tag;
mod target;
mod verify;
mod vouch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use maybed_client::{Filter, Options};
use tokio::time::{sleep, timeout};

use self::session::Session;
use self::target::Target;
pub use self::verify::{Verified, verify};
use crate::error::{Error, Result, refused};
use crate::source::Source;
use crate::source::objects::Slot;
use crate::wire::Database;

/// Commits may be waiting, so a failure is followed by only a short pause.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A filter that cannot be told to stop saying No in this time stops by itself soon after.
const LAPSE_TIMEOUT: Duration = Duration::from_secs(2);
/// PostgreSQL may take this long to see that a follower has gone.
const SESSION_END_TIME: Duration = Duration::from_secs(2);

/// Is told how many rows a copy has read and about how many there are, and `None` at its end.
pub type Progress = Arc<dyn Fn(Option<(u64, u64)>) + Send + Sync>;

/// A column to follow, and its filter.
#[derive(Clone)]
pub struct Follow {
    /// The filter.
    pub filter: Filter,
    /// The database.
    pub database: Database,
    /// The table, as SQL would name it.
    pub table: String,
    /// The column.
    pub column: String,
    /// How long a committed row may get No. With `None`, commits wait for the filter.
    pub max_lag: Option<Duration>,
    /// The share of the filter's keys that may be of no row before it is rebuilt.
    pub max_dead: f64,
    /// Those of the filter. What is left out stays as it is, or is the server's default.
    pub options: Options,
    /// Whether a filter that has keys from elsewhere may be replaced.
    pub replace: bool,
    /// The filters that commits in this database are to wait for, so that one setting names them all.
    pub synchronous_filters: Vec<Vec<u8>>,
    /// Shows a copy's progress.
    pub progress: Progress,
}

impl Follow {
    fn source(&self) -> Source {
        Source::new(&self.database, self.filter.name())
    }
}

/// Keeps the filter in step until `stop` completes. It fails only if it cannot begin, or the filter
/// becomes another's.
pub async fn follow(follow: &Follow, stop: impl Future<Output = ()>) -> Result<()> {
    let (mut stop, mut session) = (std::pin::pin!(stop), Session::new(follow));
    let mut last_failure = String::new();
    loop {
        let outcome = tokio::select! {
            Err(error) = session.run() => Some(error),
            () = &mut stop => None,
        };
        if let Some(error @ Error::Foreign(_)) = outcome {
            return Err(error);
        }
        let needs_copy = outcome.as_ref().is_some_and(|error| !error.is_passing());
        if std::mem::take(&mut session.has_filter) {
            // PostgreSQL shows commits that it held back once it restarts.
            let target = Target(&follow.filter);
            let lapse =
                async { if needs_copy { target.invalidate().await } else { target.lapse().await } };
            let _ = timeout(LAPSE_TIMEOUT, lapse).await;
        }
        let Some(error) = outcome else { return Ok(()) };
        if !session.has_begun && !error.delays_first_start() {
            return Err(error);
        }
        if std::mem::take(&mut session.has_streamed) || last_failure != error.to_string() {
            last_failure = error.to_string();
            tracing::warn!("{error}; the filter answers Yes until following resumes");
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// What [`stop`] found.
pub struct Stopped {
    /// There was a slot to remove.
    pub had_slot: bool,
    /// Commits still wait for the follower.
    pub is_listed: bool,
}

/// Removes the slot, the publication and the trigger of a filter. The filter is left loading, since
/// a Redis client would read a missing one as empty.
pub async fn stop(name: &[u8], database: &Database, filter: Option<&Filter>) -> Result<Stopped> {
    let source = Source::new(database, name);
    let mut session = source.connect().await?;
    let deadline = Instant::now() + SESSION_END_TIME;
    while !source.try_lock(&mut session).await? {
        if Instant::now() > deadline {
            return refused("a follower of that filter is running: end it first");
        }
        sleep(RETRY_PAUSE).await;
    }
    let had_slot = source.slot(&mut session).await? != Slot::Missing;
    source.drop_objects(&mut session).await?;
    if let Some(filter) = filter {
        Target(filter).release().await?;
    }
    Ok(Stopped { had_slot, is_listed: source.is_listed(&mut session).await? })
}
