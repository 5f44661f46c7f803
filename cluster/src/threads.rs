//! Where blocking work runs.

use std::io;
use std::time::Duration;

/// How long a thread waits for the group to commit what it needs.
const COMMIT_WAIT: Duration = Duration::from_secs(5);

/// The threads that a member has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// A runtime with a pool for blocking work.
    Many,
    /// A single one, as in a simulation. Work that would wait for another thread fails instead.
    One,
}

impl Threads {
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        match self {
            Self::Many => tokio::task::spawn_blocking(work).await?,
            Self::One => work(),
        }
    }

    pub(crate) fn commit_wait(self) -> Duration {
        if self == Self::Many { COMMIT_WAIT } else { Duration::ZERO }
    }
}
