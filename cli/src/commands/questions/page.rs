//! A ranking as a page of links. Keys, titles and names all come from other people.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use html_escape::{encode_double_quoted_attribute, encode_text};
use url::Url;

use super::{cells, links};
use crate::files::paths::{is_stream, shown};
use crate::output;

const HEAD: &str = include_str!("page_head.html");

pub struct Entry<'a> {
    pub key: &'a [u8],
    /// Empty if the key has no title.
    pub title: &'a str,
    pub score: f64,
    /// The filters whose Yes raised the score.
    pub filters: Vec<&'a [u8]>,
}

/// Without a path, or with `-`, the page goes to standard output.
pub fn write<'a>(
    entries: impl Iterator<Item = Entry<'a>>,
    path: Option<&Path>,
) -> anyhow::Result<()> {
    let Some(path) = path.filter(|path| !is_stream(path)) else {
        return Ok(render(entries, &mut output::stdout())?);
    };
    let mut page = Vec::new();
    render(entries, &mut page)?;
    std::fs::write(path, page).with_context(|| format!("cannot write {}", shown(path)))
}

fn render<'a>(entries: impl Iterator<Item = Entry<'a>>, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{HEAD}<ol>")?;
    for entry in entries {
        let [key, title] = [entry.key, entry.title.as_bytes()].map(cells::printable);
        let label = encode_text(if title.is_empty() { &key } else { &title });
        let url = str::from_utf8(entry.key).ok().and_then(|key| Url::parse(key).ok());
        match url.filter(links::is_web) {
            Some(url) => {
                let href = encode_double_quoted_attribute(url.as_str());
                write!(out, "<li><a href=\"{href}\"><bdi>{label}</bdi></a>")?;
            }
            None => write!(out, "<li><bdi>{label}</bdi>")?,
        }
        if !entry.title.is_empty() {
            write!(out, "<small>{}</small>", encode_text(&key))?;
        }
        write!(out, "<small>Score {:.2}", entry.score)?;
        if !entry.filters.is_empty() {
            write!(out, ", from {}", encode_text(&cells::abridged(&entry.filters)))?;
        }
        writeln!(out, "</small></li>")?;
    }
    writeln!(out, "</ol>\n</html>")?;
    out.flush()
}
