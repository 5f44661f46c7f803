//! The keys that a command ranks or groups: from a key file, or from the links of a page.

use std::path::PathBuf;

use anyhow::Context;
use url::Url;

use super::key_list::KeyList;
use super::links;
use crate::files::paths::shown;
use crate::input::key_file;

/// Where the keys to rank or group come from.
#[derive(clap::Args)]
pub struct Candidates {
    /// A file of keys, or - for standard input
    #[arg(long, value_name = "FILE", required_unless_present = "links")]
    candidates: Option<PathBuf>,

    /// Take the candidates from the links of a saved HTML page, or an RSS or Atom feed
    #[arg(long, value_name = "FILE", conflicts_with = "candidates")]
    links: Option<PathBuf>,

    /// The address that the page or feed came from, for its relative links
    #[arg(long, value_name = "URL", requires = "links", conflicts_with = "candidates")]
    base: Option<Url>,

    #[command(flatten)]
    pub reading: key_file::Args,
}

impl Candidates {
    pub fn read(&self) -> anyhow::Result<KeyList> {
        match (&self.links, &self.candidates) {
            (Some(path), _) => links::read(path, self.base.clone()).with_context(|| shown(path)),
            (None, path) => {
                KeyList::read_some(path.as_ref().context("no candidates")?, &self.reading)
            }
        }
    }

    pub fn path(&self) -> Option<&PathBuf> {
        self.links.as_ref().or(self.candidates.as_ref())
    }

    pub fn have_titles(&self) -> bool {
        self.links.is_some()
    }
}
