//! Opening and counting the files of keys that arguments name.
//!
//! Standard input counts as a file when the shell redirects a regular file to it.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use crate::files::paths::is_stream;
use crate::input::key_file::{self, KeyReader};
use crate::output;

/// How the refusal of a pipe begins.
pub const PIPE_DOUBT: &str =
    "a pipe ends alike whether its writer finished or died, and with half a dump";

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path, reading: &key_file::Args) -> Result<KeyReader, key_file::Error> {
    if let Some((file, metadata)) = redirected_file(path) {
        return KeyReader::new("standard input", file, Some(metadata.len()), reading);
    }
    if is_stream(path) && io::stdin().is_terminal() {
        output::remark("reading keys from the terminal, one on each line; Ctrl-D ends them");
    }
    KeyReader::open(path, reading)
}

/// The keys in all the files, unless one of them can be read only once.
pub fn count_keys(paths: &[PathBuf], reading: &key_file::Args) -> anyhow::Result<Option<u64>> {
    let mut total = Some(0);
    for path in paths {
        total = total.zip(count(path, reading)?).map(|(sum, count)| sum + count);
    }
    Ok(total)
}

/// The metadata of a regular file, or `None` for a pipe or a terminal.
pub fn regular_file(path: &Path) -> Option<Metadata> {
    match is_stream(path) {
        true => redirected_file(path).map(|(_, metadata)| metadata),
        false => path.metadata().ok().filter(Metadata::is_file),
    }
}

/// Whether it is a pipe, a terminal or anything else whose end does not show that it is whole.
pub fn is_pipe(path: &Path) -> bool {
    regular_file(path).is_none() && (is_stream(path) || path.exists() && !path.is_dir())
}

fn count(path: &Path, reading: &key_file::Args) -> anyhow::Result<Option<u64>> {
    let Some((mut file, _)) = redirected_file(path) else {
        return Ok(KeyReader::count(path, reading)?);
    };
    // All handles of standard input share one offset, which a script may have moved past a header.
    let start = file.stream_position()?;
    let count = open(path, reading)?.count_rest()?;
    file.seek(SeekFrom::Start(start))?;
    Ok(Some(count))
}

fn redirected_file(path: &Path) -> Option<(File, Metadata)> {
    let handle = is_stream(path).then(|| io::stdin().as_fd().try_clone_to_owned())?;
    let file = File::from(handle.ok()?);
    let metadata = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file, metadata))
}
