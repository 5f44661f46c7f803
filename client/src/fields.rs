//! Lines of `name=value` words, as in the replies about nodes and groups.

use std::str::FromStr;

/// The value of a line's word.
pub(crate) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// The same, parsed.
pub(crate) fn value<T: FromStr>(line: &str, name: &str) -> Option<T> {
    field(line, name)?.parse().ok()
}
