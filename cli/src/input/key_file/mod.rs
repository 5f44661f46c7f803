//! The one reader of key files: a list with a key on each line, one column of a table, or one
//! field of JSON Lines. Each may be compressed with gzip.
//!
//! Memory is bounded whatever the input, and a key is never trimmed or normalised. Where a file
//! could be read in two ways the answer is an error, since a misread key is a wrong No later.

mod args;
mod cell;
mod column;
mod error;
mod escapes;
mod header;
mod json_lines;
mod list;
mod list_check;
mod lookalike;
mod markers;
mod padding;
mod sample;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

pub use args::Args;
use args::Format;
pub use error::Error;
use error::Problem;
use json_lines::JsonLines;
use list::List;
use table::Table;
use text::Text;

use crate::files::paths::{is_stream, shown};

/// The longest line of a list, or row of a table.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// A key and the text that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Never empty.
    pub key: &'a [u8],
    /// The whole line or table row, without its line ending.
    pub line: &'a [u8],
}

/// Streams the keys of one file.
pub struct KeyReader {
    name: String,
    size_bytes: Option<u64>,
    layout: Layout,
}

enum Layout {
    List(List),
    Table(Box<Table>),
    JsonLines(JsonLines),
}

impl KeyReader {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path, args: &Args) -> Result<Self, Error> {
        if is_stream(path) {
            return Self::new("standard input", io::stdin(), None, args);
        }
        let name = shown(path);
        let file = File::open(path).map_err(|cause| Problem::Io(cause).in_file(&name))?;
        if path.extension().is_some_and(|extension| extension == "gz")
            && regular_file_size(path).is_some_and(|size| size < 2)
        {
            return Err(Problem::EmptyGzip.in_file(&name));
        }
        Self::new(&name, file, regular_file_size(path), args)
    }

    /// Counts a file's keys, repeats included. `None` for input that can be read only once.
    pub fn count(path: &Path, args: &Args) -> Result<Option<u64>, Error> {
        if is_stream(path) || (path.exists() && regular_file_size(path).is_none()) {
            return Ok(None);
        }
        Self::open(path, args)?.count_rest().map(Some)
    }

    /// Counts the keys that have not been read.
    pub fn count_rest(mut self) -> Result<u64, Error> {
        let mut count = 0;
        while self.next_key()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// Reads from any source. One without a size is taken for a stream that may pause.
    pub fn new(
        name: &str,
        source: impl Read + Send + 'static,
        size_bytes: Option<u64>,
        args: &Args,
    ) -> Result<Self, Error> {
        let layout = Layout::choose(Box::new(source), size_bytes.is_some(), args);
        let layout = layout.map_err(|problem| problem.in_file(name))?;
        Ok(Self { name: name.to_owned(), size_bytes, layout })
    }

    /// The next key, or `None` at the end. An error ends the reading.
    #[inline]
    pub fn next_key(&mut self) -> Result<Option<&[u8]>, Error> {
        Ok(self.next_entry()?.map(|entry| entry.key))
    }

    /// The next key with its line, or `None` at the end. An error ends the reading.
    #[inline]
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Error> {
        let entry = match &mut self.layout {
            Layout::List(list) => list.next_entry(),
            Layout::Table(table) => table.next_entry(),
            Layout::JsonLines(lines) => lines.next_entry(),
        };
        entry.map_err(|problem| problem.in_file(&self.name))
    }

    /// Whether the next call may wait for a stream. Send a part-filled batch before it does.
    pub fn may_wait(&self) -> bool {
        self.size_bytes.is_none()
            && match &self.layout {
                Layout::List(list) => list.may_wait(),
                Layout::Table(table) => table.may_wait(),
                Layout::JsonLines(lines) => lines.may_wait(),
            }
    }

    /// A table's header row as written, without its line ending.
    pub fn header(&self) -> Option<&[u8]> {
        match &self.layout {
            Layout::List(_) | Layout::JsonLines(_) => None,
            Layout::Table(table) => table.header(),
        }
    }
}

impl Layout {
    fn choose(source: source::Source, is_file: bool, args: &Args) -> Result<Self, Problem> {
        let mut text = Text::new(source::open(source)?);
        let is_json = match (args.input_format, &args.column) {
            (None, None) if args.whole_lines => return Ok(Self::List(List::of_whole_lines(text))),
            (None, None) if is_file => {
                return List::of_file(text, args.is_free_text).map(Self::List);
            }
            (None, None) => return Ok(Self::List(List::of_stream(text, args.is_free_text))),
            (None, Some(_)) => markers::starts_json_object(text.first_line()?),
            (Some(format), _) => format == Format::Jsonl,
        };
        match (is_json, args.separator) {
            (true, None) => Ok(Self::JsonLines(JsonLines::new(text, args.column.clone()))),
            (true, Some(_)) => Err(Problem::SeparatorForJson),
            (false, _) => Ok(Self::Table(Box::new(Table::new(text, args)?))),
        }
    }
}

fn regular_file_size(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}
