//! Replies between nodes: a u32 that counts the parts of a `Reply::Many`, the fields, and then
//! those parts.

use super::{malformed, take_number, write_fields, write_number};
use crate::{Error, MAX_TRANSACTION_COMMANDS, Reply};

/// A transaction's reply has parts, and so has that of a `BF.SCANDUMP` within it.
const MAX_DEPTH: usize = 2;

/// Appends one reply.
pub fn encode_reply(reply: &Reply, out: &mut Vec<u8>) {
    let parts = if let Reply::Many(parts) = reply { &parts[..] } else { &[] };
    write_number(parts.len(), out);
    write_fields(reply, out);
    parts.iter().for_each(|part| encode_reply(part, out));
}

/// Takes one reply from the start of `input`.
pub fn decode_reply(input: &mut &[u8]) -> Result<Reply, Error> {
    decode_at(0, input)
}

fn decode_at(depth: usize, input: &mut &[u8]) -> Result<Reply, Error> {
    let count = take_number(input)?;
    let mut reply;
    (reply, *input) = postcard::take_from_bytes(input).map_err(malformed)?;
    match &mut reply {
        Reply::Many(parts) if depth < MAX_DEPTH && count <= MAX_TRANSACTION_COMMANDS => {
            *parts = (0..count).map(|_| decode_at(depth + 1, input)).collect::<Result<_, _>>()?;
        }
        Reply::Many(_) => return Err(malformed("a reply is too long or too deep")),
        _ if count > 0 => return Err(malformed("it has surplus parts")),
        _ => {}
    }
    Ok(reply)
}
