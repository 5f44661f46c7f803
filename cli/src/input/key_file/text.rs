//! A bounded buffer of a source's decoded text, with line numbers for messages.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr2, memrchr2};

use super::MAX_LINE_BYTES;
use super::error::{Problem, excerpt};
use super::lookalike::Lookalike;

/// Small enough that the text is still in the processor's cache when it is split.
const READ_BYTES: usize = 64 << 10;
/// Room for the longest line, with a line ending on either side.
const WINDOW_BYTES: usize = MAX_LINE_BYTES + 4;

pub(super) struct Text {
    decoder: Box<dyn Read + Send>,
    buffer: Box<[u8]>,
    /// `buffer[start..end]` is read and not yet consumed.
    start: usize,
    end: usize,
    ended: bool,
    /// `buffer[plain_from..end]` has no space or backslash.
    plain_from: usize,
    /// The line of `buffer[0]`, and the byte before it, which may be half of a CRLF.
    start_line: u64,
    previous_byte: u8,
}

impl Text {
    pub(super) fn new(source: impl Read + Send + 'static) -> Self {
        let decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self {
            decoder: Box::new(decoder),
            buffer: vec![0; WINDOW_BYTES].into(),
            start: 0,
            end: 0,
            ended: false,
            plain_from: 0,
            start_line: 1,
            previous_byte: 0,
        }
    }

    #[inline]
    pub(super) fn pending(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Consumes the first `length` pending bytes.
    #[inline]
    pub(super) fn consume(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.buffer[self.start - length..self.start]
    }

    /// Reads more. False at the end of the source, and when the window is full.
    pub(super) fn fill(&mut self) -> Result<bool, Problem> {
        if self.ended || self.is_full() {
            return Ok(false);
        }
        self.discard_consumed();
        let room = &mut self.buffer[self.end..WINDOW_BYTES.min(self.end + READ_BYTES)];
        let length = loop {
            match self.decoder.read(room) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                result => break result.map_err(Problem::Io)?,
            }
        };
        if let Some(offset) = memchr(0, &room[..length]) {
            return Err(Problem::Nul { line: self.line_at(self.end + offset) });
        }
        if let Some(offset) = memrchr2(b' ', b'\\', &room[..length]) {
            self.plain_from = self.end + offset + 1;
        }
        self.end += length;
        self.ended = length == 0;
        Ok(!self.ended)
    }

    pub(super) fn is_full(&self) -> bool {
        self.pending().len() == WINDOW_BYTES
    }

    /// The offset of the first pending line ending at or after `from`, reading as far as needed.
    #[inline]
    pub(super) fn find_line_end(&mut self, mut from: usize) -> Result<Option<usize>, Problem> {
        loop {
            if let Some(offset) = memchr2(b'\n', b'\r', &self.pending()[from..]) {
                return Ok(Some(from + offset));
            }
            from = self.pending().len();
            if !self.fill()? {
                return Ok(None);
            }
        }
    }

    /// The length of the next line and of its ending, or `None` at the end of the source.
    #[inline]
    pub(super) fn peek_line(&mut self) -> Result<Option<(usize, usize)>, Problem> {
        let (length, ending) = match self.find_line_end(0)? {
            Some(length) => (length, 1),
            None if self.pending().is_empty() => return Ok(None),
            None => (self.pending().len(), 0),
        };
        if length > MAX_LINE_BYTES {
            return Err(Problem::LongLine { line: self.line_at(0) });
        }
        Ok(Some((length, ending)))
    }

    /// Skips blank lines, and returns the next line without consuming it.
    pub(super) fn first_line(&mut self) -> Result<&[u8], Problem> {
        while let Some((length, ending)) = self.peek_line()? {
            if !is_blank(&self.pending()[..length]) {
                return Ok(&self.pending()[..length]);
            }
            self.consume(length + ending);
        }
        Ok(&[])
    }

    /// Whether the pending text has one. Most lists have neither, and their lines skip most checks.
    #[inline]
    pub(super) fn has_space_or_backslash(&self) -> bool {
        self.start < self.plain_from
    }

    /// The refusal of the pending line at `place`.
    #[cold]
    pub(super) fn lookalike(&self, place: Range<usize>, lookalike: Lookalike) -> Problem {
        let start = excerpt(without_bom(&self.pending()[place.clone()]));
        Problem::Lookalike { line: self.line_at(place.start), start, lookalike }
    }

    /// The offset after `count` lines that are not empty, or after as many as there are.
    pub(super) fn look_ahead(
        &mut self,
        mut from: usize,
        mut count: usize,
    ) -> Result<usize, Problem> {
        while count > 0 {
            let Some(end) = self.find_line_end(from)? else { return Ok(self.pending().len()) };
            count -= usize::from(end > from);
            from = end + 1;
        }
        Ok(from)
    }

    /// The line number of a pending byte. Counted on demand, since only messages need it.
    pub(super) fn line_at(&self, offset: usize) -> u64 {
        let text = &self.buffer[..self.start + offset];
        let Some((&first, rest)) = text.split_first() else { return self.start_line };
        let ends_line =
            |before: u8, byte: u8| (byte == b'\r') | ((byte == b'\n') & (before != b'\r'));
        let later: u32 = text.iter().zip(rest).map(|(&a, &b)| u32::from(ends_line(a, b))).sum();
        self.start_line + u64::from(ends_line(self.previous_byte, first)) + u64::from(later)
    }

    fn discard_consumed(&mut self) {
        if self.start > 0 {
            self.start_line = self.line_at(0);
            self.previous_byte = self.buffer[self.start - 1];
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.plain_from = self.plain_from.saturating_sub(self.start);
            self.start = 0;
        }
    }
}

#[inline]
pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[inline]
pub(super) fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' ' | b'\t'))
}

/// Files joined with `cat` keep their byte-order marks, each at the start of a line.
#[inline]
pub(super) fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// The lines of `text` that have their ending.
pub(super) fn whole_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(is_line_end).filter_map(|line| {
        line.split_last().filter(|(last, _)| is_line_end(last)).map(|(_, line)| line)
    })
}
