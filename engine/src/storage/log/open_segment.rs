//! The file of the segment that is being written.
//!
//! A sync is quickest if the file's length and blocks stay as they are. So small writes go over
//! zeros that were written ahead of them, which no reader can take for a frame.

use std::io::{self, Write};

use super::segment;
use crate::storage::disk::{self, Disk, File};
use crate::storage::preamble;

/// The log yields its core after each piece. Larger ones speed up a bulk load on the same core, and
/// lengthen the tail of the checks beside it: see `docs/performance.md`.
const PIECE_BYTES: usize = 256 << 10;
/// Fewer bytes are not worth a trip to the disk of their own.
const MIN_UNCACHED_BYTES: usize = 256 << 10;
/// Padding is written only if it would take this many more syncs like the present one.
const MIN_SYNCS_PER_PADDING: u64 = 4;

pub struct OpenSegment {
    /// The position at which it starts.
    pub start: u64,
    file: Box<dyn File>,
    padding_bytes: u64,
    // These are offsets in the file.
    synced: u64,
    written: u64,
    padded: u64,
}

impl OpenSegment {
    /// Durably makes a segment, which appears with `frames` already in it.
    pub fn create(disk: &dyn Disk, start: u64, frames: &[u8]) -> io::Result<Self> {
        let preamble = preamble::encode(segment::MAGIC, start);
        let file = disk::replace(disk, &segment::path(start), &[&preamble, frames])?;
        let (end, padding_bytes) = (preamble::BYTES + frames.len() as u64, disk.padding_bytes());
        Ok(Self { start, file, padding_bytes, synced: end, written: end, padded: end })
    }

    /// If it `may_wait` for the disk, it keeps a large write out of the page cache.
    pub fn write(&mut self, mut frames: &[u8], may_wait: bool) -> io::Result<()> {
        let padding_left = self.padded.saturating_sub(self.written) as usize;
        if may_wait && frames.len() >= padding_left + MIN_UNCACHED_BYTES {
            self.write_cached(&frames[..padding_left])?;
            let uncached = self.file.append_uncached(&frames[padding_left..])?;
            self.written += uncached as u64;
            frames = &frames[padding_left + uncached..];
        }
        self.write_cached(frames)
    }

    fn write_cached(&mut self, frames: &[u8]) -> io::Result<()> {
        for piece in frames.chunks(PIECE_BYTES) {
            self.file.write_all(piece)?;
            self.written += piece.len() as u64;
            if piece.len() == PIECE_BYTES {
                disk::yield_core();
            }
        }
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let is_small = (self.written - self.synced) * MIN_SYNCS_PER_PADDING <= self.padding_bytes;
        if is_small && self.written > self.padded {
            self.pad()?;
        }
        self.file.sync()?;
        self.synced = self.written;
        Ok(())
    }

    fn pad(&mut self) -> io::Result<()> {
        self.padded = self.written.next_multiple_of(self.padding_bytes);
        match self.file.write_at(self.written, &vec![0; (self.padded - self.written) as usize]) {
            // The frames have their room, and only they need any.
            Err(error) if disk::is_out_of_space(&error) => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::local_disk::LocalDisk;

    #[test]
    fn a_real_file_gets_small_and_large_writes_in_order() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let disk = LocalDisk::lock(folder.path(), "a test").unwrap();
        let path = folder.path().join(segment::path(0));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let (mut open, mut expected) = (OpenSegment::create(&disk, 0, &[]).unwrap(), Vec::new());
        for length in [100, 3_000_001, 7, 300_000, 5000, 2 << 20, 2 << 20, 1] {
            let mut frames = vec![0; length];
            random.fill(&mut frames);
            open.write(&frames, true).and_then(|()| open.sync()).unwrap();
            expected.extend(frames);

            let file = std::fs::read(&path).unwrap();
            let (found, padding) = file[preamble::BYTES as usize..].split_at(expected.len());
            assert!(found == expected && padding.iter().all(|it| *it == 0), "after {length} bytes");
        }
    }
}
