//! Why a key file was refused, where, and what to do about it.

use std::io;

use super::MAX_LINE_BYTES;
use super::lookalike::Lookalike;

const NAMES_IN_MESSAGE: usize = 20;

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
         (a tar archive or a database file, say); save it as UTF-8 text"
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

    #[error("the file is {description}")]
    Binary { description: &'static str },

    #[error("the gzip data is cut short: the file has no gzip header")]
    EmptyGzip,

    #[error("line {line} ({start:?}) {lookalike}, or pass --whole-lines if each line is one key")]
    Lookalike { line: u64, start: String, lookalike: Lookalike },

    #[error("the file {lookalike}, or pass --whole-lines if each line is one key")]
    PaddedList { lookalike: Lookalike },

    #[error("line {line} ({start:?}) {lookalike}, or pass --input-format csv if that is a key")]
    LookalikeCell { line: u64, start: String, lookalike: Lookalike },

    #[error("the column {lookalike}, or pass --input-format csv to keep the spaces")]
    PaddedColumn { lookalike: Lookalike },

    #[error(
        "line {line} ({key:?}) looks like it has backslash escapes; pass --input-format copy for \
         PostgreSQL's COPY, --input-format mysql for mysql or ClickHouse, or --whole-lines if each \
         line is one key"
    )]
    EscapesInList { line: u64, key: String },

    #[error(
        "line {line} has a key ({key:?}) that looks like it has backslash escapes; pass \
         --input-format copy for PostgreSQL's COPY, mysql for mysql or ClickHouse, or csv if the \
         backslashes belong to the keys"
    )]
    EscapesInTable { line: u64, key: String },

    #[error(
        "line {line} has a key ({key:?}) with an unknown or unfinished escape; pass --input-format \
         unquoted if the file has no escapes, or export it with line breaks written as \\n"
    )]
    BadEscape { line: u64, key: String },

    #[error(
        "line {line} has its key in quotes; pass --input-format csv to remove them, or if they \
         belong to the key, --input-format unquoted (psql -A, sqlite3) or copy (COPY)"
    )]
    QuotesInTable { line: u64 },

    #[error("line {line} {problem}")]
    Json { line: u64, problem: JsonProblem },

    #[error("line {line} looks like JSON Lines, but the lines above it do not; remove them")]
    TextAboveJson { line: u64 },

    #[error("the file is JSON Lines, which has no separator; leave out --separator")]
    SeparatorForJson,

    #[error("both {first:?} and {second:?} could separate the columns; choose with --separator")]
    TwoSeparators { first: char, second: char },

    #[error(
        "the table seems to have {width} columns; choose one with --column NAME or --column N, \
         and give --separator too if the keys hold the character that seems to separate them"
    )]
    ColumnNeeded { width: usize },

    #[error("there is no column {column}: the table has {width}, and none has that name")]
    TooFewColumns { column: String, width: usize },

    #[error(
        "there is no column {column:?}; the header seems to be line {line}, with {found}; if the table has no header, give the column's position, from 1"
    )]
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
        "line {line} is a ragged row: the table has {expected} cell(s) and this has {found}; \
         mend or remove it, and put quotes around cells that contain the separator"
    )]
    RaggedRow { line: u64, expected: usize, found: usize },

    #[error(
        "line {line} has a cell that starts with a quote and does not end with one; \
         put the whole cell in quotes and double the quotes inside it, or pass \
         --input-format unquoted if the file has no quoting"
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

/// What is wrong with one line of JSON Lines.
#[derive(Debug, thiserror::Error)]
pub(super) enum JsonProblem {
    #[error("is not UTF-8, as JSON must be")]
    NotUtf8,

    #[error(
        "is not one line of JSON Lines ({cause:?}); JSON has no NaN, Infinity or comments, and \
         `jq -c` puts each value on one line"
    )]
    Invalid { cause: String },

    #[error(
        "has no field {field:?}, only [{found}]; name a nested field as OUTER.INNER, and remove \
         the lines that have no key or give them a null"
    )]
    MissingField { field: String, found: String },

    #[error("has more than one field {field:?}; rename all but one")]
    RepeatedField { field: String },

    #[error(
        "has an object or an array ({value:?}) where the key should be; name a field with \
         --column NAME or --column OUTER.INNER, or print an array's items with `jq -r`"
    )]
    NotAKey { value: String },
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

/// The names of columns or fields, few enough for a message.
pub(super) fn quoted_names<'a>(names: impl ExactSizeIterator<Item = &'a [u8]>) -> String {
    let more = names.len().saturating_sub(NAMES_IN_MESSAGE);
    let shown = names.take(NAMES_IN_MESSAGE).map(|name| format!("{:?}", excerpt(name)));
    let rest = (more > 0).then(|| format!("and {more} more"));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}
