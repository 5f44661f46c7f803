//! Puts the log's frames on disk.

use std::io;
use std::sync::Arc;

use super::open_segment::OpenSegment;
use super::{Tail, segment};
use crate::storage::disk::{self, Disk, File};
use crate::storage::preamble;

/// Buffers that a burst has grown past this are given back.
const KEPT_BUFFER_BYTES: usize = 4 << 20;

pub struct Writer {
    disk: Arc<dyn Disk>,
    /// `None` before the first write and after a failure.
    files: Option<Files>,
    synced: u64,
    /// The frames from `synced` on.
    unsynced: Vec<u8>,
    /// How many of those bytes the segment has been given.
    written_bytes: usize,
}

struct Files {
    segment: OpenSegment,
    marker: Box<dyn File>,
    marker_is_synced: bool,
}

impl Writer {
    pub fn new(disk: Arc<dyn Disk>, tail: Tail) -> Self {
        Self { disk, files: None, synced: tail.synced, unsynced: tail.frames, written_bytes: 0 }
    }

    pub fn written(&self) -> u64 {
        self.synced + self.written_bytes as u64
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.unsynced.len() as u64
    }

    pub fn has_segment(&self) -> bool {
        self.files.is_some()
    }

    /// Takes over the frames that follow those taken before.
    pub fn take(&mut self, frames: &mut Vec<u8>) {
        if self.unsynced.is_empty() {
            std::mem::swap(&mut self.unsynced, frames);
        } else {
            self.unsynced.append(frames);
        }
    }

    /// Hands every frame taken to the kernel. It `may_wait` for the disk if a sync is to follow anyway.
    pub fn write(&mut self, may_wait: bool) -> io::Result<()> {
        let Some(files) = &mut self.files else { return self.begin_segment() };
        files.segment.write(&self.unsynced[self.written_bytes..], may_wait)?;
        self.written_bytes = self.unsynced.len();
        Ok(())
    }

    /// Syncs what [`Writer::write`] has just written.
    pub fn sync(&mut self) -> io::Result<()> {
        let Some(files) = &mut self.files else { return Ok(()) };
        files.segment.sync()?;
        // The frames can be acknowledged before the marker is synced. If it lags, recovery only
        // takes more of the log for a torn end, where it would have reported damage.
        let marker =
            preamble::encode(segment::MARKER_MAGIC, self.synced + self.written_bytes as u64);
        files.marker_is_synced = false;
        let marked = files.marker.write_at(0, &marker);
        self.forget_synced_frames();
        marked
    }

    pub fn sync_marker(&mut self) -> io::Result<()> {
        if let Some(files) = self.files.as_mut().filter(|files| !files.marker_is_synced) {
            files.marker.sync()?;
            files.marker_is_synced = true;
        }
        Ok(())
    }

    /// Makes sure that a segment starts at the synced position, and returns it.
    pub fn roll(&mut self) -> io::Result<u64> {
        let position = self.synced;
        if self.files.as_ref().is_none_or(|files| files.segment.start != position) {
            self.begin_segment()?;
        }
        Ok(position)
    }

    /// Forgets all frames, and goes on from `position`.
    pub fn restart(&mut self, position: u64) {
        *self = Self::new(self.disk.clone(), Tail { synced: position, frames: Vec::new() });
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    /// After a failure, what the files hold past the synced position is unknown.
    pub fn abandon_files(&mut self) {
        self.files = None;
        self.written_bytes = 0;
    }

    /// Starts a segment at the synced position. It hides the old segment's copy of the unsynced
    /// frames, which `sync=os` may have acknowledged, so it appears with them already in it.
    fn begin_segment(&mut self) -> io::Result<()> {
        let segment = OpenSegment::create(&*self.disk, self.synced, &self.unsynced)?;
        self.forget_synced_frames();
        let marker = preamble::encode(segment::MARKER_MAGIC, self.synced);
        let marker = disk::replace(&*self.disk, segment::MARKER_PATH, &[&marker])?;
        self.files = Some(Files { segment, marker, marker_is_synced: true });
        Ok(())
    }

    fn forget_synced_frames(&mut self) {
        self.synced += self.unsynced.len() as u64;
        self.written_bytes = 0;
        self.unsynced.clear();
        self.unsynced.shrink_to(KEPT_BUFFER_BYTES);
    }
}
