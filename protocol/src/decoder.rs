//! Turns a connection's bytes into requests, in whichever protocol its first bytes pick.

use std::sync::Arc;

use crate::reply_format::Protocol;
use crate::resp::inline;
use crate::{
    Decoded, Error, ErrorCode, Fatal, Keys, MAX_COALESCED_COMMANDS, ReplyFormat, Request,
    ScriptCache, Span, binary, resp, text,
};

/// What a key's answer takes, as a value and in the reply.
const ANSWER_BYTES: usize = 5;

/// The decoding state of one connection.
#[derive(Debug)]
pub struct Decoder {
    codec: Option<Codec>,
    /// The words of the request being decoded. Its keys borrow them.
    spans: Vec<Span>,
    /// The latest inline command, as the array that its request borrows.
    rewritten: Vec<u8>,
    connection_id: u64,
    max_request_bytes: usize,
    starts_unauthenticated: bool,
    makes_batches: bool,
    /// Waits here until the protocol is known.
    scripts: Option<Arc<ScriptCache>>,
}

/// One decoded request, in any protocol.
pub type Frame<'a> = Decoded<'a, ReplyFormat>;

#[derive(Debug)]
enum Codec {
    Text(text::Decoder),
    Binary(binary::Decoder),
    Resp(resp::Decoder),
}

impl Decoder {
    /// This much of a connection's input is enough to tell its protocol.
    pub const TELLING_BYTES: usize = crate::name::MAX_VERB_BYTES;

    /// A decoder for a new connection. Limits of 4 GiB or more count as just under that.
    pub fn new(connection_id: u64, max_request_bytes: usize) -> Self {
        let max_request_bytes = max_request_bytes.min(u32::MAX as usize);
        Self {
            codec: None,
            spans: Vec::new(),
            rewritten: Vec::new(),
            connection_id,
            max_request_bytes,
            starts_unauthenticated: false,
            makes_batches: true,
            scripts: None,
        }
    }

    /// Says, before the first request, that the server refuses all but `auth` for now.
    /// A refused command must not open a transaction or change the protocol's version.
    pub fn require_auth(&mut self) {
        self.starts_unauthenticated = true;
    }

    /// Says whether commands may be joined into a [`Request::Batch`](crate::Request::Batch). A
    /// server that cannot treat a batch's commands alike turns this off, and decodes them again.
    #[inline]
    pub fn allow_batches(&mut self, allowed: bool) {
        self.makes_batches = allowed;
    }

    /// Gives it the caller's scripts, so that it can read a one-liner as the command that it sends.
    pub fn use_scripts(&mut self, scripts: Arc<ScriptCache>) {
        match &mut self.codec {
            Some(Codec::Resp(codec)) => codec.use_scripts(Some(scripts)),
            _ => self.scripts = Some(scripts),
        }
    }

    /// Decodes a command that a script has sent. Its reply is rendered as RESP2.
    pub fn decode_within_script(words: Keys<'_>) -> (Request<'_>, ReplyFormat) {
        let (request, format) = resp::parse_within_script(words);
        (request, ReplyFormat(Protocol::Resp(resp::Version::Two, format)))
    }

    /// Whether a connection that begins with these bytes speaks RESP.
    pub fn is_resp(input: &[u8]) -> bool {
        matches!(Codec::pick(input, 0, false), Codec::Resp(_))
    }

    /// Says what became of the [`Request::Auth`](crate::Request::Auth) just decoded.
    pub fn finish_auth(&mut self, accepted: bool) {
        if let Some(Codec::Resp(codec)) = &mut self.codec {
            codec.finish_auth(accepted);
        }
    }

