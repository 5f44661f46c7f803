//! The one grammar of commands. It reads a list of words, which may have come as a text line,
//! after RESP's `MAYBED`, or in a binary command frame. A new command is a row in [`table`].

mod arguments;
mod filter_ops;
mod mirrors;
mod nodes;
mod ready;
mod shards;
mod table;
mod which;

use self::arguments::Arguments;
pub(crate) use self::arguments::{NameRule, is_bloomd_message};
use crate::batch::{self, Gathered};
use crate::name::{excerpt, is_word};
use crate::{
    AfterRefusal, Decoded, Error, ErrorCode, IfMissing, KeyOp, KeyRequest, Keys, Reply, Request,
    Span, suggest_command,
};

const SUGGESTION: &str = "; did you mean ";

/// One row of the table.
pub(crate) struct Command {
    name: &'static str,
    alias: Option<&'static str>,
    usage: &'static str,
    help: &'static str,
    pub(crate) grammar: Grammar,
}

/// What follows a command's name.
#[derive(Clone, Copy)]
pub(crate) enum Grammar {
    /// A name and one key. On a text line the key is all the rest.
    Key(KeyOp),
    /// A name and keys.
    Keys(KeyOp),
    /// Whatever the function takes. Words that it leaves are an error.
    Words(for<'a> fn(&mut Arguments<'a>) -> Result<Parsed<'a>, Error>),
}

/// What to do, and what the caller is to see of the outcome.
pub(crate) type Parsed<'a> = (Request<'a>, ReplyStyle);

/// How much of a reply the caller sees.
#[derive(Clone, Debug)]
pub(crate) enum ReplyStyle {
    /// The reply as it is.
    Full,
    /// A reply of its own for each of this many single-key commands.
    Each(usize),
    /// A reply of its own for each command of a batch.
    Batch(Vec<batch::Command<KeyOp>>),
    /// Only that it worked.
    Done,
    /// The codec's own reply.
    Fixed(Box<Reply>),
    /// That it worked; then the connection ends.
    Quit,
}

impl ReplyStyle {
    /// The style that a command of a batch has by itself.
    pub(crate) fn of(command: &batch::Command<KeyOp>) -> Self {
        if command.is_list { Self::Full } else { Self::Each(1) }
    }

    /// How many commands it renders a reply for.
    #[inline]
    pub(crate) fn commands(&self) -> usize {
        match self {
            Self::Each(commands) => *commands,
            Self::Batch(commands) => commands.len(),
            _ => 1,
        }
    }

    /// The reply to show. An error is always shown, but quitting cannot fail.
    #[inline]
    pub(crate) fn shown<'r>(&'r self, reply: &'r Reply) -> &'r Reply {
        match (self, reply) {
            (Self::Quit, _) => &Reply::Done,
            (_, Reply::Error(_)) | (Self::Full | Self::Each(_) | Self::Batch(_), _) => reply,
            (Self::Done, _) => &Reply::Done,
            (Self::Fixed(fixed_reply), _) => fixed_reply,
        }
    }
}

/// Looks a command up by its name or alias, in any letter case.
#[inline]
pub(crate) fn find(word: &[u8]) -> Option<&'static Command> {
    let is = |name| is_word(word, name);
    table::COMMANDS.iter().find(|row| row.alias.is_some_and(is) || is(row.name))
}

fn require(word: &[u8]) -> Result<&'static Command, Error> {
    find(word).ok_or_else(|| {
        let names: Vec<_> = table::COMMANDS.iter().map(|row| row.name).collect();
        let advice = match suggest_command(word, &names) {
            Some(name) => format!("{SUGGESTION}{name}?"),
            None => "; help lists the commands".to_owned(),
        };
        let message = format!("There is no command {}{advice}", excerpt(word));
        Error::new(ErrorCode::UnknownCommand, message)
    })
}

/// The end of an unknown command's message, if that suggests another.
pub(crate) fn suggestion_in(message: &str) -> Option<&str> {
    message.rfind(SUGGESTION).map(|start| &message[start..])
}

/// Reads a whole command. One that cannot be read becomes a request that answers with the cause.
pub(crate) fn parse(words: Keys<'_>, rule: NameRule) -> Parsed<'_> {
    require(words.get(0).unwrap_or_default())
        .and_then(|command| command.parse(words, rule))
        .unwrap_or_else(refuse)
}

/// A request that only answers with `error`.
#[cold]
pub(crate) fn refuse<'a>(error: Error) -> Parsed<'a> {
    fixed_reply(Reply::Error(error))
}

/// Reads a name and the keys of one command.
pub(crate) fn parse_keys(op: KeyOp, words: Keys<'_>) -> Result<Parsed<'_>, Error> {
    let (name, keys) = arguments::name_and_keys(words)?;
    Ok((key_request(op, name, keys, AfterRefusal::Stop), ReplyStyle::Full))
}

/// The frame for a run of single-key commands; `words` is a valid name and then their keys.
///
/// The codecs return it directly: moving a frame from one `Result` to another stalls the processor
/// for as long as decoding a command takes.
#[inline(always)]
pub(crate) fn run_frame<F>(
    op: KeyOp,
    words: Keys<'_>,
    consumed: usize,
    wrap: impl Fn(ReplyStyle) -> F,
) -> Decoded<'_, F> {
    let (name, keys) = (words.get(0).unwrap_or_default(), words.slice(1..words.len()));
    let request = key_request(op, name, keys, AfterRefusal::Continue);
    Decoded { consumed, request, format: wrap(ReplyStyle::Each(keys.len())) }
}

/// The frame for a batch.
pub(crate) fn batch_frame<'a, F>(
    gathered: Gathered<KeyOp>,
    (input, spans): (&'a [u8], &'a [Span]),
    wrap: impl Fn(ReplyStyle) -> F,
) -> Decoded<'a, F> {
    let (consumed, request, commands) = gathered.finish(input, spans, |command, name, keys| {
        let after_refusal =
            if command.is_list { AfterRefusal::Stop } else { AfterRefusal::Continue };
        key_request(command.verb, name, keys, after_refusal)
    });
    Decoded { consumed, request, format: wrap(ReplyStyle::Batch(commands)) }
}

#[inline(always)]
fn key_request<'a>(
    op: KeyOp,
    name: &'a [u8],
    keys: Keys<'a>,
    after_refusal: AfterRefusal,
) -> Request<'a> {
    let if_missing = IfMissing::Fail;
    Request::Keys(KeyRequest { op, name, keys, if_missing, after_refusal, family: None })
}

impl Command {
    fn parse<'a>(&self, words: Keys<'a>, rule: NameRule) -> Result<Parsed<'a>, Error> {
        let words = words.slice(1..words.len());
        match self.grammar {
            Grammar::Key(_) if words.len() > 2 => Err(arguments::surplus()),
            Grammar::Key(op) => Ok((parse_keys(op, words)?.0, ReplyStyle::Each(1))),
            Grammar::Keys(op) => parse_keys(op, words),
            Grammar::Words(parse) => {
                let mut arguments = Arguments::new(words, rule);
                let parsed = parse(&mut arguments)?;
                arguments.next().map_or(Ok(parsed), |_| Err(arguments::surplus()))
            }
        }
    }
}

fn fixed_reply<'a>(reply: Reply) -> Parsed<'a> {
    (Request::Nothing, ReplyStyle::Fixed(Box::new(reply)))
}
