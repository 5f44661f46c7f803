//! Tells a table from a list whose keys now and then contain a separator.

use super::text::{is_blank, is_line_end};

/// A table starts within this many lines that are not empty; those above it are titles.
pub(super) const TOP_LINES: usize = 50;
/// How many lines are weighed together.
pub(super) const SAMPLE_LINES: usize = 16;
pub(super) const SEPARATORS: [u8; 3] = [b'\t', b',', b';'];

/// Whether this line could start a table.
pub(super) fn is_suspect(line: &[u8]) -> bool {
    !is_blank(line) && (is_quoted(line) || line.iter().any(|byte| SEPARATORS.contains(byte)))
}

/// Words for the kind of table that `sample` is, if it has at least `min_rows` rows of one.
pub(super) fn describe_table(sample: &[u8], min_rows: usize) -> Option<&'static str> {
    match common_separator(sample, min_rows) {
        Some(b'\t') => Some("separated by tabs"),
        Some(b',') => Some("separated by commas"),
        Some(_) => Some("separated by semicolons"),
        None => {
            let lines = sample.split(is_line_end).filter(|line| !is_blank(line));
            mostly(lines.map(is_quoted), min_rows).then_some("with its cells in quotes")
        }
    }
}

/// The separator that splits most rows of `sample`, and at least `min_rows` of them.
pub(super) fn common_separator(sample: &[u8], min_rows: usize) -> Option<u8> {
    SEPARATORS.into_iter().find(|&separator| {
        mostly(filled_rows(sample, separator).map(|row| row.len() > 1), min_rows)
    })
}

/// The rows of `sample` that have something in them.
pub(super) fn filled_rows(sample: &[u8], separator: u8) -> impl Iterator<Item = csv::ByteRecord> {
    let rows = dialect(separator).from_reader(sample).into_byte_records();
    rows.map_while(Result::ok).filter(|row| !is_blank(row.as_slice()))
}

pub(super) fn dialect(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder
}

fn is_quoted(line: &[u8]) -> bool {
    matches!(line, [b'"', .., b'"'])
}

fn mostly(votes: impl Iterator<Item = bool>, at_least: usize) -> bool {
    let (yes, all) = votes.fold((0, 0), |(yes, all), vote| (yes + usize::from(vote), all + 1));
    yes >= at_least && 2 * yes > all
}
