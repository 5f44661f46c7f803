//! The client's side, as a tokio-util codec.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

use super::read_reply::read_reply;
use super::{COMMAND_OPCODE, GREETING, LENGTH_BYTES, MAGIC, length_at, opcode};
use crate::{KeyOp, Reply};

/// Encodes calls and decodes their replies, which come in the same order. It sends the greeting
/// before the first call, and takes the server's from before the first reply.
///
/// ```
/// use bytes::BytesMut;
/// use maybed_protocol::KeyOp;
/// use maybed_protocol::binary::{ClientCodec, CommandCall, KeyCall};
/// use tokio_util::codec::Encoder;
///
/// let (mut codec, mut out) = (ClientCodec::default(), BytesMut::new());
/// codec.encode(CommandCall(["create", "users", "prob=0.001"]), &mut out)?;
/// codec.encode(KeyCall { op: KeyOp::Add, name: b"users", keys: ["ann", "bo"] }, &mut out)?;
/// # Ok::<(), maybed_protocol::binary::CodecError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientCodec {
    greeting_sent: bool,
    max_request_bytes: Option<usize>,
    max_reply_bytes: usize,
}

/// Work on keys of one filter. The reply is [`Reply::Answers`], which ends at the first refused
/// key; [`Reply::Number`] for a count; or [`Reply::Error`].
#[derive(Clone, Copy, Debug)]
pub struct KeyCall<'a, K> {
    /// What to do with each key.
    pub op: KeyOp,
    /// The filter.
    pub name: &'a [u8],
    /// One or more keys.
    pub keys: K,
}

/// The words of any command of the text protocol. Each may hold any bytes.
#[derive(Clone, Copy, Debug)]
pub struct CommandCall<W>(pub W);

/// Why a call could not be encoded or a reply decoded.
#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    /// The connection failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Nothing of the call was written, and the connection is still good.
    #[error("the request is over the limit of {limit_bytes} bytes")]
    RequestTooLarge {
        /// The most that a frame may take, its length included.
        limit_bytes: usize,
    },
    /// The server announced a reply that this codec may not hold.
    #[error("the reply is over the limit of {limit_bytes} bytes")]
    ReplyTooLarge {
        /// The limit that the codec was made with.
        limit_bytes: usize,
    },
    /// The server sent a line of text instead of a greeting, as it does when it turns a
    /// connection away before reading from it.
    #[error("the server answered in text: {0}")]
    TurnedAway(String),
    /// The bytes are not this version of the protocol.
    #[error("the server's reply is not in maybed's binary protocol")]
    Malformed,
}

impl Default for ClientCodec {
    /// A codec for replies of up to 256 MiB.
    fn default() -> Self {
        Self::new(256 << 20)
    }
}

impl ClientCodec {
    /// A codec for a new connection that refuses replies over `max_reply_bytes`.
    pub fn new(max_reply_bytes: usize) -> Self {
        Self { greeting_sent: false, max_request_bytes: None, max_reply_bytes }
    }

    /// Appends the greeting, unless that has been done.
    fn write_greeting(&mut self, out: &mut BytesMut) {
        if !std::mem::replace(&mut self.greeting_sent, true) {
            out.extend_from_slice(&GREETING);
        }
    }

    /// Takes the server's greeting from `input`, unless that has been done. Returns the server's
    /// request limit, or `None` if more bytes are needed.
    #[inline]
    pub fn read_greeting(&mut self, input: &mut BytesMut) -> Result<Option<usize>, CodecError> {
        const MAX_LINE_BYTES: usize = 512;
        if self.max_request_bytes.is_some() || input.is_empty() {
            return Ok(self.max_request_bytes);
        }
        if input[0] != MAGIC {
            let start = &input[..input.len().min(MAX_LINE_BYTES)];
            return match memchr::memchr(b'\n', start) {
                Some(end) => Err(CodecError::TurnedAway(start[..end].escape_ascii().to_string())),
                None if start.len() < MAX_LINE_BYTES => Ok(None),
                None => Err(CodecError::Malformed),
            };
        }
        let Some(limit) = length_at(input, GREETING.len()) else { return Ok(None) };
        if !input.starts_with(&GREETING) {
            return Err(CodecError::Malformed);
        }
        input.advance(GREETING.len() + LENGTH_BYTES);
        self.max_request_bytes = Some(limit);
        Ok(Some(limit))
    }

