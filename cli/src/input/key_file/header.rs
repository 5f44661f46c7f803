//! Finds a table's header, and with it the separator, by the name of the wanted column.

use std::cmp::Reverse;

use csv::ByteRecord;

use super::error::{Problem, quoted_names};
use super::sample::{Dialect, NO_SEPARATOR, SPREADSHEET_SEPARATORS, TOP_LINES};
use super::text::{Text, is_blank, is_line_end};

pub(super) struct Header {
    /// Where the header starts in the pending text.
    pub(super) offset: usize,
    pub(super) dialect: Dialect,
    /// The position of the wanted column, from 0.
    pub(super) index: usize,
    pub(super) width: usize,
}

/// A row near the top of the file, as one separator splits it.
struct Row {
    offset: usize,
    dialect: Dialect,
    cells: ByteRecord,
    filled: usize,
}

pub(super) fn find(text: &mut Text, dialects: &[Dialect], column: &str) -> Result<Header, Problem> {
    let length = text.look_ahead(0, TOP_LINES)?;
    let top = &text.pending()[..length];
    let mut rows: Vec<Row> = dialects.iter().flat_map(|&one| split(top, one)).collect();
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
    let [index] = header.matches(&column)[..] else {
        return Err(Problem::RepeatedColumn { column, line });
    };
    let (mut dialect, width) = (header.dialect, header.cells.len());
    if width == 1 && dialects.len() > 1 {
        // One column needs no separator. If most rows have one all the same, they are ragged.
        let splits =
            |&separator: &u8| Dialect { separator, ..dialect }.splits(&top[header.offset..], 2);
        dialect.separator = SPREADSHEET_SEPARATORS.into_iter().find(splits).unwrap_or(NO_SEPARATOR);
    }
    Ok(Header { offset: header.offset, dialect, index, width })
}

fn split(top: &[u8], dialect: Dialect) -> impl Iterator<Item = Row> {
    dialect.filled_rows(top).map(move |cells| {
        let after_previous = cells.position().map_or(0, |position| position.byte() as usize);
        let endings = top[after_previous..].iter().take_while(|byte| is_line_end(byte)).count();
        let filled = cells.iter().filter(|cell| !is_blank(cell)).count();
        Row { offset: after_previous + endings, dialect, cells, filled }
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
            row.dialect.separator == self.dialect.separator
                && row.offset > self.offset
                && row.filled > 1
        };
        self.cells.len() > 1 && !is_blank(&self.cells[0]) && rows.iter().any(is_table_below)
    }
}

fn missing(text: &Text, column: &str, rows: &[Row]) -> Problem {
    let column = column.to_owned();
    let Some(likely) = rows.iter().min_by_key(|row| Reverse(row.filled)) else {
        return Problem::NoHeader { column };
    };
    let found = quoted_names(likely.cells.iter());
    Problem::MissingColumn { column, line: text.line_at(likely.offset), found }
}
