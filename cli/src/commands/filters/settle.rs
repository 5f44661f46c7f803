//! The wait between the start of a rebuild and the dump of its keys.
//!
//! An application adds a key before it commits the key's row. If the add came before the rebuild
//! and the commit comes after the dump, the new filter gets the key from neither.

use std::time::Duration;

use maybed_client::FilterInfo;
use maybed_protocol::{OptionError, parse_duration};

use super::existing::duration_detail;
use crate::output;

/// How long a transaction is assumed to stay open after its add.
const TRANSACTION_TIME: Duration = Duration::from_secs(10);

/// How long ago the last add before the rebuild was. `next` describes the rebuild's new filter.
pub fn prior_add_age(next: &FilterInfo) -> Option<Duration> {
    duration_detail(next, "prior_add_age")
}

/// Waits as long as `--settle` says, or by default until transactions have had time to commit.
pub fn wait(asked: Option<Duration>, next: &FilterInfo) {
    let pause = asked.unwrap_or_else(|| default_pause(prior_add_age(next)));
    if !pause.is_zero() {
        let seconds = pause.as_secs_f64();
        output::remark(format_args!("waiting {seconds:.1} s for transactions in flight to finish"));
        std::thread::sleep(pause);
    }
}

/// The value of `--settle`, which unlike other durations may be zero.
pub fn parse(word: &str) -> Result<Duration, OptionError> {
    if matches!(word, "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { parse_duration(word) }
}

fn default_pause(prior_add_age: Option<Duration>) -> Duration {
    prior_add_age.map_or(Duration::ZERO, |age| TRANSACTION_TIME.saturating_sub(age))
}

#[cfg(test)]
mod tests {
    use super::{Duration, default_pause};

    #[test]
    fn the_default_wait_ends_ten_seconds_after_the_last_earlier_add() {
        let ages = [None, Some(0), Some(3), Some(60)].map(|age| age.map(Duration::from_secs));
        assert_eq!(ages.map(|age| default_pause(age).as_secs()), [0, 10, 7, 0]);
    }
}
