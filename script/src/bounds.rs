//! What ends an attempt early. A script cannot catch that.

use std::cell::Cell;
use std::fmt;
use std::time::Instant;

use crate::{MAX_HASHED_ENTRIES, MAX_MEMORY_BYTES};

/// What one attempt may use.
pub struct Bounds {
    pub deadline: Instant,
    pub memory_bytes: usize,
    pub command_bytes: usize,
    pub reply_bytes: usize,
    /// Another attempt may follow it.
    pub is_brief: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Time,
    Memory,
    Table,
    Commands,
    Reply,
    Waiting,
    /// It has not sent the commands that it sent in an earlier attempt.
    Diverged,
}

/// Keeps the present attempt's deadline, and why it was stopped.
#[derive(Default)]
pub struct Watch {
    deadline: Cell<Option<Instant>>,
    stop: Cell<Option<Stop>>,
}

impl Watch {
    pub fn begin(&self, deadline: Instant) {
        self.deadline.set(Some(deadline));
        self.stop.set(None);
    }

    /// Fails if the attempt has been stopped, or its time is up.
    pub fn check(&self) -> mlua::Result<()> {
        let is_late = || self.deadline.get().is_some_and(|deadline| Instant::now() >= deadline);
        if self.stop.get().is_some() || is_late() { Err(self.stop(Stop::Time)) } else { Ok(()) }
    }

    /// Returns the error that unwinds the script. The first cause stands.
    pub fn stop(&self, cause: Stop) -> mlua::Error {
        self.stop.set(self.stop.get().or(Some(cause)));
        mlua::Error::runtime("stopped")
    }

    pub fn cause(&self) -> Option<Stop> {
        self.stop.get()
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time => f.write_str("it has used up its time"),
            Self::Memory => write!(f, "it needs over {} MiB of memory", MAX_MEMORY_BYTES >> 20),
            Self::Table => {
                write!(f, "a table has over {MAX_HASHED_ENTRIES} entries outside its array")
            }
            Self::Commands => f.write_str("its commands are too long in all"),
            Self::Reply => f.write_str("its reply is too long"),
            Self::Waiting => f.write_str("a command had to wait"),
            Self::Diverged => f.write_str("its commands depend on the addresses of its tables"),
        }
    }
}
