//! What a member stores besides the engine's files. Each file is replaced whole.

use std::io::{self, Read};

use maybed_engine::disk::{self, Disk};
use maybed_engine::replica::MEMBER_FILE;
use maybed_engine::{Fault, StorageError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::types::{Applied, Entry, GroupId, LogId, NodeId, Vote, random};

/// Holds the id of a node that is waiting to join a group.
const APPLICANT_FILE: &str = "applicant";
/// Keeps a node from starting once it has learnt that its group took another's place.
const DISPLACED_FILE: &str = "displaced";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The part of Raft's state that changes rarely.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub node: NodeId,
    pub address: String,
    /// `None` until it has joined one. Nothing is saved before that.
    pub group: Option<GroupId>,
    pub vote: Option<Vote>,
    /// The last entry that is no longer in the log, and where it ended.
    pub purged: Option<LogId>,
    pub purged_position: u64,
    /// The entries that Raft makes by itself. They come at moments when the leader has given out
    /// the next positions of the log already, so they take none.
    pub own_entries: Vec<Entry>,
    /// What a start replays the log up to. No file of the engine holds anything later.
    pub applied: Applied,
    /// The directory's files are being replaced by a copy of another member's.
    pub is_installing: bool,
}

impl State {
    /// `None` if the directory is not a member's.
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>, StorageError> {
        read(disk, MEMBER_FILE)
    }

    pub fn is_displaced(disk: &dyn Disk) -> io::Result<bool> {
        Ok(disk::if_present(disk.open(DISPLACED_FILE))?.is_some())
    }

    /// That of a node in no group, whose log ends at `position`.
    pub fn applicant(disk: &dyn Disk, address: &str, position: u64) -> Result<Self, StorageError> {
        // A founder may name this id in the first membership before this node hears of that.
        let node = match read(disk, APPLICANT_FILE)? {
            Some(node) => node,
            None => {
                let node = NodeId::from_le_bytes(random()?);
                write(disk, APPLICANT_FILE, &node)?;
                node
            }
        };
        let applied = Applied { position, ..Applied::default() };
        let address = address.to_owned();
        Ok(Self { node, address, purged_position: position, applied, ..Self::default() })
    }

    /// Makes an empty directory's node take this id instead of a random one.
    #[cfg(test)]
    pub fn choose_id(disk: &dyn Disk, node: NodeId) -> io::Result<()> {
        write(disk, APPLICANT_FILE, &node)
    }

    pub fn write(&self, disk: &dyn Disk) -> io::Result<()> {
        write(disk, MEMBER_FILE, self)
    }
}

/// A member that loses its state must get a new id, so it keeps no second record of the old one.
pub fn forget_applicant(disk: &dyn Disk) -> io::Result<()> {
    disk::if_present(disk.remove(APPLICANT_FILE))?;
    disk.sync_folder(disk::ROOT)
}

pub fn note_displaced(disk: &dyn Disk) -> io::Result<()> {
    write(disk, DISPLACED_FILE, &())
}

fn write(disk: &dyn Disk, path: &str, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(&(VERSION, value)).map_err(io::Error::other)?;
    disk::replace(disk, path, &[&crc32fast::hash(&bytes).to_le_bytes(), &bytes]).map(drop)
}

fn read<T: DeserializeOwned>(disk: &dyn Disk, path: &str) -> Result<Option<T>, StorageError> {
    let Some(file) = disk::if_present(disk.open(path))? else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let path = path.to_owned();
    let checked = bytes
        .split_first_chunk()
        .filter(|(checksum, rest)| u32::from_le_bytes(**checksum) == crc32fast::hash(rest));
    let value = match checked.and_then(|(_, rest)| postcard::take_from_bytes(rest).ok()) {
        Some((VERSION, rest)) => postcard::from_bytes(rest).ok(),
        Some((found, _)) => {
            return Err(StorageError::NewerVersion { path, found, supported: VERSION });
        }
        None => None,
    };
    let fault = Fault { path, offset: 0, cause: "it fails its checksum" };
    value.map(Some).ok_or(StorageError::Damaged(fault))
}
