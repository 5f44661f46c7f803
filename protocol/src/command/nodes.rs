//! The words of the command about a group's members.

use super::{Arguments, Parsed, ReplyStyle};
use crate::name::is_word;
use crate::{Error, HostPort, NodesOp, Request};

pub(super) fn parse<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let op = match (words.next(), words.next()) {
        (None, _) => NodesOp::List,
        (Some(verb), Some(word)) if is_word(verb, "add") => {
            NodesOp::Add { address: address(word)? }
        }
        (Some(verb), Some(word)) if is_word(verb, "remove") => {
            NodesOp::Remove { address: address(word)? }
        }
        (Some(verb), word) if is_word(verb, "transfer") => {
            NodesOp::Transfer { address: word.map(address).transpose()? }
        }
        _ => {
            let usage = "nodes takes nothing, add ADDR, remove ADDR or transfer [ADDR]";
            return Err(Error::bad_arguments(usage));
        }
    };
    Ok((Request::Nodes(op), ReplyStyle::Full))
}

fn address(word: &[u8]) -> Result<&str, Error> {
    let text = str::from_utf8(word).unwrap_or_default();
    text.parse::<HostPort>().map(|_| text)
}
