//! `MAYBED`, which carries any command of the text protocol.

use super::call::{Call, Outcome};
use super::format::{Format, KeyStyle};
use super::writer::Writer;
use crate::command::{self, NameRule, ReplyStyle};
use crate::{Reply, Request};

pub(super) fn parse<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (request, style) = command::parse(call.rest, NameRule::AnyBytes);
    let format = match (&request, style) {
        (_, ReplyStyle::Each(commands)) => Format::Each(commands, KeyStyle::Maybed),
        (Request::Keys(_), _) => Format::Array(KeyStyle::Maybed),
        (_, ReplyStyle::Quit) => Format::Quit,
        (_, style) => Format::custom(move |reply, out| write_reply(style.shown(reply), out)),
    };
    Ok((request, format))
}

fn write_reply(reply: &Reply, out: &mut Writer) {
    match reply {
        Reply::Done => out.status("OK"),
        Reply::Number(number) => out.integer(*number),
        Reply::Bytes(bytes) => out.string(bytes),
        Reply::Text(text) => out.string(text),
        Reply::Info(info) => out.string_map(&info.to_fields()),
        Reply::Fields(fields) => out.string_map(fields),
        Reply::List(rows) => {
            out.array(rows.len());
            for row in rows {
                out.array(5);
                out.string(&row.name);
                out.string(row.prob.to_string());
                [row.bytes, row.capacity, row.size].into_iter().for_each(|n| out.integer(n));
            }
        }
        Reply::Names(names) => {
            out.array(names.len());
            names.iter().for_each(|name| out.string(name));
        }
        Reply::Which(rows) => {
            out.array(rows.len());
            for row in rows {
                out.array(5);
                out.string(&row.name);
                out.string(row.state.to_string());
                out.string(format!("{:?}", row.rate));
                out.integer(row.size);
                out.string(&row.bitmap);
            }
        }
        Reply::Ttl(None) => out.integer(-1),
        Reply::Ttl(Some(ttl)) => out.integer(ttl.remaining.as_millis().div_ceil(1000)),
        Reply::Error(_)
        | Reply::Answers(_)
        | Reply::Page { .. }
        | Reply::Many(_)
        | Reply::Topology(_) => {
            out.native_error(&reply.failure());
        }
    }
}
