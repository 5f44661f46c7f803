//! The cheapest log that a server could keep: digests alone, over blocks that its file already
//! has, which spares the file system's journal.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};

const DIGEST_BYTES: usize = 16;
const FILE_BYTES: usize = 8 << 20;

pub struct ScratchLog {
    file: File,
    /// Random, since a disk may skip zeros.
    bytes: Vec<u8>,
    offset: usize,
}

impl ScratchLog {
    pub fn create(folder: &Path) -> Result<Self> {
        let mut bytes = vec![0; FILE_BYTES];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        let fill = |file: File| file.write_all_at(&bytes, 0).and(file.sync_all()).map(|()| file);
        let file = tempfile::tempfile_in(folder).and_then(fill);
        let file = file.with_context(|| format!("cannot write in {folder:?}"))?;
        Ok(Self { file, bytes, offset: 0 })
    }

    /// Starts over at the file's end.
    pub fn write(&mut self, digests: usize, syncs: bool) -> Result<()> {
        let length = (digests * DIGEST_BYTES).min(FILE_BYTES);
        let start = if self.offset + length <= FILE_BYTES { self.offset } else { 0 };
        self.offset = start + length;
        self.file.write_all_at(&self.bytes[start..self.offset], start as u64)?;
        if syncs {
            self.file.sync_data()?;
        }
        Ok(())
    }
}
