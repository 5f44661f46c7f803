//! A copy of a filter in this process, which answers checks while it holds a lease.

mod follower;
mod fork;

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use maybed_mirror::{Reader, steady_ns};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::follower::{Follower, Progress};
pub use self::fork::fork_count;
use super::counter::Counter;
use crate::{Batch, Error, Filter, Guard, Result};

/// A new mirror is waited for until it has a lease. That of a loading filter gets none.
const FIRST_LEASE_WAIT: Duration = Duration::from_millis(200);
/// How long a drop waits for the lease to be handed back, since the process may be about to exit.
const DROP_WAIT: Duration = Duration::from_millis(50);
/// A batch is checked in runs of this many keys, since an update may have to wait for a run.
const RUN_KEYS: usize = 1024;

/// A filter whose checks need no round trip. It never denies a key that was acknowledged to anyone.
///
/// It answers from a copy that a thread of its own keeps fresh, and asks the server whenever it
/// cannot be sure of that copy. Clones are cheap and share it. Like a [`Filter`] it stands for a
/// name, and follows whatever filter has that name.
///
/// ```no_run
/// # async fn example(client: maybed_client::Client) -> maybed_client::Result<()> {
/// let users = client.open_or_create("users", &"mirror=250ms".parse()?).await?.mirror().await?;
/// users.add("ann").await?;
/// assert!(users.check("ann").await?);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Mirror {
    filter: Filter,
    local: Arc<Local>,
}

/// The limits of a [`Mirror`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MirrorOptions {
    /// The memory that it may take, which must be twice the filter's size. The default is 1 GiB.
    pub max_bytes: u64,
}

/// How a [`Mirror`] is doing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MirrorStatus {
    /// Whether checks are answered in process now.
    pub has_lease: bool,
    /// How many keys have been.
    pub checks: u64,
    /// How often the whole filter has been fetched.
    pub snapshots: u64,
    /// What last went wrong, unless there has been an update since.
    pub error: Option<Error>,
}

#[derive(Debug)]
struct Local {
    reader: Reader,
    checks: Arc<Counter>,
    /// The [`fork_count`] of the process that has the thread.
    fork_count: u64,
    /// `None` only while it is dropped.
    thread: Option<Thread>,
}

/// The handle's end of the follower's thread.
#[derive(Debug)]
struct Thread {
    stop: CancellationToken,
    progress: watch::Receiver<Progress>,
    /// It is disconnected when the thread ends.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Default for MirrorOptions {
    fn default() -> Self {
        Self { max_bytes: 1 << 30 }
    }
}

impl Filter {
    /// Fetches a copy of the filter, which must allow that: see [`set_lease`](Self::set_lease).
    pub async fn mirror(&self) -> Result<Mirror> {
        self.mirror_with(MirrorOptions::default()).await
    }

    /// [`mirror`](Self::mirror) with other limits.
    pub async fn mirror_with(&self, options: MirrorOptions) -> Result<Mirror> {
        let (mirror, mut progress) = self.start_mirror(options, false)?;
        let _ = progress.wait_for(|now| now.snapshots > 0 || now.error.is_some()).await;
        if let Progress { snapshots: 0, error, .. } = &*progress.borrow() {
            let stopped = || Error::Setup("the mirror's thread has stopped".to_owned());
            return Err(error.clone().unwrap_or_else(stopped));
        }
        let _ = timeout(FIRST_LEASE_WAIT, progress.wait_for(|now| now.had_lease)).await;
        Ok(mirror)
    }

    /// A mirror that asks the server until its copy has come. It keeps trying for one, and tells a
    /// refusal only in its [`status`](Mirror::status).
    pub fn lazy_mirror(&self, options: MirrorOptions) -> Result<Mirror> {
        self.start_mirror(options, true).map(|(mirror, _)| mirror)
    }

