//! Exports as readers and imports as writers. Their `io::Error`s wrap this crate's.

use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;

use super::{Filter, Runtime};
use crate::{Options, Result};

/// A blocking [`crate::Export`].
#[derive(Debug)]
pub struct Export {
    inner: crate::Export,
    piece: Cursor<Vec<u8>>,
    runtime: Arc<Runtime>,
}

/// A blocking [`crate::Import`].
#[derive(Debug)]
pub struct Import {
    inner: crate::Import,
    runtime: Arc<Runtime>,
}

impl Filter {
    /// Waits for [`crate::Filter::export`].
    pub fn export(&self) -> Result<Export> {
        Ok(self.reader(self.runtime.block_on(self.inner.export())?))
    }

    /// Waits for [`crate::Filter::import`].
    pub fn import(&self, size_bytes: u64, replace: bool, options: &Options) -> Result<Import> {
        let inner = self.runtime.block_on(self.inner.import(size_bytes, replace, options))?;
        Ok(Import { inner, runtime: self.runtime.clone() })
    }

    /// Waits for [`crate::Filter::force_import`].
    pub fn force_import(&self, size_bytes: u64, options: &Options) -> Result<Import> {
        let inner = self.runtime.block_on(self.inner.force_import(size_bytes, options))?;
        Ok(Import { inner, runtime: self.runtime.clone() })
    }

    fn reader(&self, inner: crate::Export) -> Export {
        Export { inner, piece: Cursor::default(), runtime: self.runtime.clone() }
    }
}

impl Export {
    /// The length of the whole file.
    pub fn size_bytes(&self) -> u64 {
        self.inner.size_bytes()
    }
}

impl Read for Export {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            let piece = self.runtime.block_on(self.inner.next_piece()).map_err(io::Error::other)?;
            self.piece = Cursor::new(piece.unwrap_or_default());
        }
        self.piece.read(bytes)
    }
}

impl Import {
    /// Waits for [`crate::Import::finish`].
    pub fn finish(self) -> Result<()> {
        self.runtime.block_on(self.inner.finish())
    }
}

impl Write for Import {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.write(bytes)).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    /// Only [`Import::finish`] has any effect on the server's filters.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
