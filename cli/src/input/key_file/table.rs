//! One column of a table.

use std::io::{self, Read};
use std::ops::Range;

use csv::ByteRecord;
use memchr::{memchr, memchr_iter, memchr2};

use super::args::{Args, Format};
use super::cell::{KeyCells, Quoting};
use super::column::{self, Column};
use super::error::Problem;
use super::text::{Text, is_blank, is_line_end, whole_lines, without_bom};
use super::{Entry, MAX_LINE_BYTES, escapes, markers};

pub(super) struct Table {
    parser: csv::Reader<Feed>,
    cells: ByteRecord,
    /// The text of `cells` stays pending until the next row is read. This is its length.
    row_bytes: usize,
    quoting: Quoting,
    header: Option<Vec<u8>>,
    column: Column,
    format: Option<Format>,
    keys: KeyCells,
}

impl Table {
    pub(super) fn new(mut text: Text, args: &Args) -> Result<Self, Problem> {
        let (column, format) = (column::find(&mut text, args)?, args.input_format);
        let mut table = Self {
            parser: column.dialect.parser(Feed { text, fed_bytes: 0, problem: None }),
            cells: ByteRecord::new(),
            row_bytes: 0,
            quoting: Quoting::NotTheKey,
            header: None,
            keys: KeyCells::new(&column, format, b""),
            column,
            format,
        };
        if table.column.has_header {
            let row = table.next_row()?.unwrap_or_default();
            table.header = Some(without_bom(&table.text().pending()[row]).to_vec());
            let name = table.cells.get(table.column.index).unwrap_or_default();
            table.keys = KeyCells::new(&table.column, format, name);
        }
        Ok(table)
    }

    pub(super) fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Problem> {
        while let Some(row) = self.next_row()? {
            let text = &self.parser.get_ref().text;
            if self.is_skipped(&text.pending()[row.clone()]) {
                continue;
            }
            let (expected, found) = (self.column.width, self.cells.len());
            if found != expected {
                return Err(match markers::recognise(&text.pending()[row.clone()]) {
                    Some(lookalike) => text.lookalike(row, lookalike),
                    None => Problem::RaggedRow { line: text.line_at(row.start), expected, found },
                });
            }
            let cell = without_bom(&self.cells[self.column.index]);
            if self.keys.check(cell, self.quoting, || text.line_at(row.start))? {
                let key = self.keys.key(without_bom(&self.cells[self.column.index]));
                return Ok(Some(Entry { key, line: &self.text().pending()[row] }));
            }
        }
        self.keys.finish()?;
        Ok(None)
    }

    /// Judged without parsing: false if the next line is a whole row with a key in it.
    pub(super) fn may_wait(&self) -> bool {
        let ahead = &self.text().pending()[self.row_bytes..];
        whole_lines(ahead).find(|line| !line.is_empty()).is_none_or(|line| {
            let mut cells = line.split(|&byte| byte == self.column.dialect.separator);
            cells
                .nth(self.column.index)
                .is_none_or(|key| self.keys.is_absent(key) || key == b"\"\"")
                || memchr_iter(b'"', line).count() % 2 == 1
        })
    }

    pub(super) fn header(&self) -> Option<&[u8]> {
        self.header.as_deref()
    }

    /// Whether the row in `cells`, which is written as `row`, holds no data.
    fn is_skipped(&self, row: &[u8]) -> bool {
        // Joined exports repeat the header. In a lone column it could as well be a key.
        self.column.width > 1 && Some(without_bom(row)) == self.header()
            || is_blank(self.cells.as_slice())
            || self.format == Some(Format::Copy) && row == escapes::END_OF_DATA
    }

    fn text(&self) -> &Text {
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
        let Some(quoting) = self.check_quotes(&text[row.clone()]) else {
            return Err(Problem::StrayQuote { line: self.text().line_at(row.start) });
        };
        self.quoting = quoting;
        Ok(Some(row))
    }

    /// Which cells are in quotes. `None` for a stray quote that may change the key or
    /// swallow later rows, which the parser would accept.
    fn check_quotes(&self, row: &[u8]) -> Option<Quoting> {
        let Column { dialect, index: key_index, .. } = self.column;
        if !dialect.has_quotes || memchr(b'"', row).is_none() {
            return Some(Quoting::NotTheKey);
        }
        // The parser does not see a quote that follows the byte-order mark of a joined file.
        if key_index == 0 && self.header.is_none() && row.starts_with("\u{feff}\"".as_bytes()) {
            return None;
        }
        let (mut start, mut quoted_cells, mut quoting) = (0, 0, Quoting::NotTheKey);
        for (index, cell) in self.cells.iter().enumerate() {
            let mut end = start + cell.len();
            if row.get(start) == Some(&b'"') {
                quoted_cells += 1;
                if index == key_index {
                    quoting = Quoting::TheKey;
                }
                end += 2 + cell.iter().filter(|&&byte| byte == b'"').count();
                let is_closed = row.get(end - 1) == Some(&b'"')
                    && row.get(end).is_none_or(|&byte| byte == dialect.separator);
                if !is_closed {
                    let is_harmless = index > key_index && memchr2(b'\n', b'\r', row).is_none();
                    return is_harmless.then_some(quoting);
                }
            }
            start = end + 1;
        }
        Some(if quoted_cells == self.cells.len() { Quoting::EveryCell } else { quoting })
    }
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
