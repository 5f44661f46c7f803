//! The commands that clients send when they connect. The codec answers them by itself, unless
//! they bring a password.

use std::sync::Arc;

use super::call::{Call, CommandError, Keyword, Outcome};
use super::format::Format;
use super::local_reply;
use super::server::{REDIS_VERSION, write_modules};
use super::writer::{Version, Writer};
use crate::name::excerpt;
use crate::{Error, ErrorCode, Reply, Request, Secret};

const MAX_CLIENT_NAME_BYTES: usize = 256;
const WRONG_PASSWORD: &str = "WRONGPASS invalid username-password pair or user is disabled.";
const HELLO_WITHOUT_PASSWORD: &str = "NOAUTH HELLO must be called with the client already \
    authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to \
    authenticate the client and select the RESP protocol version at the same time";

pub(super) fn ping<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if call.rest.is_empty() { local_reply(Format::Status("PONG")) } else { echo(call) }
}

pub(super) fn echo<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let message = call.word()?.to_vec();
    local_reply(Format::fixed(move |out| out.string(&message)))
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
    let mut auth = None;
    while let Some(keyword) = call.keyword() {
        match (keyword.get(), call.rest.len()) {
            (b"setname", 1..) => name = client_name(call.word()?)?,
            (b"auth", 2..) => {
                auth =
                    Some(Request::Auth { user: Some(call.word()?), password: Secret(call.word()?) })
            }
            _ => {
                // After AUTH, a stray word may be a piece of the password.
                let hidden = auth.is_some();
                let option = if hidden { excerpt(b"auth") } else { excerpt(keyword.as_sent) };
                return Err(format!("ERR Syntax error in HELLO option '{option}'").into());
            }
        }
    }
    let session = &mut *call.session;
    let connection_id = session.connection_id;
    let greeting =
        move |out: &mut Writer| write_hello(connection_id, &mut Writer::new(version, out.out));
    if let Some(auth) = auth {
        session.proposed = Some(Box::new((version, name)));
        return Ok((auth, if_accepted(greeting)));
    }
    if session.awaits_auth {
        return Err(HELLO_WITHOUT_PASSWORD.into());
    }
    (session.version, session.client_name) = (version, name);
    local_reply(Format::fixed(greeting))
}

pub(super) fn auth<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let user = if call.rest.len() > 1 { call.next() } else { None };
    let request = Request::Auth { user, password: Secret(call.word()?) };
    Ok((request, if_accepted(|out| out.status("OK"))))
}

pub(super) fn select<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    call.database()?;
    local_reply(Format::OK)
}

pub(super) fn client<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    match (subcommand.get(), call.rest.len()) {
        (b"id", 0) => {
            let connection_id = call.session.connection_id;
            local_reply(Format::fixed(move |out| out.integer(connection_id)))
        }
        (b"getname", 0) => {
            let name = call.session.client_name.clone();
            local_reply(Format::fixed(move |out| match &name {
                Some(name) => out.string(name),
                None => out.null(),
            }))
        }
        (b"setname", 1) => {
            let name = client_name(call.word()?)?;
            if !call.session.awaits_auth {
                call.session.client_name = name;
            }
            local_reply(Format::OK)
        }
        (b"setinfo", 2) => match Keyword::new(call.word()?) {
            option if matches!(option.get(), b"lib-name" | b"lib-ver") => local_reply(Format::OK),
            option => Err(format!("ERR Unrecognized option '{}'", excerpt(option.as_sent)).into()),
        },
        (known @ (b"id" | b"getname" | b"setname" | b"setinfo"), _) => {
            Err(CommandError::arity(&format!("client|{}", excerpt(known))))
        }
        _ => Err(subcommand.unknown_subcommand()),
    }
}

fn if_accepted(write: impl Fn(&mut Writer) + Send + Sync + 'static) -> Format {
    Format::custom(move |reply, out| match reply {
        Reply::Error(Error { code: ErrorCode::Unauthenticated, .. }) => {
            out.error_line(WRONG_PASSWORD)
        }
        Reply::Error(error) => out.error(error),
        _ => write(out),
    })
}

fn client_name(word: &[u8]) -> Result<Option<Arc<[u8]>>, CommandError> {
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
    write_modules(out);
}
