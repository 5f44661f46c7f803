//! How a reply is to be worded.

use crate::command::Shape;
use crate::{Reply, binary, resp, text};

/// What a decoder remembers of a request in order to word its reply. It borrows nothing, so it
/// can wait for the disk after the read buffer has moved on.
#[derive(Clone, Debug)]
pub struct Form(pub(crate) Wire);

#[derive(Clone, Debug)]
pub(crate) enum Wire {
    Text(Shape),
    Binary(Shape),
    BinaryGreeting { max_request_bytes: usize },
    Resp(resp::Version, resp::Wording),
}

impl Form {
    /// Appends one reply for each command behind the request. Any reply can be rendered, any
    /// number of times; one that does not fit the request never reads as No.
    #[inline]
    pub fn render(&self, reply: &Reply, out: &mut Vec<u8>) {
        match &self.0 {
            Wire::Text(shape) => text::render(shape, reply, out),
            Wire::Binary(shape) => binary::render(shape, reply, out),
            Wire::BinaryGreeting { max_request_bytes } => binary::greet(*max_request_bytes, out),
            Wire::Resp(version, wording) => wording.render(*version, reply, out),
        }
    }

    /// A form that words an error as this one does, and is small whatever the request was. That of
    /// a transaction holds a wording for each command, `ECHO`'s message among them.
    #[inline]
    #[must_use]
    pub fn for_errors(self) -> Self {
        match self.0 {
            Wire::Resp(version, resp::Wording::Many(_)) => {
                Self(Wire::Resp(version, resp::Wording::Many(Vec::new())))
            }
            wire => Self(wire),
        }
    }

    /// How many commands are behind the request.
    #[inline]
    pub fn commands(&self) -> usize {
        match &self.0 {
            Wire::Text(Shape::Each(commands)) | Wire::Binary(Shape::Each(commands)) => *commands,
            Wire::Text(_) | Wire::Binary(_) => 1,
            Wire::BinaryGreeting { .. } => 0,
            Wire::Resp(_, wording) => wording.commands(),
        }
    }

    /// Whether the connection ends after this reply.
    #[inline]
    pub fn closes(&self) -> bool {
        match &self.0 {
            Wire::Text(shape) | Wire::Binary(shape) => matches!(shape, Shape::Quit),
            Wire::BinaryGreeting { .. } => false,
            Wire::Resp(_, wording) => wording.closes(),
        }
    }
}
