//! Keeps large replies out of the buffers while their memory is short.
//!
//! A few bytes of request can ask for megabytes, and each connection may leave that much unread.
//! Only requests that change nothing have such replies, so an error can take their place.

use maybed_protocol::{Error, ErrorCode, Reply, Request};

use super::Seat;

/// About what a row of a listing takes besides its name.
const ROW_BYTES: usize = 32;

#[inline]
pub fn shed(request: &Request, reply: &mut Reply, seat: &Seat) {
    match (request, reply) {
        (Request::Keys(_), _) => {}
        // Its writes have happened, and keep their replies.
        (Request::Transaction(_), Reply::Many(replies)) => {
            replies.iter_mut().for_each(|reply| shed_one(reply, seat));
        }
        (_, reply) => shed_one(reply, seat),
    }
}

fn shed_one(reply: &mut Reply, seat: &Seat) {
    if seat.must_refuse(bulk_bytes(reply)) {
        let message = "the server's memory for unread replies is used up: try again later";
        *reply = Reply::Error(Error::new(ErrorCode::Overloaded, message));
    }
}

/// The part of a reply that its request's size does not bound.
fn bulk_bytes(reply: &Reply) -> usize {
    match reply {
        Reply::List(rows) => rows.iter().map(|row| ROW_BYTES + row.name.len()).sum(),
        Reply::Names(names) | Reply::Page { names, .. } => {
            names.iter().map(|name| ROW_BYTES + name.len()).sum()
        }
        Reply::Which(rows) => {
            rows.iter().map(|row| ROW_BYTES + row.name.len() + row.bitmap.len()).sum()
        }
        Reply::Bytes(bytes) => bytes.len(),
        Reply::Many(replies) => replies.iter().map(bulk_bytes).sum(),
        _ => 0,
    }
}
