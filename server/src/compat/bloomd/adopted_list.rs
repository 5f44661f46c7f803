//! The file that lists bloomd's folders that have been adopted.
//!
//! It is text, so that an operator can take a line out. A line is the folder's fingerprint, a space
//! and the filter's escaped name. A `?` starts the line of a folder whose adoption has only begun.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::fingerprint::Fingerprint;
use maybed_engine::disk::{self, Disk};

pub const PATH: &str = "adopted";
const UNFINISHED: &str = "?";

#[derive(Clone, PartialEq)]
pub struct AdoptedList {
    lines: BTreeMap<String, Line>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Line {
    pub fingerprint: Fingerprint,
    pub is_finished: bool,
}

impl AdoptedList {
    pub fn read(disk: &dyn Disk) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if let Some(mut file) = disk::if_present(disk.open(PATH))? {
            file.read_to_end(&mut bytes)?;
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
        let lines = lines.map(|(number, line)| {
            let (word, name) = line.split_once(' ').unwrap_or_default();
            let problem = || format!("{PATH}, line {number}: it must be a fingerprint and a name");
            let fingerprint = Fingerprint::parse(word.trim_start_matches(UNFINISHED))
                .ok_or_else(|| io::Error::other(problem()))?;
            Ok((name.to_owned(), Line { fingerprint, is_finished: !word.starts_with(UNFINISHED) }))
        });
        Ok(Self { lines: lines.collect::<io::Result<_>>()? })
    }

    pub fn get(&self, name: &[u8]) -> Option<Line> {
        self.lines.get(&escaped(name)).copied()
    }

    pub fn insert(&mut self, name: &[u8], line: Line) {
        self.lines.insert(escaped(name), line);
    }

    pub fn remove_unfinished(&mut self) {
        self.lines.retain(|_, line| line.is_finished);
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let text = String::from_iter(self.lines.iter().map(|(name, line)| {
            let mark = if line.is_finished { "" } else { UNFINISHED };
            format!("{mark}{} {name}\n", line.fingerprint)
        }));
        disk::replace(disk, PATH, &[text.as_bytes()]).map(drop)
    }
}

/// Unlike names in the log, no two of these are alike.
fn escaped(name: &[u8]) -> String {
    name.escape_ascii().to_string().replace(' ', "\\x20")
}
