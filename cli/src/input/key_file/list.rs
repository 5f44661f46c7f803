//! A key on each line.

use super::Entry;
use super::error::Problem;
use super::list_check::ListCheck;
use super::sample::TOP_LINES;
use super::text::{Text, is_blank, whole_lines, without_bom};

pub(super) struct List {
    text: Text,
    /// `None` if lines are taken as they are, even those of only spaces.
    check: Option<ListCheck>,
}

impl List {
    pub(super) fn of_whole_lines(text: Text) -> Self {
        Self { text, check: None }
    }

    /// Checks each line as it comes, so that a slow stream's keys are not held back.
    pub(super) fn of_stream(text: Text, is_free_text: bool) -> Self {
        Self { text, check: Some(ListCheck::new(is_free_text)) }
    }

    /// Also checks the top at once, so that a table is refused before its titles go out as keys.
    pub(super) fn of_file(mut text: Text, is_free_text: bool) -> Result<Self, Problem> {
        let mut check = ListCheck::new(is_free_text);
        let mut start = 0;
        while check.line_count() < TOP_LINES {
            let Some(end) = text.find_line_end(start)? else { break };
            if !is_blank(without_bom(&text.pending()[start..end])) {
                check.line(&mut text, start..end)?;
            }
            start = end + 1;
        }
        Ok(Self::of_stream(text, is_free_text))
    }

    #[inline]
    pub(super) fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Problem> {
        while let Some((length, ending)) = self.text.peek_line()? {
            if self.is_key(&self.text.pending()[..length]) {
                if let Some(check) = &mut self.check {
                    check.line(&mut self.text, 0..length)?;
                }
                let key = without_bom(&self.text.consume(length + ending)[..length]);
                return Ok(Some(Entry { key, line: key }));
            }
            self.text.consume(length + ending);
        }
        self.check.as_ref().map_or(Ok(()), ListCheck::finish)?;
        Ok(None)
    }

    pub(super) fn may_wait(&self) -> bool {
        let next = whole_lines(self.text.pending()).find(|line| self.is_key(line));
        next.is_none_or(|line| {
            self.check.as_ref().is_some_and(|check| check.may_look_ahead(&self.text, line))
        })
    }

    #[inline]
    fn is_key(&self, line: &[u8]) -> bool {
        let line = without_bom(line);
        if self.check.is_none() { !line.is_empty() } else { !is_blank(line) }
    }
}
