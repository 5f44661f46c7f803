//! The commands that clients send when they connect. The codec answers them all by itself.

use std::sync::Arc;

use super::answered;
use super::call::{Call, Complaint, Keyword, NOT_AN_INTEGER, Outcome};
use super::server::{MODULE_VERSION, REDIS_VERSION};
use super::wording::Wording;
use super::writer::{Version, Writer};
use crate::name::excerpt;

const MAX_CLIENT_NAME_BYTES: usize = 256;

pub(super) fn ping<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if call.rest.is_empty() { answered(Wording::Status("PONG")) } else { echo(call) }
}

pub(super) fn echo<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let message = call.word()?.to_vec();
    answered(Wording::fixed(move |out| out.string(&message)))
}

/// Changes nothing unless all of it is valid.
pub(super) fn hello<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let mut version = call.session.version;
    if !call.rest.is_empty() {
        version = match call.integer("ERR Protocol version is not an integer or out of range")? {
            2 => Version::Two,
            3 => Version::Three,
            _ => return Err("NOPROTO unsupported protocol version".into()),
        };
    }
    let mut name = call.session.client_name.clone();
    while let Some(keyword) = call.keyword() {
        match (keyword.get(), call.rest.len()) {
            (b"setname", 1..) => name = client_name(call.word()?)?,
            (b"auth", 2..) => check_user(call)?,
            _ => {
                let option = excerpt(keyword.as_sent);
                return Err(format!("ERR Syntax error in HELLO option '{option}'").into());
            }
        }
    }
    (call.session.version, call.session.client_name) = (version, name);
    let connection_id = call.session.connection_id;
    answered(Wording::fixed(move |out| write_hello(connection_id, out)))
}

/// Answers as a Redis without a password does.
pub(super) fn auth<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if call.rest.len() == 1 {
        let line =
            "ERR AUTH <password> called without any password configured for the default user";
        return Err(line.into());
    }
    check_user(call)?;
    answered(Wording::OK)
}

pub(super) fn select<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    call.integer_in(0..=0, NOT_AN_INTEGER, "ERR DB index is out of range")?;
    answered(Wording::OK)
}

pub(super) fn client<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    match (subcommand.get(), call.rest.len()) {
        (b"id", 0) => {
            let connection_id = call.session.connection_id;
            answered(Wording::fixed(move |out| out.integer(connection_id)))
        }
        (b"getname", 0) => {
            let name = call.session.client_name.clone();
            answered(Wording::fixed(move |out| match &name {
                Some(name) => out.string(name),
                None => out.null(),
            }))
        }
        (b"setname", 1) => {
            call.session.client_name = client_name(call.word()?)?;
            answered(Wording::OK)
        }
        (b"setinfo", 2) => match Keyword::new(call.word()?) {
            option if matches!(option.get(), b"lib-name" | b"lib-ver") => answered(Wording::OK),
            option => Err(format!("ERR Unrecognized option '{}'", excerpt(option.as_sent)).into()),
        },
        (known @ (b"id" | b"getname" | b"setname" | b"setinfo"), _) => {
            Err(Complaint::arity(&format!("client|{}", excerpt(known))))
        }
        _ => Err(subcommand.unknown_subcommand()),
    }
}

/// Takes a user and a password.
fn check_user(call: &mut Call) -> Result<(), Complaint> {
    match (call.word()?, call.word()?) {
        (b"default", _) => Ok(()),
        _ => Err("WRONGPASS invalid username-password pair or user is disabled.".into()),
    }
}

fn client_name(word: &[u8]) -> Result<Option<Arc<[u8]>>, Complaint> {
    if word.len() > MAX_CLIENT_NAME_BYTES {
        Err(format!("ERR a client name has at most {MAX_CLIENT_NAME_BYTES} bytes").into())
    } else if !word.iter().all(u8::is_ascii_graphic) {
        Err("ERR Client names cannot contain spaces, newlines or special characters.".into())
    } else {
        Ok((!word.is_empty()).then(|| word.into()))
    }
}

fn write_hello(connection_id: u64, out: &mut Writer) {
    let strings = |words: &[&str], out: &mut Writer| words.iter().for_each(|word| out.string(word));
    out.map(7);
    strings(&["server", "redis", "version", REDIS_VERSION, "proto"], out);
    out.integer(out.version as u8);
    out.string("id");
    out.integer(connection_id);
    strings(&["mode", "standalone", "role", "master", "modules"], out);
    out.array(1);
    out.map(4);
    strings(&["name", "bf", "ver"], out);
    out.integer(MODULE_VERSION);
    strings(&["path", "", "args"], out);
    out.array(0);
}
