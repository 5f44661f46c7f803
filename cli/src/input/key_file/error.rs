//! Why a key file was refused, where, and what to do about it.

use std::io;

use super::MAX_LINE_BYTES;

/// A problem in a named file.
#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct Error {
    file: String,
    problem: Problem,
}

/// Text from the file is quoted with `{:?}`, so that it cannot drive a terminal.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{0}")]
    Io(io::Error),

    #[error(
        "line {line} has a NUL byte, so this is UTF-16 without a byte-order mark, or not text \
         (a workbook or a compressed file, say); save it as UTF-8 text"
    )]
    Nul { line: u64 },

    #[error(
        "line {line} is longer than the limit of {MAX_LINE_BYTES} bytes; put one key on each line"
    )]
    LongLine { line: u64 },

    #[error(
        "line {line} starts a row longer than the limit of {MAX_LINE_BYTES} bytes; \
         look there for a quote that is never closed"
    )]
    LongRow { line: u64 },

    #[error(
        "line {line} ({start:?}) looks like the top of a table {shape}; pass --column NAME to \
         read one column, or --whole-lines if each line is one key"
    )]
    TableWithoutColumn { line: u64, start: String, shape: &'static str },

    #[error("there is no column {column:?}; the header seems to be line {line}, with {found}")]
    MissingColumn { column: String, line: u64, found: String },

    #[error("there is no column {column:?}: no header was found at the top of the file")]
    NoHeader { column: String },

    #[error("line {line} has more than one column {column:?}; rename all but one")]
    RepeatedColumn { column: String, line: u64 },

    #[error(
        "line {line} and line {other_line} could each be the header with the column {column:?}; \
         remove the rows above the header, and give every column a name"
    )]
    TwoHeaders { column: String, line: u64, other_line: u64 },

    #[error(
        "line {line} is a ragged row: the header has {expected} cell(s) and this has {found}; \
         mend or remove it, and put quotes around cells that contain the separator"
    )]
    RaggedRow { line: u64, expected: usize, found: usize },

    #[error(
        "line {line} has a cell that starts with a quote and does not end with one; \
         put the whole cell in quotes and double the quotes inside it"
    )]
    StrayQuote { line: u64 },

    #[error(
        "line {line} has a space around its key {key:?}, as the header has around the column's name; \
         keys are never trimmed, so remove the spaces (from the header alone, if they belong to the keys)"
    )]
    PaddedKey { line: u64, key: String },

    #[error("line {line} has a key that is not UTF-8; save the table as UTF-8")]
    NotUtf8 { line: u64 },
}

impl Problem {
    #[cold]
    pub(super) fn in_file(self, file: &str) -> Error {
        Error { file: file.to_owned(), problem: self }
    }
}

/// The start of a line or cell, short enough for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(text).chars().take(60).collect()
}
