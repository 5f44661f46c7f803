//! What the options of a new filter mean when the filter exists: it must already match them.

use maybed_protocol::parse_duration;

use crate::{FilterInfo, Kind, Options, State};

/// A recent filter has a whole number of cache lines, each with fewer slots than this.
const MAX_RECENT_ROUNDING: u64 = 64;

/// An option that the filter cannot have been created with, as `name=value`, and the command that
/// would give it that. With this test a creation can be repeated, but no option is ignored.
pub fn lacking_option(info: &FilterInfo, asked: &Options) -> Option<(String, &'static str)> {
    let mut actual = Options {
        in_memory: Some(info.sync.is_none()),
        loading: Some(info.state == State::Loading),
        ..Options::default()
    };
    for (option, value) in info.to_fields().iter().filter(|field| field.0 != "in_memory") {
        // Most fields are not options.
        let _ = actual.set(&format!("{option}={value}"));
    }
    if asked.capacity.is_some_and(|capacity| may_have_begun_with(info, capacity)) {
        actual.capacity = asked.capacity;
    }
    // The time to live runs down.
    let left = info.detail("ttl").map(|word| parse_duration(word).unwrap_or_default());
    if left.zip(asked.ttl).is_some_and(|(left, ttl)| left <= ttl) {
        actual.ttl = asked.ttl;
    }
    let actual = actual.to_words();
    let word = asked.to_words().into_iter().find(|word| !actual.contains(word))?;
    let command = match word.split_once('=') {
        Some(("ttl", _)) => "expire",
        Some(("mirror", _)) => "mirror",
        Some(("loading", "1")) => "unready",
        Some(("loading", _)) => "ready",
        _ => "rebuild",
    };
    Some((word, command))
}

/// `info` has the present capacity, which growth raises and a recent filter rounds up.
fn may_have_begun_with(info: &FilterInfo, capacity: u64) -> bool {
    let rounding = if info.kind == Kind::Recent { MAX_RECENT_ROUNDING } else { 0 };
    info.capacity.checked_sub(capacity).is_some_and(|extra| extra <= rounding || info.layers > 1)
}
