//! The files of a data directory: the log, the catalogue and the filters' snapshots.
//!
//! The catalogue lists the filters as of one log position, and the log holds everything after it.
//! A filter's earlier key records are in its file, or else in the parts of the log that its row
//! names. `docs/storage-format.md` describes the formats.

pub(crate) mod catalogue;
mod direct_io;
pub mod disk;
pub(crate) mod fenced_disk;
pub(crate) mod frame;
pub(crate) mod local_disk;
pub(crate) mod log;
mod preamble;
#[cfg(any(test, feature = "testing"))]
pub(crate) mod simulated_disk;
pub(crate) mod snapshot_file;
mod syncfs;

use std::io;
use std::path::PathBuf;

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// The disk failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Another process has the directory.
    #[error("it is in use by {0}; stop that one, or choose another data directory")]
    InUse(String),
    /// A later release wrote the directory.
    #[error(
        "{path} has format version {found}, and this maybed reads up to version {supported}; \
         run the newer release that wrote it"
    )]
    NewerVersion {
        /// The file, within the directory.
        path: String,
        /// The file's version.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// The log or the catalogue is damaged.
    #[error(
        "{0}; restore a copy of the directory, or run `maybed repair` on it to start again with \
         every filter that may have lost keys marked damaged"
    )]
    Damaged(Fault),
    /// Serving it would change it.
    #[error(
        "it is a backup, which serving would change; run `maybed restore` to make a data \
         directory from it"
    )]
    IsBackup,
    /// On its own it may lack keys, or hold changes that its group took back.
    #[error(
        "it belongs to a member of a group; start it with --peers, and empty it first if it is \
         damaged; if the group is lost for good, `maybed restore` makes a single node's directory \
         from it"
    )]
    IsMember,
    /// It may lack files.
    #[error("a restore into it did not finish; delete it, and run `maybed restore` again")]
    UnfinishedRestore,
    /// There is nothing to verify or repair.
    #[error("{} is not a maybed data directory", .0.display())]
    NotADataDirectory(PathBuf),
}

/// A place where a file is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} is damaged at offset {offset}: {cause}")]
pub struct Fault {
    /// The file, within the directory.
    pub path: String,
    /// How far into the file.
    pub offset: u64,
    /// What is wrong there.
    pub cause: &'static str,
}

/// The faults met while reading a directory. A ruined file can hold any number, so only the
/// first few are kept.
#[derive(Debug, Default)]
pub(crate) struct Faults(Vec<Fault>);

impl Faults {
    const MAX_KEPT: usize = 20;

    pub fn note(&mut self, path: &str, offset: u64, cause: &'static str) {
        if self.0.len() < Self::MAX_KEPT {
            self.0.push(Fault { path: path.to_owned(), offset, cause });
        }
    }

    pub fn require_none(&self) -> Result<(), StorageError> {
        self.0.first().map_or(Ok(()), |fault| Err(StorageError::Damaged(fault.clone())))
    }

    pub fn as_slice(&self) -> &[Fault] {
        &self.0
    }
}
