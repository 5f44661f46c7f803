//! A key on each line.

use super::error::{Problem, excerpt};
use super::shape::{self, SAMPLE_LINES, TOP_LINES};
use super::text::{Text, is_blank, whole_lines, without_mark};
use super::{Entry, MAX_LINE_BYTES};

pub(super) struct List {
    text: Text,
    /// How many more lines could be the start of a table.
    lines_to_vet: usize,
    keeps_spaces: bool,
}

impl List {
    pub(super) fn of_whole_lines(text: Text) -> Self {
        Self { text, lines_to_vet: 0, keeps_spaces: true }
    }

    /// Vets each line as it comes, so that a slow stream's keys are not held back.
    pub(super) fn of_stream(text: Text) -> Self {
        Self { text, lines_to_vet: TOP_LINES, keeps_spaces: false }
    }

    /// Vets the top at once, so that a table is refused before its titles go out as keys.
    pub(super) fn of_file(text: Text) -> Result<Self, Problem> {
        let mut list = Self::of_stream(text);
        let mut start = 0;
        while list.lines_to_vet > 0 {
            let Some(end) = list.text.find_line_end(start)? else { break };
            list.vet(start, end)?;
            start = end + 1;
        }
        if start < list.text.pending().len() && !list.text.is_full() && list.lines_to_vet > 0 {
            list.vet(start, list.text.pending().len())?;
        }
        list.lines_to_vet = 0;
        Ok(list)
    }

    #[inline]
    pub(super) fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Problem> {
        loop {
            let (length, ending) = match self.text.find_line_end(0)? {
                Some(length) => (length, 1),
                None if self.text.pending().is_empty() => return Ok(None),
                None => (self.text.pending().len(), 0),
            };
            if length > MAX_LINE_BYTES {
                return Err(Problem::LongLine { line: self.text.line_at(0) });
            }
            if self.lines_to_vet > 0 {
                self.vet(0, length)?;
            }
            if self.is_key(&self.text.pending()[..length]) {
                let key = without_mark(&self.text.consume(length + ending)[..length]);
                return Ok(Some(Entry { key, line: key }));
            }
            self.text.consume(length + ending);
        }
    }

    pub(super) fn may_wait(&self) -> bool {
        let next = whole_lines(self.text.pending()).find(|line| self.is_key(line));
        next.is_none_or(|line| self.lines_to_vet > 0 && shape::is_suspect(line))
    }

    #[inline]
    fn is_key(&self, line: &[u8]) -> bool {
        let line = without_mark(line);
        if self.keeps_spaces { !line.is_empty() } else { !is_blank(line) }
    }

    /// Refuses the file if a table starts with the pending line `start..end`.
    #[cold]
    fn vet(&mut self, start: usize, end: usize) -> Result<(), Problem> {
        if start == end {
            return Ok(());
        }
        // One row is a table only if it is the whole file.
        let min_rows = if self.lines_to_vet == TOP_LINES { 1 } else { 2 };
        self.lines_to_vet -= 1;
        if !shape::is_suspect(&self.text.pending()[start..end]) {
            return Ok(());
        }
        let sample_end = self.text.look_ahead(start, SAMPLE_LINES)?;
        let pending = self.text.pending();
        match shape::describe_table(&pending[start..sample_end], min_rows) {
            None => Ok(()),
            Some(shape) => Err(Problem::TableWithoutColumn {
                line: self.text.line_at(start),
                start: excerpt(&pending[start..end]),
                shape,
            }),
        }
    }
}
