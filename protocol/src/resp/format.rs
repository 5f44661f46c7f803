//! How a RESP command renders its reply.

use std::fmt;
use std::sync::Arc;

use super::writer::{Version, Writer};
use crate::answer_words::AnswerWords;
use crate::{Error, ErrorCode, Reply, ScriptDigest, batch};

static INTEGERS: Words = Words::new(b":0\r\n", b":1\r\n");
static BOOLEANS: Words = Words::new(b"#f\r\n", b"#t\r\n");
static ALWAYS_ONE: Words = Words::new(b":1\r\n", b":1\r\n");
static ALWAYS_TRUE: Words = Words::new(b"#t\r\n", b"#t\r\n");

/// The bytes for No and for Yes.
struct Words {
    bare: AnswerWords,
    /// As an array of one.
    in_array: AnswerWords,
}

impl Words {
    const fn new(no: &[u8; 4], yes: &[u8; 4]) -> Self {
        const fn in_array(&[a, b, c, d]: &[u8; 4]) -> [u8; 8] {
            [b'*', b'1', b'\r', b'\n', a, b, c, d]
        }
        Self {
            bare: AnswerWords::new(no, yes),
            in_array: AnswerWords::new(&in_array(no), &in_array(yes)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Format {
    /// No reply at all, as for a blank line.
    NoReply,
    /// This status, unless the request failed.
    Status(&'static str),
    /// `OK`, and the connection ends.
    Quit,
    /// A reply for each of this many single-key commands.
    Each(usize, KeyStyle),
    /// An array of answers.
    Array(KeyStyle),
    /// An array of one answer for each of this many commands.
    Arrays(usize, KeyStyle),
    /// A reply for each command of a batch.
    Batch(Vec<batch::Command<KeyStyle>>),
    /// `QUEUED` for each of this many commands.
    Queued(usize),
    /// The replies of key commands that this script has stood for.
    OneLiner(Box<(Format, ScriptDigest)>),
    /// A count.
    Number,
    /// A count for each of this many commands, of which there are several.
    Numbers(usize),
    /// Whatever the function writes, which must be exactly one value.
    Custom(Custom),
    /// An array of the replies of a transaction's commands.
    Many(Vec<(Version, Format)>),
}

/// RedisBloom's commands differ in how they report the same outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyStyle {
    Plain,
    /// With our own error messages.
    Maybed,
    CuckooAdd,
    CuckooAddNew,
    CuckooInsert,
    CuckooInsertNew,
    CuckooDelete,
}

type Write = dyn Fn(&Reply, &mut Writer) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Custom(Arc<Write>);

impl Format {
    pub(super) const OK: Self = Self::Status("OK");

    pub(super) fn custom(write: impl Fn(&Reply, &mut Writer) + Send + Sync + 'static) -> Self {
        Self::Custom(Custom(Arc::new(write)))
    }

    /// A value that does not depend on the reply, unless that is an error.
    pub(super) fn fixed(write: impl Fn(&mut Writer) + Send + Sync + 'static) -> Self {
        Self::custom(move |reply, out| match reply {
            Reply::Error(error) => out.error(error),
            _ => write(out),
        })
    }

    /// The same, but with an answer of its own for a filter that does not exist.
    pub(super) fn if_missing(self, write: fn(&mut Writer)) -> Self {
        Self::custom(move |reply, out| match reply {
            Reply::Error(Error { code: ErrorCode::NoSuchFilter, .. }) => write(out),
            _ => self.render(out.version, reply, out.out),
        })
    }

    #[inline]
    pub(crate) fn render(&self, version: Version, reply: &Reply, out: &mut Vec<u8>) {
        let mut writer = Writer::new(version, out);
        match (self, reply) {
            (Self::Each(commands, style), _) => {
                let refused = |error: &_, out: &mut _| style.write_error(version, error, out);
                style.words(version).bare.write_each(*commands, reply, out, refused, refused);
            }
            (Self::Array(style), Reply::Answers(answers)) if !answers.values.is_empty() => {
                writer.array(answers.values.len());
                let refused = |error: &_, out: &mut _| style.write_refusal(version, error, out);
                style.words(version).bare.write_with_refusals(answers, out, refused);
            }
            (Self::Array(style), _) => style.write_error(version, &reply.failure(), out),
            (Self::Arrays(commands, style), _) => {
                let failed = |error: &_, out: &mut _| style.write_error(version, error, out);
                // Alone, a command fails as a whole unless the refusal is about its key.
                let refused = |error: &Error, out: &mut _| match error.code {
                    ErrorCode::Full => {
                        Writer::new(version, out).array(1);
                        style.write_refusal(version, error, out);
                    }
                    _ => failed(error, out),
                };
                style.words(version).in_array.write_each(*commands, reply, out, refused, failed);
            }
            (Self::Numbers(commands), Reply::Many(replies)) if replies.len() == *commands => {
                replies.iter().for_each(|reply| Self::Number.render(version, reply, out));
            }
            (Self::Numbers(commands), _) => (0..*commands).for_each(|_| writer.failure(reply)),
            (Self::Batch(commands), _) => batch::render(
                commands,
                reply,
                out,
                KeyStyle::eq,
                |command, answers, out| {
                    if command.is_list {
                        Writer::new(version, out).array(answers.len());
                    }
                    command.verb.words(version).bare.write(answers, out);
                },
                |&batch::Command { verb, is_list, .. }, reply, out| {
                    let format = if is_list { Self::Array(verb) } else { Self::Each(1, verb) };
                    format.render(version, reply, out);
                },
            ),
            (Self::Queued(commands), Reply::Error(error)) => {
                (0..*commands).for_each(|_| writer.error(error));
            }
            (Self::Queued(commands), _) => {
                (0..*commands).for_each(|_| out.extend_from_slice(b"+QUEUED\r\n"));
            }
            (Self::OneLiner(script), _) => render_one_liners(script, reply, out),
            (Self::NoReply, _) => {}
            (Self::Custom(Custom(write)), _) => write(reply, &mut writer),
            (Self::Quit, _) => writer.status("OK"),
            (_, Reply::Error(error)) => writer.error(error),
            (Self::Status(status), _) => writer.status(status),
            (Self::Number, Reply::Number(number)) => writer.integer(*number),
            (Self::Many(formats), Reply::Many(replies)) if formats.len() == replies.len() => {
                writer.array(formats.iter().map(|(_, format)| format.commands()).sum());
                for ((version, format), reply) in formats.iter().zip(replies) {
                    format.render(*version, reply, out);
                }
            }
            (Self::Number | Self::Many(_), _) => writer.failure(reply),
        }
    }

    #[inline]
    pub(crate) fn closes(&self) -> bool {
        match self {
            Self::Many(formats) => formats.iter().any(|(_, each)| matches!(each, Self::Quit)),
            _ => matches!(self, Self::Quit),
        }
    }

    #[inline]
    pub(crate) fn commands(&self) -> usize {
        match self {
            Self::Each(commands, _)
            | Self::Arrays(commands, _)
            | Self::Numbers(commands)
            | Self::Queued(commands) => *commands,
            Self::Batch(commands) => commands.len(),
            Self::OneLiner(script) => script.0.commands(),
            _ => 1,
        }
    }

    #[inline]
    pub(crate) fn for_errors(self) -> Self {
        match self {
            Self::Many(_) => Self::Many(Vec::new()),
            Self::Batch(commands) => Self::Each(commands.len(), KeyStyle::Plain),
            format => format,
        }
    }
}

impl KeyStyle {
    #[inline]
    fn words(self, version: Version) -> &'static Words {
        match (self, version) {
            (Self::CuckooAdd | Self::CuckooInsert, Version::Two) => &ALWAYS_ONE,
            (Self::CuckooAdd | Self::CuckooInsert, Version::Three) => &ALWAYS_TRUE,
            (Self::CuckooInsertNew, _) | (_, Version::Two) => &INTEGERS,
            (_, Version::Three) => &BOOLEANS,
        }
    }

    /// A refused key within an array.
    fn write_refusal(self, version: Version, error: &Error, out: &mut Vec<u8>) {
        match (self, error.code) {
            (Self::CuckooInsert, ErrorCode::Full) if version == Version::Three => {
                out.extend_from_slice(b"#f\r\n");
            }
            (Self::CuckooInsert | Self::CuckooInsertNew, ErrorCode::Full) => {
                Writer::new(version, out).integer(-1);
            }
            _ => self.write_error(version, error, out),
        }
    }

    fn write_error(self, version: Version, error: &Error, out: &mut Vec<u8>) {
        let mut out = Writer::new(version, out);
        match (self, error.code) {
            (Self::Maybed, _) => out.native_error(error),
            (Self::Plain, _) => out.error(error),
            (Self::CuckooDelete, ErrorCode::NoSuchFilter | ErrorCode::WrongKind) => {
                out.error_line("Not found");
            }
            (_, ErrorCode::Full) => out.error_line("Filter is full"),
            _ => out.error(error),
        }
    }
}

/// Renders the replies of one-liners, as they would be after their way through Lua.
fn render_one_liners((format, digest): &(Format, ScriptDigest), reply: &Reply, out: &mut Vec<u8>) {
    use ErrorCode::{Moved, OutcomeUnknown, Unavailable};

    let start = out.len();
    format.render(Version::Two, reply, out);
    let has_raised = match reply {
        Reply::Answers(answers) => answers.refusal.is_some() && matches!(format, Format::Each(..)),
        Reply::Error(error) => !matches!(error.code, Moved | OutcomeUnknown | Unavailable),
        _ => false,
    };
    if has_raised {
        let place = format!(" script: {digest}, on @user_script:1.\r\n");
        for line in out.split_off(start).split_inclusive(|byte| *byte == b'\n') {
            match line {
                [b'-', .., b'\r', b'\n'] => {
                    out.extend(line[..line.len() - 2].iter().chain(place.as_bytes()))
                }
                _ => out.extend_from_slice(line),
            }
        }
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
