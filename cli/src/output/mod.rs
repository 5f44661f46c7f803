//! What commands print: tables and records, for people or as JSON.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use bytesize::ByteSize;
use maybed_protocol::escape_name;
use serde::ser::{Serialize, Serializer};
use serde_json::Value;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// One value, both as text and as JSON.
pub struct Cell {
    text: String,
    json: Value,
}

impl Format {
    /// Aligned columns under a header, or an array of objects.
    pub fn table(self, columns: &[&str], rows: &[Vec<Cell>]) -> io::Result<()> {
        if self.json {
            let object = |row| Object(columns.iter().copied().zip(row).collect());
            return print_json(&rows.iter().map(object).collect::<Vec<_>>());
        }
        let header: Vec<_> = columns.iter().map(|name| Cell::text(name.to_uppercase())).collect();
        let lines = || std::iter::once(&header).chain(rows);
        let layout: Vec<_> = (0..columns.len())
            .map(|column| {
                let width = lines().map(|row| row[column].text.chars().count()).max();
                (width.unwrap_or(0), rows.iter().any(|row| row[column].json.is_number()))
            })
            .collect();
        let mut out = stdout();
        for row in lines() {
            let cells = row.iter().zip(&layout).map(|(cell, &(width, numeric))| {
                // Formatting takes widths only up to 65,535.
                let padding = " ".repeat(width - cell.text.chars().count());
                if numeric { padding + &cell.text } else { cell.text.clone() + &padding }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        out.flush()
    }

    /// A line for each field, or one object.
    pub fn record(self, fields: &[(impl AsRef<str>, Cell)]) -> io::Result<()> {
        let fields: Vec<_> = fields.iter().map(|(name, cell)| (name.as_ref(), cell)).collect();
        if self.json {
            return print_json(&Object(fields));
        }
        let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(100);
        let mut out = stdout();
        for (name, cell) in fields {
            writeln!(out, "{name:width$}  {}", cell.text)?;
        }
        out.flush()
    }
}

impl Cell {
    pub fn new(text: impl Display, json: impl Into<Value>) -> Self {
        Self { text: text.to_string(), json: json.into() }
    }

    /// Text that this program wrote. Users' text goes through [`Cell::name`].
    pub fn text(text: impl Display) -> Self {
        Self::new(&text, text.to_string())
    }

    /// A name or a key: escaped for a terminal, and exact in JSON if it is UTF-8.
    pub fn name(name: &[u8]) -> Self {
        Self::new(escape_name(name), json_text(name))
    }

    /// A figure that does not apply.
    pub fn none() -> Self {
        Self::new("-", Value::Null)
    }

    /// A figure that could not be found out.
    pub fn unknown() -> Self {
        Self::new("unknown", Value::Null)
    }

    pub fn flag(yes: bool) -> Self {
        Self::new(if yes { "yes" } else { "no" }, yes)
    }

    pub fn count(count: u64) -> Self {
        Self::new(count, count)
    }

    pub fn bytes(bytes: u64) -> Self {
        Self::new(ByteSize(bytes), bytes)
    }

    /// Three significant digits for people.
    pub fn real(value: f64) -> Self {
        let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
        let tiny = rounded != 0.0 && rounded.abs() < 1e-4;
        Self::new(if tiny { format!("{rounded:e}") } else { rounded.to_string() }, value)
    }

    /// A value that the server sent as a word: a number in JSON if it is written as one.
    pub fn word(word: &str) -> Self {
        word.parse().map_or_else(|_| Self::text(word), |n: serde_json::Number| Self::new(word, n))
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.text)
    }
}

/// Bytes as a JSON string can hold them.
pub fn json_text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| escape_name(bytes).into_owned(), str::to_owned)
}

fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = stdout();
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

pub fn print_line(line: impl Display) -> io::Result<()> {
    let mut out = stdout();
    writeln!(out, "{line}")?;
    out.flush()
}

/// Prints a line on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "maybed: {text}");
}

/// Buffered standard output, which the caller must flush. Once its reader has gone the process
/// ends quietly with success, so print nothing through it before the command's changes are made.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, Pipe(io::stdout().lock()))
}

/// Standard output that ends the process when its reader has gone.
struct Pipe(StdoutLock<'static>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(exit_if_closed)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(exit_if_closed)
    }
}

fn exit_if_closed(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
}

/// A JSON object that keeps its fields in order.
struct Object<'a>(Vec<(&'a str, &'a Cell)>);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, cell)| (name, &cell.json)))
    }
}
