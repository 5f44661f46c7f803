//! `SCRIPT`, which manages the scripts that the server has.

use super::call::{Call, CommandError, Keyword, Outcome};
use super::format::Format;
use super::writer::Writer;
use crate::name::excerpt;
use crate::scripts::OneLiner;
use crate::{Answer, MAX_SCRIPT_DIGESTS, Reply, Request, ScriptDigest, ScriptOp};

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

fn write_existing(reply: &Reply, out: &mut Writer) {
    let Reply::Answers(answers) = reply else { return out.failure(reply) };
    out.array(answers.values.len());
    answers.values.iter().for_each(|answer| out.integer(*answer == Answer::Yes));
}
