//! Distinct keys in memory. The statistics would take a repeated key for new evidence.

use std::path::Path;

use anyhow::{Context, ensure};
use indexmap::IndexMap;

use crate::files::paths::shown;
use crate::input::{key_file, key_source};

const MAX_KEYS: usize = 1_000_000;
const MAX_MIB: usize = 256;

/// Keys in the order of their first appearance, each with the title of its link if it had one.
#[derive(Default)]
pub struct KeyList {
    titles: IndexMap<Box<[u8]>, Box<str>>,
    bytes: usize,
}

impl KeyList {
    pub fn read(path: &Path, reading: &key_file::Args) -> anyhow::Result<Self> {
        let mut list = Self::default();
        let mut reader = key_source::open(path, reading)?;
        while let Some(key) = reader.next_key()? {
            list.push(key, "").with_context(|| shown(path))?;
        }
        Ok(list)
    }

    /// Like [`read`](Self::read), for a command that needs at least one key.
    pub fn read_some(path: &Path, reading: &key_file::Args) -> anyhow::Result<Self> {
        let list = Self::read(path, reading)?;
        ensure!(list.len() > 0, "{} has no keys to ask about", shown(path));
        Ok(list)
    }

    /// A key keeps its first title: a page often links a picture before the headline.
    pub fn push(&mut self, key: &[u8], title: &str) -> anyhow::Result<()> {
        match self.titles.get_mut(key) {
            Some(known) if known.is_empty() => *known = title.into(),
            Some(_) => return Ok(()),
            None => {
                self.titles.insert(key.into(), title.into());
                self.bytes += key.len();
            }
        }
        self.bytes += title.len();
        let fits = self.len() <= MAX_KEYS && self.bytes <= MAX_MIB << 20;
        ensure!(
            fits,
            "this command takes up to {MAX_KEYS} different keys, of {MAX_MIB} MiB in all"
        );
        Ok(())
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        self.titles.retain(|key, _| !is_unwanted(key));
    }

    pub fn len(&self) -> usize {
        self.titles.len()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.titles.contains_key(key)
    }

    pub fn keys(&self) -> Vec<&[u8]> {
        self.titles.keys().map(|key| &**key).collect()
    }

    pub fn title(&self, position: usize) -> &str {
        &self.titles[position]
    }
}
