//! `maybed restore`: a data directory from a backup, which stays as it is.

use std::fs;
use std::io;
use std::path::Path;

use super::disk::{self, Disk};
use super::inspect::{Report, verify_disk};
use super::local_disk::LocalDisk;
use super::log::segment;
use super::{StorageError, catalogue, snapshot_file};

/// An empty file that keeps a server from starting on a backup.
pub const BACKUP_MARKER: &str = "backup";
/// An empty file that keeps a server from starting on half a restore.
const RESTORE_MARKER: &str = "restoring";

/// Copies a backup into a directory that is empty or does not exist, and verifies the copy. If the
/// report has faults, no server starts on the copy.
pub fn restore(backup: &Path, directory: &Path) -> Result<Report, StorageError> {
    if !backup.join(catalogue::PATH).is_file() {
        return Err(StorageError::NotADataDirectory(backup.to_owned()));
    }
    // A shared lock needs no write access, and still keeps a server out.
    let lock = disk::if_present(fs::File::open(backup.join("lock")))?;
    if let Some(Err(fs::TryLockError::WouldBlock)) = lock.as_ref().map(fs::File::try_lock_shared) {
        return Err(StorageError::InUse("a running maybed".to_owned()));
    }
    let disk = begin(directory, "maybed restore", RESTORE_MARKER)?;
    let mut paths = vec![catalogue::PATH.to_owned()];
    for folder in [segment::FOLDER, snapshot_file::FOLDER] {
        for entry in disk::if_present(backup.join(folder).read_dir())?.into_iter().flatten() {
            paths.push(format!("{folder}/{}", entry?.file_name().to_string_lossy()));
        }
    }
    for path in &paths {
        let mut original =
            io::BufReader::with_capacity(1 << 20, fs::File::open(backup.join(path))?);
        io::copy(&mut original, &mut disk.create(path)?)?;
    }
    disk.sync_files(&paths)?;
    for folder in [segment::FOLDER, snapshot_file::FOLDER, disk::ROOT] {
        disk.sync_folder(folder)?;
    }
    let report = verify_disk(&disk)?;
    if report.faults.is_empty() {
        disk.remove(RESTORE_MARKER)?;
        disk.sync_folder(disk::ROOT)?;
    }
    Ok(report)
}

/// Takes a directory that is empty or does not exist, and gives it a marker and its folders.
pub fn begin(directory: &Path, holder: &str, marker: &str) -> Result<LocalDisk, StorageError> {
    if disk::if_present(directory.read_dir())?.is_some_and(|mut names| names.next().is_some()) {
        return Err(io::Error::new(io::ErrorKind::DirectoryNotEmpty, "it is not empty").into());
    }
    let disk = LocalDisk::lock(directory, holder)?;
    disk.create(marker)?.sync()?;
    disk.sync_folder(disk::ROOT)?;
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    Ok(disk)
}
