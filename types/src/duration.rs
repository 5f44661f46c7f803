//! Durations as words: `90s`, `1h30m`.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{OptionError, SettingsError, parse_count};

/// Reads a duration from 1 ms to 100 years: `90s`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(word: &str) -> Result<Duration, OptionError> {
    duration("the duration", word)
}

/// The lengths that a mirror's lease may have, in milliseconds. Writes may wait this long.
pub const LEASE_MS: RangeInclusive<u16> = 10..=1000;

/// Reads the length of a mirror's lease.
pub fn parse_lease(word: &str) -> Result<Duration, OptionError> {
    let lease = parse_duration(word).unwrap_or_default();
    lease_ms(lease).map(|_| lease)
}

/// The length of a lease in milliseconds, if it is one that a lease may have.
pub fn lease_ms(lease: Duration) -> Result<u16, OptionError> {
    let is_whole = lease.subsec_nanos().is_multiple_of(1_000_000);
    let ms = u16::try_from(lease.as_millis()).ok().filter(|ms| is_whole && LEASE_MS.contains(ms));
    ms.ok_or_else(|| SettingsError::new("mirror", "from 10ms to 1s, in whole milliseconds").into())
}

/// A duration as one word that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    match duration.subsec_nanos() {
        0 => format!("{}s", duration.as_secs()),
        nanos if nanos.is_multiple_of(1_000_000) => format!("{}ms", duration.as_millis()),
        _ => format!("{}ns", duration.as_nanos()),
    }
}

pub(crate) fn duration(name: &'static str, word: &str) -> Result<Duration, OptionError> {
    const LONGEST: Duration = Duration::from_hours(100 * 8766);
    // Too short to spell out 2^64 seconds exactly, on which humantime panics.
    const MAX_WORD_BYTES: usize = 24;
    if word.contains('M') {
        let valid = "written in small letters, since M may mean minutes, months or millions";
        return Err(SettingsError::new(name, valid).into());
    }
    let duration = if word.ends_with(|last: char| last.is_ascii_digit()) {
        parse_count(word).ok().map(Duration::from_secs)
    } else {
        (word.len() <= MAX_WORD_BYTES).then(|| humantime::parse_duration(word).ok()).flatten()
    };
    duration.filter(|duration| (Duration::from_millis(1)..=LONGEST).contains(duration)).ok_or_else(
        || SettingsError::new(name, "from 1ms to 100y, written like 90s, 15m, 1h30m or 7d").into(),
    )
}
