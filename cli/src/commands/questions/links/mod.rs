//! The links of a saved page or feed, written as a browser would record a visit to them.

mod feed;
mod html;

use std::io::Read;
use std::path::Path;

use anyhow::ensure;
use url::{ParseError, Url};

use super::key_list::KeyList;
use crate::files::paths::{reader, shown};
use crate::output;

const MAX_FILE_MIB: u64 = 64;
/// Each relative link copies the base, so this bounds the work for each byte of the file.
const MAX_BASE_BYTES: usize = 2048;
const MAX_TITLE_CHARS: usize = 200;

/// Reads a file, or standard input for `-`. `address` is where it came from, if that is known.
pub fn read(path: &Path, address: Option<Url>) -> anyhow::Result<KeyList> {
    let mut bytes = Vec::new();
    reader(path)?.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_MIB << 20,
        "a page or feed may have up to {MAX_FILE_MIB} MiB"
    );
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    if is_garbled {
        output::remark(format_args!(
            "{} is not UTF-8, so its other characters are lost, in links too: save it as UTF-8",
            shown(path)
        ));
    }
    let mut links = Links::default();
    if feed::is_feed(&text) {
        feed::read(&text, address, &mut links)?;
    } else {
        html::read(&text, address, &mut links)?;
    }
    if links.relative_count > 0 {
        let count = links.relative_count;
        output::remark(format_args!("{count} relative links are left out: give --base URL"));
    }
    ensure!(
        links.list.len() > 0,
        "it has no http or https links; it should be an HTML page, or an RSS or Atom feed"
    );
    Ok(links.list)
}

pub fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

#[derive(Default)]
struct Links {
    list: KeyList,
    /// Links that were left out for want of a base.
    relative_count: usize,
}

impl Links {
    fn add(&mut self, base: Option<&Url>, href: &str, title: &str) -> anyhow::Result<()> {
        let href = href.trim();
        if href.is_empty() || href.starts_with('#') {
            return Ok(());
        }
        match Url::options().base_url(base).parse(href) {
            Ok(mut url) if is_web(&url) => {
                url.set_fragment(None);
                let words =
                    title.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
                let title: String = words.skip(1).take(MAX_TITLE_CHARS).collect();
                self.list.push(url.as_str().as_bytes(), &title)?;
            }
            Err(ParseError::RelativeUrlWithoutBase) => self.relative_count += 1,
            Ok(_) | Err(_) => {}
        }
        Ok(())
    }
}

/// The base that a document declares, which may itself be relative.
fn declared_base(outer: Option<&Url>, href: &str) -> Option<Url> {
    let base = Url::options().base_url(outer).parse(href).ok();
    base.filter(|base| base.as_str().len() <= MAX_BASE_BYTES).or_else(|| outer.cloned())
}
