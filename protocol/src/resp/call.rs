//! What a command's parser is given, and what it gives back.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::format::Format;
use super::writer::Version;
use crate::name::{checked_name, excerpt};
use crate::{Error, Keys, Request, ScriptCache};

/// What to do, and how to render the reply.
pub(super) type Parsed<'a> = (Request<'a>, Format);

pub(super) type Outcome<'a> = Result<Parsed<'a>, CommandError>;

/// The whole line of an error in a command. Callers' words go into it only as excerpts.
pub(super) struct CommandError(pub(super) Cow<'static, str>);

pub(super) const SYNTAX_ERROR: &str = "ERR syntax error";
pub(super) const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";
pub(super) const UNKNOWN_ARGUMENT: &str = "Unknown argument received";

/// What `HELLO` and `CLIENT` read and change.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) connection_id: u64,
    pub(super) version: Version,
    pub(super) client_name: Option<Arc<[u8]>>,
    /// The server refuses all but `AUTH` for now, so no other command may change anything here.
    pub(super) awaits_auth: bool,
    /// The version and name that `HELLO` has asked for, if its password proves right.
    pub(super) proposed: Option<Box<Proposal>>,
    /// The caller's scripts on this node.
    pub(super) scripts: Option<Arc<ScriptCache>>,
}

impl Session {
    pub(super) fn new(connection_id: u64, awaits_auth: bool) -> Self {
        let (version, client_name, proposed, scripts) = (Version::Two, None, None, None);
        Self { connection_id, version, client_name, awaits_auth, proposed, scripts }
    }
}

pub(super) type Proposal = (Version, Option<Arc<[u8]>>);

/// A command whose words are taken one by one.
pub(super) struct Call<'a, 's> {
    /// In lower case.
    pub(super) command: &'static str,
    pub(super) rest: Keys<'a>,
    pub(super) session: &'s mut Session,
}

impl<'a> Call<'a, '_> {
    #[inline]
    pub(super) fn next(&mut self) -> Option<&'a [u8]> {
        let word = self.rest.get(0)?;
        self.rest = self.rest.slice(1..self.rest.len());
        Some(word)
    }

    pub(super) fn keyword(&mut self) -> Option<Keyword<'a>> {
        self.next().map(Keyword::new)
    }

    /// The next word, which must be there.
    #[inline]
    pub(super) fn word(&mut self) -> Result<&'a [u8], CommandError> {
        self.next().ok_or_else(|| CommandError::arity(self.command))
    }

    #[inline]
    pub(super) fn name(&mut self) -> Result<&'a [u8], CommandError> {
        Ok(checked_name(self.word()?)?)
    }

    /// The next word as an integer, or else the error `if_not`.
    pub(super) fn integer(&mut self, if_not: &'static str) -> Result<i64, CommandError> {
        integer(self.word()?).ok_or(if_not.into())
    }

    /// Takes the number of a database, of which there is one.
    pub(super) fn database(&mut self) -> Result<(), CommandError> {
        self.integer_in(0..=0, NOT_AN_INTEGER, "ERR DB index is out of range").map(drop)
    }

    /// The next word as an integer within `range`.
    pub(super) fn integer_in<T: TryFrom<i64> + PartialOrd>(
        &mut self,
        range: RangeInclusive<T>,
        if_not: &'static str,
        if_outside: &'static str,
    ) -> Result<T, CommandError> {
        let value = T::try_from(self.integer(if_not)?).ok();
        value.filter(|value| range.contains(value)).ok_or(if_outside.into())
    }
}

/// A word that is matched in any letter case.
pub(super) struct Keyword<'a> {
    pub(super) as_sent: &'a [u8],
    lower_case: [u8; 16],
}

impl<'a> Keyword<'a> {
    pub(super) fn new(as_sent: &'a [u8]) -> Self {
        let mut lower_case = [0; 16];
        lower_case.iter_mut().zip(as_sent).for_each(|(to, from)| *to = from.to_ascii_lowercase());
        Self { as_sent, lower_case }
    }

    /// In lower case, or empty if it is longer than any keyword.
    pub(super) fn get(&self) -> &[u8] {
        self.lower_case.get(..self.as_sent.len()).unwrap_or_default()
    }

    pub(super) fn unknown_subcommand(&self) -> CommandError {
        format!("ERR unknown subcommand '{}'", excerpt(self.as_sent)).into()
    }
}

/// Redis takes plain decimals only: no plus sign, and no leading zero.
pub(super) fn integer(word: &[u8]) -> Option<i64> {
    match word {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(word).ok()?.parse().ok()
        }
        _ => None,
    }
}

impl CommandError {
    #[cold]
    pub(super) fn arity(command: &str) -> Self {
        format!("ERR wrong number of arguments for '{command}' command").into()
    }

    #[cold]
    pub(super) fn into_parsed<'a>(self) -> Parsed<'a> {
        (Request::Nothing, Format::custom(move |_, out| out.error_line(&self.0)))
    }
}

impl From<&'static str> for CommandError {
    fn from(line: &'static str) -> Self {
        Self(line.into())
    }
}

impl From<String> for CommandError {
    fn from(line: String) -> Self {
        Self(line.into())
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        format!("ERR {error}").into()
    }
}
