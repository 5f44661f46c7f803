//! `maybed restore`: a data directory from a backup, which stays as it is.

use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::Directory;
use super::verify::{Report, verify_disk};
use crate::record::{Base, Row, Status};
use crate::storage::disk::{self, Disk};
use crate::storage::local_disk::{LOCK_PATH, LocalDisk};
use crate::storage::log::{Log, reserve, segment};
use crate::storage::{StorageError, catalogue, snapshot_file};

/// An empty file that keeps a server from starting on a backup.
pub const BACKUP_MARKER: &str = "backup";
/// How `maybed backup` names itself in the lock file.
pub const BACKUP_HOLDER: &str = "maybed backup";
/// An empty file that keeps a server from starting on half a restore.
const RESTORE_MARKER: &str = "restoring";
/// The folder that even a new volume has at its top.
const LOST_AND_FOUND: &str = "lost+found";

/// Holds the state of a group's member, and keeps a single node from starting on its directory.
pub const MEMBER_FILE: &str = "member";

/// Copies a backup into a directory that is empty or does not exist, and verifies the copy. If the
/// report has faults, no server starts on the copy.
pub fn restore(backup: &Path, directory: &Path) -> Result<Report, StorageError> {
    if !backup.join(catalogue::PATH).is_file() {
        return Err(StorageError::NotADataDirectory(backup.to_owned()));
    }
    // A shared lock needs no write access, and still keeps a server out.
    let lock = disk::if_present(fs::File::open(backup.join(LOCK_PATH)))?;
    if let Some(Err(fs::TryLockError::WouldBlock)) = lock.as_ref().map(fs::File::try_lock_shared) {
        return Err(StorageError::InUse("a running maybed".to_owned()));
    }
    // Only the lock file tells a backup of format 1 from a copy of a data directory.
    let mut holder = Vec::new();
    if let Some(lock) = &lock {
        lock.take(BACKUP_HOLDER.len() as u64).read_to_end(&mut holder)?;
    }
    let disk: Arc<dyn Disk> = Arc::new(begin(directory, "maybed restore", RESTORE_MARKER)?);
    let mut paths = vec![catalogue::PATH.to_owned()];
    for folder in [segment::FOLDER, snapshot_file::FOLDER] {
        for entry in disk::if_present(backup.join(folder).read_dir())?.into_iter().flatten() {
            paths.push(format!("{folder}/{}", entry?.file_name().to_string_lossy()));
        }
    }
    paths.retain(|path| path != reserve::PATH && !path.ends_with(LOST_AND_FOUND));
    // The directory is new, so all its folders are on one file system.
    let syncs = disk::SyncBatch::begin(&*disk, disk::ROOT, paths.len())?;
    for path in &paths {
        let mut original =
            io::BufReader::with_capacity(1 << 20, fs::File::open(backup.join(path))?);
        let mut copy = disk.create(path)?;
        io::copy(&mut original, &mut copy)?;
        syncs.add(copy)?;
    }
    syncs.finish()?;
    for folder in [segment::FOLDER, snapshot_file::FOLDER, disk::ROOT] {
        disk.sync_folder(folder)?;
    }
    let mut report = verify_disk(&*disk)?;
    if report.faults.is_empty() {
        mark_from_backup(&disk, holder == BACKUP_HOLDER.as_bytes(), &mut report)?;
        disk.remove(RESTORE_MARKER)?;
        disk.sync_folder(disk::ROOT)?;
    }
    Ok(report)
}

/// Marks the filters that were ready when they were copied, since they lack the later keys. A
/// backup of format 1 holds those as loading. In a copy of a data directory, a loading filter lacks
/// earlier keys too, so it gets no mark.
fn mark_from_backup(
    disk: &Arc<dyn Disk>,
    is_backup: bool,
    report: &mut Report,
) -> Result<(), StorageError> {
    let Some(directory) = Directory::read(&**disk)? else { return Ok(()) };
    let recovered = directory.recover_offline(&**disk)?;
    let (mut rows, mut globals) = recovered.rows_and_globals();
    // One group of a cluster lacks the others' filters, and must not call them missing.
    if let Some(ownership) = recovered.registry.ownership() {
        rows.retain(|row| ownership.served.contains_name(&row.attributes.name));
        (globals.shard, globals.lost_names) = (None, globals.lost_names || !ownership.is_alone);
        if !ownership.is_alone {
            report.remarks.push(
                "this is one group of a cluster, so unknown names and `create` are errors until \
                 you have imported the other groups' filters and run `maybed accept-loss`"
                    .to_owned(),
            );
        }
    }
    let whole = if is_backup { Status::Loading } else { Status::Ready };
    for row in &mut rows {
        let Row { attributes, base, .. } = row;
        attributes.remove_tag();
        attributes.ready_time = None;
        if [Status::Ready, whole].contains(&attributes.status) && *base != Base::Lost {
            attributes.status = Status::FromBackup;
        }
    }
    // The new catalogue is at the log's end, so that no record makes a filter ready again.
    let end = Log::create_after(disk, recovered.log.tail)?;
    Ok(catalogue::write(&**disk, end, rows, &globals)?)
}

/// Takes a directory that is empty or does not exist, and gives it a marker and its folders.
pub fn begin(directory: &Path, holder: &str, marker: &str) -> Result<LocalDisk, StorageError> {
    let mut entries = disk::if_present(directory.read_dir())?.into_iter().flatten();
    if !entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND)) {
        return Err(io::Error::new(io::ErrorKind::DirectoryNotEmpty, "it is not empty").into());
    }
    let disk = LocalDisk::lock(directory, holder)?;
    disk.create(marker)?.sync()?;
    disk.sync_folder(disk::ROOT)?;
    disk.create_folder(segment::FOLDER)?;
    disk.create_folder(snapshot_file::FOLDER)?;
    Ok(disk)
}

/// Refuses a directory that no single node may start on.
pub fn require_no_marker(disk: &dyn Disk) -> Result<(), StorageError> {
    disk.list(disk::ROOT)?.iter().try_for_each(|name| match name.as_str() {
        BACKUP_MARKER => Err(StorageError::IsBackup),
        RESTORE_MARKER => Err(StorageError::UnfinishedRestore),
        MEMBER_FILE => Err(StorageError::IsMember),
        _ => Ok(()),
    })
}
