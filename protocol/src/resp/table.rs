//! Every RESP command: its name, how many words follow it, and what reads them.

use std::sync::LazyLock;

use self::Access::{Admin, Grow, Neither, Read, ReadVaried, Varies, Write};
use super::call::{Call, CommandError, Outcome};
use super::format::Format;
use super::key_command::{CHECK, KeyCommand};
use super::{
    bloom, cluster, connection, cuckoo, dump, expiry, framing, keyspace, maybed, script, server,
};
use crate::name::{excerpt, is_word};
use crate::{Keys, MAX_NAME_BYTES, Request, Span, batch};

#[derive(Debug)]
pub(super) struct Command {
    pub(super) name: &'static str,
    pub(super) min_words: usize,
    pub(super) max_words: usize,
    /// The position of the last word that names a filter: 0 for none, -1 for the last of all.
    pub(super) last_name: i8,
    pub(super) access: Access,
    pub(super) grammar: Grammar,
}

/// What a command does to filters, as `COMMAND` tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// A write that may need memory.
    Grow,
    /// Its words decide that, and which of them are names.
    Varies,
    /// A read whose words decide which of them are names.
    ReadVaried,
    Admin,
    /// It neither reads nor writes them.
    Neither,
}

#[derive(Debug)]
pub(super) enum Grammar {
    /// A name and one key.
    Key(KeyCommand),
    /// A name and keys.
    Keys(KeyCommand),
    /// Words of which the last are keys. With only one key, it can share a request with its neighbours.
    EndsInKeys(Parse),
    Words(Parse),
    /// This and the next consult the table, which therefore cannot name their functions.
    Eval,
    Introspection,
    Transaction(TransactionCommand),
    Quit,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum TransactionCommand {
    Multi,
    Exec,
    Discard,
}

type Parse = for<'a> fn(&mut Call<'a, '_>) -> Outcome<'a>;

const ANY: usize = usize::MAX;

/// How many commands take just a name and keys.
const KEY_COMMANDS: usize = {
    let mut count = 0;
    while matches!(COMMANDS[count].grammar, Grammar::Key(_) | Grammar::Keys(_)) {
        count += 1;
    }
    count
};

/// The key commands come first.
pub(super) static COMMANDS: &[Command] = &[
    row("bf.exists", 2, 2, 1, Read, Grammar::Key(CHECK)),
    row("bf.add", 2, 2, 1, Grow, Grammar::Key(bloom::ADD)),
    row("bf.mexists", 2, ANY, 1, Read, Grammar::Keys(CHECK)),
    row("bf.madd", 2, ANY, 1, Grow, Grammar::Keys(bloom::ADD)),
    row("cf.exists", 2, 2, 1, Read, Grammar::Key(CHECK)),
    row("cf.add", 2, 2, 1, Grow, Grammar::Key(cuckoo::ADD)),
    row("cf.addnx", 2, 2, 1, Grow, Grammar::Key(cuckoo::ADD_NEW)),
    row("cf.del", 2, 2, 1, Write, Grammar::Key(cuckoo::DELETE)),
    row("cf.mexists", 2, ANY, 1, Read, Grammar::Keys(CHECK)),
    row("evalsha", 2, ANY, 0, Varies, Grammar::Eval),
    row("eval", 2, ANY, 0, Varies, Grammar::Eval),
    row("evalsha_ro", 2, ANY, 0, ReadVaried, Grammar::Eval),
    row("eval_ro", 2, ANY, 0, ReadVaried, Grammar::Eval),
    row("bf.insert", 3, ANY, 1, Grow, Grammar::EndsInKeys(bloom::insert)),
    words("bf.reserve", 3, 6, 1, Grow, bloom::reserve),
    words("bf.info", 1, 2, 1, Read, bloom::info),
    words("bf.card", 1, 1, 1, Read, bloom::card),
    words("bf.scandump", 2, 2, 1, Read, dump::scan_dump),
    words("bf.loadchunk", 3, 3, 1, Grow, dump::load_chunk),
    words("bf.debug", 1, 1, 1, Read, dump::debug),
    row("cf.insert", 3, ANY, 1, Grow, Grammar::EndsInKeys(cuckoo::insert)),
    row("cf.insertnx", 3, ANY, 1, Grow, Grammar::EndsInKeys(cuckoo::insert_new)),
    row("cf.count", 2, 2, 1, Read, Grammar::EndsInKeys(cuckoo::count)),
    words("cf.reserve", 2, 8, 1, Grow, cuckoo::reserve),
    words("cf.info", 1, 1, 1, Read, cuckoo::info),
    words("cf.compact", 1, 1, 1, Read, cuckoo::compact),
    words("cf.scandump", 2, 2, 1, Read, dump::scan_dump),
    words("cf.loadchunk", 3, 3, 1, Grow, dump::load_chunk),
    words("maybed", 1, ANY, 0, Varies, maybed::parse),
    row("multi", 0, 0, 0, Neither, Grammar::Transaction(TransactionCommand::Multi)),
    row("exec", 0, 0, 0, Neither, Grammar::Transaction(TransactionCommand::Exec)),
    row("discard", 0, 0, 0, Neither, Grammar::Transaction(TransactionCommand::Discard)),
    words("del", 1, ANY, -1, Write, keyspace::delete),
    words("unlink", 1, ANY, -1, Write, keyspace::delete),
    words("exists", 1, ANY, -1, Read, keyspace::exists),
    words("type", 1, 1, 1, Read, keyspace::type_of),
    words("rename", 2, 2, 2, Write, keyspace::rename),
    words("renamenx", 2, 2, 2, Write, keyspace::rename_if_free),
    words("copy", 2, ANY, 2, Grow, keyspace::copy),
    words("memory", 1, ANY, 0, ReadVaried, keyspace::memory),
    words("keys", 1, 1, 0, Read, keyspace::keys),
    words("scan", 1, ANY, 0, Read, keyspace::scan),
    words("dbsize", 0, 0, 0, Read, |_| Ok((Request::CountFilters, Format::Number))),
    words("flushdb", 0, ANY, 0, Write, keyspace::drop_all),
    words("flushall", 0, ANY, 0, Write, keyspace::drop_all),
    words("expire", 2, ANY, 1, Write, expiry::expire),
    words("pexpire", 2, ANY, 1, Write, expiry::expire),
    words("expireat", 2, ANY, 1, Write, expiry::expire),
    words("pexpireat", 2, ANY, 1, Write, expiry::expire),
    words("ttl", 1, 1, 1, Read, expiry::ttl),
    words("pttl", 1, 1, 1, Read, expiry::ttl),
    words("expiretime", 1, 1, 1, Read, expiry::ttl),
    words("pexpiretime", 1, 1, 1, Read, expiry::ttl),
    words("persist", 1, 1, 1, Write, expiry::persist),
    words("ping", 0, 1, 0, Neither, connection::ping),
    words("echo", 1, 1, 0, Neither, connection::echo),
    words("hello", 0, ANY, 0, Neither, connection::hello),
    words("auth", 1, 2, 0, Neither, connection::auth),
    words("select", 1, 1, 0, Neither, connection::select),
    words("client", 1, ANY, 0, Neither, connection::client),
    row("quit", 0, ANY, 0, Neither, Grammar::Quit),
    words("info", 0, ANY, 0, Neither, server::info),
    row("command", 0, ANY, 0, Neither, Grammar::Introspection),
    words("config", 1, ANY, 0, Neither, server::config),
    words("script", 1, ANY, 0, Neither, script::script),
    words("module", 1, ANY, 0, Neither, server::module),
    words("role", 0, 0, 0, Neither, server::role),
    words("cluster", 1, ANY, 0, Neither, cluster::cluster),
    words("readonly", 0, 0, 0, Neither, cluster::no_effect),
    words("readwrite", 0, 0, 0, Neither, cluster::no_effect),
    words("asking", 0, 0, 0, Neither, cluster::no_effect),
    words("save", 0, 0, 0, Admin, |_| Ok((Request::Flush { name: None }, Format::OK))),
    words("bgsave", 0, 1, 0, Admin, server::save_later),
];

const fn row(
    name: &'static str,
    min: usize,
    max: usize,
    last_name: i8,
    access: Access,
    grammar: Grammar,
) -> Command {
    Command { name, min_words: min, max_words: max, last_name, access, grammar }
}

const fn words(
    name: &'static str,
    min: usize,
    max: usize,
    last_name: i8,
    access: Access,
    parse: Parse,
) -> Command {
    row(name, min, max, last_name, access, Grammar::Words(parse))
}

#[inline]
pub(super) fn named(word: &[u8]) -> Option<&'static Command> {
    static BUCKETS: LazyLock<[Vec<&Command>; 256]> = LazyLock::new(|| {
        let mut buckets = [const { Vec::new() }; 256];
        COMMANDS.iter().for_each(|it| buckets[bucket_of(it.name.as_bytes())].push(it));
        buckets
    });
    BUCKETS[bucket_of(word)].iter().copied().find(|command| is_word(word, command.name))
}

