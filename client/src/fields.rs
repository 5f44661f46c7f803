//! Reading replies: their fields, and lines of `name=value` words.

use std::str::FromStr;

use crate::{Error, Reply, Result};

/// The value of a line's word.
pub(crate) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// The same, parsed.
pub(crate) fn value<T: FromStr>(line: &str, name: &str) -> Option<T> {
    field(line, name)?.parse().ok()
}

/// A reply's lines, after those that are `skipped`.
pub(crate) fn parse_lines<T>(
    reply: Reply,
    skipped: usize,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let Reply::Text(text) = reply else { return Err(Error::UnfitReply) };
    text.lines().skip(skipped).map(|line| parse(line).ok_or(Error::UnfitReply)).collect()
}

/// The value of one of a reply's fields, parsed.
pub(crate) fn reply_field<T: FromStr>(reply: &Reply, name: &str) -> Result<T> {
    let Reply::Fields(fields) = reply else { return Err(Error::UnfitReply) };
    let found = fields.iter().find(|field| field.0 == name);
    found.and_then(|field| field.1.parse().ok()).ok_or(Error::UnfitReply)
}
