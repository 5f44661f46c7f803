//! The options that say how to read a key file.

/// How a command reads its key files.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "key_file")]
pub struct Args {
    /// Take the keys from this column of a table (its name, or its position from 1), or from this
    /// field of JSON Lines
    #[arg(long, value_name = "NAME|N", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub column: Option<String>,

    /// How the file quotes or escapes its keys, where that cannot be told from the file
    #[arg(long, value_name = "FORMAT")]
    pub input_format: Option<Format>,

    /// The character between a table's columns, or "tab", where that cannot be told from the file
    #[arg(long, value_name = "CHAR", requires = "column", value_parser = parse_separator)]
    pub separator: Option<u8>,

    /// Take each line as one key, whatever the file looks like
    #[arg(long, conflicts_with_all = ["column", "input_format", "separator"])]
    pub whole_lines: bool,

    /// The lines may be any text, such as a log, so only a table at the top is refused. For
    /// commands that print the lines again.
    #[arg(skip)]
    pub is_free_text: bool,
}

/// How keys are written in a file.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A table whose cells may be in double quotes
    Csv,
    /// A table with no quoting or escapes, as from psql -A or sqlite3
    Unquoted,
    /// PostgreSQL's COPY text format: tabs, backslash escapes, and \N for a null
    Copy,
    /// Like copy, with the escapes of mysql --batch and of ClickHouse's TabSeparated
    Mysql,
    /// JSON Lines: one JSON value on each line
    Jsonl,
}

impl Format {
    pub(super) fn has_escapes(self) -> bool {
        matches!(self, Self::Copy | Self::Mysql)
    }
}

fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\\\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected \"tab\" or one ASCII character, other than a quote or a backslash"),
    }
}
