//! Copying a running member's data directory to one that is too far behind for the log.
//!
//! The catalogue goes first, then the filters' files, each as it is when its turn comes, and then
//! the log. That is what a crash could have left, so the receiver opens it like any directory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use crate::storage::disk::{self, Disk, File};
use crate::storage::log::{Log, reserve, segment};
use crate::storage::{Faults, StorageError, catalogue, snapshot_file};

/// Where a copy waits until it is whole.
const FOLDER: &str = "incoming";
/// An empty file there, which says that the directory's own files are yet to be removed.
const OLD_FILES_REMAIN: &str = "incoming/replaces";
const PIECE_BYTES: u64 = 1 << 20;
/// A sync of the log may have to wait for all that is unsynced.
const SYNC_STEP_BYTES: usize = 4 << 20;

/// Reads a directory out in pieces. No part of its log may be removed meanwhile.
pub struct OutgoingCopy {
    disk: Arc<dyn Disk>,
    /// The parts of the log that a start would read.
    needed_log: Vec<Range<u64>>,
    /// The files that are yet to be opened, each with the most that is wanted of it.
    files: VecDeque<(String, u64)>,
    open: Option<(String, io::Take<Box<dyn File>>)>,
    has_listed_filters: bool,
}

/// A copy on its way in.
pub struct IncomingCopy {
    disk: Arc<dyn Disk>,
    open: Option<(String, Box<dyn File>)>,
    unsynced_bytes: usize,
}

impl OutgoingCopy {
    /// Begins with the catalogue and the filters' files.
    pub fn begin(disk: Arc<dyn Disk>) -> Result<Self, StorageError> {
        // A newer catalogue needs no more of the log than this one.
        let found = catalogue::read(&*disk, &mut Faults::default())?.unwrap_or_default();
        let mut needed_log: Vec<_> = found.rows.into_iter().flat_map(|row| row.unsaved).collect();
        let first_chunk = found.globals.incoming.values().map(|chunks| chunks.start).min();
        needed_log
            .push(found.log_position.unwrap_or(0).min(first_chunk.unwrap_or(u64::MAX))..u64::MAX);
        let files = [(catalogue::PATH.to_owned(), u64::MAX)].into();
        Ok(Self { disk, needed_log, files, open: None, has_listed_filters: false })
    }

    /// Goes on with the log up to `position`, once all else is read. That must be synced, and no
    /// earlier than what was committed when the last file was opened.
    pub fn add_log(&mut self, position: u64) -> io::Result<()> {
        let mut starts = segment::starts(&*self.disk)?;
        starts.retain(|start| *start < position);
        for (start, end) in starts.iter().zip(starts.iter().skip(1).chain([&position])) {
            if self.needed_log.iter().any(|range| segment::overlap(range, &(*start..*end)) > 0) {
                self.files.push_back((segment::path(*start), segment::offset(*start, *end)));
            }
        }
        Ok(())
    }

    /// The next piece, and the path of its file.
    pub fn read(&mut self) -> io::Result<Option<(String, Vec<u8>)>> {
        loop {
            if let Some((path, file)) = &mut self.open {
                let mut piece = Vec::new();
                if file.take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
                    return Ok(Some((path.clone(), piece)));
                }
                // Only now is it sure that the listing has every file that the catalogue names.
                if !std::mem::replace(&mut self.has_listed_filters, true) {
                    let paths =
                        snapshot_file::ids(&*self.disk)?.into_iter().map(snapshot_file::path);
                    self.files.extend(paths.map(|path| (path, u64::MAX)));
                }
            }
            self.open = None;
            let Some((path, max_bytes)) = self.files.pop_front() else { return Ok(None) };
            // The log tells of the drop that has removed a filter's file.
            let file = match path.starts_with(snapshot_file::FOLDER) {
                true => disk::if_present(self.disk.open(&path))?,
                false => Some(self.disk.open(&path)?),
            };
            self.open = file.map(|file| (path, file.take(max_bytes)));
        }
    }
}

impl IncomingCopy {
    /// Begins in place of any earlier one, which must not be half installed.
    pub fn begin(disk: Arc<dyn Disk>) -> io::Result<Self> {
        Self::discard(&*disk)?;
        disk.create_folder(FOLDER)?;
        disk.sync_folder(disk::ROOT)?;
        Ok(Self { disk, open: None, unsynced_bytes: 0 })
    }

    /// Removes a copy that will not be installed.
    pub fn discard(disk: &dyn Disk) -> io::Result<()> {
        let names = disk::if_present(disk.list(FOLDER))?.unwrap_or_default();
        names.iter().try_for_each(|name| disk.remove(&format!("{FOLDER}/{name}")))
    }

    /// Takes what [`OutgoingCopy::read`] gave. Any path that it would not give is refused.
    pub fn write(&mut self, path: &str, piece: &[u8]) -> io::Result<()> {
        let mut file = match self.open.take_if(|(open, _)| open == path) {
            Some((_, file)) => file,
            None => {
                self.close_file()?;
                let name =
                    path.rsplit('/').next().filter(|name| place(name).as_deref() == Some(path));
                let name = name.ok_or_else(|| io::Error::other("the copy has a strange file"))?;
                self.disk.create(&format!("{FOLDER}/{name}"))?
            }
        };
        file.write_all(piece)?;
        self.unsynced_bytes += piece.len();
        if self.unsynced_bytes >= SYNC_STEP_BYTES {
            file.sync()?;
            self.unsynced_bytes = 0;
        }
        self.open = Some((path.to_owned(), file));
        Ok(())
    }

    /// Makes it durable, and ready for [`install_copy`].
    pub fn finish(mut self) -> io::Result<()> {
        self.close_file()?;
        self.disk.open(&format!("{FOLDER}/{}", catalogue::PATH))?;
        self.disk.create(OLD_FILES_REMAIN)?.sync()?;
        self.disk.sync_folder(FOLDER)
    }

    fn close_file(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |(_, mut file)| file.sync())
    }
}

/// Replaces the directory's files with a finished copy, whose log ends at `position`. After a crash
/// it must be called again, before `log` is opened.
pub fn install_copy(disk: &Arc<dyn Disk>, log: Option<&Log>, position: u64) -> io::Result<()> {
    match log {
        Some(log) => log.restart(position, move_files),
        None => move_files(&**disk).and_then(|()| Log::create(disk, position)),
    }
}

fn move_files(disk: &dyn Disk) -> io::Result<()> {
    let folders = [segment::FOLDER, snapshot_file::FOLDER];
    if disk::if_present(disk.open(OLD_FILES_REMAIN))?.is_some() {
        for folder in folders {
            let paths = disk.list(folder)?.into_iter().map(|name| format!("{folder}/{name}"));
            paths.filter(|path| path != reserve::PATH).try_for_each(|path| disk.remove(&path))?;
            disk.sync_folder(folder)?;
        }
        disk.remove(OLD_FILES_REMAIN)?;
        disk.sync_folder(FOLDER)?;
    }
    for name in disk.list(FOLDER)? {
        place(&name).map_or(Ok(()), |path| disk.rename(&format!("{FOLDER}/{name}"), &path))?;
    }
    folders.into_iter().chain([disk::ROOT, FOLDER]).try_for_each(|folder| disk.sync_folder(folder))
}

/// Where a file with this name belongs.
fn place(name: &str) -> Option<String> {
    let number = name.split('.').next()?.parse().unwrap_or(0);
    [catalogue::PATH.to_owned(), segment::path(number), snapshot_file::path(number)]
        .into_iter()
        .find(|path| path.rsplit('/').next() == Some(name))
}
