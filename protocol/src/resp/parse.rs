//! Reading a command's words by the grammar that its row in the table gives.

use super::call::{Call, CommandError, Outcome, Parsed, Session};
use super::format::Format;
use super::table::{self, Command, Grammar};
use super::{eval, introspection};
use crate::{AfterRefusal, KeyRequest, Keys, Request};

impl Command {
    /// Reads the words after the command's name. They end with the keys of any commands joined
    /// to this one; `commands` counts them all.
    #[inline]
    pub(super) fn parse<'a>(
        &self,
        rest: Keys<'a>,
        commands: usize,
        session: &mut Session,
    ) -> Outcome<'a> {
        if rest.len() - (commands - 1) > self.max_words {
            return Err(CommandError::arity(self.name));
        }
        let mut call = Call { command: self.name, rest, session };
        match self.grammar {
            Grammar::Key(command) => Ok(command.run(call.name()?, call.rest)),
            Grammar::Keys(command) => {
                let request = command.request(call.name()?, call.rest);
                Ok((Request::Keys(request), Format::Array(command.style)))
            }
            Grammar::EndsInKeys(parse) | Grammar::Words(parse) => parse(&mut call),
            Grammar::Eval => eval::eval(&mut call),
            Grammar::Introspection => introspection::command(&mut call),
            Grammar::Quit => Ok((Request::Nothing, Format::Quit)),
            Grammar::Transaction(_) => Err("ERR Command not allowed inside a transaction".into()),
        }
    }
}

/// Whether `words` are a valid command of [`Grammar::EndsInKeys`] that has only one key.
pub(super) fn ends_in_one_key(command: &Command, words: Keys, session: &mut Session) -> bool {
    let parsed = command.parse(words.slice(1..words.len()), 1, session);
    parsed.is_ok_and(|(request, _)| request.key_count() == 1)
}

/// Reads such a command, whose `words` go on with the keys of others that differ only in their key.
pub(super) fn parse_run<'a>(
    command: &Command,
    words: Keys<'a>,
    commands: usize,
    session: &mut Session,
) -> Parsed<'a> {
    let parsed = command.parse(words.slice(1..words.len()), commands, session);
    match parsed.unwrap_or_else(CommandError::into_parsed) {
        (Request::Keys(request), Format::Array(style)) => {
            let request = KeyRequest { after_refusal: AfterRefusal::Continue, ..request };
            (Request::Keys(request), Format::Arrays(commands, style))
        }
        // The only other one is `CF.COUNT`.
        (request, _) => (request, Format::Numbers(commands)),
    }
}

/// Reads a command that a script has sent. Its reply is for RESP2.
pub(crate) fn parse_within_script(words: Keys<'_>) -> Parsed<'_> {
    let parse = || {
        let command = words.get(0).and_then(table::named);
        let command = command.ok_or("ERR Unknown Redis command called from script")?;
        if words.len() <= command.min_words {
            return Err("ERR Wrong number of args calling Redis command from script".into());
        }
        let is_plain = matches!(command.name, "maybed" | "memory" | "ping" | "echo" | "select");
        if command.last_name == 0 && !is_plain {
            return Err("ERR This Redis command is not allowed from script".into());
        }
        command.parse(words.slice(1..words.len()), 1, &mut Session::new(0, false))
    };
    parse().unwrap_or_else(CommandError::into_parsed)
}
