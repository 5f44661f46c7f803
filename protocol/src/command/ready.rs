//! The words of `ready`.

use super::arguments::MAX_OPTION_WORDS;
use super::{Arguments, Parsed, ReplyStyle};
use crate::{Error, ReadyLimit, Request, parse_duration};

pub(super) fn parse<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let usage = || Error::bad_arguments("ready takes for=DURATION, and with it since=N and tag=N");
    let (name, mut limit) = (words.name()?, None::<ReadyLimit>);
    for word in std::iter::from_fn(|| words.next()).take(MAX_OPTION_WORDS) {
        let (word, limit) =
            (String::from_utf8_lossy(word).to_ascii_lowercase(), limit.get_or_insert_default());
        match word.split_once('=').ok_or_else(usage)? {
            ("for", value) => limit.for_ms = parse_duration(value)?.as_millis() as u64,
            ("since", value) => limit.since_ms = Some(value.parse().map_err(|_| usage())?),
            ("tag", value) => limit.tag = Some(value.parse().map_err(|_| usage())?),
            _ => return Err(usage()),
        }
    }
    match limit {
        Some(ReadyLimit { for_ms: 0, .. }) => Err(usage()),
        _ => Ok((Request::Ready { name, limit }, ReplyStyle::Full)),
    }
}
