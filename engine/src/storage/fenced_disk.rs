//! A disk that can be taken away from an engine, so that its unfinished work cannot touch the
//! files of the engine that replaces it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;

use super::disk::{Disk, File, FileSystem, Space};

pub struct FencedDisk {
    disk: Arc<dyn Disk>,
    is_fenced: AtomicBool,
    /// Shared by the calls that are under way.
    calls: RwLock<()>,
}

impl FencedDisk {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, is_fenced: false.into(), calls: RwLock::default() }
    }

    /// Waits for the calls under way, and makes all later ones fail. Files that are open stay
    /// usable: an engine only writes to temporary ones, which it can no longer rename.
    pub fn fence(&self) {
        self.is_fenced.store(true, SeqCst);
        drop(self.calls.write());
    }

    pub fn is_fenced(&self) -> bool {
        self.is_fenced.load(SeqCst)
    }

    fn call<T>(&self, call: impl FnOnce(&dyn Disk) -> io::Result<T>) -> io::Result<T> {
        let _under_way = self.calls.read();
        match self.is_fenced() {
            true => Err(io::Error::other("this node is reloading its filters")),
            false => call(&*self.disk),
        }
    }
}

impl Disk for FencedDisk {
    fn create(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.call(|disk| disk.create(path))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn File>> {
        self.call(|disk| disk.open(path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(|disk| disk.rename(from, to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.call(|disk| disk.remove(path))
    }

    fn remove_in_steps(&self, path: &str) -> io::Result<()> {
        self.call(|disk| disk.remove_in_steps(path))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.call(|disk| disk.list(folder))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        self.call(|disk| disk.create_folder(folder))
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.call(|disk| disk.sync_folder(folder))
    }

    fn file_system(&self, folder: &str) -> io::Result<Option<Box<dyn FileSystem>>> {
        self.call(|disk| disk.file_system(folder))
    }

    fn space(&self, folder: &str) -> io::Result<Option<Space>> {
        self.call(|disk| disk.space(folder))
    }

    fn allocate(&self, path: &str, size_bytes: u64) -> io::Result<()> {
        self.call(|disk| disk.allocate(path, size_bytes))
    }

    fn padding_bytes(&self) -> u64 {
        self.disk.padding_bytes()
    }
}
