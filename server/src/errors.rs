//! The engine's refusals, as callers are told them.

use maybed_engine::Error as EngineError;
use maybed_protocol::{Error, ErrorCode};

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
        | StillLoading(_)
        | NotLeader
        | NoSuchTransfer(_) => ErrorCode::Conflict,
        WritesRefused(_) | SnapshotFailed(_) | ReadFailed(_) | CopyFailed(_) => ErrorCode::Storage,
        OutOfMemory { .. } | ImportTooLarge { .. } => ErrorCode::OutOfMemory,
        Incompatible(_) => ErrorCode::Incompatible,
        TooManyTransfers(_) => ErrorCode::Overloaded,
        BadPiece(_) => ErrorCode::BadArguments,
    };
    Error::new(code, error.to_string())
}
