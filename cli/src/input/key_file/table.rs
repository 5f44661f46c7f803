//! One column of a table.

use std::io::{self, Read};
use std::ops::Range;

use csv::ByteRecord;
use memchr::{memchr, memchr_iter, memchr2};

use super::error::{Problem, excerpt};
use super::text::{Text, is_blank, is_line_end, whole_lines, without_mark};
use super::{Entry, MAX_LINE_BYTES, header, shape};

pub(super) struct Table {
    parser: csv::Reader<Feed>,
    cells: ByteRecord,
    /// The text of `cells` stays pending until the next row is read. This is its length.
    row_bytes: usize,
    header: Vec<u8>,
    is_header_padded: bool,
    width: usize,
    key_index: usize,
    separator: u8,
}

impl Table {
    pub(super) fn new(mut text: Text, column: &str) -> Result<Self, Problem> {
        let header::Header { offset, separator, key_index } = header::find(&mut text, column)?;
        text.consume(offset);
        let feed = Feed { text, fed_bytes: 0, problem: None };
        let mut table = Self {
            parser: shape::dialect(separator).from_reader(feed),
            cells: ByteRecord::new(),
            row_bytes: 0,
            header: Vec::new(),
            is_header_padded: false,
            width: 0,
            key_index,
            separator,
        };
        let row = table.next_row()?.unwrap_or_default();
        table.header = without_mark(&table.text().pending()[row]).to_vec();
        table.is_header_padded = table.cells.get(key_index).is_some_and(is_padded);
        table.width = table.cells.len();
        Ok(table)
    }

    pub(super) fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Problem> {
        while let Some(row) = self.next_row()? {
            // Joined exports repeat the header. In a lone column it could as well be a key.
            let is_header =
                self.width > 1 && without_mark(&self.text().pending()[row.clone()]) == self.header;
            if is_header || is_blank(self.cells.as_slice()) {
                continue;
            }
            let line = || self.text().line_at(row.start);
            let (expected, found) = (self.width, self.cells.len());
            let Some(key) = self.cells.get(self.key_index).filter(|_| found == expected) else {
                return Err(Problem::RaggedRow { line: line(), expected, found });
            };
            // A spreadsheet's legacy encoding would give other keys than its user sees.
            if !key.is_ascii() && str::from_utf8(key).is_err() {
                return Err(Problem::NotUtf8 { line: line() });
            }
            if !is_blank(key) {
                if self.is_header_padded && is_padded(key) {
                    return Err(Problem::PaddedKey { line: line(), key: excerpt(key) });
                }
                let (key, line) = (&self.cells[self.key_index], &self.text().pending()[row]);
                return Ok(Some(Entry { key, line }));
            }
        }
        Ok(None)
    }

    /// Judged without parsing: false if the next line is a whole row with a key in it.
    pub(super) fn may_wait(&self) -> bool {
        let ahead = &self.text().pending()[self.row_bytes..];
        whole_lines(ahead).find(|line| !line.is_empty()).is_none_or(|line| {
            let key = line.split(|&byte| byte == self.separator).nth(self.key_index);
            key.is_none_or(|key| is_blank(key) || key == b"\"\"")
                || memchr_iter(b'"', line).count() % 2 == 1
        })
    }

    pub(super) fn header(&self) -> &[u8] {
        &self.header
    }

    pub(super) fn text(&self) -> &Text {
        &self.parser.get_ref().text
    }

    /// Parses a row into `cells`, and gives its place in the pending text.
    fn next_row(&mut self) -> Result<Option<Range<usize>>, Problem> {
        self.parser.get_mut().release(std::mem::take(&mut self.row_bytes));
        let before = self.parser.position().byte();
        match self.parser.read_byte_record(&mut self.cells) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(cause) => {
                let problem = self.parser.get_mut().problem.take();
                return Err(problem.unwrap_or_else(|| Problem::Io(cause.into())));
            }
        }
        self.row_bytes = (self.parser.position().byte() - before) as usize;
        let text = &self.text().pending()[..self.row_bytes];
        let row = between_line_ends(text);
        if row.len() > MAX_LINE_BYTES {
            return Err(Problem::LongRow { line: self.text().line_at(row.start) });
        }
        if self.has_harmful_quote(&text[row.clone()]) {
            return Err(Problem::StrayQuote { line: self.text().line_at(row.start) });
        }
        Ok(Some(row))
    }

    /// The parser forgives a stray quote, though it may change the key or swallow later rows.
    fn has_harmful_quote(&self, row: &[u8]) -> bool {
        if memchr(b'"', row).is_none() {
            return false;
        }
        let mut start = 0;
        for (index, cell) in self.cells.iter().enumerate() {
            let mut end = start + cell.len();
            if row.get(start) == Some(&b'"') {
                end += 2 + cell.iter().filter(|&&byte| byte == b'"').count();
                let is_closed = row.get(end - 1) == Some(&b'"')
                    && row.get(end).is_none_or(|&byte| byte == self.separator);
                if !is_closed {
                    return index <= self.key_index || memchr2(b'\n', b'\r', row).is_some();
                }
            }
            start = end + 1;
        }
        false
    }
}

fn is_padded(cell: &[u8]) -> bool {
    cell.starts_with(b" ") || cell.ends_with(b" ")
}

fn between_line_ends(text: &[u8]) -> Range<usize> {
    let start = text.iter().take_while(|byte| is_line_end(byte)).count();
    let trailing = text[start..].iter().rev().take_while(|byte| is_line_end(byte)).count();
    start..text.len() - trailing
}

/// Copies text to the parser and leaves it pending, which keeps each row as written and bounds it.
struct Feed {
    text: Text,
    fed_bytes: usize,
    problem: Option<Problem>,
}

impl Feed {
    fn release(&mut self, length: usize) {
        self.text.consume(length);
        self.fed_bytes -= length;
    }

    fn refill(&mut self) -> Result<(), Problem> {
        if !self.text.fill()? && self.text.is_full() {
            let row = between_line_ends(self.text.pending());
            return Err(Problem::LongRow { line: self.text.line_at(row.start) });
        }
        Ok(())
    }
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fed_bytes == self.text.pending().len()
            && let Err(problem) = self.refill()
        {
            self.problem = Some(problem);
            return Err(io::ErrorKind::InvalidData.into());
        }
        let length = (&self.text.pending()[self.fed_bytes..]).read(buffer)?;
        self.fed_bytes += length;
        Ok(length)
    }
}
