//! `COMMAND`, from which cluster clients learn where a command's keys are and where to send it.

use super::call::{Call, CommandError, Keyword, Outcome, SYNTAX_ERROR};
use super::eval::keys_in;
use super::format::Format;
use super::local_reply;
use super::server::check_topics;
use super::table::{self, Access, COMMANDS, Command};
use super::writer::Writer;
use crate::Keys;
use crate::command::{self, NameRule};

/// Each name of a reply to `GETKEYS` is a copy.
const MAX_NAMES: usize = 1024;

pub(super) fn command<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = call.keyword().unwrap_or(Keyword::new(b"info"));
    if subcommand.get() == b"getkeys" {
        let names = names_in(call.rest)?;
        return local_reply(Format::fixed(move |out| out.strings(&names)));
    }
    check_topics(call)?;
    local_reply(match (subcommand.get(), call.rest.len()) {
        (b"count", 0) => Format::fixed(|out| out.integer(COMMANDS.len())),
        (b"list", 0) => Format::fixed(|out| {
            out.strings(&COMMANDS.iter().map(|command| command.name).collect::<Vec<_>>());
        }),
        (b"docs", _) => Format::fixed(|out| out.map(0)),
        (b"info", 0) => describe(COMMANDS.iter().map(Some).collect()),
        (b"info", _) => describe(call.rest.iter().map(table::named).collect()),
        (b"count" | b"list", _) => return Err(SYNTAX_ERROR.into()),
        _ => return Err(subcommand.unknown_subcommand()),
    })
}

/// The filters that a command names.
fn names_in(words: Keys<'_>) -> Result<Vec<Vec<u8>>, CommandError> {
    let word = words.get(0).ok_or_else(|| CommandError::arity("command|getkeys"))?;
    let command = table::named(word).ok_or("ERR Invalid command specified")?;
    let rest = words.slice(1..words.len());
    if !(command.min_words..=command.max_words).contains(&rest.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    let is_script = command.name.starts_with("eval");
    let (rest, count) = match rest.get(1).filter(|_| is_script) {
        Some(count) => keys_in(count, rest.slice(2..rest.len())).map(|keys| (keys, keys.len()))?,
        None => (rest, usize::try_from(command.last_name).unwrap_or(rest.len())),
    };
    if count > MAX_NAMES {
        return Err(format!("ERR COMMAND GETKEYS gives at most {MAX_NAMES} keys").into());
    }
    let mut names: Vec<_> = rest.iter().take(count).map(<[u8]>::to_vec).collect();
    match command.name {
        "maybed" => {
            let (request, _) = command::parse(rest, NameRule::AnyBytes);
            request.for_each_routing_name(&mut |name| names.push(name.to_vec()));
        }
        "memory" => names.extend(rest.get(1).map(<[u8]>::to_vec)),
        _ => {}
    }
    if names.is_empty() && !is_script {
        Err("ERR The command has no key arguments".into())
    } else {
        Ok(names)
    }
}

fn describe(commands: Vec<Option<&'static Command>>) -> Format {
    Format::fixed(move |out| {
        out.array(commands.len());
        for command in &commands {
            match command {
                Some(command) => write_command(command, out),
                None => out.null(),
            }
        }
    })
}

fn write_command(command: &Command, out: &mut Writer) {
    let words = command.min_words as i64 + 1;
    let has_names = i64::from(command.last_name != 0);
    let (flags, categories): (&[_], &[_]) = match command.access {
        Access::Read => (&["readonly"], &["@read"]),
        Access::Write => (&["write"], &["@write"]),
        Access::Grow => (&["write", "denyoom"], &["@write"]),
        Access::Varies => (&["write", "denyoom", "movablekeys"], &["@write"]),
        Access::ReadVaried => (&["readonly", "movablekeys"], &["@read"]),
        Access::Admin => (&["admin"], &["@admin"]),
        Access::Neither => (&[], &[]),
    };
    out.array(10);
    out.string(command.name);
    out.integer(if command.min_words == command.max_words { words } else { -words });
    write_statuses(flags, out);
    [has_names, command.last_name.into(), has_names].into_iter().for_each(|n| out.integer(n));
    write_statuses(categories, out);
    out.strings(routing_tips(command.name));
    // No key specifications or subcommands.
    (0..2).for_each(|_| out.array(0));
}

/// Which nodes a client is to ask, and how to join their replies.
fn routing_tips(name: &str) -> &'static [&'static str] {
    match name {
        "del" | "unlink" | "exists" => &["request_policy:multi_shard", "response_policy:agg_sum"],
        "dbsize" => &["request_policy:all_shards", "response_policy:agg_sum"],
        "flushdb" | "flushall" => &["request_policy:all_shards", "response_policy:all_succeeded"],
        "keys" => &["request_policy:all_shards"],
        "scan" => &["request_policy:special", "response_policy:special"],
        _ => &[],
    }
}

fn write_statuses(statuses: &[&str], out: &mut Writer) {
    out.array(statuses.len());
    statuses.iter().for_each(|status| out.status(status));
}
