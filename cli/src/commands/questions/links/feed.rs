//! The items of an RSS feed, or the entries of an Atom feed: one link each.

use anyhow::Context;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use url::Url;

use super::{Links, declared_base};

/// Whether the first element is that of RSS 2, Atom or RSS 1.
pub fn is_feed(text: &str) -> bool {
    let mut reader = Reader::from_str(text);
    loop {
        match reader.read_event() {
            Ok(Event::Start(root)) => {
                return matches!(root.local_name().as_ref(), "rss" | "feed" | "RDF");
            }
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

pub fn read(text: &str, mut base: Option<Url>, links: &mut Links) -> anyhow::Result<()> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let mut depth = 0_usize;
    loop {
        match next(&mut reader)? {
            Event::Start(tag) if matches!(tag.local_name().as_ref(), "item" | "entry") => {
                read_item(&mut reader, &tag, base_of(&tag, base.as_ref()), links)?;
            }
            Event::Start(tag) => {
                if depth == 0 {
                    base = base_of(&tag, base.as_ref());
                }
                depth += 1;
            }
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof if depth > 0 => anyhow::bail!(CUT_SHORT),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

const CUT_SHORT: &str = "the feed is cut short";

/// Takes only the children in the item's own namespace, and so not `media:title` or the like.
fn read_item(
    reader: &mut Reader<&[u8]>,
    item: &BytesStart,
    mut base: Option<Url>,
    links: &mut Links,
) -> anyhow::Result<()> {
    let (mut link, mut permalink, mut title) = (None, None, String::new());
    loop {
        let tag = match next(reader)? {
            Event::Start(tag) => tag,
            Event::End(_) => break,
            Event::Eof => anyhow::bail!(CUT_SHORT),
            _ => continue,
        };
        let text = read_text(reader)?;
        let is_by_default = |name, value| attribute(&tag, name).is_none_or(|found| found == value);
        match tag.local_name().as_ref() {
            _ if tag.name().prefix() != item.name().prefix() => {}
            "title" => title = text,
            "link" if link.is_none() && is_by_default("rel", "alternate") => {
                link =
                    attribute(&tag, "href").or(Some(text)).filter(|href| !href.trim().is_empty());
                base = base_of(&tag, base.as_ref());
            }
            "guid" if is_by_default("isPermaLink", "true") => permalink = Some(text),
            _ => {}
        }
    }
    link.or(permalink).map_or(Ok(()), |href| links.add(base.as_ref(), &href, &title))
}

/// All the text up to the end of the element that has just begun.
fn read_text(reader: &mut Reader<&[u8]>) -> anyhow::Result<String> {
    let (mut text, mut depth) = (String::new(), 1_usize);
    while depth > 0 {
        match next(reader)? {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            Event::Text(part) => text.push_str(&part),
            Event::CData(part) => text.push_str(&part),
            Event::GeneralRef(name) => {
                match (name.resolve_char_ref(), resolve_predefined_entity(&name)) {
                    (Ok(Some(character)), _) => text.push(character),
                    (_, Some(meaning)) => text.push_str(meaning),
                    _ => text.extend(["&", &name, ";"]),
                }
            }
            Event::Eof => anyhow::bail!(CUT_SHORT),
            _ => {}
        }
    }
    Ok(text)
}

fn next<'a>(reader: &mut Reader<&'a [u8]>) -> anyhow::Result<Event<'a>> {
    // The parser's message quotes the feed, which must not drive a terminal.
    let event = reader
        .read_event()
        .map_err(|error| anyhow::anyhow!("{}", error.to_string().escape_debug()));
    event.with_context(|| format!("the feed is not valid XML at byte {}", reader.error_position()))
}

fn base_of(tag: &BytesStart, outer: Option<&Url>) -> Option<Url> {
    match attribute(tag, "xml:base") {
        Some(href) => declared_base(outer, &href),
        None => outer.cloned(),
    }
}

/// A value with a bare `&`, as many feeds have, is taken as it stands.
fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let found = tag.try_get_attribute(name).ok()??;
    Some(found.normalized_value(XmlVersion::Implicit1_0).unwrap_or(found.value).into_owned())
}
