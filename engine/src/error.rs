//! Why the engine refuses a request.

use std::fmt;

use bytesize::ByteSize;
use maybed_filter::Budget;
use maybed_types::escape_name;

/// A refusal. Nothing was changed by the part of the request that it is about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("filter {0} does not exist")]
    NoSuchFilter(ShownName),
    #[error("filter {0} already exists")]
    Exists(ShownName),
    #[error("filter {0} is of another kind")]
    WrongFamily(ShownName),
    #[error("filter {0} cannot remove keys: only cuckoo and counting filters can")]
    NoRemoval(ShownName),
    #[error("filter {0} is full and does not grow: rebuild it with more capacity")]
    Full(ShownName),
    #[error(
        "filter {name} is damaged ({cause}): rebuild, reset or drop it, unless its group mends it"
    )]
    Damaged { name: ShownName, cause: Box<str> },
    #[error(
        "filter {0} is unknown, and a repair or a restore may have lost it: load or import it again, \
         and send accept-loss once no filter is missing"
    )]
    NameMayBeLost(ShownName),
    #[error(
        "a repair or a restore may have lost filters: send accept-loss once no filter is missing"
    )]
    NamesMayBeLost,
    #[error("filter {0} lacks chunks of its dump: finish BF.LOADCHUNK, or drop it")]
    Restoring(ShownName),
    #[error("filter {0} is in memory: close it first")]
    NotClosed(ShownName),
    #[error("filter {0} is part of a rebuild: promote or drop the new filter first")]
    InRebuild(ShownName),
    #[error("filter {0} is not the new filter of a rebuild")]
    NotARebuild(ShownName),
    #[error(
        "the rebuild was given {given} of the {held} keys of filter {live}, and would deny the \
         others: load them, or promote with force=1"
    )]
    RebuildLacksKeys { live: ShownName, given: u64, held: u64 },
    #[error(
        "the file has {given} keys, and filter {name} has {held}. If that is right, give force=1"
    )]
    ImportLacksKeys { name: ShownName, given: u64, held: u64 },
    #[error("filter {0} is still loading, so a copy would deny the keys that it lacks")]
    StillLoading(ShownName),
    #[error("filter {0} does not have that tag, so it may lack keys")]
    OtherTag(ShownName),
    #[error("filter {0} has no tag or is not at that position, so it may lack keys")]
    OtherPosition(ShownName),
    #[error("this node follows another's log, and takes no writes")]
    NotLeader,
    #[error("writes are refused until the disk works: {0}")]
    WritesRefused(String),
    #[error("the snapshot failed: {0}")]
    SnapshotFailed(String),
    #[error("the filter could not be read: {0}")]
    ReadFailed(String),
    #[error("the filter's file could not be copied: {0}")]
    CopyFailed(String),
    #[error("the file is refused: {0}")]
    BadFile(String),
    #[error("out of memory: {needed} more is needed, and {used} of {limit} is in use")]
    OutOfMemory { needed: ByteSize, used: ByteSize, limit: ByteSize },
    #[error("out of memory: {needed} more is needed, and {used} of the quota of {limit} is in use")]
    OverQuota { needed: ByteSize, used: ByteSize, limit: ByteSize },
    #[error("the file has {size}, and the memory budget is {limit}")]
    ImportTooLarge { size: ByteSize, limit: ByteSize },
    #[error("{0}")]
    Incompatible(String),
    #[error("{0} exports and imports are under way: try again later")]
    TooManyTransfers(usize),
    #[error("there is no transfer {0}: it has ended, or was idle for a minute")]
    NoSuchTransfer(u64),
    #[error("{0}")]
    BadPiece(String),
    #[error("filter {0} allows no mirrors: give it a lease, as with mirror {0} 250ms")]
    NoMirrors(ShownName),
    #[error("filter {0} has a secret seed, so a mirror of it needs the right to export")]
    SecretSeed(ShownName),
    #[error("filter {name} has {size}, and the mirror's memory limit has room for {limit}")]
    MirrorTooLarge { name: ShownName, size: ByteSize, limit: ByteSize },
    #[error("the server has {0} mirrors, which is its max_mirrors")]
    TooManyMirrors(usize),
    #[error("{0} snapshots are being sent to mirrors: try again later")]
    TooManySnapshots(usize),
    #[error(
        "there is no such mirror: it has been closed, fell too far behind, or was silent for too long"
    )]
    NoSuchMirror,
    #[error("{0}")]
    MoveFailed(String),
    #[error("filter {0} has moved to another group meanwhile: start again")]
    Moved(ShownName),
}

impl Error {
    /// The refusal of `needed_bytes` more from a budget.
    pub fn out_of_memory(needed_bytes: u64, budget: &Budget) -> Self {
        let [needed, used, limit] = [needed_bytes, budget.used(), budget.limit()].map(ByteSize);
        match budget.is_part() {
            true => Self::OverQuota { needed, used, limit },
            false => Self::OutOfMemory { needed, used, limit },
        }
    }

    /// Whether it tells a caller that what it wanted is already so. Such a reply is an
    /// acknowledgement of another caller's record, and must wait for that to be committed.
    pub fn is_acknowledgement(&self) -> bool {
        matches!(self, Self::Exists(_) | Self::NoSuchFilter(_))
    }

    pub(crate) fn snapshot_failed(cause: impl ToString) -> Self {
        Self::SnapshotFailed(cause.to_string())
    }

    /// A move between groups cannot go on.
    pub fn move_failed(cause: impl ToString) -> Self {
        Self::MoveFailed(cause.to_string())
    }

    pub(crate) fn copy_failed(cause: impl ToString) -> Self {
        Self::CopyFailed(cause.to_string())
    }
}

/// A filter's name in a message, where it shows as one printable word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownName(Box<[u8]>);

impl ShownName {
    /// The name itself.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for ShownName {
    fn from(name: &T) -> Self {
        Self(name.as_ref().into())
    }
}

impl fmt::Display for ShownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape_name(&self.0))
    }
}
