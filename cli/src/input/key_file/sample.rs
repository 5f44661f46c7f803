//! Judges a few lines together, to tell a table from a list whose keys now and then contain a
//! separator.

use memchr::memmem;

use super::args::Format;
use super::lookalike::Lookalike;
use super::markers;
use super::text::{is_blank, is_line_end};

/// A table starts within this many lines that are not empty; those above it are titles.
pub(super) const TOP_LINES: usize = 50;
/// How many lines are judged together.
pub(super) const SAMPLE_LINES: usize = 16;
pub(super) const SEPARATORS: [u8; 4] = *b"\t,;|";
/// Without `|`, which is common in logs and in identifiers such as `auth0|123`.
pub(super) const SPREADSHEET_SEPARATORS: [u8; 3] = *b"\t,;";
/// Splits nothing, because text with a NUL byte is refused.
pub(super) const NO_SEPARATOR: u8 = 0;

/// How a table's rows are split into cells.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    pub(super) has_quotes: bool,
}

impl Dialect {
    pub(super) fn new(separator: u8, format: Option<Format>) -> Self {
        Self { separator, has_quotes: matches!(format, None | Some(Format::Csv)) }
    }

    pub(super) fn parser<R: std::io::Read>(self, source: R) -> csv::Reader<R> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(self.separator).quoting(self.has_quotes);
        builder.has_headers(false).flexible(true).from_reader(source)
    }

    /// The rows of `sample` that have something in them.
    pub(super) fn filled_rows(self, sample: &[u8]) -> impl Iterator<Item = csv::ByteRecord> {
        let rows = self.parser(sample).into_byte_records();
        rows.map_while(Result::ok).filter(|row| !is_blank(row.as_slice()))
    }

    /// Whether it splits most rows of `sample`, and at least `min_rows` of them.
    pub(super) fn splits(self, sample: &[u8], min_rows: usize) -> bool {
        mostly(self.filled_rows(sample).map(|row| row.len() > 1), min_rows)
    }
}

/// Whether [`describe`] could find something in a sample that starts with this line.
pub(super) fn is_suspect(line: &[u8], is_free_text: bool) -> bool {
    let is_separator = |byte| separators(is_free_text).contains(byte);
    let is_formatted = || {
        is_in_single_quotes(line)
            || has_control_codes(line)
            || is_assignment(line)
            || contains(line.trim_ascii(), "  ")
    };
    is_in_double_quotes(line) || line.iter().any(is_separator) || !is_free_text && is_formatted()
}

/// What `sample` looks like, if at least `min_rows` of its lines are not plain keys.
pub(super) fn describe(sample: &[u8], min_rows: usize, is_free_text: bool) -> Option<Lookalike> {
    let most = |test: fn(&[u8]) -> bool| mostly(lines(sample).map(test), min_rows);
    let splits = |separator: &&u8| Dialect::new(**separator, None).splits(sample, min_rows);
    let separator = separators(is_free_text).iter().find(splits);
    let table = separator.map(|&separator| Lookalike::Table { separator });
    let table = table.or_else(|| most(is_in_double_quotes).then_some(Lookalike::QuotedCell));
    if is_free_text {
        return table;
    }
    let has_border =
        lines(sample).take(3).any(|line| markers::recognise(line) == Some(Lookalike::Frame));
    if has_border || table.is_some() && most(|line| line.starts_with(b" ") && contains(line, " | "))
    {
        Some(Lookalike::Frame)
    } else if is_sql_values(sample, min_rows) {
        Some(Lookalike::SqlValues)
    } else if most(has_control_codes) {
        Some(Lookalike::ControlCodes)
    } else if table.is_none() && (most(is_assignment) || has_aligned_columns(sample)) {
        Some(Lookalike::Frame)
    } else {
        table
    }
}

/// Whether most lines are SQL literals: `'a'`, `1,'a'`, `(1,a)` or `{a,b}`.
pub(super) fn is_sql_values(sample: &[u8], min_rows: usize) -> bool {
    let is_literal = |line: &[u8]| {
        matches!(line, [b'(', .., b')'] | [b'{', .., b'}']) && line.contains(&b',')
            || line.split(|&byte| byte == b',').any(is_in_single_quotes)
    };
    mostly(lines(sample).map(is_literal), min_rows)
}

pub(super) fn lines(sample: &[u8]) -> impl Iterator<Item = &[u8]> {
    sample.split(is_line_end).filter(|line| !is_blank(line))
}

fn separators(is_free_text: bool) -> &'static [u8] {
    if is_free_text { &SPREADSHEET_SEPARATORS } else { &SEPARATORS }
}

/// Whether there are several lines, and each has a gap of two spaces that ends at the same place.
fn has_aligned_columns(sample: &[u8]) -> bool {
    let Some(first) = lines(sample).next() else { return false };
    let ends_gap =
        |line: &[u8], at| matches!(line.get(at..), Some([b' ', b' ', next, ..]) if *next != b' ');
    let others: Vec<_> = lines(sample).skip(1).collect();
    let mut gaps = (first.len() - first.trim_ascii_start().len()..first.len())
        .filter(|&at| ends_gap(first, at));
    !others.is_empty() && gaps.any(|at| others.iter().all(|line| ends_gap(line, at)))
}

fn is_in_double_quotes(line: &[u8]) -> bool {
    matches!(line, [b'"', .., b'"'])
}

fn is_in_single_quotes(line: &[u8]) -> bool {
    matches!(line, [b'\'', .., b'\''])
}

/// A terminal's escape, or ASCII's record and unit separators.
fn has_control_codes(line: &[u8]) -> bool {
    memchr::memchr3(0x1b, 0x1e, 0x1f, line).is_some()
}

/// `email = ann@example.com`, as in sqlite3's line mode.
fn is_assignment(line: &[u8]) -> bool {
    line.trim_ascii_start().split(|&byte| byte == b' ').nth(1) == Some(b"=")
}

fn contains(line: &[u8], part: &str) -> bool {
    memmem::find(line, part.as_bytes()).is_some()
}

fn mostly(votes: impl Iterator<Item = bool>, at_least: usize) -> bool {
    let (yes, all) = votes.fold((0, 0), |(yes, all), vote| (yes + usize::from(vote), all + 1));
    yes >= at_least && 2 * yes > all
}