    fn limit_bytes(&self) -> usize {
        self.max_request_bytes.unwrap_or(usize::MAX)
    }
}

impl<K: IntoIterator<Item: AsRef<[u8]>>> KeyCall<'_, K> {
    /// Appends just the frame, for a caller that encodes away from the connection. It takes
    /// 9 bytes, the name, and each key with 4 bytes more.
    #[inline]
    pub fn write(self, limit_bytes: usize, out: &mut BytesMut) -> Result<(), CodecError> {
        write_frame(opcode(self.op), Some(self.name), self.keys, limit_bytes, out)
    }
}

impl<W: IntoIterator<Item: AsRef<[u8]>>> CommandCall<W> {
    /// Appends just the frame, for a caller that encodes away from the connection.
    pub fn write(self, limit_bytes: usize, out: &mut BytesMut) -> Result<(), CodecError> {
        write_frame(COMMAND_OPCODE, None, self.0, limit_bytes, out)
    }
}

impl<K: IntoIterator<Item: AsRef<[u8]>>> Encoder<KeyCall<'_, K>> for ClientCodec {
    type Error = CodecError;

    fn encode(&mut self, call: KeyCall<'_, K>, out: &mut BytesMut) -> Result<(), CodecError> {
        self.write_greeting(out);
        call.write(self.limit_bytes(), out)
    }
}

impl<W: IntoIterator<Item: AsRef<[u8]>>> Encoder<CommandCall<W>> for ClientCodec {
    type Error = CodecError;

    fn encode(&mut self, call: CommandCall<W>, out: &mut BytesMut) -> Result<(), CodecError> {
        self.write_greeting(out);
        call.write(self.limit_bytes(), out)
    }
}

impl Decoder for ClientCodec {
    type Item = Reply;
    type Error = CodecError;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Reply>, CodecError> {
        if self.read_greeting(input)?.is_none() {
            return Ok(None);
        }
        let Some(body_bytes) = length_at(input, 0) else { return Ok(None) };
        if body_bytes > self.max_reply_bytes {
            return Err(CodecError::ReplyTooLarge { limit_bytes: self.max_reply_bytes });
        }
        let Some(body) = input[LENGTH_BYTES..].get(..body_bytes) else { return Ok(None) };
        let reply = read_reply(body).ok_or(CodecError::Malformed)?;
        input.advance(LENGTH_BYTES + body_bytes);
        Ok(Some(reply))
    }
}

#[inline]
fn write_frame(
    opcode: u8,
    name: Option<&[u8]>,
    strings: impl IntoIterator<Item: AsRef<[u8]>>,
    limit_bytes: usize,
    out: &mut BytesMut,
) -> Result<(), CodecError> {
    let limit_bytes = limit_bytes.min(u32::MAX as usize);
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, opcode]);
    let mut write = |string: &[u8]| {
        let fits = out.len() - start + LENGTH_BYTES + string.len() <= limit_bytes;
        if fits {
            out.put_u32_le(string.len() as u32);
            out.extend_from_slice(string);
        }
        fits
    };
    if !(name.is_none_or(&mut write) && strings.into_iter().all(|string| write(string.as_ref()))) {
        out.truncate(start);
        return Err(CodecError::RequestTooLarge { limit_bytes });
    }
    let body_bytes = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..][..LENGTH_BYTES].copy_from_slice(&body_bytes.to_le_bytes());
    Ok(())
}
