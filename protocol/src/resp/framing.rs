//! Finds the words of a command: an array of bulk strings.

use crate::same_length::extend_same_length;
use crate::{Error, ErrorCode, MAX_COALESCED_COMMANDS, Span, is_same_name};

const CRLF: &[u8] = b"\r\n";
/// An empty bulk string.
const MIN_WORD_BYTES: usize = b"$0\r\n\r\n".len();
/// Fewer words than this are not worth searching for keys of one length.
const MIN_UNIFORM_WORDS: usize = 8;

/// How far into a command decoding has come.
#[derive(Debug, Default)]
pub(super) struct Framing {
    /// Where the next word begins, or 0 between commands.
    next_word: usize,
    words_left: usize,
}

enum ParseError {
    Incomplete,
    Malformed(&'static str),
    TooLarge,
}

impl Framing {
    /// Marks the words that have arrived, and returns the command's length once all have. A blank
    /// line or an empty array is a command without words.
    #[inline]
    pub(super) fn split(
        &mut self,
        input: &[u8],
        spans: &mut Vec<Span>,
        limit: usize,
    ) -> Result<Option<usize>, Error> {
        match self.resume(input, spans, limit) {
            Ok(length) => Ok(Some(length)),
            Err(ParseError::Incomplete) => Ok(None),
            Err(ParseError::TooLarge) => Err(Error::too_large(limit)),
            Err(ParseError::Malformed(cause)) => {
                Err(Error::new(ErrorCode::Malformed, format!("Protocol error: {cause}")))
            }
        }
    }

    pub(super) fn is_within_command(&self) -> bool {
        self.next_word > 0
    }

    #[inline]
    fn resume(
        &mut self,
        input: &[u8],
        spans: &mut Vec<Span>,
        limit: usize,
    ) -> Result<usize, ParseError> {
        let (mut next, mut left) = (self.next_word, self.words_left);
        if next == 0 {
            spans.clear();
            (left, next) = match input {
                [b'*', ..] => length(input, 1, limit / MIN_WORD_BYTES)?,
                [b'\n', ..] => return Ok(1),
                [b'\r', b'\n', ..] => return Ok(2),
                [] | [b'\r'] => return Err(ParseError::Incomplete),
                _ => return Err(ParseError::Malformed("expected '*'")),
            };
        }
        let mut may_be_uniform = left >= MIN_UNIFORM_WORDS;
        while left > 0 {
            let mut span = word(input, next, limit).inspect_err(|_| {
                (self.next_word, self.words_left) = (next, left);
            })?;
            spans.push(span);
            left -= 1;
            if may_be_uniform && spans.len() > 2 {
                may_be_uniform = false;
                let gap_bytes = CRLF.len() + span.start as usize - next;
                // The last of them is read again, since its line end has not been seen.
                if let added @ 1.. = extend_same_length(input, gap_bytes, left, spans) {
                    spans.pop();
                    left -= added - 1;
                    span = spans[spans.len() - 1];
                }
            }
            next = span.end as usize + CRLF.len();
        }
        self.next_word = 0;
        Ok(next)
    }
}

/// The bytes before the last word of the command that `spans` marks, which has at least two.
#[inline]
pub(super) fn head<'a>(input: &'a [u8], spans: &[Span]) -> &'a [u8] {
    &input[..spans[spans.len() - 2].end as usize + CRLF.len()]
}

/// `spans` marks a command that ends in a key. Adds the keys of the commands from `next` on that
/// have the same bytes up to their key, and returns where the last of them ends.
#[inline]
pub(super) fn split_run(input: &[u8], mut next: usize, spans: &mut Vec<Span>) -> usize {
    let head = head(input, spans);
    for _ in 1..MAX_COALESCED_COMMANDS {
        if !input[next..].get(..head.len()).is_some_and(|it| is_same_name(it, head)) {
            break;
        }
        let Ok(key) = word(input, next + head.len(), input.len()) else { break };
        spans.push(key);
        next = key.end as usize + CRLF.len();
    }
    next
}

/// Reads the first word of the command at `start`. If `accept` takes that and the number of words
/// after it, those are marked. Returns where the command ends, unless it is incomplete or faulty.
#[inline(always)]
pub(super) fn split_if<T>(
    input: &[u8],
    start: usize,
    spans: &mut Vec<Span>,
    accept: impl Fn(&[u8], usize) -> Option<T>,
) -> Option<(T, usize)> {
    let (words, next) = match input[start..] {
        [b'*', ones @ b'1'..=b'9', b'\r', b'\n', ..] => (usize::from(ones - b'0'), start + 4),
        [b'*', ..] => length(input, start + 1, input.len()).ok()?,
        _ => return None,
    };
    let mut span = word(input, next, input.len()).ok()?;
    let accepted = accept(&input[span.start as usize..span.end as usize], words.checked_sub(1)?)?;
    for _ in 1..words {
        span = word(input, span.end as usize + CRLF.len(), input.len()).ok()?;
        spans.push(span);
    }
    Some((accepted, span.end as usize + CRLF.len()))
}

/// The bulk string at `offset`, which must end within `limit`.
#[inline(always)]
fn word(input: &[u8], offset: usize, limit: usize) -> Result<Span, ParseError> {
    let digit = |byte: u8| usize::from(byte - b'0');
    let (bytes, start) = match input[offset..] {
        [b'$', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            (10 * digit(tens) + digit(ones), offset + 5)
        }
        [b'$', ones @ b'0'..=b'9', b'\r', b'\n', ..] => (digit(ones), offset + 4),
        [b'$', ..] => length(input, offset + 1, limit - offset)?,
        [] => return Err(ParseError::Incomplete),
        _ => return Err(ParseError::Malformed("expected '$'")),
    };
    match input.get(start + bytes..start + bytes + CRLF.len()) {
        Some(CRLF) => Ok(Span::new(start, start + bytes)),
        Some(_) => Err(ParseError::Malformed("a string is longer than its declared length")),
        None => Err(ParseError::Incomplete),
    }
}

/// The number on the line from `offset`, and where the next line begins.
#[inline]
fn length(input: &[u8], offset: usize, most: usize) -> Result<(usize, usize), ParseError> {
    let (mut value, mut end) = (0_usize, offset);
    loop {
        match input[end..] {
            // Without leading zeros, the limit on the value also bounds the line.
            [digit @ b'0'..=b'9', ..] if value > 0 || end == offset => {
                value = value.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
                if value > most {
                    return Err(ParseError::TooLarge);
                }
                end += 1;
            }
            [b'\r', b'\n', ..] if end > offset => return Ok((value, end + CRLF.len())),
            [] | [b'\r'] => return Err(ParseError::Incomplete),
            _ => return Err(ParseError::Malformed("invalid length")),
        }
    }
}
