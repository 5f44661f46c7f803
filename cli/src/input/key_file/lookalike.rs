//! What a file seems to hold instead of plain keys, and the advice for each case.

use std::fmt;

/// What a file seems to be, instead of plain keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lookalike {
    Table {
        separator: u8,
    },
    QuotedCell,
    /// The borders, headings or alignment that a database client prints for people.
    Frame,
    RowCount,
    LeadingSpaces,
    TrailingSpaces,
    Null,
    RedisReply,
    ErrorMessage,
    SqlDump,
    SqlValues,
    Json,
    JsonLines,
    Markup,
    ControlCodes,
}

/// The cause and the way out, to follow the name of a line or a file.
impl fmt::Display for Lookalike {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const BARE_VALUES: &str = "print bare values (psql -At, mysql -BNr, sqlite3 -list, \
                                   duckdb -list -noheader) or export CSV";
        let (cause, advice) = match self {
            Self::Table { separator } => (
                match separator {
                    b'\t' => "looks like the top of a table separated by tabs",
                    b',' => "looks like the top of a table separated by commas",
                    b';' => "looks like the top of a table separated by semicolons",
                    _ => "looks like the top of a table separated by |",
                },
                "pass --column NAME or --column N to read one column",
            ),
            Self::QuotedCell => (
                "is in quotes, like a cell of CSV",
                "pass --column 1 to read CSV or --input-format jsonl for JSON strings, use redis-cli --raw",
            ),
            Self::Frame => {
                ("looks like part of a table that is formatted for display", BARE_VALUES)
            }
            Self::RowCount => ("looks like the row count under a query's result", BARE_VALUES),
            Self::LeadingSpaces => (
                "has padded keys: every line or cell in a run starts with a space, as from psql -t",
                "remove the spaces, print bare values with psql -At",
            ),
            Self::TrailingSpaces => (
                "has padded keys: they end in spaces, as in a column of fixed width",
                "remove the spaces (in SQL, with rtrim)",
            ),
            Self::Null => (
                "looks like a null from a database client",
                "leave nulls out of the query, pass --input-format mysql for mysql's batch output",
            ),
            Self::RedisReply => ("looks like a reply as redis-cli shows it", "use redis-cli --raw"),
            Self::ErrorMessage => (
                "looks like a database's error message, so keys may be missing",
                "fix the query and export again",
            ),
            Self::SqlDump => ("looks like part of an SQL dump", "restore it and select the keys"),
            Self::SqlValues => ("looks like SQL values, in their quotes or brackets", BARE_VALUES),
            Self::Json => (
                "looks like a JSON array or document",
                "turn it into lines with `jq -r '.[]'` or `jq -r '.[].FIELD'`",
            ),
            Self::JsonLines => ("looks like JSON Lines", "pass --column NAME to read one field"),
            Self::Markup => ("looks like HTML or XML", "export the keys as text or CSV"),
            Self::ControlCodes => (
                "has a terminal's colour codes or ASCII's separator characters",
                "export the keys as plain text",
            ),
        };
        write!(out, "{cause}; {advice}")
    }
}