    /// Decodes the request at the start of `input`, or the run or batch of key commands there.
    ///
    /// `Ok(None)` asks for the same bytes again with more after them; the work done so far is
    /// kept. It is never the answer to `max_request_bytes` of input or more, except that
    /// `BF.LOADCHUNK` may have its name and framing on top.
    #[inline]
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<Frame<'a>>, Fatal> {
        let Some(&first_byte) = input.first() else { return Ok(None) };
        if self.spans.capacity() == 0 {
            // One allocation for a batch, where growing would take nine. From a power of two,
            // doubling ends at what the largest request needs and not at twice that.
            let words = (input.len() / 8).min(MAX_COALESCED_COMMANDS + 2);
            self.spans.reserve(words.next_power_of_two());
        }
        let (limit, batches) = (self.max_request_bytes, self.makes_batches);
        let within = |limit: usize| &input[..input.len().min(limit)];
        if self.codec.is_none() && input.len() < limit && Codec::needs_more_than(input) {
            return Ok(None);
        }
        match self.codec.get_or_insert_with(|| {
            let mut codec =
                Codec::pick(within(limit), self.connection_id, self.starts_unauthenticated);
            if let Codec::Resp(codec) = &mut codec {
                codec.use_scripts(self.scripts.take());
            }
            codec
        }) {
            Codec::Text(codec) => {
                codec.decode(within(limit), &mut self.spans, limit, batches, |style| {
                    ReplyFormat(Protocol::Text(style))
                })
            }
            Codec::Binary(codec) => {
                codec.decode(within(limit), &mut self.spans, limit, batches, |format| {
                    ReplyFormat(Protocol::Binary(format))
                })
            }
            Codec::Resp(codec) => {
                let (mut input, mut line_bytes) = (input, None);
                if inline::begins_with(first_byte) {
                    let Some(bytes) = inline::rewrite(input, limit, &mut self.rewritten)? else {
                        return Ok(None);
                    };
                    (input, line_bytes) = (&self.rewritten, Some(bytes));
                }
                let limit =
                    limit.saturating_add(resp::extra_limit_bytes(input)).min(u32::MAX as usize);
                let input = &input[..input.len().min(limit)];
                let mut frame =
                    codec.decode(input, &mut self.spans, limit, batches, |version, format| {
                        ReplyFormat(Protocol::Resp(version, format))
                    });
                if let (Ok(Some(frame)), Some(bytes)) = (&mut frame, line_bytes) {
                    frame.consumed = bytes;
                }
                frame
            }
        }
    }

    /// Appends the first filter's name of each of up to `most` short commands at the start of
    /// `input`, and returns the bytes that they take. This is only a hint for prefetching. It is
    /// given for RESP, whose callers pipeline commands about whole filters.
    pub fn upcoming_names<'a>(
        &self,
        input: &'a [u8],
        most: usize,
        names: &mut Vec<&'a [u8]>,
    ) -> usize {
        match &self.codec {
            Some(Codec::Resp(codec)) if !codec.is_in_transaction() => {
                resp::upcoming_names(&input[..input.len().min(self.max_request_bytes)], most, names)
            }
            _ => 0,
        }
    }

    /// The heap memory that the decoder holds, and that the replies to its commands will need.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        let in_codec = match &self.codec {
            Some(Codec::Resp(codec)) => codec.held_bytes() + self.rewritten.capacity(),
            _ => 0,
        };
        in_codec + self.spans.capacity() * size_of::<Span>() + self.spans.len() * ANSWER_BYTES
    }

    /// Whether commands are being queued for an `EXEC`.
    #[inline]
    pub fn is_in_transaction(&self) -> bool {
        matches!(&self.codec, Some(Codec::Resp(codec)) if codec.is_in_transaction())
    }

    /// Frees the scratch space that no unfinished request or transaction needs.
    pub fn shrink(&mut self) {
        let within_request = match &mut self.codec {
            None => false,
            Some(Codec::Text(codec)) => codec.is_within_request(),
            Some(Codec::Binary(codec)) => codec.is_within_request(),
            Some(Codec::Resp(codec)) => {
                codec.forget_executed_transaction();
                self.rewritten = Vec::new();
                codec.is_within_request()
            }
        };
        if !within_request {
            self.spans = Vec::new();
        } else if self.spans.len() < self.spans.capacity() / 4 {
            self.spans.shrink_to(self.spans.len().next_power_of_two());
        }
    }

    /// Frees the unfinished request and transaction of a connection that is closing. Only
    /// [`Self::fatal`] is of use afterwards.
    pub fn discard(&mut self) {
        (self.spans, self.rewritten) = Default::default();
        if let Some(Codec::Resp(codec)) = &mut self.codec {
            *codec = resp::Decoder::new(self.connection_id, false);
        }
    }

    /// A last error in this connection's protocol. If none is chosen yet, it is text.
    pub fn fatal(&self, error: &Error) -> Fatal {
        match self.codec.as_ref().unwrap_or(&Codec::Text(text::Decoder::default())) {
            Codec::Text(_) => text::fatal(error),
            Codec::Binary(codec) => codec.fatal(error, self.max_request_bytes),
            Codec::Resp(_) => resp::fatal(error),
        }
    }

    /// What to tell a caller that is not admitted, and has sent `start`. An `Overloaded` error
    /// means that there are too many connections.
    pub fn rejection(start: &[u8], error: &Error) -> Fatal {
        match Codec::pick(start, 0, false) {
            // Clients match on these words.
            Codec::Resp(_) if error.code == ErrorCode::Overloaded => {
                resp::fatal(&Error::new(error.code, "max number of clients reached"))
            }
            codec => Self { codec: Some(codec), ..Self::new(0, 1) }.fatal(error),
        }
    }
}

impl Codec {
    fn needs_more_than(start: &[u8]) -> bool {
        start.first().is_some_and(u8::is_ascii_alphabetic) && inline::is_chosen_by(start).is_none()
    }

    fn pick(start: &[u8], connection_id: u64, awaits_auth: bool) -> Self {
        if start.starts_with(b"*") || inline::is_chosen_by(start) == Some(true) {
            Self::Resp(resp::Decoder::new(connection_id, awaits_auth))
        } else if start.starts_with(&[binary::MAGIC]) {
            Self::Binary(binary::Decoder::default())
        } else {
            Self::Text(text::Decoder::default())
        }
    }
}
