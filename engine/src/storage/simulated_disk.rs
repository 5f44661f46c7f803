//! A disk in memory that fails, tears, reorders and forgets whatever was not synced.
//!
//! It promises only what POSIX file systems do: a sector is written whole or not at all, a rename
//! is atomic, and a sync that succeeds covers what was written since the last attempt.

#![allow(missing_docs, clippy::unwrap_used, reason = "it serves only tests")]

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};

use super::disk::{Disk, File, FileSystem, Space};

/// Far smaller than a real one, so that short records are torn too.
const SECTOR_BYTES: usize = 32;

/// What happens to a file operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The process dies in it.
    Crash,
    /// This many operations fail, from it on.
    Errors(u64),
}

/// Called before each write to a snapshot or the catalogue, with no lock held.
pub type Interleaver = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<Platter>>);

#[derive(Clone, Default)]
pub struct Platter {
    pub rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, Node>,
    durable_names: BTreeMap<String, Node>,
    unsynced_links: Vec<Link>,
    pub operations: u64,
    pub mishaps: BTreeMap<u64, Mishap>,
    failing_until: u64,
    pub crashed: bool,
    /// Syncs of paths that start with this do nothing, as if the call had been removed.
    pub ignored_sync: Option<&'static str>,
    pub interleaver: Option<Interleaver>,
    /// Without one, it never fills up.
    pub capacity_bytes: Option<u64>,
    /// What other programs take of that.
    pub foreign_bytes: u64,
    /// Whether it offers one sync for all its files.
    pub syncs_file_system: bool,
    /// Files' syncs wait while a test holds this for writing.
    pub stall: Arc<RwLock<()>>,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Clone, Default)]
struct Inode {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

/// One atomic change to a folder.
#[derive(Clone)]
struct Link {
    removed: Option<String>,
    added: Option<(String, Node)>,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let (rng, syncs_file_system) = (Rng::with_seed(seed), seed.is_multiple_of(2));
        Self(Arc::new(Mutex::new(Platter { rng, syncs_file_system, ..Platter::default() })))
    }

    pub fn platter(&self) -> parking_lot::MutexGuard<'_, Platter> {
        self.0.lock()
    }

    /// A well-behaved disk with the same contents.
    pub fn fork(&self) -> Self {
        let mut platter = self.platter().clone();
        platter.mishaps.clear();
        platter.capacity_bytes = None;
        (platter.failing_until, platter.crashed, platter.interleaver) = (0, false, None);
        Self(Arc::new(Mutex::new(platter)))
    }

    fn interleave(&self, path: &str) {
        let interleaver = self.platter().interleaver.clone().filter(|_| !path.starts_with("log"));
        interleaver.inspect(|interleaver| interleaver());
    }

    fn file(&self, path: &str, inode: usize) -> Box<dyn File> {
        Box::new(SimulatedFile { disk: self.clone(), path: path.to_owned(), inode, offset: 0 })
    }
}

impl Platter {
    /// Loses any part of what was not synced.
    pub fn cut_power(&mut self) {
        for link in std::mem::take(&mut self.unsynced_links) {
            if self.rng.bool() {
                link.apply(&mut self.durable_names);
            }
        }
        let folders = self.durable_names.clone();
        self.durable_names
            .retain(|path, _| folder_of(path).is_empty() || folders.contains_key(folder_of(path)));
        self.names = self.durable_names.clone();
        for inode in &mut self.inodes {
            let length =
                self.rng.usize(inode.durable.len().min(inode.bytes.len())..=inode.bytes.len());
            let share = [0.0, 0.5, 0.9, 1.0][self.rng.usize(..4)];
            inode.write_back(|| self.rng.f64() < share);
            inode.durable.truncate(length);
            inode.bytes = inode.durable.clone();
        }
    }

    /// The paths of the files.
    pub fn paths(&self) -> Vec<String> {
        self.names
            .iter()
            .filter(|(_, node)| **node != Node::Folder)
            .map(|(p, _)| p.clone())
            .collect()
    }

    /// A file's contents, to damage.
    pub fn contents(&mut self, path: &str) -> &mut Vec<u8> {
        let inode = self.inode_of(path).unwrap();
        &mut self.inodes[inode].bytes
    }

