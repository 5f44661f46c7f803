//! How a reply is to be rendered.

use crate::command::ReplyStyle;
use crate::{Reply, batch, binary, resp, text};

/// What a decoder remembers of a request in order to render its reply. It borrows nothing, so it
/// can wait for the disk after the read buffer has moved on.
#[derive(Clone, Debug)]
pub struct ReplyFormat(pub(crate) Protocol);

#[derive(Clone, Debug)]
pub(crate) enum Protocol {
    Text(ReplyStyle),
    Binary(binary::Format),
    Resp(resp::Version, resp::Format),
}

impl ReplyFormat {
    /// Appends one reply for each command behind the request. Any reply can be rendered, any
    /// number of times; one that does not fit the request never reads as No.
    #[inline]
    pub fn render(&self, reply: &Reply, out: &mut Vec<u8>) {
        match &self.0 {
            Protocol::Text(style) => text::render(style, reply, out),
            Protocol::Binary(binary::Format::Reply(style)) => binary::render(style, reply, out),
            Protocol::Binary(binary::Format::Greeting { max_request_bytes }) => {
                binary::greet(*max_request_bytes, out)
            }
            Protocol::Resp(version, format) => format.render(*version, reply, out),
        }
    }

    /// A format that renders an error as this one does, and is small whatever the request was.
    /// That of a transaction holds a format for each command, `ECHO`'s message among them.
    #[inline]
    #[must_use]
    pub fn for_errors(self) -> Self {
        Self(match self.0 {
            Protocol::Resp(version, format) => Protocol::Resp(version, format.for_errors()),
            Protocol::Text(ReplyStyle::Batch(all)) => Protocol::Text(ReplyStyle::Each(all.len())),
            Protocol::Binary(binary::Format::Reply(ReplyStyle::Batch(all))) => {
                Protocol::Binary(binary::Format::Reply(ReplyStyle::Each(all.len())))
            }
            protocol => protocol,
        })
    }

    /// If it is a batch's, makes it that of the first `count` commands, and returns their bytes.
    pub fn truncate_batch(&mut self, count: usize) -> Option<usize> {
        match &mut self.0 {
            Protocol::Text(ReplyStyle::Batch(all))
            | Protocol::Binary(binary::Format::Reply(ReplyStyle::Batch(all))) => {
                Some(batch::truncate(all, count))
            }
            Protocol::Resp(_, resp::Format::Batch(all)) => Some(batch::truncate(all, count)),
            _ => None,
        }
    }

    /// How many commands are behind the request.
    #[inline]
    pub fn commands(&self) -> usize {
        match &self.0 {
            Protocol::Text(style) | Protocol::Binary(binary::Format::Reply(style)) => {
                style.commands()
            }
            Protocol::Binary(binary::Format::Greeting { .. }) => 0,
            Protocol::Resp(_, format) => format.commands(),
        }
    }

    /// Whether this protocol's clients send a command again when its reply is late.
    #[inline]
    pub fn caller_resends(&self) -> bool {
        matches!(self.0, Protocol::Resp(..))
    }

    /// Whether the connection ends after this reply.
    #[inline]
    pub fn closes(&self) -> bool {
        match &self.0 {
            Protocol::Text(style) | Protocol::Binary(binary::Format::Reply(style)) => {
                matches!(style, ReplyStyle::Quit)
            }
            Protocol::Binary(binary::Format::Greeting { .. }) => false,
            Protocol::Resp(_, format) => format.closes(),
        }
    }
}
