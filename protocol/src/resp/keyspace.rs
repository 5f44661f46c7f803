//! Redis's commands on whole keys, which here are filters.

use super::call::{Call, CommandError, Keyword, NOT_AN_INTEGER, Outcome, SYNTAX_ERROR};
use super::format::Format;
use super::local_reply;
use crate::name::checked_name;
use crate::{ErrorCode, Family, FilterOp, Keys, MAX_PATTERN_BYTES, Reply, Request, Scan};

const DEFAULT_SCAN_COUNT: u64 = 10;

pub(super) fn delete<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    Ok((Request::DropExisting { names: checked_names(call.rest)? }, Format::Number))
}

pub(super) fn exists<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    Ok((Request::CountExisting { names: checked_names(call.rest)? }, Format::Number))
}

pub(super) fn type_of<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = Format::custom(|reply, out| match reply {
        Reply::Info(info) => out.status(type_name(info.kind.family())),
        _ => out.failure(reply),
    });
    Ok((
        Request::Info { name: call.name()?, has_details: false },
        format.if_missing(|out| out.status("none")),
    ))
}

pub(super) fn rename<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = Format::OK.if_missing(|out| out.error_line("ERR no such key"));
    Ok((Request::Rename { from: call.name()?, to: call.name()?, replace: true }, format))
}

pub(super) fn rename_if_free<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (from, to) = (call.name()?, call.name()?);
    let format = one_unless_taken(from != to).if_missing(|out| out.error_line("ERR no such key"));
    Ok((Request::Rename { from, to, replace: false }, format))
}

pub(super) fn copy<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (from, to, mut replace) = (call.name()?, call.name()?, false);
    while let Some(keyword) = call.keyword() {
        match (keyword.get(), call.rest.len()) {
            (b"replace", _) => replace = true,
            (b"db", 1..) => call.database()?,
            _ => return Err(SYNTAX_ERROR.into()),
        }
    }
    if from == to {
        return Err("ERR source and destination objects are the same".into());
    }
    let format = one_unless_taken(true).if_missing(|out| out.integer(0));
    Ok((Request::FilterOp(FilterOp::Copy { from, to, replace }), format))
}

pub(super) fn memory<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    if subcommand.get() != b"usage" {
        return Err(subcommand.unknown_subcommand());
    }
    call.command = "memory|usage";
    let name = call.name()?;
    while let Some(keyword) = call.keyword() {
        if keyword.get() != b"samples" || call.rest.is_empty() {
            return Err(SYNTAX_ERROR.into());
        }
        call.integer_in(0..=u64::MAX, NOT_AN_INTEGER, SYNTAX_ERROR)?;
    }
    let format = Format::custom(|reply, out| match reply {
        Reply::Info(info) => out.integer(info.bytes),
        _ => out.failure(reply),
    });
    Ok((Request::Info { name, has_details: false }, format.if_missing(|out| out.null())))
}

pub(super) fn keys<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let pattern = Some(checked_pattern(call.word()?)?);
    let format = Format::custom(|reply, out| match reply {
        Reply::Page { names, .. } => out.strings(names),
        _ => out.failure(reply),
    });
    Ok((Request::Scan(Scan { cursor: 0, count: u64::MAX, pattern, family: None }), format))
}

pub(super) fn scan<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let cursor = str::from_utf8(call.word()?).ok().and_then(|word| word.parse().ok());
    let cursor = cursor.ok_or("ERR invalid cursor")?;
    let mut scan = Scan { cursor, count: DEFAULT_SCAN_COUNT, pattern: None, family: None };
    let mut is_foreign_type = false;
    while let Some(keyword) = call.keyword() {
        match keyword.get() {
            _ if call.rest.is_empty() => return Err(SYNTAX_ERROR.into()),
            b"match" => scan.pattern = Some(checked_pattern(call.word()?)?),
            b"count" => scan.count = call.integer_in(1..=u64::MAX, NOT_AN_INTEGER, SYNTAX_ERROR)?,
            b"type" => {
                let word = call.word()?;
                scan.family = [Family::Bloom, Family::Cuckoo]
                    .into_iter()
                    .find(|&family| word.eq_ignore_ascii_case(type_name(family).as_bytes()));
                is_foreign_type = scan.family.is_none();
            }
            _ => return Err(SYNTAX_ERROR.into()),
        }
    }
    if is_foreign_type {
        return local_reply(Format::fixed(|out| {
            out.array(2);
            out.string("0");
            out.array(0);
        }));
    }
    let format = Format::custom(|reply, out| match reply {
        Reply::Page { cursor, names } => {
            out.array(2);
            out.string(cursor.to_string());
            out.strings(names);
        }
        _ => out.failure(reply),
    });
    Ok((Request::Scan(scan), format))
}

pub(super) fn drop_all<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let mode_is_known = call.keyword().is_none_or(|mode| matches!(mode.get(), b"sync" | b"async"));
    if !mode_is_known || !call.rest.is_empty() {
        return Err(SYNTAX_ERROR.into());
    }
    Ok((Request::DropAll, Format::OK))
}

pub(super) fn checked_pattern(pattern: &[u8]) -> Result<&[u8], CommandError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("ERR a pattern has at most {MAX_PATTERN_BYTES} bytes").into());
    }
    Ok(pattern)
}

/// Answers 0 if the destination exists already, or is not `another` name.
fn one_unless_taken(another: bool) -> Format {
    Format::custom(move |reply, out| match reply {
        Reply::Done => out.integer(another),
        Reply::Error(error) if error.code == ErrorCode::Exists => out.integer(0),
        _ => out.failure(reply),
    })
}

pub(super) fn checked_names(names: Keys<'_>) -> Result<Keys<'_>, CommandError> {
    names.iter().try_for_each(|name| checked_name(name).map(drop))?;
    Ok(names)
}

fn type_name(family: Family) -> &'static str {
    match family {
        Family::Bloom => "MBbloom--",
        Family::Cuckoo => "MBbloomCF",
    }
}
