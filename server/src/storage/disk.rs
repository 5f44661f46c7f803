//! The one way to the files, so that tests can run the storage code on a disk that misbehaves.

use std::io::{self, Read, Seek, Write};

/// The data directory itself, as a folder name.
pub const ROOT: &str = "";
/// Ends the name of a file that is still being written.
pub const ASIDE_SUFFIX: &str = ".tmp";

/// A data directory. Paths are relative to it and at most one folder deep.
pub trait Disk: Send + Sync {
    /// Opens a new or emptied file for writing.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes a folder unless it exists.
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    /// Makes the creations, renames and removals in a folder durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// Makes the contents of many closed files durable, for less than a sync each.
    fn sync_files(&self, paths: &[String]) -> io::Result<()>;
}

/// An open file.
pub trait File: Read + Write + Seek + Send {
    fn size_bytes(&self) -> io::Result<u64>;
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes the contents durable. After a failure nothing is known about what was not yet
    /// synced, and a second call proves nothing.
    fn sync(&mut self) -> io::Result<()>;
}

/// Durably replaces a file with `parts`, so that a crash leaves the old file or the new one.
pub fn replace(disk: &dyn Disk, path: &str, parts: &[&[u8]]) -> io::Result<Box<dyn File>> {
    replace_with(disk, path, |file| parts.iter().try_for_each(|part| file.write_all(part)))
}

/// Does the same with what `write` writes.
pub fn replace_with(
    disk: &dyn Disk,
    path: &str,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Box<dyn File>> {
    let aside = aside(path);
    let attempt = || {
        let mut file = disk.create(&aside)?;
        write(&mut file)?;
        file.sync()?;
        disk.rename(&aside, path)?;
        disk.sync_folder(path.rsplit_once('/').map_or(ROOT, |(folder, _)| folder))?;
        Ok(file)
    };
    attempt().inspect_err(|_| discard(disk, &aside))
}

/// For between the pieces of a long write. A worker that shares the core would otherwise wait for
/// the end of this thread's time slice, which is milliseconds.
pub fn give_way() {
    std::thread::yield_now();
}

/// Where a file is written before it takes its place.
pub fn aside(path: &str) -> String {
    format!("{path}{ASIDE_SUFFIX}")
}

/// Removes a file that nothing refers to. One that stays only wastes room until the next start.
pub fn discard(disk: &dyn Disk, path: &str) {
    if let Err(error) = if_present(disk.remove(path)) {
        tracing::warn!("could not remove an unused file: {error}");
    }
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The path of the file that a number names. Numbers are padded so that listings sort.
pub fn numbered_path(folder: &str, number: u64, extension: &str) -> String {
    format!("{folder}/{number:020}.{extension}")
}

/// The numbers of a folder's numbered files, in order.
pub fn numbered_files(disk: &dyn Disk, folder: &str, extension: &str) -> io::Result<Vec<u64>> {
    let number = |name: &String| {
        let (digits, found) = name.split_once('.')?;
        let number = digits.parse().ok().filter(|number| *number <= MAX_NUMBER)?;
        (found == extension && digits.len() == 20).then_some(number)
    };
    let names = if_present(disk.list(folder))?.unwrap_or_default();
    let mut numbers: Vec<u64> = names.iter().filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The largest id or log position that is believed when read from a file. It leaves room to
/// count on.
pub const MAX_NUMBER: u64 = u64::MAX / 4;
