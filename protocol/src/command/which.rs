//! The words of the commands that ask many filters at once.

use super::{Arguments, Parsed, ReplyStyle};
use crate::{Error, MAX_WHICH_KEYS, Request};

pub(super) fn one<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    match (words.optional_name()?, words.rest()) {
        (Some(prefix), keys) if keys.len() == 1 => {
            Ok((Request::Which { prefix, keys, names_only: true }, ReplyStyle::Full))
        }
        _ => Err(Error::bad_arguments("which takes a prefix and one key")),
    }
}

pub(super) fn many<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    match (words.optional_name()?, words.rest()) {
        (Some(prefix), keys) if (1..=MAX_WHICH_KEYS).contains(&keys.len()) => {
            Ok((Request::Which { prefix, keys, names_only: false }, ReplyStyle::Full))
        }
        _ => Err(Error::bad_arguments(format!(
            "which-many takes a prefix and 1 to {MAX_WHICH_KEYS} keys"
        ))),
    }
}
