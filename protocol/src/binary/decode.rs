//! The server's side: frames into requests.

use super::{COMMAND_OPCODE, GREETING, KEY_OPS, LENGTH_BYTES, VERSION, greet, length_at, render};
use crate::command::{self, NameRule, Parsed, Shape};
use crate::form::Wire;
use crate::{
    Error, ErrorCode, Fatal, Form, Frame, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES,
    Reply, Request, Span,
};

/// A frame's length and opcode.
const HEADER_BYTES: usize = LENGTH_BYTES + 1;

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
    pub(crate) fn decode<'a>(
        &mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Fatal> {
        let frame = self.next_frame(input, spans, limit).and_then(|frame| match frame {
            None if input.len() >= limit => Err(Error::too_large(limit)),
            frame => Ok(frame),
        });
        frame.map_err(|error| self.fatal(&error, limit))
    }

    pub(crate) fn is_within_request(&self) -> bool {
        self.next_string > 0
    }

    pub(crate) fn fatal(&self, error: &Error, limit: usize) -> Fatal {
        let mut farewell = Vec::new();
        if !self.greeted {
            greet(limit, &mut farewell);
        }
        render(&Shape::Whole, &Reply::Error(error.clone()), &mut farewell);
        Fatal { farewell }
    }

    #[inline]
    fn next_frame<'a>(
        &mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        if !self.greeted {
            return self.greeting(input, limit);
        }
        let Some(body_bytes) = length_at(input, 0) else { return Ok(None) };
        let mut consumed = body_bytes.saturating_add(LENGTH_BYTES);
        if consumed > limit {
            return Err(Error::too_large(limit));
        }
        if !self.split_strings(input, consumed, spans)? {
            return Ok(None);
        }
        let (request, shape) = match input[LENGTH_BYTES] {
            COMMAND_OPCODE => command::parse(Keys::new(input, spans), NameRule::AnyBytes),
            opcode => {
                parse_keys(opcode, input, spans, &mut consumed).unwrap_or_else(command::refuse)
            }
        };
        Ok(Some(Frame { consumed, request, form: Form(Wire::Binary(shape)) }))
    }

    fn greeting<'a>(&mut self, input: &[u8], limit: usize) -> Result<Option<Frame<'a>>, Error> {
        let Some(greeting) = input.first_chunk() else { return Ok(None) };
        if *greeting != GREETING {
            let message = format!("This server speaks version {VERSION} of the binary protocol");
            return Err(Error::new(ErrorCode::Malformed, message));
        }
        self.greeted = true;
        let form = Form(Wire::BinaryGreeting { max_request_bytes: limit });
        Ok(Some(Frame { consumed: GREETING.len(), request: Request::Nothing, form }))
    }

    /// Marks the strings whose lengths have arrived. Returns whether the whole frame has.
    #[inline]
    fn split_strings(
        &mut self,
        input: &[u8],
        frame_bytes: usize,
        spans: &mut Vec<Span>,
    ) -> Result<bool, Error> {
        if self.next_string == 0 {
            spans.clear();
        }
        let frame = &input[..frame_bytes.min(input.len())];
        let mut next = self.next_string.max(HEADER_BYTES);
        while let Some(length) = length_at(frame, next) {
            let start = next + LENGTH_BYTES;
            if length > frame_bytes - start {
                return Err(misfit());
            }
            next = start + length;
            spans.push(Span::new(start, next));
        }
        if frame.len() < frame_bytes {
            self.next_string = next;
            return Ok(false);
        }
        self.next_string = 0;
        if next == frame_bytes { Ok(true) } else { Err(misfit()) }
    }
}

/// Reads a key request and, if it has one key, the like frames that follow it.
#[inline]
fn parse_keys<'a>(
    opcode: u8,
    input: &'a [u8],
    spans: &'a mut Vec<Span>,
    consumed: &mut usize,
) -> Result<Parsed<'a>, Error> {
    let &op = KEY_OPS.get(usize::from(opcode) - 1).ok_or_else(|| {
        Error::new(ErrorCode::UnknownCommand, format!("There is no opcode {opcode}"))
    })?;
    if op == KeyOp::Count && spans.len() > 2 {
        return Err(Error::bad_arguments("a count takes one key"));
    }
    let separate = op != KeyOp::Count && spans.len() == 2;
    // A name that is too long earns an error for each frame.
    if separate && spans[0].end as usize <= MAX_NAME_BYTES {
        let head = &input[LENGTH_BYTES..spans[0].end as usize];
        let mut next = *consumed;
        for _ in 1..MAX_COALESCED_COMMANDS {
            let Some(key) = lone_key(input, next, head) else { break };
            spans.push(key);
            next = key.end as usize;
        }
        *consumed = next;
    }
    command::parse_keys(op, Keys::new(input, spans), separate)
}

/// The key of the frame at `offset`, if that is complete and holds just `head` and one key.
#[inline]
fn lone_key(input: &[u8], offset: usize, head: &[u8]) -> Option<Span> {
    let body_start = offset + LENGTH_BYTES;
    let body = input.get(body_start..)?.get(..length_at(input, offset)?)?;
    let (length, key) = body.strip_prefix(head)?.split_first_chunk()?;
    let end = body_start + body.len();
    (u32::from_le_bytes(*length) as usize == key.len()).then(|| Span::new(end - key.len(), end))
}

#[cold]
fn misfit() -> Error {
    Error::new(ErrorCode::Malformed, "A frame must be an opcode and strings that fill it exactly")
}
