//! The requests that one node sends another in one message, and the replies to them.
//!
//! A message is its caller's identity, and then each request behind a header.

use bytes::Bytes;
use maybed_protocol::{Error, ErrorCode, Reply, Request, Slots, forward};

use crate::access::{Caller, Identity};
use crate::errors::outcome_unknown;

/// Goes before each request.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct RequestHeader {
    pub caller_resends: bool,
    /// How many commands the request stands for.
    pub commands: u32,
    /// The slots that a request about all filters is to cover here.
    pub scope: Option<Slots>,
}

impl RequestHeader {
    pub fn new(caller_resends: bool, commands: usize) -> Self {
        Self { caller_resends, commands: commands as u32, scope: None }
    }

    /// Appends itself and the request.
    pub fn write(&self, request: &Request, out: &mut Vec<u8>) {
        self.write_alone(out);
        forward::encode(request, out);
    }

    pub(super) fn write_alone(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a vector takes any bytes");
    }

    /// Takes a header and its request off the front of `unread`. Also gives the request's bytes.
    pub fn read<'d, 'i: 'd>(
        decoder: &'d mut forward::Decoder,
        unread: &mut &'i [u8],
    ) -> Result<(Self, Request<'d>, &'i [u8]), Error> {
        let (header, rest) = postcard::take_from_bytes(unread).map_err(outcome_unknown)?;
        let (request, length) = decoder.decode(rest).map_err(outcome_unknown)?;
        *unread = &rest[length..];
        Ok((header, request, &rest[..length]))
    }
}

/// A message with no requests yet.
pub fn begin_message(caller: &Caller) -> Vec<u8> {
    postcard::to_stdvec(&caller.identity()).expect("plain data always encodes into a vector")
}

/// A message's caller, and its requests.
pub fn split_message(message: &[u8]) -> Result<(Identity<'_>, &[u8]), Error> {
    postcard::take_from_bytes(message).map_err(outcome_unknown)
}

/// The replies in an answer, without end: an error that comes last stands for all the rest.
pub fn replies(answer: &Result<Bytes, Error>) -> impl Iterator<Item = Reply> {
    let mut unread = answer.as_deref().unwrap_or_default();
    let mut last_error = answer.as_ref().err().cloned();
    std::iter::repeat_with(move || {
        if unread.is_empty() {
            return Reply::Error(last_error.clone().unwrap_or_else(no_reply));
        }
        let reply = forward::decode_reply(&mut unread).unwrap_or_else(|_| {
            unread = &[];
            Reply::Error(no_reply())
        });
        if let (Reply::Error(error), []) = (&reply, unread) {
            last_error = Some(error.clone());
        }
        reply
    })
}

/// What a group answers to the first request that it does not serve, and so to the rest.
pub fn wrong_group() -> Reply {
    Reply::Error(Error::new(ErrorCode::WrongGroup, "this group does not serve the slot"))
}

pub fn is_wrong_group(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(error) if error.code == ErrorCode::WrongGroup)
}

pub fn no_reply() -> Error {
    outcome_unknown("the leader's reply makes no sense")
}