    pub fn free_bytes(&self) -> u64 {
        let Some(capacity_bytes) = self.capacity_bytes else { return u64::MAX };
        let size = |node: &Node| match node {
            Node::File(inode) => self.inodes[*inode].bytes.len() as u64,
            Node::Folder => 0,
        };
        capacity_bytes
            .saturating_sub(self.foreign_bytes + self.names.values().map(size).sum::<u64>())
    }

    /// Has another program take all but `bytes` of the free space.
    pub fn fill_but(&mut self, bytes: u64) {
        self.foreign_bytes += self.free_bytes().saturating_sub(bytes);
    }

    /// Counts an operation, and says whether it fails.
    fn begin(&mut self) -> io::Result<()> {
        if !self.crashed {
            match self.mishaps.remove(&self.operations) {
                Some(Mishap::Crash) => self.crashed = true,
                Some(Mishap::Errors(count)) => self.failing_until = self.operations + count,
                None => {}
            }
            self.operations += 1;
        }
        if self.crashed || self.operations <= self.failing_until {
            return Err(io::Error::other("the disk fails"));
        }
        Ok(())
    }

    fn inode_of(&self, path: &str) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(inode)) => Ok(*inode),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn require_folder(&self, folder: &str) -> io::Result<()> {
        let exists = folder.is_empty() || self.names.contains_key(folder);
        exists.then_some(()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn link(&mut self, removed: Option<&str>, added: Option<(&str, Node)>) {
        let added = added.map(|(path, node)| (path.to_owned(), node));
        let link = Link { removed: removed.map(str::to_owned), added };
        link.apply(&mut self.names);
        self.unsynced_links.push(link);
    }

    /// As on Linux, a failed sync leaves some sectors unwritten and yet counts them clean.
    fn sync(&mut self, what: &str, inodes: &[usize]) -> io::Result<()> {
        let outcome = self.begin();
        if !self.crashed && !self.ignores(what) {
            for inode in inodes {
                self.inodes[*inode].write_back(|| outcome.is_ok() || self.rng.bool());
            }
        }
        outcome
    }

    fn ignores(&self, what: &str) -> bool {
        self.ignored_sync.is_some_and(|prefix| what.starts_with(prefix))
    }
}

impl Inode {
    fn write_back(&mut self, mut reaches_disk: impl FnMut() -> bool) {
        self.durable.resize(self.bytes.len(), 0);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let range = sector * SECTOR_BYTES..self.bytes.len().min((sector + 1) * SECTOR_BYTES);
            if reaches_disk() {
                self.durable[range.clone()].copy_from_slice(&self.bytes[range]);
            }
        }
    }
}

impl Link {
    fn apply(&self, names: &mut BTreeMap<String, Node>) {
        self.removed.as_ref().and_then(|path| names.remove(path));
        names.extend(self.added.clone());
    }

