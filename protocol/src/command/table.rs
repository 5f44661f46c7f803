//! Every command: its names, its help and how its words become a request.

use std::sync::LazyLock;

use super::{Arguments, Command, Grammar, Parsed, ReplyStyle, fixed_reply, require};
use crate::{Error, Expiry, ExpiryConditions, KeyOp, Reply, Request, Secret};

/// Searched in order, so the key commands come first. The first line of a help is its summary.
pub(super) static COMMANDS: &[Command] = &[
    Command {
        name: "check",
        alias: Some("c"),
        usage: "NAME KEY",
        help: "Yes if the key may be present, No if it is not.",
        grammar: Grammar::Key(KeyOp::Check),
    },
    Command {
        name: "set",
        alias: Some("s"),
        usage: "NAME KEY",
        help: "Adds a key. Yes if it was new.",
        grammar: Grammar::Key(KeyOp::Add),
    },
    Command {
        name: "multi",
        alias: Some("m"),
        usage: "NAME KEY...",
        help: "Checks several keys.",
        grammar: Grammar::Keys(KeyOp::Check),
    },
    Command {
        name: "bulk",
        alias: Some("b"),
        usage: "NAME KEY...",
        help: "Adds several keys.",
        grammar: Grammar::Keys(KeyOp::Add),
    },
    Command {
        name: "unset",
        alias: None,
        usage: "NAME KEY",
        help: "Removes a key from a cuckoo or counting filter. Yes if it did.\n\
            Remove only keys that were added, or other keys may lose their Yes.",
        grammar: Grammar::Key(KeyOp::Remove),
    },
    Command {
        name: "bulkunset",
        alias: None,
        usage: "NAME KEY...",
        help: "Removes several keys.",
        grammar: Grammar::Keys(KeyOp::Remove),
    },
    Command {
        name: "create",
        alias: None,
        usage: "NAME [OPTION=VALUE...]",
        help: "Makes a filter.\n\
            capacity=N: how many keys it holds before it grows, such as 250000, 1e6 or 10M\n\
            prob=P: the ceiling on its false-positive rate, such as 0.001 or 1%, from 1e-12\n\
            kind=bloom|cuckoo|counting|window|recent\n\
            grow=N: how many times larger each step of capacity is, from 2; 0 refuses keys when full\n\
            in_memory=0|1: 1 never saves its keys\n\
            sync=disk|os: acknowledge writes once on disk, or once the kernel has them\n\
            hash=xxh3|siphash: siphash is for keys that an adversary chooses\n\
            seed=N|random: the seed of the hash\n\
            ttl=DURATION: drop it after this long\n\
            loading=0|1: 1 answers Yes to every check until the command ready\n\
            mirror=DURATION: allow mirrors, with leases of this length, such as 250ms\n\
            tag=N: a mark for ready to test, which reset, rename and unready remove\n\
            layout=lines|standard|partitioned: where a Bloom filter puts a key's bits\n\
            bits=N hashes=N: the exact shape of a fixed Bloom filter\n\
            scheme=variable|plain|bh: the counters of a counting filter\n\
            window=DURATION: how long a window filter remembers a key",
        grammar: Grammar::Words(|words| {
            whole(Request::Create {
                name: words.new_name()?,
                options: words.create_options()?,
                family: None,
            })
        }),
    },
    Command {
        name: "list",
        alias: None,
        usage: "[PREFIX]",
        help: "Lists filters: name, prob, bytes, capacity and size.",
        grammar: Grammar::Words(|words| {
            whole(Request::List { prefix: words.optional_name()?.unwrap_or_default() })
        }),
    },
    Command {
        name: "which",
        alias: None,
        usage: "PREFIX KEY",
        help: "Lists the filters with that prefix that may hold the key.",
        grammar: Grammar::Words(super::which::one),
    },
    Command {
        name: "which-many",
        alias: None,
        usage: "PREFIX KEY...",
        help: "Asks every filter with that prefix about several keys.\n\
            A line a filter: name, state, rate, size, and a bitmap of its answers in hexadecimal.",
        grammar: Grammar::Words(super::which::many),
    },
    Command {
        name: "info",
        alias: None,
        usage: "NAME",
        help: "Describes a filter.",
        grammar: Grammar::Words(|words| {
            whole(Request::Info { name: words.name()?, has_details: true })
        }),
    },
    Command {
        name: "drop",
        alias: None,
        usage: "NAME",
        help: "Deletes a filter and its files.",
        grammar: Grammar::Words(|words| whole(Request::Drop { name: words.name()? })),
    },
    Command {
        name: "close",
        alias: None,
        usage: "NAME",
        help: "Pages a filter out of memory until it is next used.",
        grammar: Grammar::Words(|words| whole(Request::Close { name: words.name()? })),
    },
    Command {
        name: "clear",
        alias: None,
        usage: "NAME",
        help: "Hides a closed filter and keeps its files.",
        grammar: Grammar::Words(|words| whole(Request::Clear { name: words.name()? })),
    },
    Command {
        name: "flush",
        alias: None,
        usage: "[NAME]",
        help: "Writes a snapshot of one filter, or of all.",
        grammar: Grammar::Words(|words| whole(Request::Flush { name: words.optional_name()? })),
    },
    Command {
        name: "reset",
        alias: None,
        usage: "NAME",
        help: "Empties a filter and keeps its settings.",
        grammar: Grammar::Words(|words| whole(Request::Reset { name: words.name()? })),
    },
    Command {
        name: "rename",
        alias: None,
        usage: "OLD NEW [replace=1]",
        help: "Renames a filter.\n\
            replace=1 drops a filter that has the new name.",
        grammar: Grammar::Words(|words| {
            let (from, to) = (words.name()?, words.new_name()?);
            whole(Request::Rename { from, to, replace: words.switch("replace")? })
        }),
    },
    Command {
        name: "expire",
        alias: None,
        usage: "NAME DURATION",
        help: "Drops a filter after a time, such as 90s, 15m, 1h30m or 7d.",
        grammar: Grammar::Words(expire),
    },
    Command {
        name: "persist",
        alias: None,
        usage: "NAME",
        help: "Cancels a filter's expiry.",
        grammar: Grammar::Words(|words| {
            Ok((Request::Persist { name: words.name()? }, ReplyStyle::Done))
        }),
    },
    Command {
        name: "ttl",
        alias: None,
        usage: "NAME",
        help: "Tells how long a filter has left.",
        grammar: Grammar::Words(|words| whole(Request::Ttl { name: words.name()? })),
    },
    Command {
        name: "ready",
        alias: None,
        usage: "NAME [for=DURATION]",
        help: "Ends a filter's loading state.\n\
            for=DURATION: only for that long, unless this is sent again\n\
            since=N: counted from when info gave that clock_ms\n\
            tag=N: only if the filter still has that tag",
        grammar: Grammar::Words(super::ready::parse),
    },
    Command {
        name: "unready",
        alias: None,
        usage: "NAME",
        help: "Puts a filter back into the loading state, in which every check answers Yes.",
        grammar: Grammar::Words(|words| whole(Request::Unready { name: words.name()? })),
    },
    Command {
        name: "position",
        alias: None,
        usage: "NAME FROM TO",
        help: "Notes up to where in its source a change feed has added all keys.\n\
            The filter must have a tag and be at FROM. It starts at 0.",
        grammar: Grammar::Words(|words| {
            let (name, from, to) = (words.name()?, words.number("FROM")?, words.number("TO")?);
            whole(Request::SetPosition { name, from, to })
        }),
    },
    Command {
        name: "rebuild",
        alias: None,
        usage: "LIVE NEXT [OPTION=VALUE...]",
        help: "Makes NEXT in the loading state and gives it every later add to LIVE.\n\
            The options are those of create.",
        grammar: Grammar::Words(|words| {
            let (live, next) = (words.name()?, words.new_name()?);
            whole(Request::Rebuild { live, next, options: words.options()? })
        }),
    },
    Command {
        name: "promote",
        alias: None,
        usage: "NEXT [force=1]",
        help: "Replaces the filter that NEXT was rebuilt from.\n\
            force=1 does so even if NEXT was given under half of that filter's keys.",
        grammar: Grammar::Words(|words| {
            whole(Request::Promote { next: words.name()?, force: words.switch("force")? })
        }),
    },
    Command {
        name: "mirror",
        alias: None,
        usage: "NAME DURATION|off",
        help: "Allows copies in callers' processes, and sets their lease, such as 250ms.\n\
            A mirror that stalls delays the filter's writes once, by up to that long.",
        grammar: Grammar::Words(super::mirrors::set_lease),
    },
    Command {
        name: "mirror-call",
        alias: None,
        usage: "NAME VERB NUMBER...",
        help: "Keeps a mirror fresh, for client libraries.",
        grammar: Grammar::Words(super::mirrors::call),
    },
    Command {
        name: "merge",
        alias: None,
        usage: "DEST SRC... [prob=P]",
        help: "Makes DEST the union of itself, if it exists, and the sources.",
        grammar: Grammar::Words(super::filter_ops::merge),
    },
    Command {
        name: "shrink",
        alias: None,
        usage: "NAME [prob=P]",
        help: "Folds a Bloom filter in half for as long as it stays within prob.",
        grammar: Grammar::Words(super::filter_ops::shrink),
    },
    Command {
        name: "compare",
        alias: None,
        usage: "A B",
        help: "Estimates two Bloom filters' sizes and overlap from their bits.",
        grammar: Grammar::Words(super::filter_ops::compare),
    },
    Command {
        name: "export",
        alias: None,
        usage: "NAME",
        help: "Begins sending a filter's file, for maybed export.",
        grammar: Grammar::Words(super::filter_ops::export),
    },
    Command {
        name: "export-read",
        alias: None,
        usage: "TRANSFER OFFSET",
        help: "Answers a piece of that file, in the binary protocol or RESP.",
        grammar: Grammar::Words(super::filter_ops::export_read),
    },
    Command {
        name: "import",
        alias: None,
        usage: "NAME BYTES [OPTION=VALUE...]",
        help: "Begins taking a filter's file, for maybed import.\n\
            The options are replace=1, and sync, in_memory, ttl, loading and mirror as in create.\n\
            force=1 replaces a filter even if the file has under half as many keys.",
        grammar: Grammar::Words(super::filter_ops::import),
    },
    Command {
        name: "import-write",
        alias: None,
        usage: "TRANSFER OFFSET PIECE",
        help: "Takes a piece of that file, in the binary protocol or RESP.",
        grammar: Grammar::Words(super::filter_ops::import_write),
    },
    Command {
        name: "accept-loss",
        alias: None,
        usage: "",
        help: "Lets unknown names read as missing again after maybed repair.",
        grammar: Grammar::Words(|_| whole(Request::AcceptLoss)),
    },
    Command {
        name: "stats",
        alias: None,
        usage: "",
        help: "Shows the server's counters and limits.",
        grammar: Grammar::Words(|_| whole(Request::Stats)),
    },
    Command {
        name: "nodes",
        alias: None,
        usage: "[add|remove|transfer ADDR]",
        help: "Lists the members of the server's group, or changes them.\n\
            add ADDR: makes the node at HOST:PORT a member\n\
            remove ADDR: ends its membership\n\
            transfer [ADDR]: hands leadership to that member, or to any that is up to date",
        grammar: Grammar::Words(super::nodes::parse),
    },
    Command {
        name: "shards",
        alias: None,
        usage: "[map|plan [GROUP]|move FROM TO SLOTS|leave GROUP]",
        help: "Lists the groups of the server's cluster, or takes one step of a change.\n\
            map: lists only their nodes and slots, without asking them\n\
            plan [GROUP]: lists the moves that even out memory, or that empty GROUP\n\
            move FROM TO SLOTS: begins to move slots such as 0-99,105; repeat it until moving is 0\n\
            leave GROUP: takes a group that owns no slot out of the cluster",
        grammar: Grammar::Words(super::shards::parse),
    },
    Command {
        name: "auth",
        alias: None,
        usage: "[USER] PASSWORD",
        help: "Gives a user's password, or the server's own or read-only one.",
        grammar: Grammar::Words(auth),
    },
    Command {
        name: "ping",
        alias: None,
        usage: "",
        help: "Answers Pong.",
        grammar: Grammar::Words(|_| text_reply("Pong")),
    },
    Command {
        name: "version",
        alias: None,
        usage: "",
        help: "Shows the server's version.",
        grammar: Grammar::Words(|_| text_reply(concat!("maybed ", env!("CARGO_PKG_VERSION")))),
    },
    Command {
        name: "help",
        alias: None,
        usage: "[COMMAND]",
        help: "Lists the commands, or explains one.",
        grammar: Grammar::Words(help),
    },
    Command {
        name: "quit",
        alias: None,
        usage: "",
        help: "Ends the connection.",
        grammar: Grammar::Words(|_| Ok((Request::Nothing, ReplyStyle::Quit))),
    },
];

