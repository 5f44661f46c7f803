//! The anchors of an HTML page.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use url::Url;

use super::{Links, declared_base};

pub fn read(text: &str, address: Option<Url>, links: &mut Links) -> anyhow::Result<()> {
    let base = base(text, address);
    let mut open: Option<(String, String)> = None;
    let mut is_code = false;
    for token in tokens(text) {
        let next = match &token {
            Token::StartTag(tag) if *tag.name == b"a" => {
                attribute(tag, b"href").map(|href| (href, String::new()))
            }
            Token::EndTag(tag) if *tag.name == b"a" => None,
            Token::String(words) => {
                if let Some((_, title)) = open.as_mut().filter(|_| !is_code) {
                    title.push_str(&String::from_utf8_lossy(words));
                }
                continue;
            }
            Token::StartTag(tag) => {
                is_code = matches!(tag.name.as_slice(), b"script" | b"style");
                continue;
            }
            Token::EndTag(_) => {
                is_code = false;
                continue;
            }
            _ => continue,
        };
        if let Some((href, title)) = std::mem::replace(&mut open, next) {
            links.add(base.as_ref(), &href, &title)?;
        }
    }
    open.map_or(Ok(()), |(href, title)| links.add(base.as_ref(), &href, &title))
}

/// A saved page has lost its address, but many name it as their canonical link.
fn base(text: &str, address: Option<Url>) -> Option<Url> {
    let (mut declared, mut canonical) = (None, None);
    for token in tokens(text) {
        let Token::StartTag(tag) = token else { continue };
        let is_canonical =
            || attribute(&tag, b"rel").is_some_and(|rel| rel.eq_ignore_ascii_case("canonical"));
        match tag.name.as_slice() {
            b"base" => declared = declared.or(attribute(&tag, b"href")),
            b"link" if is_canonical() => canonical = canonical.or(attribute(&tag, b"href")),
            _ => {}
        }
    }
    let address = address.or_else(|| declared_base(None, &canonical?));
    match declared {
        Some(href) => declared_base(address.as_ref(), &href),
        None => address,
    }
}

fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    // Otherwise the strings in a script would be read as tags.
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(text, emitter).flatten()
}

fn attribute(tag: &StartTag<()>, name: &[u8]) -> Option<String> {
    tag.attributes.get(name).map(|value| String::from_utf8_lossy(value).into_owned())
}
