//! Why following has stopped.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why following has stopped. No message holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting, the table or the database must be changed.
    #[error("{0}")]
    Refused(String),
    /// The filter may lack rows that no change will bring, so it needs a new copy.
    #[error("{0}")]
    NeedsCopy(&'static str),
    /// Another follower or an older copy has left the filter at another position.
    #[error("the filter is not at the position where this follower left it")]
    OtherPosition,
    /// The server may have restarted behind a node that forwards to it.
    #[error("another server process answers for the filter, and may have older data")]
    OtherServer,
    /// Another follower may have taken over.
    #[error("this follower has lost its lock")]
    LostLock,
    /// The filter has keys that following would drop.
    #[error("the filter {0}, which following would drop: give --replace, or another name")]
    Foreign(&'static str),
    /// The connection to PostgreSQL failed.
    #[error("PostgreSQL cannot be reached: {0}")]
    Connection(io::Error),
    /// PostgreSQL refused something.
    #[error("PostgreSQL says: {message}")]
    Postgres {
        /// Its SQLSTATE.
        code: String,
        /// Its words, with controls escaped.
        message: String,
    },
    /// PostgreSQL sent what this program does not understand.
    #[error("a message from PostgreSQL makes no sense")]
    Malformed,
    /// A call to maybed failed.
    #[error(transparent)]
    Maybed(#[from] maybed_client::Error),
}

impl Error {
    /// Whether a first start waits for it to end, where other failures end the follower.
    pub(crate) fn delays_first_start(&self) -> bool {
        let has_no_leader = matches!(self, Self::Maybed(error)
            if error.code() == Some(maybed_client::ErrorCode::Unavailable));
        has_no_leader || self.is_slot_in_use()
    }

    /// Whether another connection still has the slot.
    fn is_slot_in_use(&self) -> bool {
        matches!(self, Self::Postgres { code, .. } if code == "55006")
    }

    /// Whether going on from the slot's position could work. Otherwise the same change would fail again.
    pub(crate) fn is_passing(&self) -> bool {
        use maybed_client::ErrorCode::{Conflict, Damaged, Full, NoSuchFilter};

        match self {
            Self::Connection(_) | Self::OtherPosition | Self::OtherServer | Self::LostLock => true,
            // The classes of connections, passwords, resources and shutdowns.
            Self::Postgres { code, .. } => {
                self.is_slot_in_use()
                    || ["08", "28", "53", "57"].iter().any(|c| code.starts_with(c))
            }
            Self::Maybed(maybed_client::Error::Partial { cause, .. }) => {
                Self::Maybed((**cause).clone()).is_passing()
            }
            Self::Maybed(maybed_client::Error::TooLarge { .. }) => false,
            Self::Maybed(error) => {
                !matches!(error.code(), Some(Conflict | Damaged | Full | NoSuchFilter))
            }
            Self::Refused(_) | Self::NeedsCopy(_) | Self::Foreign(_) | Self::Malformed => false,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

impl From<bytes::TryGetError> for Error {
    fn from(_: bytes::TryGetError) -> Self {
        Self::Malformed
    }
}

pub fn refused<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::Refused(cause.into()))
}

/// Text from the database or the user, as a terminal may show it.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}
