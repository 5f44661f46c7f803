//! Turns a connection's bytes into requests, in whichever protocol its first byte picks.

use crate::reply_format::Protocol;
use crate::{Decoded, Error, Fatal, MAX_COALESCED_COMMANDS, ReplyFormat, Span, binary, resp, text};

/// What a key's answer takes, as a value and in the reply.
const ANSWER_BYTES: usize = 5;

/// The decoding state of one connection.
#[derive(Debug)]
pub struct Decoder {
    codec: Option<Codec>,
    /// The words of the request being decoded. Its keys borrow them.
    spans: Vec<Span>,
    connection_id: u64,
    max_request_bytes: usize,
    starts_unauthenticated: bool,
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
    /// A decoder for a new connection. Limits of 4 GiB or more count as just under that.
    pub fn new(connection_id: u64, max_request_bytes: usize) -> Self {
        let max_request_bytes = max_request_bytes.min(u32::MAX as usize);
        Self {
            codec: None,
            spans: Vec::new(),
            connection_id,
            max_request_bytes,
            starts_unauthenticated: false,
        }
    }

    /// Says, before the first request, that the server refuses all but `auth` for now.
    /// A refused command must not open a transaction or change the protocol's version.
    pub fn require_auth(&mut self) {
        self.starts_unauthenticated = true;
    }

    /// Whether a connection that begins with these bytes speaks RESP.
    pub fn is_resp(input: &[u8]) -> bool {
        input.first().is_some_and(|byte| matches!(Codec::pick(*byte, 0, false), Codec::Resp(_)))
    }

    /// Says what became of the [`Request::Auth`](crate::Request::Auth) just decoded.
    pub fn finish_auth(&mut self, accepted: bool) {
        if let Some(Codec::Resp(codec)) = &mut self.codec {
            codec.finish_auth(accepted);
        }
    }

    /// Decodes the request at the start of `input`, or the run of single-key commands there.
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
        let limit = self.max_request_bytes;
        let within = |limit: usize| &input[..input.len().min(limit)];
        match self.codec.get_or_insert_with(|| {
            Codec::pick(first_byte, self.connection_id, self.starts_unauthenticated)
        }) {
            Codec::Text(codec) => codec.decode(within(limit), &mut self.spans, limit, |style| {
                ReplyFormat(Protocol::Text(style))
            }),
            Codec::Binary(codec) => codec.decode(within(limit), &mut self.spans, limit, |format| {
                ReplyFormat(Protocol::Binary(format))
            }),
            Codec::Resp(codec) => {
                let limit =
                    limit.saturating_add(resp::extra_limit_bytes(input)).min(u32::MAX as usize);
                codec.decode(within(limit), &mut self.spans, limit, |version, format| {
                    ReplyFormat(Protocol::Resp(version, format))
                })
            }
        }
    }

    /// The heap memory that the decoder holds, and that the replies to its commands will need.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        let in_codec = match &self.codec {
            Some(Codec::Resp(codec)) => codec.held_bytes(),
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
        self.spans = Vec::new();
        if let Some(Codec::Resp(codec)) = &mut self.codec {
            *codec = resp::Decoder::new(self.connection_id, false);
        }
    }

    /// A last error in this connection's protocol. If none is chosen yet, `first_byte` picks it,
    /// and without that it is text.
    pub fn fatal(&self, first_byte: Option<u8>, error: &Error) -> Fatal {
        let picked = Codec::pick(first_byte.unwrap_or(b' '), self.connection_id, false);
        match self.codec.as_ref().unwrap_or(&picked) {
            Codec::Text(_) => text::fatal(error),
            Codec::Binary(codec) => codec.fatal(error, self.max_request_bytes),
            Codec::Resp(_) => resp::fatal(error),
        }
    }
}

impl Codec {
    fn pick(first_byte: u8, connection_id: u64, awaits_auth: bool) -> Self {
        match first_byte {
            b'*' => Self::Resp(resp::Decoder::new(connection_id, awaits_auth)),
            binary::MAGIC => Self::Binary(binary::Decoder::default()),
            _ => Self::Text(text::Decoder::default()),
        }
    }
}