fn whole(request: Request<'_>) -> Result<Parsed<'_>, Error> {
    Ok((request, ReplyStyle::Full))
}

fn text_reply<'a>(text: impl Into<String>) -> Result<Parsed<'a>, Error> {
    Ok(fixed_reply(Reply::Text(text.into())))
}

fn expire<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let name = words.name()?;
    let expiry = Expiry::InMs(words.duration()?.as_millis().try_into().unwrap_or(i64::MAX));
    Ok((
        Request::Expire { name, expiry, conditions: ExpiryConditions::default() },
        ReplyStyle::Done,
    ))
}

fn auth<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let first = words.next().ok_or_else(|| Error::bad_arguments("auth needs a password"))?;
    let (user, password) = words.next().map_or((&b"default"[..], first), |second| (first, second));
    whole(Request::Auth { user: Some(user), password: Secret(password) })
}

fn help<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    if let Some(word) = words.next() {
        let command = require(word)?;
        return text_reply(format!("{}\n{}", synopsis(command), command.help));
    }
    static SUMMARY: LazyLock<String> = LazyLock::new(|| {
        let lines = COMMANDS.iter().map(|command| {
            format!("{:<36} {}", synopsis(command), command.help.lines().next().unwrap_or_default())
        });
        lines.collect::<Vec<_>>().join("\n")
    });
    text_reply(SUMMARY.clone())
}

fn synopsis(command: &Command) -> String {
    let alias = command.alias.map(|alias| format!("|{alias}")).unwrap_or_default();
    format!("{}{alias} {}", command.name, command.usage).trim_end().to_owned()
}
