//! The words of the command about a cluster's groups.

use maybed_types::{GroupNumber, Slots};

use super::{Arguments, Parsed, ReplyStyle};
use crate::name::is_word;
use crate::{Error, Request, ShardsOp};

const USAGE: &str = "shards takes nothing, map, plan [GROUP], move FROM TO SLOTS or leave GROUP";

pub(super) fn parse<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let op = match words.next() {
        None => ShardsOp::List,
        Some(verb) if is_word(verb, "map") => ShardsOp::Map,
        Some(verb) if is_word(verb, "plan") => {
            ShardsOp::Plan { drained: words.next().map(|word| group(Some(word))).transpose()? }
        }
        Some(verb) if is_word(verb, "move") => {
            let (from, to) = (group(words.next())?, group(words.next())?);
            let slots = text(words.next())?;
            slots.parse::<Slots>().map_err(|error| Error::bad_arguments(error.to_string()))?;
            ShardsOp::Move { from, to, slots }
        }
        Some(verb) if is_word(verb, "leave") => ShardsOp::Leave { group: group(words.next())? },
        Some(_) => return Err(Error::bad_arguments(USAGE)),
    };
    Ok((Request::Shards(op), ReplyStyle::Full))
}

fn group(word: Option<&[u8]>) -> Result<GroupNumber, Error> {
    text(word)?.parse().map_err(|_| Error::bad_arguments(USAGE))
}

fn text(word: Option<&[u8]>) -> Result<&str, Error> {
    word.and_then(|word| str::from_utf8(word).ok()).ok_or_else(|| Error::bad_arguments(USAGE))
}
