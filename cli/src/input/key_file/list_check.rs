//! Refuses a list whose lines are not plain keys: a table, or a database client's output.
//!
//! A marker, a quoted cell, an escape or a run of padded lines is refused anywhere in the file.
//! Separators are common in real keys, so they count only near the top and in most lines.

use std::ops::Range;

use super::error::{Problem, excerpt};
use super::escapes::{self, Backslashes};
use super::lookalike::Lookalike;
use super::markers;
use super::padding::Padding;
use super::sample::{self, SAMPLE_LINES, TOP_LINES};
use super::text::{Text, is_line_end, without_bom};

pub(super) struct ListCheck {
    /// See [`super::Args::is_free_text`].
    is_free_text: bool,
    line_count: usize,
    is_first_line_padded: bool,
    padding: Padding,
    /// Whether a line has shown that this file's backslashes are not escapes.
    has_literal_backslashes: bool,
}

impl ListCheck {
    pub(super) fn new(is_free_text: bool) -> Self {
        Self {
            is_free_text,
            line_count: 0,
            is_first_line_padded: false,
            padding: Padding::default(),
            has_literal_backslashes: false,
        }
    }

    /// How many lines have been checked.
    pub(super) fn line_count(&self) -> usize {
        self.line_count
    }

    /// Checks the next line that is not blank, which is at `place` in the pending text.
    #[inline]
    pub(super) fn line(&mut self, text: &mut Text, place: Range<usize>) -> Result<(), Problem> {
        if self.line_count < TOP_LINES {
            self.check_near_top(text, place.clone())?;
        }
        self.line_count += 1;
        if self.is_free_text {
            return Ok(());
        }
        let line = without_bom(&text.pending()[place.clone()]);
        if let Some(lookalike) = self.padding.observe(line) {
            return Err(text.lookalike(place, lookalike));
        }
        if text.has_space_or_backslash() || markers::may_start_marker(line[0]) {
            self.check_content(text, place)?;
        }
        Ok(())
    }

    /// Called at the end of the file.
    pub(super) fn finish(&self) -> Result<(), Problem> {
        self.padding.finish().map_or(Ok(()), |lookalike| Err(Problem::PaddedList { lookalike }))
    }

    /// Whether checking `line`, which is the next one, reads the lines after it.
    pub(super) fn may_look_ahead(&self, text: &Text, line: &[u8]) -> bool {
        let line = without_bom(line);
        self.line_count < TOP_LINES && sample::is_suspect(line, self.is_free_text)
            || text.has_space_or_backslash()
                && !(self.is_free_text || self.has_literal_backslashes)
                && escapes::classify(line) == Backslashes::MaybeEscapes
    }

    #[cold]
    fn check_near_top(&mut self, text: &mut Text, place: Range<usize>) -> Result<(), Problem> {
        let line = without_bom(&text.pending()[place.clone()]);
        let marker = markers::recognise_at_top(line, self.line_count);
        // A log may open with a line of dashes. In psql's table, that follows a padded heading.
        let opens_table = match self.line_count {
            0 => !line.iter().all(|byte| b"-= ".contains(byte)),
            index => index == 1 && self.is_first_line_padded,
        };
        if let Some(lookalike) = marker
            && (!self.is_free_text || lookalike == Lookalike::Frame && opens_table)
        {
            return Err(text.lookalike(place, lookalike));
        }
        self.is_first_line_padded |= self.line_count == 0 && line.starts_with(b" ");
        if !sample::is_suspect(line, self.is_free_text) {
            return Ok(());
        }
        let sample_end = text.look_ahead(place.start, SAMPLE_LINES)?;
        let sample = without_bom(&text.pending()[place.start..sample_end]);
        // One row is a table only if it is the whole file.
        let min_rows = if self.line_count == 0 { 1 } else { 2 };
        match sample::describe(sample, min_rows, self.is_free_text) {
            Some(lookalike) => Err(text.lookalike(place, lookalike)),
            None => Ok(()),
        }
    }

    fn check_content(&mut self, text: &mut Text, place: Range<usize>) -> Result<(), Problem> {
        let line = without_bom(&text.pending()[place.clone()]);
        let lookalike = match line {
            b"NULL" => Some(Lookalike::Null),
            _ if markers::is_quoted_cell(line) => Some(Lookalike::QuotedCell),
            _ => markers::recognise(line),
        };
        if let Some(lookalike) = lookalike {
            return Err(text.lookalike(place, lookalike));
        }
        if self.has_literal_backslashes {
            return Ok(());
        }
        match escapes::classify(line) {
            Backslashes::None => return Ok(()),
            Backslashes::Literal => {}
            // `corp\tom` holds no tab if `corp\dee` is near it.
            Backslashes::MaybeEscapes => {
                let end = text.look_ahead(place.start, TOP_LINES)?;
                let mut nearby = text.pending()[place.start..end].split(is_line_end);
                if !nearby.any(is_evidence_of_literal_backslashes) {
                    let key = excerpt(without_bom(&text.pending()[place.clone()]));
                    return Err(Problem::EscapesInList { line: text.line_at(place.start), key });
                }
            }
        }
        self.has_literal_backslashes = true;
        Ok(())
    }
}

fn is_evidence_of_literal_backslashes(line: &[u8]) -> bool {
    escapes::classify(without_bom(line)) == Backslashes::Literal
}
