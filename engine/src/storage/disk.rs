//! The one way to the files, so that tests can run the storage code on a disk that misbehaves.

use std::io::{self, Read, Seek, Write};

use crate::record::MAX_NUMBER;

/// The data directory itself, as a folder name.
pub const ROOT: &str = "";
/// Ends the name of a file that is still being written.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";
/// Up to this many files are cheaper to sync singly than with the whole file system.
const FEW_FILES: usize = 8;

/// A data directory. Paths are relative to it and at most one folder deep.
pub trait Disk: Send + Sync {
    /// Opens a new or emptied file for writing.
    fn create(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &str) -> io::Result<Box<dyn File>>;
    /// Atomically replaces `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &str) -> io::Result<()>;
    /// Removes a large file, in steps between which the disk serves others. Whoever has it open may
    /// find it cut short, and a crash may bring it back so.
    fn remove_in_steps(&self, path: &str) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes a folder unless it exists.
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    /// Makes the creations, renames and removals in a folder durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    /// The folder's file system, if one sync of it is known to be as good as one of each file.
    fn file_system(&self, folder: &str) -> io::Result<Option<Box<dyn FileSystem>>>;
    /// The size of the folder's file system, if it tells.
    fn space(&self, folder: &str) -> io::Result<Option<Space>>;
    /// Makes a file take up exactly this much of the disk, and creates it if need be.
    fn allocate(&self, path: &str, size_bytes: u64) -> io::Result<()>;
    /// By how much to extend a file ahead of small writes that are each synced.
    fn padding_bytes(&self) -> u64;
}

/// An open file.
pub trait File: Read + Write + Seek + Send {
    /// Its length.
    fn size_bytes(&self) -> io::Result<u64>;
    /// Writes at an offset, and leaves the cursor alone.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Writes some of the leading bytes, perhaps none, in a way that suits many which are about to
    /// be synced. The cursor must be at the end. Returns how many it has written.
    fn append_uncached(&mut self, bytes: &[u8]) -> io::Result<usize>;
    /// Makes the contents durable. After a failure nothing is known about what was not yet
    /// synced, and a second call proves nothing.
    fn sync(&mut self) -> io::Result<()>;
}

/// An open file system.
pub trait FileSystem: Send {
    /// Makes all its files durable. It fails if any write to it has failed since it was opened.
    fn sync(&mut self) -> io::Result<()>;
}

/// The size of a file system.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What can still be written.
    pub free_bytes: u64,
    /// What it can hold in all.
    pub total_bytes: u64,
}

/// Makes many new files in one folder durable, with one sync where that is sound.
pub(crate) struct SyncBatch(Option<Box<dyn FileSystem>>);

impl SyncBatch {
    /// To be called before the first file is written, so that no failure is missed.
    pub fn begin(disk: &dyn Disk, folder: &str, file_count: usize) -> io::Result<Self> {
        Ok(Self(if file_count > FEW_FILES { disk.file_system(folder)? } else { None }))
    }

    /// Takes a file that has been written.
    pub fn add(&self, mut file: Box<dyn File>) -> io::Result<()> {
        if self.0.is_none() { file.sync() } else { Ok(()) }
    }

    /// After this, the contents of all the files are durable.
    pub fn finish(self) -> io::Result<()> {
        self.0.map_or(Ok(()), |mut file_system| file_system.sync())
    }
}

/// Durably replaces a file with `parts`, so that a crash leaves the old file or the new one.
pub fn replace(disk: &dyn Disk, path: &str, parts: &[&[u8]]) -> io::Result<Box<dyn File>> {
    replace_with(disk, path, |file| parts.iter().try_for_each(|part| file.write_all(part)))
}

/// Does the same with what `write` writes.
pub(crate) fn replace_with(
    disk: &dyn Disk,
    path: &str,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Box<dyn File>> {
    let temporary = temporary_path(path);
    let attempt = || {
        let mut file = disk.create(&temporary)?;
        write(&mut file)?;
        file.sync()?;
        disk.rename(&temporary, path)?;
        disk.sync_folder(path.rsplit_once('/').map_or(ROOT, |(folder, _)| folder))?;
        Ok(file)
    };
    attempt().inspect_err(|_| discard(disk, &temporary))
}

/// Yields the core between the pieces of a long write. A worker that shares it would otherwise
/// wait for the end of this thread's time slice, which is milliseconds.
pub(crate) fn yield_core() {
    std::thread::yield_now();
}

/// Where a file is written before it takes its place.
pub(crate) fn temporary_path(path: &str) -> String {
    format!("{path}{TEMPORARY_SUFFIX}")
}

/// Removes a file that nothing refers to. One that stays only wastes room until the next start.
pub(crate) fn discard(disk: &dyn Disk, path: &str) {
    if let Err(error) = if_present(disk.remove(path)) {
        tracing::warn!("could not remove an unused file: {error}");
    }
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// What can still be written to a folder, as far as is known.
pub(crate) fn free_bytes(disk: &dyn Disk, folder: &str) -> io::Result<u64> {
    Ok(disk.space(folder)?.map_or(u64::MAX, |space| space.free_bytes))
}

/// Turns "not found" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The path of the file that a number names. Numbers are padded so that listings sort.
pub(crate) fn numbered_path(folder: &str, number: u64, extension: &str) -> String {
    format!("{folder}/{number:020}.{extension}")
}

/// The numbers of a folder's numbered files, in order.
pub(crate) fn numbered_files(
    disk: &dyn Disk,
    folder: &str,
    extension: &str,
) -> io::Result<Vec<u64>> {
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
