//! `EVAL`, `EVALSHA` and `SCRIPT`, and the commands that a script sends.

use super::call::{Call, CommandError, Keyword, NOT_AN_INTEGER, Outcome, Parsed, Session, integer};
use super::format::Format;
use super::key_command::KeyCommand;
use super::keyspace::checked_names;
use super::table::{self, Grammar};
use super::writer::{Version, Writer};
use crate::name::excerpt;
use crate::scripts::{OneLiner, Passed};
use crate::{
    Answer, Keys, MAX_NAME_BYTES, MAX_SCRIPT_DIGESTS, Reply, Request, ScriptCall, ScriptDigest,
    ScriptOp,
};

/// A call of a one-liner, whose words from the third on are those of this command.
#[derive(Clone, Copy)]
pub(super) struct Shortcut {
    command: KeyCommand,
    pub(super) takes_list: bool,
    digest: ScriptDigest,
}

pub(super) fn eval<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if let Some(shortcut) = Shortcut::find(call.command, call.rest, call.session) {
        return Ok(shortcut.parse(call.rest.slice(2..call.rest.len())));
    }
    let (script, key_count) = (call.word()?, call.word()?);
    let script_call = ScriptCall {
        script,
        by_digest: call.command.starts_with("evalsha"),
        words: call.rest,
        key_count: checked_names(keys_in(key_count, call.rest)?)?.len(),
        read_only: call.command.ends_with("_ro"),
        is_resp3: call.session.version == Version::Three,
    };
    let cache = call.session.scripts.clone().filter(|_| script_call.by_digest);
    let format = Format::custom(move |reply, out| match reply {
        Reply::Bytes(resp) => out.out.extend_from_slice(resp),
        Reply::Many(parts) if let [Reply::Bytes(resp), Reply::Bytes(text)] = &parts[..] => {
            out.out.extend_from_slice(resp);
            cache.iter().for_each(|cache| _ = cache.insert(text, false));
        }
        _ => out.failure(reply),
    });
    Ok((Request::Script(ScriptOp::Run(script_call)), format))
}

/// The `KEYS` among the words that follow their count.
pub(super) fn keys_in<'a>(count: &[u8], words: Keys<'a>) -> Result<Keys<'a>, CommandError> {
    match usize::try_from(integer(count).ok_or(NOT_AN_INTEGER)?) {
        Ok(count) if count <= words.len() => Ok(words.slice(0..count)),
        Ok(_) => Err("ERR Number of keys can't be greater than number of args".into()),
        Err(_) => Err("ERR Number of keys can't be negative".into()),
    }
}

pub(super) fn script<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (subcommand, cache) = (Keyword::new(call.word()?), call.session.scripts.clone());
    let (op, format) = match (subcommand.get(), call.rest.len()) {
        (b"load", 1) => {
            let text = call.word()?;
            let digest = match cache.zip(OneLiner::parse(text)) {
                Some((cache, _)) => cache.insert(text, true),
                None => ScriptDigest::of(text),
            };
            let format = Format::custom(move |reply, out| match reply {
                Reply::Done => out.string(digest.to_string()),
                Reply::Bytes(resp) => out.out.extend_from_slice(resp),
                _ => out.failure(reply),
            });
            (ScriptOp::Load { text }, format)
        }
        (b"exists", 1..=MAX_SCRIPT_DIGESTS) => {
            (ScriptOp::Exists { digests: call.rest }, Format::custom(write_existing))
        }
        (b"flush", modes) => {
            let mode = call.keyword();
            if modes > 1 || mode.is_some_and(|mode| !matches!(mode.get(), b"sync" | b"async")) {
                return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
            }
            cache.inspect(|cache| cache.clear_one_liners());
            (ScriptOp::Flush, Format::OK)
        }
        // A script holds up no other, and ends by itself.
        (b"kill", 0) => return Err("NOTBUSY No scripts in execution right now.".into()),
        (known @ (b"load" | b"exists" | b"kill"), _) => {
            return Err(CommandError::arity(&format!("script|{}", excerpt(known))));
        }
        _ => return Err(subcommand.unknown_subcommand()),
    };
    Ok((Request::Script(op), format))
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

impl Shortcut {
    /// `words` follow the command called `name`, which may be any.
    #[inline]
    pub(super) fn find(name: &str, words: Keys<'_>, session: &Session) -> Option<Self> {
        let by_digest = name.strip_prefix("eval")?.starts_with("sha");
        let (cache, script) = (session.scripts.as_ref()?, words.get(0)?);
        let (one_liner, digest) = match by_digest {
            true => ScriptDigest::parse(script).and_then(|it| Some((cache.one_liner(it)?, it)))?,
            false => (OneLiner::parse(script)?, cache.insert(script, false)),
        };
        let (command, takes_list) = match table::named(one_liner.verb())?.grammar {
            Grammar::Key(command) => (command, false),
            Grammar::Keys(command) => (command, true),
            _ => return None,
        };
        let has_its_words = match (one_liner.passed, words.get(1)?, words.len()) {
            (Passed::FirstArgument | Passed::AllArguments, b"1", 4) => true,
            (Passed::SecondKey, b"2", 4) => true,
            (Passed::AllArguments, b"1", 5..) => takes_list,
            _ => false,
        };
        let is_allowed = command.op == crate::KeyOp::Check || !name.ends_with("_ro");
        (has_its_words && is_allowed && words.get(2)?.len() <= MAX_NAME_BYTES).then_some(Self {
            command,
            takes_list,
            digest,
        })
    }

    /// `words` are a name and keys: those of one list, or each that of a call of its own.
    pub(super) fn parse(self, words: Keys<'_>) -> Parsed<'_> {
        let (name, keys) = (words.get(0).unwrap_or_default(), words.slice(1..words.len()));
        let (request, format) = match self.takes_list {
            true => {
                (Request::Keys(self.command.request(name, keys)), Format::Array(self.command.style))
            }
            false => self.command.run(name, keys),
        };
        (request, Format::OneLiner(Box::new((format, self.digest))))
    }
}

fn write_existing(reply: &Reply, out: &mut Writer) {
    let Reply::Answers(answers) = reply else { return out.failure(reply) };
    out.array(answers.values.len());
    answers.values.iter().for_each(|answer| out.integer(*answer == Answer::Yes));
}
