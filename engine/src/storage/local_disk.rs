//! A data directory on the local file system, locked against other processes.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::direct_io::DirectWriter;
use super::disk::{self, Disk, File, FileSystem, Space};
use super::{StorageError, syncfs};

pub(crate) const LOCK_PATH: &str = "lock";
const MAX_HOLDER_BYTES: u64 = 256;
/// A sync takes two thirds of the time if it need not record a new length too.
const PADDING_BYTES: u64 = 256 << 10;
/// A disk that discards freed blocks holds up the log's syncs until it has done so.
const REMOVAL_STEP_BYTES: u64 = 4 << 20;
// Filters reveal which keys were added, and may hold secret seeds.
const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// A data directory that this process has locked.
pub struct LocalDisk {
    root: PathBuf,
    lock: fs::File,
}

impl LocalDisk {
    /// Takes the directory, creating it if need be. `holder` is what another process is told.
    pub fn lock(root: &Path, holder: &str) -> Result<Self, StorageError> {
        create_root(root)?;
        let lock = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(FILE_MODE)
            .open(root.join(LOCK_PATH))
            .map_err(about(LOCK_PATH))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(about(LOCK_PATH)(error).into()),
            Err(TryLockError::WouldBlock) => {
                let mut other = Vec::new();
                lock.take(MAX_HOLDER_BYTES).read_to_end(&mut other).map_err(about(LOCK_PATH))?;
                let other = other.trim_ascii().escape_ascii().to_string();
                let other = if other.is_empty() { "another process".to_owned() } else { other };
                return Err(StorageError::InUse(other));
            }
        }
        let disk = Self { root: root.to_owned(), lock };
        disk.name_holder(holder);
        Ok(disk)
    }

    /// Changes what another process is told. It is only a courtesy, so a full disk is no error.
    pub fn name_holder(&self, holder: &str) {
        let note = format!("{holder} (process {})\n", std::process::id());
        let written = self.lock.write_all_at(note.as_bytes(), 0);
        if let Err(error) = written.and_then(|()| self.lock.set_len(note.len() as u64)) {
            tracing::warn!("could not write {LOCK_PATH}: {error}");
        }
    }

    fn open_with(&self, options: &OpenOptions, path: &str) -> io::Result<Box<dyn File>> {
        let file = options.open(self.root.join(path)).map_err(about(path))?;
        Ok(Box::new(LocalFile { file, path: path.to_owned(), direct: DirectWriter::default() }))
    }
}

/// Creates the missing folders of a path, and syncs each into its parent.
fn create_root(root: &Path) -> io::Result<()> {
    let root = std::path::absolute(root)?;
    let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&root)?;
    root.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

/// Frees a file's blocks from its end, unless it has another name, as in a copy made of hard links.
fn shrink_if_unlinked(file: fs::File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let steps = if metadata.nlink() == 0 { metadata.len() / REMOVAL_STEP_BYTES } else { 0 };
    for step in (1..=steps).rev() {
        file.set_len(step * REMOVAL_STEP_BYTES)?;
        disk::yield_core();
    }
    Ok(())
}

/// Puts the path into an error's message.
fn about(path: &str) -> impl Fn(io::Error) -> io::Error {
    let path = if path.is_empty() { "the data directory" } else { path };
    move |error| io::Error::new(error.kind(), format!("{path}: {error}"))
}

impl Disk for LocalDisk {
    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.open_with(
            OpenOptions::new().write(true).create(true).truncate(true).mode(FILE_MODE),
            path,
        )
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.open_with(OpenOptions::new().read(true), path)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to)).map_err(about(from))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path)).map_err(about(path))
    }

    fn remove_in_steps(&self, path: &str) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(self.root.join(path));
        self.remove(path)?;
        // Closing it frees whatever is left, so a failure costs only the pauses.
        let _ = file.and_then(shrink_if_unlinked);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(self.root.join(folder))
            .and_then(|entries| entries.map(|entry| entry.map(name)).collect())
            .map_err(about(folder))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        let path = self.root.join(folder);
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path).map_err(about(folder))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        fs::File::open(self.root.join(folder)).and_then(|f| f.sync_all()).map_err(about(folder))
    }

    fn file_system(&self, folder: &str) -> io::Result<Option<Box<dyn FileSystem>>> {
        syncfs::open(&self.root.join(folder)).map_err(about(folder))
    }

    fn space(&self, folder: &str) -> io::Result<Option<Space>> {
        let found = rustix::fs::statvfs(self.root.join(folder));
        let found = found.map_err(|error| about(folder)(error.into()))?;
        let [free_bytes, total_bytes] =
            [found.f_bavail, found.f_blocks].map(|blocks| blocks.saturating_mul(found.f_frsize));
        Ok((total_bytes > 0).then_some(Space { free_bytes, total_bytes }))
    }

    fn allocate(&self, path: &str, size_bytes: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(FILE_MODE);
        let mut file = options.open(self.root.join(path)).map_err(about(path))?;
        let mut allocate = || {
            let present_bytes = file.metadata()?.len();
            if size_bytes <= present_bytes {
                return file.set_len(size_bytes);
            }
            match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size_bytes) {
                // As on ZFS and NFS 3.
                Err(Errno::OPNOTSUPP) => {
                    io::copy(&mut io::repeat(1).take(size_bytes - present_bytes), &mut file)?;
                    file.sync_data()
                }
                other => Ok(other?),
            }
        };
        allocate().map_err(about(path))
    }

    fn padding_bytes(&self) -> u64 {
        PADDING_BYTES
    }
}

struct LocalFile {
    file: fs::File,
    path: String,
    direct: DirectWriter,
}

impl File for LocalFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(about(&self.path))?.len())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).map_err(about(&self.path))
    }

    fn append_uncached(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.direct.append(&mut self.file, bytes).map_err(about(&self.path))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data().map_err(about(&self.path))
    }
}

impl Read for LocalFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(about(&self.path))
    }
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(about(&self.path))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for LocalFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to).map_err(about(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_in_steps_spares_a_hard_link() {
        let folder = tempfile::tempdir().unwrap();
        let disk = LocalDisk::lock(folder.path(), "a test").unwrap();
        let size_bytes = 3 * REMOVAL_STEP_BYTES;
        disk.allocate("a", size_bytes).unwrap();
        fs::hard_link(folder.path().join("a"), folder.path().join("b")).unwrap();
        let open = disk.open("a").unwrap();
        for (path, left_bytes) in [("a", size_bytes), ("b", REMOVAL_STEP_BYTES)] {
            disk.remove_in_steps(path).unwrap();
            assert_eq!(open.size_bytes().unwrap(), left_bytes);
        }
        assert_eq!(disk.list(disk::ROOT).unwrap(), [LOCK_PATH]);
    }
}
