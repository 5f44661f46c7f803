//! One export: a filter's file, handed out in pieces.

use std::io::{Read, Seek, SeekFrom};

use maybed_filter::FileHeader;
use maybed_types::MAX_PIECE_BYTES;

use super::copies::FileCopy;
use crate::error::Error;
use crate::paging::FrozenFile;

pub struct Export {
    pub size_bytes: u64,
    copy: FileCopy,
    /// Of a copy in memory: the bytes from `buffer_offset` on that have been taken from the filter.
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Export {
    pub fn new(mut copy: FileCopy) -> Result<Self, Error> {
        let mut buffer = Vec::new();
        let size_bytes = match &mut copy {
            FileCopy::OnDisk(file) => file.size_bytes().map_err(Error::copy_failed)?,
            FileCopy::InMemory(frozen) => {
                read_piece(frozen, &mut buffer)?;
                FileHeader::read(&mut &buffer[..]).map_err(Error::copy_failed)?.file_bytes()
            }
        };
        Ok(Self { size_bytes, copy, buffer, buffer_offset: 0 })
    }

    /// Refuses an offset that no piece starts at. The export can go on afterwards.
    pub fn require_piece_at(&self, offset: u64) -> Result<(), Error> {
        let buffered = self.buffer_offset..=self.buffer_offset + self.buffer.len() as u64;
        if offset >= self.size_bytes {
            Err(Error::BadPiece(format!("offset must be below {}", self.size_bytes)))
        } else if matches!(self.copy, FileCopy::InMemory(_)) && !buffered.contains(&offset) {
            Err(Error::BadPiece("the disk is full, so the pieces must be read in order".into()))
        } else {
            Ok(())
        }
    }

    pub fn read(&mut self, offset: u64) -> Result<Vec<u8>, Error> {
        let length = (self.size_bytes - offset).min(MAX_PIECE_BYTES as u64) as usize;
        match &mut self.copy {
            FileCopy::OnDisk(file) => {
                let mut piece = vec![0; length];
                let read =
                    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut piece));
                read.map(|()| piece).map_err(Error::copy_failed)
            }
            FileCopy::InMemory(frozen) => {
                // The last piece stays until the next is asked for, so that it can be asked for again.
                self.buffer.drain(..(offset - self.buffer_offset) as usize);
                self.buffer_offset = offset;
                while self.buffer.len() < length {
                    read_piece(frozen, &mut self.buffer)?;
                }
                Ok(self.buffer[..length].to_vec())
            }
        }
    }
}

fn read_piece(frozen: &mut FrozenFile, buffer: &mut Vec<u8>) -> Result<(), Error> {
    match frozen.read_piece(buffer) {
        Ok(true) => Ok(()),
        Ok(false) | Err(_) => Err(Error::copy_failed("it was dropped or replaced meanwhile")),
    }
}
