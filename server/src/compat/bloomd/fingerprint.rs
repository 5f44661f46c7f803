//! Tells whether bloomd has written to a folder.
//!
//! The key count in `config.ini` is not enough: it lags behind the layers if bloomd is killed, and
//! a filter that bloomd has made anew can have the same count.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;

use super::folder::{Folder, layer_index};
use maybed_engine::disk::if_present;

const READ_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    /// The key count in `config.ini`.
    size: u64,
    /// Format 1 of the data directory has none.
    layers: Option<Checksums>,
}

#[derive(Clone, Copy, PartialEq)]
struct Checksums {
    contents: u32,
    /// Of the files' identities and times. While it is the same, they need not be read.
    metadata: u32,
}

impl Fingerprint {
    /// `None` if the folder has no layer that bloomd would serve, and so no keys.
    pub fn of(path: &Path, earlier: Option<Self>) -> io::Result<Option<Self>> {
        let folder = Folder::open(path).ok();
        let files = layer_files(path)?;
        if files.is_empty() || folder.as_ref().is_some_and(|folder| folder.is_in_memory) {
            return Ok(None);
        }
        let metadata = metadata_checksum(&files)?;
        let layers = match earlier.and_then(|earlier| earlier.layers) {
            Some(same) if same.metadata == metadata => same,
            _ => Checksums { contents: contents_checksum(&files)?, metadata },
        };
        Ok(Some(Self { size: folder.map_or(0, |folder| folder.size), layers: Some(layers) }))
    }

    /// That of a folder without keys.
    pub fn empty() -> Self {
        Self { size: 0, layers: Some(Checksums { contents: 0, metadata: 0 }) }
    }

    pub fn may_differ_from(self, earlier: Self) -> bool {
        match (self.layers, earlier.layers) {
            (Some(now), Some(then)) => now.contents != then.contents,
            _ => self.size != earlier.size,
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        let Some((size, checksums)) = word.split_once(':') else {
            return Some(Self { size: word.parse().ok()?, layers: None });
        };
        let (contents, metadata) = checksums.split_once(':')?;
        let layers =
            Checksums { contents: contents.parse().ok()?, metadata: metadata.parse().ok()? };
        Some(Self { size: size.parse().ok()?, layers: Some(layers) })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        self.layers.map_or(Ok(()), |layers| write!(f, ":{}:{}", layers.contents, layers.metadata))
    }
}

fn layer_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in if_present(folder.read_dir())?.into_iter().flatten() {
        let entry = entry?;
        // Opening a pipe would never return.
        if layer_index(&entry.file_name()).is_some() && entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort_unstable();
    Ok(files)
}

fn metadata_checksum(files: &[PathBuf]) -> io::Result<u32> {
    let mut hasher = Hasher::new();
    for file in files {
        let found = file.metadata()?;
        let identity = [found.ino(), found.len()].map(u64::cast_signed);
        let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
        identity.iter().chain(&times).for_each(|number| hasher.update(&number.to_le_bytes()));
    }
    Ok(hasher.finalize())
}

fn contents_checksum(files: &[PathBuf]) -> io::Result<u32> {
    let mut hasher = Hasher::new();
    for file in files {
        let mut reader = BufReader::with_capacity(READ_BYTES, File::open(file)?);
        while let bytes @ [_, ..] = reader.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            reader.consume(count);
        }
    }
    Ok(hasher.finalize())
}
