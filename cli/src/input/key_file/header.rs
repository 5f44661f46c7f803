//! Finds a table's header, and with it the separator, by the name of the wanted column.

use std::cmp::Reverse;

use csv::ByteRecord;

use super::error::{Problem, excerpt};
use super::shape::{self, SEPARATORS, TOP_LINES};
use super::text::{Text, is_blank, is_line_end};

/// Splits nothing, because text with a NUL byte is refused.
const NO_SEPARATOR: u8 = 0;
const NAMES_IN_MESSAGE: usize = 20;

pub(super) struct Header {
    /// Where the header starts in the pending text.
    pub(super) offset: usize,
    pub(super) separator: u8,
    pub(super) key_index: usize,
}

/// A row near the top of the file, as one separator splits it.
struct Row {
    offset: usize,
    separator: u8,
    cells: ByteRecord,
    filled: usize,
}

pub(super) fn find(text: &mut Text, column: &str) -> Result<Header, Problem> {
    let length = text.look_ahead(0, TOP_LINES)?;
    let top = &text.pending()[..length];
    let mut rows: Vec<Row> = SEPARATORS.iter().flat_map(|&one| split(top, one)).collect();
    rows.sort_by_key(|row| (row.offset, Reverse(row.cells.len())));

    let naming: Vec<&Row> = rows.iter().filter(|row| !row.matches(column).is_empty()).collect();
    // A row with nothing but the name may be a title, so it comes second.
    let header = naming.iter().find(|row| row.filled > 1);
    let header = header.or_else(|| naming.iter().find(|row| !row.is_padded_title(&rows)));
    let Some(header) = header else { return Err(missing(text, column, &rows)) };
    let (column, line) = (column.to_owned(), text.line_at(header.offset));
    let is_rival = |row: &&&Row| row.offset > header.offset && row.filled > header.filled;
    if let Some(rival) = naming.iter().find(is_rival) {
        return Err(Problem::TwoHeaders { column, line, other_line: text.line_at(rival.offset) });
    }
    let [key_index] = header.matches(&column)[..] else {
        return Err(Problem::RepeatedColumn { column, line });
    };
    let separator = match header.cells.len() {
        // One column needs no separator. If most rows have one all the same, they are ragged.
        1 => shape::common_separator(&top[header.offset..], 2).unwrap_or(NO_SEPARATOR),
        _ => header.separator,
    };
    Ok(Header { offset: header.offset, separator, key_index })
}

fn split(top: &[u8], separator: u8) -> impl Iterator<Item = Row> {
    shape::filled_rows(top, separator).map(move |cells| {
        let after_previous = cells.position().map_or(0, |position| position.byte() as usize);
        let endings = top[after_previous..].iter().take_while(|byte| is_line_end(byte)).count();
        let filled = cells.iter().filter(|cell| !is_blank(cell)).count();
        Row { offset: after_previous + endings, separator, cells, filled }
    })
}

impl Row {
    /// The cells with this name. Letter case counts only where it tells two of them apart.
    fn matches(&self, column: &str) -> Vec<usize> {
        let matching = |fold: fn(&str) -> String| -> Vec<usize> {
            let wanted = fold(column.trim());
            let names = self.cells.iter().map(|cell| fold(String::from_utf8_lossy(cell).trim()));
            names.enumerate().filter(|(_, name)| *name == wanted).map(|(index, _)| index).collect()
        };
        let exact = matching(str::to_owned);
        // Through upper case, so that ß matches SS.
        if exact.is_empty() { matching(|name| name.to_lowercase().to_uppercase()) } else { exact }
    }

    /// Spreadsheets pad a title with empty cells to the width of the table below it.
    fn is_padded_title(&self, rows: &[Row]) -> bool {
        let is_table_below = |row: &Row| {
            row.separator == self.separator && row.offset > self.offset && row.filled > 1
        };
        self.cells.len() > 1 && !is_blank(&self.cells[0]) && rows.iter().any(is_table_below)
    }
}

fn missing(text: &Text, column: &str, rows: &[Row]) -> Problem {
    let column = column.to_owned();
    let Some(likely) = rows.iter().min_by_key(|row| Reverse(row.filled)) else {
        return Problem::NoHeader { column };
    };
    let shown = likely.cells.iter().take(NAMES_IN_MESSAGE);
    let mut names: Vec<String> = shown.map(|cell| format!("{:?}", excerpt(cell))).collect();
    if likely.cells.len() > NAMES_IN_MESSAGE {
        names.push(format!("and {} more", likely.cells.len() - NAMES_IN_MESSAGE));
    }
    Problem::MissingColumn { column, line: text.line_at(likely.offset), found: names.join(", ") }
}
