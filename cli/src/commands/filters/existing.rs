//! What the options of a new filter mean when the filter exists: it must already match them.

use std::time::Duration;

use anyhow::{bail, ensure};
use maybed_client::{FilterInfo, Options, State, lacking_option};
use maybed_protocol::parse_duration;

use crate::args::filter_name::FilterName;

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
    if let Some((word, command)) = lacking_option(info, asked) {
        bail!(
            "{name} exists, and not with {word}: leave that option out, or change the filter with \
             `maybed {command} {name}`"
        );
    }
    Ok(())
}

/// A duration in `info`, if it is there.
pub fn duration_detail(info: &FilterInfo, name: &str) -> Option<Duration> {
    // The parser refuses a duration of zero.
    info.detail(name).map(|word| parse_duration(word).unwrap_or_default())
}
