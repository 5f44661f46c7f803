//! What the options of a new filter mean when the filter exists: it must already match them.

use std::time::Duration;

use anyhow::{bail, ensure};
use maybed_client::{FilterInfo, Kind, Options, State};
use maybed_protocol::parse_duration;

use crate::args::filter_name::FilterName;

/// A recent filter has a whole number of cache lines, each with fewer slots than this.
const MAX_RECENT_ROUNDING: u64 = 64;

/// Fails unless the filter may have been created with these options. So a command can be repeated,
/// but no option is ignored.
pub fn require_options(
    name: &FilterName,
    info: &FilterInfo,
    asked: &Options,
) -> anyhow::Result<()> {
    ensure!(
        asked.loading != Some(true) || info.state == State::Loading,
        "{name} exists, and is not loading: `maybed unready {name}` puts it into that state"
    );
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
    if duration_detail(info, "ttl").zip(asked.ttl).is_some_and(|(left, ttl)| left <= ttl) {
        actual.ttl = asked.ttl;
    }
    let actual = actual.to_words();
    if let Some(word) = asked.to_words().iter().find(|word| !actual.contains(word)) {
        bail!(
            "{name} exists, and not with {word}: leave that option out, or change the filter with \
             `maybed {} {name}`",
            match word.split_once('=') {
                Some(("ttl", _)) => "expire",
                Some(("mirror", _)) => "mirror",
                _ => "rebuild",
            }
        );
    }
    Ok(())
}

/// `info` has the present capacity, which growth raises and a recent filter rounds up.
fn may_have_begun_with(info: &FilterInfo, capacity: u64) -> bool {
    let rounding = if info.kind == Kind::Recent { MAX_RECENT_ROUNDING } else { 0 };
    info.capacity.checked_sub(capacity).is_some_and(|extra| extra <= rounding || info.layers > 1)
}

/// A duration in `info`, if it is there.
pub fn duration_detail(info: &FilterInfo, name: &str) -> Option<Duration> {
    // The parser refuses a duration of zero.
    info.detail(name).map(|word| parse_duration(word).unwrap_or_default())
}
