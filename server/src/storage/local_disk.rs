//! A data directory on the local file system, locked against other processes.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::StorageError;
use super::disk::{Disk, File};

const LOCK_PATH: &str = "lock";
const MAX_HOLDER_BYTES: u64 = 256;
// Filters reveal which keys were added, and may hold secret seeds.
const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

pub struct LocalDisk {
    root: PathBuf,
    /// Also the handle for `syncfs`, which reports the failures since its handle was opened.
    lock: fs::File,
}

impl LocalDisk {
    /// Takes the directory, creating it if need be. `holder` is what a second comer is told.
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

    /// Changes what a second comer is told. It is only a courtesy, so a full disk is no error.
    pub fn name_holder(&self, holder: &str) {
        let note = format!("{holder} (process {})\n", std::process::id());
        let written = self.lock.write_all_at(note.as_bytes(), 0);
        if let Err(error) = written.and_then(|()| self.lock.set_len(note.len() as u64)) {
            tracing::warn!("could not write {LOCK_PATH}: {error}");
        }
    }

    fn open_with(&self, options: &OpenOptions, path: &str) -> io::Result<Box<dyn File>> {
        let file = options.open(self.root.join(path)).map_err(about(path))?;
        Ok(Box::new(LocalFile { file, path: path.to_owned() }))
    }
}

/// Creates the missing folders of a path, and syncs each into its parent.
fn create_root(root: &Path) -> io::Result<()> {
    let root = std::path::absolute(root)?;
    let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&root)?;
    root.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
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

    #[cfg(target_os = "linux")]
    fn sync_files(&self, _paths: &[String]) -> io::Result<()> {
        rustix::fs::syncfs(&self.lock).map_err(|error| about("")(error.into()))
    }

    #[cfg(not(target_os = "linux"))]
    fn sync_files(&self, paths: &[String]) -> io::Result<()> {
        paths.iter().try_for_each(|path| self.open(path)?.sync())
    }
}

struct LocalFile {
    file: fs::File,
    path: String,
}

impl File for LocalFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(about(&self.path))?.len())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).map_err(about(&self.path))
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
