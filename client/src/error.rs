//! Why a call failed, and what that means for a write.

use crate::{ErrorCode, OptionError, ServerError};

/// The outcome of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A write that fails changed nothing, unless the error is
/// [`Partial`](Self::Partial) or [`is_outcome_unknown`](Self::is_outcome_unknown).
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the call.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// The address, the TLS settings or an argument cannot be used.
    #[error("{0}")]
    Setup(String),
    /// No connection could be made.
    #[error("cannot connect to {address}: {cause}")]
    Connect {
        /// The server, or several with commas between.
        address: String,
        /// Why the latest attempt failed.
        cause: String,
    },
    /// The connection ended before the reply came.
    #[error("lost the connection to the server: {0}")]
    Disconnected(String),
    /// No reply came in time.
    #[error("the server did not answer in time")]
    Timeout,
    /// A key or a command does not fit in one request. It was not sent.
    #[error("a key or command is over the server's request limit of {limit_bytes} bytes")]
    TooLarge {
        /// The server's `max_request`.
        limit_bytes: usize,
    },
    /// An import or a download cannot go on. Nothing on the server has changed.
    #[error("{0}")]
    Transfer(String),
    /// The server sent something that does not answer the call.
    #[error("the server's reply does not fit the request")]
    UnfitReply,
    /// A write was sent and not acknowledged, so it may or may not have been applied. It is never
    /// repeated.
    #[error("{0}, so the write may or may not have been applied")]
    OutcomeUnknown(Box<Error>),
    /// A batch of writes stopped after some keys.
    #[error("{cause} (after {} keys of the batch)", done.len())]
    Partial {
        /// The answers for the first keys, which are acknowledged.
        done: Vec<bool>,
        /// What stopped the rest.
        cause: Box<Error>,
    },
}

/// Options that cannot be read fail as they would at the server.
impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::Server(error.into())
    }
}

impl Error {
    /// A request too long for the length field of a frame.
    pub(crate) const OVER_ANY_LIMIT: Self = Self::TooLarge { limit_bytes: u32::MAX as usize };

    /// The server's code for the cause, if it was the server that refused.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Server(error) => Some(error.code),
            Self::Partial { cause, .. } => cause.code(),
            _ => None,
        }
    }

    /// Whether some of the write may have been applied without being acknowledged.
    pub fn is_outcome_unknown(&self) -> bool {
        match self {
            Self::OutcomeUnknown(_) => true,
            Self::Partial { cause, .. } => cause.is_outcome_unknown(),
            _ => self.code() == Some(ErrorCode::OutcomeUnknown),
        }
    }
}
