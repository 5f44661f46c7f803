//! What can be wrong with a filter's options.

use crate::option_words::OPTION_NAMES;

/// Why options cannot be read, or cannot make a filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OptionError {
    /// A value is outside its range.
    #[error(transparent)]
    OutOfRange(#[from] SettingsError),
    /// A word has no `=`. It holds the start of the word.
    #[error("{0} is not of the form option=value")]
    NoValue(String),
    /// There is no such option. It holds the start of the name.
    #[error("unknown option {0}; the options are {names}", names = OPTION_NAMES)]
    Unknown(String),
    /// Options contradict each other, or one needs another.
    #[error("{0}")]
    Conflict(String),
}

/// A setting outside its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} must be {valid}")]
pub struct SettingsError {
    /// The option, as `create` names it.
    pub option: &'static str,
    /// What it may be.
    pub valid: String,
}

impl SettingsError {
    /// The error that reads "`option` must be `valid`".
    pub fn new(option: &'static str, valid: impl Into<String>) -> Self {
        Self { option, valid: valid.into() }
    }
}

pub(crate) fn in_range(
    option: &'static str,
    value: u64,
    min: u64,
    max: u64,
) -> Result<(), SettingsError> {
    if (min..=max).contains(&value) {
        Ok(())
    } else {
        Err(SettingsError::new(option, format!("from {min} to {max}")))
    }
}
