//! The words of the commands about whole filters.

use super::arguments::MAX_OPTION_WORDS;
use super::{Arguments, Parsed, ReplyStyle};
use crate::name::checked_name;
use crate::{Error, FilterOp, MAX_MERGE_SOURCES, Options, Request};

pub(super) fn merge<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let destination = words.new_name()?;
    let mut sources = words.rest();
    let last = sources.get(sources.len().saturating_sub(1)).unwrap_or_default();
    let mut prob = None;
    if last.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"prob=")) {
        let mut options = Options::default();
        options.set(&String::from_utf8_lossy(last))?;
        (prob, sources) = (options.prob, sources.slice(0..sources.len() - 1));
    }
    if !(1..=MAX_MERGE_SOURCES).contains(&sources.len()) {
        return Err(Error::bad_arguments(format!("merge takes 1 to {MAX_MERGE_SOURCES} sources")));
    }
    sources.iter().try_for_each(|name| checked_name(name).map(drop))?;
    parsed(FilterOp::Merge { destination, sources, prob })
}

pub(super) fn shrink<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let (name, options) = (words.name()?, words.options()?);
    if *options != (Options { prob: options.prob, ..Options::default() }) {
        return Err(Error::bad_arguments("shrink takes only the option prob"));
    }
    parsed(FilterOp::Shrink { name, prob: options.prob })
}

pub(super) fn compare<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    parsed(FilterOp::Compare { a: words.name()?, b: words.name()? })
}

pub(super) fn export<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    parsed(FilterOp::Export { name: words.name()? })
}

pub(super) fn export_read<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let (transfer, offset) = (words.number("TRANSFER")?, words.number("OFFSET")?);
    parsed(FilterOp::ExportRead { transfer, offset })
}

pub(super) fn import<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let (name, size_bytes) = (words.new_name()?, words.number("BYTES")?);
    let (mut replace, mut force, mut options) = (false, false, Box::<Options>::default());
    for word in std::iter::from_fn(|| words.next()).take(MAX_OPTION_WORDS) {
        let word = String::from_utf8_lossy(word);
        match word.to_ascii_lowercase().split_once('=') {
            Some(("replace", value @ ("0" | "1"))) => replace = value == "1",
            Some(("force", value @ ("0" | "1"))) => force = value == "1",
            Some((option @ ("replace" | "force"), _)) => {
                return Err(Error::bad_arguments(format!("{option} must be 0 or 1")));
            }
            _ => options.set(&word)?,
        }
    }
    parsed(FilterOp::Import { name, size_bytes, replace, force, options })
}

pub(super) fn import_write<'a>(words: &mut Arguments<'a>) -> Result<Parsed<'a>, Error> {
    let (transfer, offset) = (words.number("TRANSFER")?, words.number("OFFSET")?);
    let piece = words.next().ok_or_else(|| Error::bad_arguments("PIECE is missing"))?;
    parsed(FilterOp::ImportWrite { transfer, offset, piece })
}

fn parsed(request: FilterOp<'_>) -> Result<Parsed<'_>, Error> {
    Ok((Request::FilterOp(request), ReplyStyle::Full))
}
