//! The words after a command's name, taken one by one.

use std::time::Duration;

use crate::name::checked_name;
use crate::{Error, Keys, OptionError, Options, check_grow, parse_count, parse_duration};

const NO_NAME: &str = "Must provide filter name";
const NO_NAME_AND_KEY: &str = "Must provide filter name and key";
const BAD_NAME: &str = "Bad filter name";
const SURPLUS: &str = "Unexpected arguments";

const MAX_BLOOMD_NAME_BYTES: usize = 200;
/// Several times as many as there are options.
pub(super) const MAX_OPTION_WORDS: usize = 64;

/// Which names a command may give to a filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameRule {
    /// 1 to 200 bytes without a space, tab or line break.
    Bloomd,
    /// Any bytes, up to [`MAX_NAME_BYTES`](crate::MAX_NAME_BYTES).
    AnyBytes,
}

pub(crate) struct Arguments<'a> {
    words: Keys<'a>,
    taken: usize,
    rule: NameRule,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(words: Keys<'a>, rule: NameRule) -> Self {
        Self { words, taken: 0, rule }
    }

    pub(super) fn next(&mut self) -> Option<&'a [u8]> {
        let word = self.words.get(self.taken)?;
        self.taken += 1;
        Some(word)
    }

    /// The name of a filter that should exist.
    pub(super) fn name(&mut self) -> Result<&'a [u8], Error> {
        self.optional_name()?.ok_or_else(|| Error::bad_arguments(NO_NAME))
    }

    pub(super) fn optional_name(&mut self) -> Result<Option<&'a [u8]>, Error> {
        self.next().map(checked_name).transpose()
    }

    /// A name that the command gives to a filter.
    pub(super) fn new_name(&mut self) -> Result<&'a [u8], Error> {
        let name = self.next().ok_or_else(|| Error::bad_arguments(NO_NAME))?;
        let suits_bloomd = (1..=MAX_BLOOMD_NAME_BYTES).contains(&name.len())
            && !name.iter().any(|byte| b" \t\r\n".contains(byte));
        if self.rule == NameRule::Bloomd && !suits_bloomd {
            return Err(Error::bad_arguments(BAD_NAME));
        }
        checked_name(name)
    }

    /// Takes all the remaining words.
    pub(super) fn rest(&mut self) -> Keys<'a> {
        let taken = std::mem::replace(&mut self.taken, self.words.len());
        self.words.slice(taken..self.words.len())
    }

    pub(super) fn number(&mut self, what: &str) -> Result<u64, Error> {
        let number = parse_count(&String::from_utf8_lossy(self.next().unwrap_or_default()));
        number.map_err(|error| Error::bad_arguments(format!("{what} must be {}", error.valid)))
    }

    pub(super) fn duration(&mut self) -> Result<Duration, Error> {
        Ok(parse_duration(&String::from_utf8_lossy(self.next().unwrap_or_default()))?)
    }

    /// An optional last word, `OPTION=0` or `OPTION=1`.
    pub(super) fn switch(&mut self, option: &str) -> Result<bool, Error> {
        let Some(word) = self.next() else { return Ok(false) };
        match String::from_utf8_lossy(word).to_ascii_lowercase().strip_prefix(option) {
            Some("=0") => Ok(false),
            Some("=1") => Ok(true),
            _ => Err(Error::bad_arguments(format!("the only option is {option}=0 or {option}=1"))),
        }
    }

    /// The remaining words, as options.
    pub(super) fn options(&mut self) -> Result<Box<Options>, Error> {
        self.options_but(None)
    }

    /// bloomd takes a bare `in_memory` in `create`, and ignores it. So the keys are still saved.
    pub(super) fn create_options(&mut self) -> Result<Box<Options>, Error> {
        self.options_but((self.rule == NameRule::Bloomd).then_some(b"in_memory"))
    }

    fn options_but(&mut self, ignored: Option<&[u8]>) -> Result<Box<Options>, Error> {
        let mut options = Box::<Options>::default();
        let words = std::iter::from_fn(|| self.next()).take(MAX_OPTION_WORDS);
        for word in words.filter(|word| Some(*word) != ignored) {
            options.set(&String::from_utf8_lossy(word))?;
        }
        options.grow.map(check_grow).transpose().map_err(OptionError::from)?;
        Ok(options)
    }
}

#[inline]
pub(super) fn name_and_keys(words: Keys<'_>) -> Result<(&[u8], Keys<'_>), Error> {
    match words.get(0) {
        Some(name) if words.len() > 1 => Ok((checked_name(name)?, words.slice(1..words.len()))),
        _ => Err(Error::bad_arguments(NO_NAME_AND_KEY)),
    }
}

pub(super) fn surplus() -> Error {
    Error::bad_arguments(SURPLUS)
}

/// Whether bloomd has this exact message for a bad argument.
pub(crate) fn is_bloomd_message(message: &str) -> bool {
    [NO_NAME, NO_NAME_AND_KEY, BAD_NAME, SURPLUS].contains(&message)
}