/// A hash of a word that is the same in any letter case, and quick however long the word is.
#[inline]
fn bucket_of(word: &[u8]) -> usize {
    let [first, last] = [word.first(), word.last()].map(|it| it.map_or(0, u8::to_ascii_lowercase));
    (usize::from(first) * 31 + usize::from(last) * 7 + word.len()) % 256
}

/// Marks the name and keys of the command at `start`, if it is a key command that has few.
/// Returns it, and where it ends.
#[inline(always)]
pub(super) fn split_key_command(
    input: &[u8],
    start: usize,
    spans: &mut Vec<Span>,
) -> Option<(&'static Command, usize)> {
    framing::split_if(input, start, spans, |word, words| {
        // A loop of known length, which the compiler turns into comparisons with constants.
        for command in &COMMANDS[..KEY_COMMANDS] {
            if is_word(word, command.name) {
                let most = command.max_words.min(batch::MAX_KEYS + 1);
                return (command.min_words..=most).contains(&words).then_some(command);
            }
        }
        None
    })
}

/// Checks the `command` that `words` begin with, if there are any. The errors are those that Redis
/// finds before it queues a command, which do not include surplus words after a module's.
#[inline]
pub(super) fn check(
    command: Option<&'static Command>,
    words: Keys<'_>,
) -> Result<Option<&'static Command>, CommandError> {
    let Some(word) = words.get(0) else { return Ok(None) };
    let command = command.ok_or_else(|| format!("ERR unknown command '{}'", excerpt(word)))?;
    let given = words.len() - 1;
    if given < command.min_words || (given > command.max_words && !command.name.contains('.')) {
        return Err(CommandError::arity(command.name));
    }
    Ok(Some(command))
}

impl Command {
    /// What it does if it takes just a name and keys, and whether that may be a list of them.
    #[inline]
    pub(super) fn key_command(&self) -> Option<(KeyCommand, bool)> {
        match self.grammar {
            Grammar::Key(command) => Some((command, false)),
            Grammar::Keys(command) => Some((command, true)),
            _ => None,
        }
    }

    /// What the command does, if it is a valid single-key one with the `arguments` marked, which
    /// can share a request with its neighbours.
    #[inline]
    pub(super) fn single_key(&self, arguments: &[Span]) -> Option<KeyCommand> {
        match (&self.grammar, arguments) {
            (Grammar::Key(command), [name, _]) if name.len() <= MAX_NAME_BYTES => Some(*command),
            _ => None,
        }
    }
}
