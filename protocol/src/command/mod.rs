//! The one grammar of commands. It reads a list of words, which may have come as a text line,
//! after RESP's `MAYBED`, or in a binary command frame. A new command is a row in [`table`].

mod arguments;
mod table;

use self::arguments::Arguments;
pub(crate) use self::arguments::{NameRule, is_bloomd_complaint};
use crate::name::excerpt;
use crate::{AfterRefusal, Error, ErrorCode, IfMissing, KeyOp, KeyRequest, Keys, Reply, Request};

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
pub(crate) type Parsed<'a> = (Request<'a>, Shape);

/// What the caller sees of a reply.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    /// The reply as it is.
    Whole,
    /// A reply of its own for each of this many single-key commands.
    Each(usize),
    /// Only that it worked.
    Done,
    /// The codec's own reply.
    Canned(Box<Reply>),
    /// That it worked; then the connection ends.
    Quit,
}

impl Shape {
    /// The reply to show. An error is always shown.
    #[inline]
    pub(crate) fn shown<'r>(&'r self, reply: &'r Reply) -> &'r Reply {
        match (self, reply) {
            (_, Reply::Error(_)) | (Self::Whole | Self::Each(_), _) => reply,
            (Self::Done | Self::Quit, _) => &Reply::Done,
            (Self::Canned(canned), _) => canned,
        }
    }
}

/// Looks a command up by its name or alias, in any letter case.
#[inline]
pub(crate) fn find(word: &[u8]) -> Result<&'static Command, Error> {
    let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    let command = table::COMMANDS.iter().find(|row| row.alias.is_some_and(is) || is(row.name));
    command.ok_or_else(|| unknown(word))
}

/// Reads a whole command. One that cannot be read becomes a request that answers with the cause.
pub(crate) fn parse(words: Keys<'_>, rule: NameRule) -> Parsed<'_> {
    find(words.get(0).unwrap_or_default())
        .and_then(|command| command.parse(words, rule))
        .unwrap_or_else(refuse)
}

/// A request that only answers with `error`.
#[cold]
pub(crate) fn refuse<'a>(error: Error) -> Parsed<'a> {
    canned(Reply::Error(error))
}

/// Reads a name and the keys after it. With `separate`, each key came in a command of its own.
#[inline]
pub(crate) fn parse_keys(op: KeyOp, words: Keys<'_>, separate: bool) -> Result<Parsed<'_>, Error> {
    let (name, keys) = arguments::name_and_keys(words)?;
    let (after_refusal, shape) = if separate {
        (AfterRefusal::Continue, Shape::Each(keys.len()))
    } else {
        (AfterRefusal::Stop, Shape::Whole)
    };
    let if_missing = IfMissing::Fail;
    Ok((
        Request::Keys(KeyRequest { op, name, keys, if_missing, after_refusal, family: None }),
        shape,
    ))
}

impl Command {
    fn parse<'a>(&self, words: Keys<'a>, rule: NameRule) -> Result<Parsed<'a>, Error> {
        let words = words.slice(1..words.len());
        match self.grammar {
            Grammar::Key(_) if words.len() > 2 => Err(arguments::surplus()),
            Grammar::Key(op) => parse_keys(op, words, true),
            Grammar::Keys(op) => parse_keys(op, words, false),
            Grammar::Words(parse) => {
                let mut arguments = Arguments::new(words, rule);
                let parsed = parse(&mut arguments)?;
                arguments.next().map_or(Ok(parsed), |_| Err(arguments::surplus()))
            }
        }
    }
}

fn canned<'a>(reply: Reply) -> Parsed<'a> {
    (Request::Nothing, Shape::Canned(Box::new(reply)))
}

#[cold]
fn unknown(word: &[u8]) -> Error {
    let message = format!("There is no command {}; help lists the commands", excerpt(word));
    Error::new(ErrorCode::UnknownCommand, message)
}