    fn start_mirror(
        &self,
        options: MirrorOptions,
        is_lazy: bool,
    ) -> Result<(Mirror, watch::Receiver<Progress>)> {
        let (sender, progress) = watch::channel(Progress::default());
        let follower = Follower {
            settings: self.client().settings().clone(),
            name: self.name().into(),
            max_bytes: options.max_bytes,
            is_lazy,
            reader: Reader::default(),
            checks: Arc::default(),
            progress: sender,
            stop: CancellationToken::new(),
        };
        let (running, ended) = mpsc::channel();
        let thread =
            Thread { stop: follower.stop.clone(), progress: progress.clone(), ended: ended.into() };
        let (reader, checks) = (follower.reader.clone(), follower.checks.clone());
        let local =
            Arc::new(Local { reader, checks, fork_count: fork_count(), thread: Some(thread) });
        follower.spawn(running)?;
        Ok((Mirror { filter: self.clone(), local }, progress))
    }
}

impl Mirror {
    /// Whether the key may be present. `false` is certain.
    #[inline]
    pub async fn check(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        match self.try_check(&key) {
            Some(answer) => Ok(answer),
            // Boxed, so that the usual case does not carry the state of a call.
            None => Box::pin(self.filter.check(key)).await,
        }
    }

    /// [`check`](Self::check) for any number of keys, which is faster for each. If the copy can
    /// answer, it does so in this call.
    pub fn check_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        let keys: Vec<_> = keys.into_iter().collect();
        match self.try_check_many(&keys) {
            Some(answers) => Box::pin(std::future::ready(Ok(answers))),
            None => self.filter.check_many(keys),
        }
    }

    /// `false` if the key is certainly absent. It never waits: in doubt it is `true`.
    #[inline]
    pub fn may_contain(&self, key: impl AsRef<[u8]>) -> bool {
        self.try_check(key) != Some(false)
    }

    /// The copy's answer, or `None` if the server must be asked. It never waits.
    #[inline]
    pub fn try_check(&self, key: impl AsRef<[u8]>) -> Option<bool> {
        self.local.check(key.as_ref())
    }

    /// [`try_check`](Self::try_check) for any number of keys.
    pub fn try_check_many(&self, keys: &[impl AsRef<[u8]>]) -> Option<Vec<bool>> {
        let (reader, mut answers) = (self.local.reader()?, Vec::with_capacity(keys.len()));
        for run in keys.chunks(RUN_KEYS) {
            reader
                .check_many(run.iter().map(AsRef::as_ref), steady_ns(), &mut answers)
                .then_some(())?;
        }
        self.local.checks.add(keys.len() as u64);
        Some(answers)
    }

    /// Adds a key at the server. Once this returns, every mirror has it or has stopped answering.
    pub async fn add(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.filter.add(key).await
    }

    /// [`add`](Self::add) for any number of keys.
    pub fn add_many(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Batch {
        self.filter.add_many(keys)
    }

    /// A guard whose checks go to this mirror.
    pub fn guard(&self) -> Guard {
        Guard::new(self.filter.clone()).on_mirror(self.clone())
    }

    /// The filter at the server, for all other calls.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// How it is doing.
    pub fn status(&self) -> MirrorStatus {
        let progress = self.local.thread().map(|thread| thread.progress.borrow().clone());
        let Progress { snapshots, error, .. } = progress.unwrap_or_default();
        let has_lease = self.local.reader().is_some_and(|reader| reader.has_lease(steady_ns()));
        MirrorStatus { has_lease, checks: self.local.checks.total(), snapshots, error }
    }

    /// Frees the copy and hands back the lease, so that no write waits for it. Clones ask the
    /// server from then on. Dropping the last clone does the same, but waits only 50 ms for that.
    pub async fn close(&self) {
        if let Some(Thread { stop, progress, .. }) = self.local.thread() {
            stop.cancel();
            let _ = progress.clone().wait_for(|_| false).await;
        }
    }
}

impl Local {
    fn check(&self, key: &[u8]) -> Option<bool> {
        let answer = self.reader()?.check(key, steady_ns)?;
        self.checks.add(1);
        Some(answer)
    }

    #[inline]
    fn reader(&self) -> Option<&Reader> {
        self.thread().map(|_| &self.reader)
    }

    /// `None` in the child of a fork. Its parent acknowledges updates that the child never gets.
    #[inline]
    fn thread(&self) -> Option<&Thread> {
        self.thread.as_ref().filter(|_| self.fork_count == fork_count())
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let Some(Thread { stop, ended, .. }) = self.thread() else {
            // A thread that is gone may hold its locks.
            return std::mem::forget(self.thread.take());
        };
        stop.cancel();
        let _ = ended.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(DROP_WAIT);
    }
}
