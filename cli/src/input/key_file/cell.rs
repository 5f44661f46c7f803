//! Turns the key cell of a table's row into a key, or refuses it.

use super::args::Format;
use super::column::Column;
use super::error::{Problem, excerpt};
use super::escapes::{self, Backslashes};
use super::lookalike::Lookalike;
use super::markers;
use super::padding::Padding;
use super::sample::NO_SEPARATOR;
use super::text::is_blank;

/// Which cells of a row are written in quotes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    NotTheKey,
    TheKey,
    /// Only a CSV writer does that.
    EveryCell,
}

pub(super) struct KeyCells {
    format: Option<Format>,
    is_header_padded: bool,
    // The next four checks apply only without `--input-format`, where the format is a guess.
    /// COPY and mysql separate with tabs too, and write escapes where CSV has none.
    may_have_escapes: bool,
    /// psql, sqlite3 and COPY write a key's own quotes as they are.
    may_have_literal_quotes: bool,
    /// In a table of one column, a footer is not a ragged row.
    may_have_markers: bool,
    /// With no header, only the keys can show that they were padded.
    padding: Option<Padding>,
    unescaped: Vec<u8>,
}

impl KeyCells {
    pub(super) fn new(column: &Column, format: Option<Format>, header_cell: &[u8]) -> Self {
        let (is_guess, separator) = (format.is_none(), column.dialect.separator);
        Self {
            format,
            is_header_padded: is_padded(header_cell),
            may_have_escapes: is_guess && matches!(separator, b'\t' | NO_SEPARATOR),
            may_have_literal_quotes: is_guess
                && (separator == b'|' || separator == b'\t' && !column.has_header),
            may_have_markers: is_guess && column.width == 1,
            padding: (is_guess && !column.has_header).then(Padding::default),
            unescaped: Vec::new(),
        }
    }

    /// Whether the cell holds a key, which [`Self::key`] then gives. `line` is for messages.
    #[inline]
    pub(super) fn check(
        &mut self,
        cell: &[u8],
        quoting: Quoting,
        line: impl Fn() -> u64,
    ) -> Result<bool, Problem> {
        // A spreadsheet's legacy encoding would give other keys than its user sees.
        if !cell.is_ascii() && str::from_utf8(cell).is_err() {
            return Err(Problem::NotUtf8 { line: line() });
        }
        if self.is_absent(cell) {
            return Ok(false);
        }
        if self.is_header_padded && is_padded(cell) {
            return Err(Problem::PaddedKey { line: line(), key: excerpt(cell) });
        }
        if self.may_have_literal_quotes && quoting == Quoting::TheKey {
            return Err(Problem::QuotesInTable { line: line() });
        }
        let is_quoted = quoting != Quoting::NotTheKey;
        if let Some(lookalike) = self.lookalike(cell, is_quoted) {
            return Err(Problem::LookalikeCell { line: line(), start: excerpt(cell), lookalike });
        }
        if self.may_have_escapes && !is_quoted {
            match escapes::classify(cell) {
                Backslashes::None => {}
                Backslashes::Literal => self.may_have_escapes = false,
                Backslashes::MaybeEscapes => {
                    return Err(Problem::EscapesInTable { line: line(), key: excerpt(cell) });
                }
            }
        }
        if let Some(format) = self.escaped_format() {
            escapes::unescape(cell, format, &mut self.unescaped)
                .ok_or_else(|| Problem::BadEscape { line: line(), key: excerpt(cell) })?;
        }
        Ok(true)
    }

    /// The key of the cell that was last checked.
    #[inline]
    pub(super) fn key<'a>(&'a self, cell: &'a [u8]) -> &'a [u8] {
        if self.escaped_format().is_some() { &self.unescaped } else { cell }
    }

    /// Whether the cell is blank or a null.
    #[inline]
    pub(super) fn is_absent(&self, cell: &[u8]) -> bool {
        is_blank(cell) || self.escaped_format().is_some() && cell == escapes::NULL
    }

    /// Called at the end of the file.
    pub(super) fn finish(&self) -> Result<(), Problem> {
        let lookalike = self.padding.as_ref().and_then(Padding::finish);
        lookalike.map_or(Ok(()), |lookalike| Err(Problem::PaddedColumn { lookalike }))
    }

    #[inline]
    fn lookalike(&mut self, cell: &[u8], is_quoted: bool) -> Option<Lookalike> {
        let padded = self.padding.as_mut().and_then(|padding| padding.observe(cell));
        padded
            .or_else(|| (self.may_have_markers && !is_quoted).then(|| markers::recognise(cell))?)
    }

    #[inline]
    fn escaped_format(&self) -> Option<Format> {
        self.format.filter(|format| format.has_escapes())
    }
}

fn is_padded(cell: &[u8]) -> bool {
    cell.starts_with(b" ") || cell.ends_with(b" ")
}
