//! What every codec's decoder returns.

use crate::Request;

/// One decoded request. A codec is given the way to make an `F`, so it need not know the others.
#[derive(Debug)]
pub struct Decoded<'a, F> {
    /// How many bytes of the input it took.
    pub consumed: usize,
    /// What to do.
    pub request: Request<'a>,
    /// How to render the reply.
    pub format: F,
}

/// The end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fatal {
    /// What to send, after the replies to earlier requests, before closing it. May be empty.
    pub last_reply: Vec<u8>,
}