    fn folder(&self) -> &str {
        folder_of(self.removed.as_ref().or(self.added.as_ref().map(|added| &added.0)).unwrap())
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Disk for SimulatedDisk {
    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.interleave(path);
        let mut platter = self.platter();
        platter.begin()?;
        platter.require_folder(folder_of(path))?;
        let inode = platter.inodes.len();
        platter.inodes.push(Inode::default());
        platter.link(None, Some((path, Node::File(inode))));
        Ok(self.file(path, inode))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        let mut platter = self.platter();
        platter.begin()?;
        Ok(self.file(path, platter.inode_of(path)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.interleave(from);
        let mut platter = self.platter();
        platter.begin()?;
        let inode = platter.inode_of(from)?;
        platter.link(Some(from), Some((to, Node::File(inode))));
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut platter = self.platter();
        platter.begin()?;
        platter.inode_of(path)?;
        platter.link(Some(path), None);
        Ok(())
    }

    fn remove_in_steps(&self, path: &str) -> io::Result<()> {
        let inode = self.platter().inode_of(path);
        self.remove(path)?;
        let platter = &mut *self.platter();
        let inode = &mut platter.inodes[inode?];
        let length = platter.rng.usize(..=inode.bytes.len());
        inode.bytes.truncate(length);
        inode.dirty_sectors.retain(|sector| sector * SECTOR_BYTES < length);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut platter = self.platter();
        platter.begin()?;
        platter.require_folder(folder)?;
        let within = platter.names.keys().filter(|path| folder_of(path) == folder);
        Ok(within.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect())
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        let mut platter = self.platter();
        platter.begin()?;
        platter.link(None, Some((folder, Node::Folder)));
        Ok(())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let mut platter = self.platter();
        platter.begin()?;
        if !platter.ignores(&format!("folder /{folder}/")) {
            let links = std::mem::take(&mut platter.unsynced_links);
            let (synced, others): (Vec<_>, _) =
                links.into_iter().partition(|l| l.folder() == folder);
            synced.iter().for_each(|link| link.apply(&mut platter.durable_names));
            platter.unsynced_links = others;
        }
        Ok(())
    }

    fn file_system(&self, _folder: &str) -> io::Result<Option<Box<dyn FileSystem>>> {
        let mut platter = self.platter();
        platter.begin()?;
        Ok(platter.syncs_file_system.then(|| Box::new(self.clone()) as _))
    }

    fn space(&self, _folder: &str) -> io::Result<Option<Space>> {
        let platter = self.platter();
        let free_bytes = platter.free_bytes();
        Ok(platter.capacity_bytes.map(|total_bytes| Space { free_bytes, total_bytes }))
    }

    fn allocate(&self, path: &str, size_bytes: u64) -> io::Result<()> {
        if self.platter().inode_of(path).is_err() {
            self.create(path)?;
        }
        let mut platter = self.platter();
        platter.begin()?;
        let (free_bytes, bytes) = (platter.free_bytes(), platter.contents(path));
        if size_bytes.saturating_sub(bytes.len() as u64) > free_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        bytes.resize(size_bytes as usize, 0);
        Ok(())
    }

    fn padding_bytes(&self) -> u64 {
        16 * SECTOR_BYTES as u64
    }
}

/// It spares the log's files, so that a missing sync of those still shows.
impl FileSystem for SimulatedDisk {
    fn sync(&mut self) -> io::Result<()> {
        let mut platter = self.platter();
        let paths = platter.paths().into_iter().filter(|path| !path.starts_with("log/"));
        let inodes: Vec<_> = paths.map(|path| platter.inode_of(&path).unwrap()).collect();
        platter.sync("many files", &inodes)
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    path: String,
    inode: usize,
    offset: usize,
}

impl File for SimulatedFile {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.disk.platter().inodes[self.inode].bytes.len() as u64)
    }

    /// One that fails may have written any part of the bytes, except over a file's first sector.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk.interleave(&self.path);
        let platter = &mut *self.disk.platter();
        let was_crashed = platter.crashed;
        let (mut outcome, free_bytes) = (platter.begin(), platter.free_bytes());
        let (inode, start) = (&mut platter.inodes[self.inode], offset as usize);
        let mut end = start
            + match outcome {
                Ok(()) => bytes.len(),
                Err(_)
                    if was_crashed
                        || start + bytes.len() <= inode.bytes.len().min(SECTOR_BYTES) =>
                {
                    0
                }
                Err(_) => platter.rng.usize(..=bytes.len()),
            };
        let most = inode.bytes.len().saturating_add(free_bytes as usize);
        if end > most {
            (end, outcome) = (most, outcome.and(Err(io::ErrorKind::StorageFull.into())));
        }
        platter.written_bytes += end.saturating_sub(start) as u64;
        if end > start {
            inode.bytes.resize(inode.bytes.len().max(end), 0);
            inode.bytes[start..end].copy_from_slice(&bytes[..end - start]);
            inode.dirty_sectors.extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        }
        outcome
    }

    fn append_uncached(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert_eq!(self.offset as u64, self.size_bytes()?, "the cursor is at the end");
        let count = self.disk.platter().rng.usize(..=bytes.len());
        self.write_all(&bytes[..count]).map(|()| count)
    }

    fn sync(&mut self) -> io::Result<()> {
        let stall = self.disk.platter().stall.clone();
        drop(stall.read());
        self.disk.platter().sync(&self.path, &[self.inode])
    }
}

impl Write for SimulatedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_at(self.offset as u64, bytes)?;
        self.offset += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SimulatedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut platter = self.disk.platter();
        platter.begin()?;
        let count =
            platter.inodes[self.inode].bytes.get(self.offset..).unwrap_or(&[]).read(buffer)?;
        self.offset += count;
        platter.read_bytes += count as u64;
        Ok(count)
    }
}

impl Seek for SimulatedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.offset = match to {
            SeekFrom::Start(offset) => offset as usize,
            SeekFrom::Current(by) => self.offset.checked_add_signed(by as isize).unwrap(),
            SeekFrom::End(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(self.offset as u64)
    }
}
