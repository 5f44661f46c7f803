//! The commands about the server as a whole.

use std::fmt::Write;

use super::call::{Call, CommandError, Keyword, Outcome, SYNTAX_ERROR};
use super::format::Format;
use super::keyspace::checked_pattern;
use super::local_reply;
use super::writer::Writer;
use crate::{Reply, Request, escape_name, glob_matches};

/// The release of Redis whose commands these are. Clients choose what to send by it.
pub(super) const REDIS_VERSION: &str = "8.0.0";
/// The same, as modules write it.
const MODULE_VERSION: u32 = 80_000;

/// The most sections, commands or patterns that one command may ask about.
const MAX_TOPICS: usize = 128;

/// What `CONFIG GET` knows: the Redis settings that have a fixed counterpart here.
const SETTINGS: [(&str, &str); 11] = [
    ("save", ""),
    ("appendonly", "yes"),
    ("databases", "1"),
    ("maxmemory-policy", "noeviction"),
    ("bf-error-rate", "0.01"),
    ("bf-initial-size", "100"),
    ("bf-expansion-factor", "2"),
    ("cf-initial-size", "1024"),
    ("cf-bucket-size", "2"),
    ("cf-max-iterations", "20"),
    ("cf-expansion-factor", "1"),
];

pub(super) fn info<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    check_topics(call)?;
    let mut asked: Vec<_> = std::iter::from_fn(|| Some(call.keyword()?.get().to_vec())).collect();
    if asked.iter().any(|word| matches!(&word[..], b"all" | b"default" | b"everything")) {
        asked.clear();
    }
    let format = Format::custom(move |reply, out| {
        let Reply::Fields(stats) = reply else { return out.failure(reply) };
        let sections = info_sections(stats).into_iter().filter(|(title, _)| {
            asked.is_empty() || asked.iter().any(|word| word.eq_ignore_ascii_case(title.as_bytes()))
        });
        let sections: Vec<_> =
            sections.map(|(title, lines)| format!("# {title}\r\n{lines}")).collect();
        out.string(sections.join("\r\n"));
    });
    Ok((Request::Stats, format))
}

pub(super) fn config<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    if subcommand.get() != b"get" {
        return Err(subcommand.unknown_subcommand());
    }
    if call.rest.is_empty() {
        return Err(CommandError::arity("config|get"));
    }
    check_topics(call)?;
    let patterns =
        call.rest.iter().map(|word| checked_pattern(word).map(<[u8]>::to_ascii_lowercase));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let is_asked = |name: &str| patterns.iter().any(|glob| glob_matches(glob, name.as_bytes()));
    let settings: Vec<_> = SETTINGS.into_iter().filter(|(name, _)| is_asked(name)).collect();
    local_reply(Format::fixed(move |out| out.string_map(&settings)))
}

pub(super) fn module<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    match (subcommand.get(), call.rest.len()) {
        (b"list", 0) => local_reply(Format::fixed(write_modules)),
        (b"list", _) => Err(CommandError::arity("module|list")),
        _ => Err(subcommand.unknown_subcommand()),
    }
}

pub(super) fn write_modules(out: &mut Writer) {
    out.array(1);
    out.map(4);
    ["name", "bf", "ver"].iter().for_each(|word| out.string(word));
    out.integer(MODULE_VERSION);
    ["path", "", "args"].iter().for_each(|word| out.string(word));
    out.array(0);
}

/// Every node takes writes, so to a caller each is a primary.
pub(super) fn role<'a>(_: &mut Call<'a, '_>) -> Outcome<'a> {
    local_reply(Format::fixed(|out| {
        out.array(3);
        out.string("master");
        out.integer(0);
        out.array(0);
    }))
}

pub(super) fn save_later<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if call.keyword().is_some_and(|keyword| keyword.get() != b"schedule") {
        return Err(SYNTAX_ERROR.into());
    }
    Ok((Request::FlushLater, Format::Status("Background saving started")))
}

pub(super) fn check_topics(call: &Call) -> Result<(), CommandError> {
    if call.rest.len() > MAX_TOPICS { Err(CommandError::arity(call.command)) } else { Ok(()) }
}

/// The lines that Redis's clients and tools look for, and then all of `stats`.
fn info_sections(stats: &[(String, String)]) -> [(&'static str, String); 9] {
    let value = |word: &str| {
        stats.iter().find(|(name, _)| name == word).map(|(_, value)| escape_name(value.as_bytes()))
    };
    let stat = |word: &str, before: &str| {
        value(word).map_or_else(String::new, |value| format!("{before}{value}\r\n"))
    };
    // Redis too gives an average of 0 where it has no estimate.
    let keyspace = value("filters")
        .zip(value("expiring_filters"))
        .map(|(all, expiring)| format!("db0:keys={all},expires={expiring},avg_ttl=0\r\n"));
    let mut ours = String::new();
    for (word, value) in stats {
        let _ =
            write!(ours, "{}:{}\r\n", escape_name(word.as_bytes()), escape_name(value.as_bytes()));
    }
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\n\
        maybed_version:{}\r\narch_bits:{}\r\n{}",
        env!("CARGO_PKG_VERSION"),
        usize::BITS,
        stat("uptime_seconds", "uptime_in_seconds:"),
    );
    [
        ("Server", server),
        (
            "Clients",
            stat("connections", "connected_clients:") + &stat("max_connections", "maxclients:"),
        ),
        ("Memory", stat("memory_bytes", "used_memory:") + &stat("max_memory_bytes", "maxmemory:")),
        ("Persistence", "loading:0\r\n".to_owned()),
        ("Replication", "role:master\r\nconnected_slaves:0\r\n".to_owned()),
        ("Modules", format!("module:name=bf,ver={MODULE_VERSION}\r\n")),
        // redis-py 4 refuses to be a cluster client without it.
        ("Cluster", "cluster_enabled:1\r\n".to_owned()),
        ("Keyspace", keyspace.unwrap_or_default()),
        ("Maybed", ours),
    ]
}
