//! The engine's and the group's refusals, as callers are told them.

use maybed_cluster::{ForwardError, ShardError, Unavailable};
use maybed_engine::{Error as EngineError, Journal};
use maybed_protocol::{Error, ErrorCode, MAX_WHICH_ANSWERS};

/// The engine's own words, with the code that programs match on.
pub fn from_engine(error: EngineError) -> Error {
    use EngineError::*;

    let code = match error {
        NoSuchFilter(_) => ErrorCode::NoSuchFilter,
        Exists(_) => ErrorCode::Exists,
        WrongFamily(_) | NoRemoval(_) => ErrorCode::WrongKind,
        Full(_) => ErrorCode::Full,
        Damaged { .. } | NameMayBeLost(_) | NamesMayBeLost | BadFile(_) => ErrorCode::Damaged,
        NotClosed(_) => ErrorCode::NotClosed,
        Restoring(_)
        | InRebuild(_)
        | NotARebuild(_)
        | RebuildLacksKeys { .. }
        | ImportLacksKeys { .. }
        | StillLoading(_)
        | OtherTag(_)
        | OtherPosition(_)
        | NotLeader
        | NoMirrors(_)
        | NoSuchMirror
        | MoveFailed(_)
        | Moved(_)
        | NoSuchTransfer(_) => ErrorCode::Conflict,
        WritesRefused(_) | SnapshotFailed(_) | ReadFailed(_) | CopyFailed(_) => ErrorCode::Storage,
        OutOfMemory { .. } | OverQuota { .. } | ImportTooLarge { .. } => ErrorCode::OutOfMemory,
        Incompatible(_) => ErrorCode::Incompatible,
        SecretSeed(_) => ErrorCode::Forbidden,
        MirrorTooLarge { .. } => ErrorCode::TooLarge,
        TooManyTransfers(_) | TooManyMirrors(_) | TooManySnapshots(_) => ErrorCode::Overloaded,
        BadPiece(_) => ErrorCode::BadArguments,
    };
    Error::new(code, error.to_string())
}

/// The error for a write that was applied, and may never be committed.
pub fn outcome_unknown(cause: impl std::fmt::Display) -> Error {
    let message = format!("outcome unknown: the write may or may not survive: {cause}");
    Error::new(ErrorCode::OutcomeUnknown, message)
}

/// The cause to give when a journal has missed a write's deadline.
pub fn slowness(journal: &dyn Journal) -> String {
    format!("the {} is too slow", if journal.is_replicated() { "group" } else { "disk" })
}

pub fn unavailable(error: Unavailable) -> Error {
    Error::new(ErrorCode::Unavailable, error.to_string())
}

pub fn from_forwarding(error: ForwardError) -> Error {
    match error {
        ForwardError::Unavailable(error) => unavailable(error),
        ForwardError::OutcomeUnknown => outcome_unknown(error),
    }
}

pub fn from_shards(error: ShardError) -> Error {
    let code = match error {
        ShardError::NotJoined | ShardError::Unavailable(_) => ErrorCode::Unavailable,
        ShardError::Failed(_) => ErrorCode::Conflict,
    };
    Error::new(code, error.to_string())
}

/// The refusal of a `which` over this many filters.
pub fn too_many_answers(filter_count: usize) -> Error {
    let most = MAX_WHICH_ANSWERS / filter_count;
    let message = format!("{filter_count} filters can be asked about {most} keys at a time");
    Error::new(ErrorCode::TooLarge, message)
}
