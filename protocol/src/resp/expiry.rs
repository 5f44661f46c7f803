//! `EXPIRE`, `TTL` and their relatives. A leading `P` means milliseconds, and an ending of `AT` or
//! `TIME` a moment instead of a duration.

use super::call::{Call, CommandError, NOT_AN_INTEGER, Outcome, integer};
use super::format::Format;
use crate::name::excerpt;
use crate::{Expiry, ExpiryConditions, Reply, Request};

pub(super) fn expire<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (name, time) = (call.name()?, call.word()?);
    let conditions = conditions(call)?;
    let time = integer(time).ok_or(NOT_AN_INTEGER)?;
    let ms = time
        .checked_mul(unit_ms(call).into())
        .ok_or_else(|| format!("ERR invalid expire time in '{}' command", call.command))?;
    let expiry = if call.command.ends_with("at") { Expiry::AtMs(ms) } else { Expiry::InMs(ms) };
    Ok((Request::Expire { name, expiry, conditions }, number_or_zero()))
}

pub(super) fn persist<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    Ok((Request::Persist { name: call.name()? }, number_or_zero()))
}

pub(super) fn ttl<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let (unit_ms, is_moment) = (u128::from(unit_ms(call)), call.command.ends_with("time"));
    let format = Format::custom(move |reply, out| match reply {
        Reply::Ttl(None) => out.integer(-1),
        Reply::Ttl(Some(ttl)) => {
            let ms = if is_moment { ttl.at_unix_ms.into() } else { ttl.remaining.as_millis() };
            out.integer((ms + unit_ms / 2) / unit_ms);
        }
        _ => out.failure(reply),
    });
    Ok((Request::Ttl { name: call.name()? }, format.if_missing(|out| out.integer(-2))))
}

fn conditions(call: &mut Call) -> Result<ExpiryConditions, CommandError> {
    let mut conditions = ExpiryConditions::default();
    while let Some(keyword) = call.keyword() {
        match keyword.get() {
            b"nx" => conditions.unset = true,
            b"xx" => conditions.set = true,
            b"gt" => conditions.later = true,
            b"lt" => conditions.earlier = true,
            _ => return Err(format!("ERR Unsupported option {}", excerpt(keyword.as_sent)).into()),
        }
    }
    let ExpiryConditions { unset, set, later, earlier } = conditions;
    if unset && (set || later || earlier) {
        Err("ERR NX and XX, GT or LT options at the same time are not compatible".into())
    } else if later && earlier {
        Err("ERR GT and LT options at the same time are not compatible".into())
    } else {
        Ok(conditions)
    }
}

fn unit_ms(call: &Call) -> u16 {
    if call.command.starts_with('p') { 1 } else { 1000 }
}

fn number_or_zero() -> Format {
    Format::Number.if_missing(|out| out.integer(0))
}
