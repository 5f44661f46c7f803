//! The words of the commands about mirrors.

use super::{Arguments, Parsed, ReplyStyle};
use crate::name::is_word;
use crate::{Error, MirrorOp, Request, lease_ms, parse_lease};

pub(super) fn set_lease<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let name = words.name()?;
    let lease_ms = match words.next().unwrap_or_default() {
        word if is_word(word, "off") => None,
        word => Some(parse_lease(&String::from_utf8_lossy(word)).and_then(lease_ms)?),
    };
    Ok((Request::SetLease { name, lease_ms }, ReplyStyle::Full))
}

pub(super) fn call<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let (name, verb) = (words.name()?, words.next().unwrap_or_default());
    let op = if is_word(verb, "open") {
        MirrorOp::Open { max_bytes: words.number("BYTES")?, secret: words.switch("secret")? }
    } else if is_word(verb, "read") {
        MirrorOp::Read { mirror: words.number("MIRROR")?, offset: words.number("OFFSET")? }
    } else if is_word(verb, "poll") {
        let (mirror, applied) = (words.number("MIRROR")?, words.number("SEQUENCE")?);
        MirrorOp::Poll { mirror, applied, checks: words.number("CHECKS")? }
    } else if is_word(verb, "close") {
        MirrorOp::Close { mirror: words.number("MIRROR")?, checks: words.number("CHECKS")? }
    } else {
        return Err(Error::bad_arguments("mirror-call takes open, read, poll or close"));
    };
    Ok((Request::Mirror { name, op }, ReplyStyle::Full))
}
