//! The list of bloomd's folders that have been adopted. It is text, so that an operator can take a
//! line out: the filter's size at the time, a space, and its escaped name.

use std::collections::BTreeMap;
use std::io::{self, Read};

use crate::storage::disk::{self, Disk};

pub const PATH: &str = "adopted";

pub struct Ledger {
    sizes: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn read(disk: &dyn Disk) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if let Some(mut file) = disk::if_present(disk.open(PATH))? {
            file.read_to_end(&mut bytes)?;
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
        let sizes = lines.map(|(number, line)| {
            let (size, name) = line.split_once(' ').unwrap_or_default();
            let problem = || format!("{PATH}, line {number}: it must be a number and a name");
            Ok((name.to_owned(), size.parse().map_err(|_| io::Error::other(problem()))?))
        });
        Ok(Self { sizes: sizes.collect::<io::Result<_>>()? })
    }

    pub fn size(&self, name: &[u8]) -> Option<u64> {
        self.sizes.get(&escaped(name)).copied()
    }

    pub fn insert(&mut self, name: &[u8], size: u64) {
        self.sizes.insert(escaped(name), size);
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        let text: String =
            self.sizes.iter().map(|(name, size)| format!("{size} {name}\n")).collect();
        disk::replace(disk, PATH, &[text.as_bytes()]).map(drop)
    }
}

/// Unlike names in the log, no two of these are alike.
fn escaped(name: &[u8]) -> String {
    name.escape_ascii().to_string().replace(' ', "\\x20")
}
