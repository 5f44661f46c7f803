//! Finds a table's separator and the column that holds its keys, by position or by name.

use super::args::Args;
use super::error::Problem;
use super::lookalike::Lookalike;
use super::sample::{self, Dialect, NO_SEPARATOR, SEPARATORS, TOP_LINES};
use super::text::{Text, is_blank, is_line_end};
use super::{header, markers};

/// Where a table's keys are.
pub(super) struct Column {
    pub(super) dialect: Dialect,
    pub(super) index: usize,
    /// How many cells each row has.
    pub(super) width: usize,
    pub(super) has_header: bool,
}

/// Consumes the titles above a header. Without `--column`, the table must have only one.
pub(super) fn find(text: &mut Text, args: &Args) -> Result<Column, Problem> {
    let length = text.look_ahead(0, TOP_LINES)?;
    let separators = match (args.separator, args.input_format) {
        (Some(separator), _) => vec![separator],
        (None, Some(format)) if format.has_escapes() => vec![b'\t'],
        (None, _) => SEPARATORS.to_vec(),
    };
    let dialects: Vec<_> =
        separators.iter().map(|&one| Dialect::new(one, args.input_format)).collect();
    let name = args.column.as_deref().unwrap_or("1");
    let Some(position) = as_position(name) else { return by_name(text, args, &dialects, name) };

    let top = &text.pending()[..length];
    let detected = detect_dialect(top, &dialects);
    let dialect = *detected.as_ref().unwrap_or_else(|[first, _]| first);
    let width = most_common_width(top, dialect).unwrap_or(position);
    if position > width {
        return by_number_as_name(text, args, &dialects, name, width);
    }
    let is_sql = args.input_format.is_none() && sample::is_sql_values(top, 1);
    refuse_markers(text, args, 3)?;
    let first_line = first_lines(text).next().unwrap_or_default();
    if is_sql {
        return Err(text.lookalike(first_line, Lookalike::SqlValues));
    }
    if let Err([first, second]) = detected {
        let (first, second) = (first.separator.into(), second.separator.into());
        return Err(Problem::TwoSeparators { first, second });
    }
    if args.column.is_none() && width > 1 {
        return Err(Problem::ColumnNeeded { width });
    }
    Ok(Column { dialect, index: position - 1, width, has_header: false })
}

fn by_name(
    text: &mut Text,
    args: &Args,
    dialects: &[Dialect],
    name: &str,
) -> Result<Column, Problem> {
    let header = match header::find(text, dialects, name) {
        Ok(header) => header,
        // A frame explains better why no header was found.
        Err(problem) => return refuse_markers(text, args, 3).and(Err(problem)),
    };
    text.consume(header.offset);
    refuse_markers(text, args, 2)?;
    Ok(Column {
        dialect: header.dialect,
        index: header.index,
        width: header.width,
        has_header: true,
    })
}

/// A column may be named `2024`. Only the first full row can be that header, since any row of
/// data may hold the same number.
fn by_number_as_name(
    text: &mut Text,
    args: &Args,
    dialects: &[Dialect],
    name: &str,
    width: usize,
) -> Result<Column, Problem> {
    if let Ok(header) = header::find(text, dialects, name) {
        let above = &text.pending()[..header.offset];
        let is_full = |row: csv::ByteRecord| {
            row.iter().filter(|cell| !is_blank(cell)).count() >= width.min(2)
        };
        if !header.dialect.filled_rows(above).any(is_full) {
            return by_name(text, args, dialects, name);
        }
    }
    refuse_markers(text, args, 3)?;
    Err(Problem::TooFewColumns { column: name.to_owned(), width })
}

fn as_position(column: &str) -> Option<usize> {
    column.parse().ok().filter(|_| !column.starts_with(['0', '+']))
}

/// The dialect of a table with no header, or two that fit equally well.
fn detect_dialect(top: &[u8], dialects: &[Dialect]) -> Result<Dialect, [Dialect; 2]> {
    // The right separator gives rows of one width, and leaves no quotes inside the cells.
    // Tabs come before the others because they are rare in text.
    let misfit = |dialect: &Dialect| {
        let rows: Vec<_> = dialect.filled_rows(top).collect();
        let is_ragged = rows.iter().any(|row| row.len() != rows[0].len());
        let quotes = rows.iter().flat_map(|row| row.as_slice()).filter(|&&byte| byte == b'"');
        (dialect.separator != b'\t', is_ragged, quotes.count())
    };
    let mut fitting: Vec<_> = dialects.iter().copied().filter(|one| one.splits(top, 1)).collect();
    fitting.sort_by_cached_key(misfit);
    match (&fitting[..], dialects) {
        (&[first, second, ..], _) if misfit(&first) == misfit(&second) => Err([first, second]),
        (&[best, ..], _) | ([], &[best]) => Ok(best),
        ([], _) => Ok(Dialect { separator: NO_SEPARATOR, ..dialects[0] }),
    }
}

fn most_common_width(top: &[u8], dialect: Dialect) -> Option<usize> {
    let widths: Vec<_> = dialect.filled_rows(top).map(|row| row.len()).collect();
    let count = |width: &usize| widths.iter().filter(|other| *other == width).count();
    widths.iter().rev().copied().max_by_key(count)
}

/// Refuses the file if one of its next `count` lines shows that it is not a plain table.
fn refuse_markers(text: &Text, args: &Args, count: usize) -> Result<(), Problem> {
    for (index, place) in first_lines(text).take(count).enumerate() {
        let line = &text.pending()[place.clone()];
        let marker = match index {
            0 => markers::recognise_at_top(line, 0),
            _ => markers::recognise(line),
        };
        // With a stated format, a key may look like JSON or like an error message.
        let is_refused = |marker: &Lookalike| {
            args.input_format.is_none() || matches!(marker, Lookalike::Frame | Lookalike::SqlDump)
        };
        match marker.filter(is_refused) {
            Some(Lookalike::JsonLines) => {
                return Err(Problem::TextAboveJson { line: text.line_at(place.start) });
            }
            Some(lookalike) => return Err(text.lookalike(place, lookalike)),
            None => {}
        }
    }
    Ok(())
}

/// The places of the pending lines that are not blank.
fn first_lines(text: &Text) -> impl Iterator<Item = std::ops::Range<usize>> {
    let places = text.pending().split(is_line_end).scan(0, |start, line| {
        let place = *start..*start + line.len();
        *start = place.end + 1;
        Some(place)
    });
    places.filter(|place| !is_blank(&text.pending()[place.clone()]))
}
