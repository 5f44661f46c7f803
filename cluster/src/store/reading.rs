//! Reading entries back, from memory or from the log's files.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use maybed_engine::replica;
use openraft::EntryPayload;

use super::Store;
use super::index::{Body, Index, IndexedEntry};
use crate::types::{Batch, Entry};

impl Store {
    /// The entry with this index, with its frames.
    pub async fn entry(&self, index: u64) -> io::Result<Option<Entry>> {
        Ok(self.read(|entries| entries.get(index).cloned().into_iter().collect()).await?.pop())
    }

    /// The neighbouring entries that `select` picks.
    pub(super) async fn read(
        &self,
        select: impl Fn(&Index) -> Vec<IndexedEntry>,
    ) -> io::Result<Vec<Entry>> {
        loop {
            let restarts = self.restarts.load(SeqCst);
            let selected = select(&self.inner.lock().index);
            let entries = self.load(selected).await;
            if self.restarts.load(SeqCst) == restarts {
                return entries;
            }
        }
    }

    /// Reads the frames that are not in memory.
    async fn load(&self, selected: Vec<IndexedEntry>) -> io::Result<Vec<Entry>> {
        let mut on_disk = selected.iter().filter(|indexed| matches!(indexed.body, Body::OnDisk));
        let first = on_disk.next().map_or(0..0, |indexed| indexed.range.clone());
        let range = first.start..on_disk.next_back().map_or(first.end, |indexed| indexed.range.end);
        let (disk, start, length) = (self.disk.clone(), range.start, range.end - range.start);
        let read = match range.is_empty() {
            true => Bytes::new(),
            false => self.threads.run(move || replica::read_frames(&*disk, range)).await?.into(),
        };
        if read.len() as u64 != length {
            return Err(io::Error::other(format!("the log is damaged at {start}")));
        }
        let entry = |indexed: IndexedEntry| {
            let frames = match indexed.body {
                Body::Own(entry) => return *entry,
                Body::Cached(frames) => frames,
                Body::OnDisk => {
                    let frames = indexed.frames();
                    read.slice((frames.start - start) as usize..(frames.end - start) as usize)
                }
            };
            let payload = EntryPayload::Normal(Batch { start: indexed.range.start, frames });
            Entry { log_id: indexed.log_id, payload }
        };
        Ok(selected.into_iter().map(entry).collect())
    }
}
