//! The server's side: frames into requests.

use super::{
    COMMAND_OPCODE, Format, GREETING, LENGTH_BYTES, VERSION, greet, key_op, length_at, render,
};
use crate::command::{self, NameRule, Parsed, ReplyStyle};
use crate::same_length::extend_same_length;
use crate::{
    Decoded, Error, ErrorCode, Fatal, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES, Reply,
    Request, Span, batch,
};

/// A frame's length and opcode.
const HEADER_BYTES: usize = LENGTH_BYTES + 1;
/// Less of a frame than this is not worth searching for keys of one length.
const MIN_UNIFORM_BYTES: usize = 128;

/// How far into a frame decoding has come.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    greeted: bool,
    /// Where the next string of an unfinished frame begins, or 0 between frames.
    next_string: usize,
}

impl Decoder {
    /// `input` holds at most `limit` bytes.
    #[inline]
    pub(crate) fn decode<'a, F>(
        &mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
        batches: bool,
        wrap: impl Fn(Format) -> F,
    ) -> Result<Option<Decoded<'a, F>>, Fatal> {
        let as_reply = |style| wrap(Format::Reply(style));
        let consumed = match self.split(input, spans, limit) {
            Ok(Some(consumed)) => consumed,
            Ok(None) if input.len() < limit => return Ok(None),
            Ok(None) => return Err(self.fatal(&Error::too_large(limit), limit)),
            Err(error) => return Err(self.fatal(&error, limit)),
        };
        if !self.greeted {
            self.greeted = true;
            let format = wrap(Format::Greeting { max_request_bytes: limit });
            return Ok(Some(Decoded { consumed, request: Request::Nothing, format }));
        }
        let opcode = input[LENGTH_BYTES];
        if let Some(op) = key_op(opcode).filter(|&op| op != KeyOp::Count) {
            let run_end = match spans[..] {
                [name, _] if name.len() <= MAX_NAME_BYTES => {
                    Some(split_run(input, &input[LENGTH_BYTES..name.end as usize], consumed, spans))
                }
                _ => None,
            };
            let parse = |start, spans: &mut _| key_command(input, start, spans);
            if batches
                && let Some(gathered) =
                    batch::gather(input, run_end.unwrap_or(consumed), spans, parse)
            {
                return Ok(Some(command::batch_frame(gathered, (input, spans), as_reply)));
            }
            if let Some(end) = run_end {
                return Ok(Some(command::run_frame(op, Keys::new(input, spans), end, as_reply)));
            }
        }
        let (request, style) =
            parse(opcode, Keys::new(input, spans)).unwrap_or_else(command::refuse);
        Ok(Some(Decoded { consumed, request, format: as_reply(style) }))
    }

    pub(crate) fn is_within_request(&self) -> bool {
        self.next_string > 0
    }

    pub(crate) fn fatal(&self, error: &Error, limit: usize) -> Fatal {
        let mut last_reply = Vec::new();
        if !self.greeted {
            greet(limit, &mut last_reply);
        }
        render(&ReplyStyle::Full, &Reply::Error(error.clone()), &mut last_reply);
        Fatal { last_reply }
    }

    /// Marks the strings whose lengths have arrived. Returns the length of the frame, or of the
    /// greeting, once all of it has.
    #[inline]
    fn split(
        &mut self,
        input: &[u8],
        spans: &mut Vec<Span>,
        limit: usize,
    ) -> Result<Option<usize>, Error> {
        if !self.greeted {
            return greeting_bytes(input);
        }
        let Some(body_bytes) = length_at(input, 0) else { return Ok(None) };
        let frame_bytes = body_bytes.saturating_add(LENGTH_BYTES);
        if frame_bytes > limit {
            return Err(Error::too_large(limit));
        }
        if self.next_string == 0 {
            spans.clear();
        }
        let frame = &input[..frame_bytes.min(input.len())];
        let mut next = self.next_string.max(HEADER_BYTES);
        let mut may_be_uniform = frame.len().saturating_sub(next) > MIN_UNIFORM_BYTES;
        while let Some(length) = length_at(frame, next) {
            let start = next + LENGTH_BYTES;
            if length > frame_bytes - start {
                return Err(bad_frame_length());
            }
            next = start + length;
            spans.push(Span::new(start, next));
            if may_be_uniform && spans.len() > 1 {
                may_be_uniform = false;
                next += extend_same_length(frame, LENGTH_BYTES, usize::MAX, spans)
                    * (LENGTH_BYTES + length);
            }
        }
        if frame.len() < frame_bytes {
            self.next_string = next;
            return Ok(None);
        }
        self.next_string = 0;
        if next == frame_bytes { Ok(Some(frame_bytes)) } else { Err(bad_frame_length()) }
    }
}

fn greeting_bytes(input: &[u8]) -> Result<Option<usize>, Error> {
    if input.first_chunk().is_some_and(|greeting| *greeting != GREETING) {
        let message = format!("This server speaks version {VERSION} of the binary protocol");
        return Err(Error::new(ErrorCode::Malformed, message));
    }
    Ok(input.starts_with(&GREETING).then_some(GREETING.len()))
}

fn parse(opcode: u8, strings: Keys<'_>) -> Result<Parsed<'_>, Error> {
    match key_op(opcode) {
        Some(KeyOp::Count) if strings.len() > 2 => {
            Err(Error::bad_arguments("a count takes one key"))
        }
        Some(op) => command::parse_keys(op, strings),
        None if opcode == COMMAND_OPCODE => Ok(command::parse(strings, NameRule::AnyBytes)),
        None => Err(Error::new(ErrorCode::UnknownCommand, format!("There is no opcode {opcode}"))),
    }
}

/// Adds the keys of the frames from `next` on that hold just `head` and one key, and returns where
/// the last of them ends.
#[inline]
fn split_run(input: &[u8], head: &[u8], mut next: usize, spans: &mut Vec<Span>) -> usize {
    for _ in 1..MAX_COALESCED_COMMANDS {
        let Some(key) = single_key(input, next, head) else { break };
        spans.push(key);
        next = key.end as usize;
    }
    next
}

#[inline]
fn single_key(input: &[u8], offset: usize, head: &[u8]) -> Option<Span> {
    let body_start = offset + LENGTH_BYTES;
    let body = input.get(body_start..)?.get(..length_at(input, offset)?)?;
    let (length, key) = body.strip_prefix(head)?.split_first_chunk()?;
    let end = body_start + body.len();
    (u32::from_le_bytes(*length) as usize == key.len()).then(|| Span::new(end - key.len(), end))
}

/// A [`batch::Parse`] for frames.
#[inline]
fn key_command(input: &[u8], start: usize, spans: &mut Vec<Span>) -> Option<(KeyOp, bool, usize)> {
    let end = (start + LENGTH_BYTES).checked_add(length_at(input, start)?)?;
    let frame = input.get(..end)?;
    let op = key_op(*frame.get(start + LENGTH_BYTES)?).filter(|&op| op != KeyOp::Count)?;
    let mut next = start + HEADER_BYTES;
    for key_count in 0..=batch::MAX_KEYS {
        let word_start = next + LENGTH_BYTES;
        next = word_start.checked_add(length_at(frame, next)?).filter(|next| *next <= end)?;
        spans.push(Span::new(word_start, next));
        if next == end {
            return Some((op, key_count > 1, end));
        }
    }
    None
}

#[cold]
fn bad_frame_length() -> Error {
    Error::new(ErrorCode::Malformed, "A frame must be an opcode and strings that fill it exactly")
}
