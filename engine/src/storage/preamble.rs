//! The first bytes of the catalogue, of each log segment and of the synced marker: a magic number,
//! the format version, one log position and a checksum.

use std::io::{self, Read};

use super::StorageError;
use crate::record::MAX_NUMBER;

pub const VERSION: u32 = 2;
pub const BYTES: u64 = 24;

pub type Magic = [u8; 8];

pub fn encode(magic: &Magic, position: u64) -> [u8; BYTES as usize] {
    let mut bytes = [0; BYTES as usize];
    bytes[..8].copy_from_slice(magic);
    bytes[8..12].copy_from_slice(&VERSION.to_le_bytes());
    bytes[12..20].copy_from_slice(&position.to_le_bytes());
    let checksum = crc32fast::hash(&bytes[..20]);
    bytes[20..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// The position in a preamble, or `None` if the preamble is damaged.
pub fn read(input: &mut dyn Read, magic: &Magic, path: &str) -> Result<Option<u64>, StorageError> {
    let (mut found_magic, mut version, mut position, mut checksum) =
        ([0; 8], [0; 4], [0; 8], [0; 4]);
    let fields: [&mut [u8]; 4] = [&mut found_magic, &mut version, &mut position, &mut checksum];
    match fields.into_iter().try_for_each(|field| input.read_exact(field)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let expected = crc32fast::hash(&[&found_magic[..], &version, &position].concat());
    if found_magic != *magic || u32::from_le_bytes(checksum) != expected {
        return Ok(None);
    }
    let found = u32::from_le_bytes(version);
    if found > VERSION {
        let path = path.to_owned();
        return Err(StorageError::NewerVersion { path, found, supported: VERSION });
    }
    Ok(Some(u64::from_le_bytes(position)).filter(|position| *position <= MAX_NUMBER))
}
