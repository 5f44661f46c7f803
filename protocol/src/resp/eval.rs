//! `EVAL` and `EVALSHA`. A one-liner that only passes keys to a key command is decoded as that.

use super::call::{Call, CommandError, NOT_AN_INTEGER, Outcome, Parsed, Session, integer};
use super::format::Format;
use super::key_command::KeyCommand;
use super::keyspace::checked_names;
use super::table::{self, Grammar};
use super::writer::Version;
use crate::scripts::{OneLiner, Passed};
use crate::{Keys, MAX_NAME_BYTES, Reply, Request, ScriptCall, ScriptDigest, ScriptOp};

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
