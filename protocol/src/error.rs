//! The errors that a server sends.

use serde::{Deserialize, Serialize};

use crate::OptionError;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    /// The cause, for programs.
    pub code: ErrorCode,
    /// The cause, for people: one line.
    pub message: String,
}

impl Error {
    /// An error with the given code and message.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn bad_arguments(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::BadArguments, message)
    }

    pub(crate) fn too_large(max_request_bytes: usize) -> Self {
        let message = format!("Request is over the limit of {max_request_bytes} bytes");
        Self::new(ErrorCode::TooLarge, message)
    }

    /// Replaces a reply that does not fit its request, so that the caller still gets one.
    pub(crate) fn mismatched_reply() -> Self {
        Self::new(ErrorCode::Internal, "The server's reply does not fit the request")
    }

    /// Appends the message with no byte that could end a line.
    pub(crate) fn write_message(&self, out: &mut Vec<u8>) {
        out.extend(self.message.bytes().map(|b| if b.is_ascii_control() { b' ' } else { b }));
    }
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::bad_arguments(error.to_string())
    }
}

/// The causes of failure. The numbers travel in the binary protocol and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u16", into = "u16")]
#[repr(u16)]
#[non_exhaustive]
pub enum ErrorCode {
    /// The bytes were not a request. The connection is closed.
    Malformed = 1,
    /// The request is over a size limit.
    TooLarge = 2,
    /// There is no such command.
    UnknownCommand = 3,
    /// An argument is missing, surplus or out of range.
    BadArguments = 4,
    /// There is no such filter.
    NoSuchFilter = 5,
    /// There already is such a filter.
    Exists = 6,
    /// The filter's kind does not support this.
    WrongKind = 7,
    /// A fixed filter has no room for a new key.
    Full = 8,
    /// The memory budget has no room.
    OutOfMemory = 9,
    /// The filter may have lost keys.
    Damaged = 10,
    /// The disk failed or is full, and nothing was changed.
    Storage = 11,
    /// The disk failed after the write was applied: it may or may not survive.
    OutcomeUnknown = 12,
    /// `clear` needs a closed filter.
    NotClosed = 13,
    /// A rebuild or a transaction forbids this for now.
    Conflict = 14,
    /// The server has too many connections or unfinished requests.
    Overloaded = 15,
    /// The server wants a password, and has not been given the right one.
    Unauthenticated = 16,
    /// The caller's rights do not allow this.
    Forbidden = 17,
    /// A fault of the server's own, or a code that this version does not know.
    Internal = 18,
    /// The filters do not go together, or the result would pass its prob.
    Incompatible = 19,
    /// The server's group has no leader or no majority, and nothing was changed.
    Unavailable = 20,
    /// The request needs several slots in one step, and the cluster has several groups.
    CrossSlot = 21,
    /// The group does not serve the slot, and nothing was changed. Nodes tell this to each other.
    WrongGroup = 22,
    /// Another group has the slot, and nothing was changed. Only Redis Cluster's clients get this.
    Moved = 23,
}

impl ErrorCode {
    /// The code with this number in the binary protocol.
    pub fn from_number(number: u16) -> Self {
        match number {
            1 => Self::Malformed,
            2 => Self::TooLarge,
            3 => Self::UnknownCommand,
            4 => Self::BadArguments,
            5 => Self::NoSuchFilter,
            6 => Self::Exists,
            7 => Self::WrongKind,
            8 => Self::Full,
            9 => Self::OutOfMemory,
            10 => Self::Damaged,
            11 => Self::Storage,
            12 => Self::OutcomeUnknown,
            13 => Self::NotClosed,
            14 => Self::Conflict,
            15 => Self::Overloaded,
            16 => Self::Unauthenticated,
            17 => Self::Forbidden,
            19 => Self::Incompatible,
            20 => Self::Unavailable,
            21 => Self::CrossSlot,
            22 => Self::WrongGroup,
            23 => Self::Moved,
            _ => Self::Internal,
        }
    }
}

impl From<u16> for ErrorCode {
    fn from(number: u16) -> Self {
        Self::from_number(number)
    }
}

impl From<ErrorCode> for u16 {
    fn from(code: ErrorCode) -> Self {
        code as u16
    }
}
