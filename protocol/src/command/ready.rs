//! The words of `ready`.

use std::num::NonZeroU64;

use super::arguments::MAX_OPTION_WORDS;
use super::{Arguments, Parsed, ReplyStyle};
use crate::{Error, ReadyLimit, Request, parse_count, parse_duration};

pub(super) fn parse<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let usage = || Error::bad_arguments("ready takes for=DURATION, and with it since=N and tag=N");
    let (name, mut limit) = (words.name()?, None::<ReadyLimit>);
    for word in std::iter::from_fn(|| words.next()).take(MAX_OPTION_WORDS) {
        let (word, limit) = (String::from_utf8_lossy(word), limit.get_or_insert_default());
        let (option, value) = word.split_once('=').ok_or_else(usage)?;
        let count = || parse_count(value).ok();
        match option.to_ascii_lowercase().as_str() {
            "for" => limit.for_ms = parse_duration(value)?.as_millis() as u64,
            "since" => limit.since_ms = Some(count().ok_or_else(usage)?),
            "tag" => limit.tag = Some(count().and_then(NonZeroU64::new).ok_or_else(usage)?),
            _ => return Err(usage()),
        }
    }
    match limit {
        Some(ReadyLimit { for_ms: 0, .. }) => Err(usage()),
        _ => Ok((Request::Ready { name, limit }, ReplyStyle::Full)),
    }
}
