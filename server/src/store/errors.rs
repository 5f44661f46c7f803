//! The words of the store's refusals.

use std::fmt::Display;

use bytesize::ByteSize;
use maybed_filter::Budget;
use maybed_protocol::{Error, ErrorCode, escape_name};

pub fn no_such_filter(name: &[u8]) -> Error {
    about(ErrorCode::NoSuchFilter, name, "does not exist")
}

pub fn exists(name: &[u8]) -> Error {
    about(ErrorCode::Exists, name, "already exists")
}

pub fn wrong_family(name: &[u8]) -> Error {
    about(ErrorCode::WrongKind, name, "is of another kind")
}

pub fn no_removal(name: &[u8]) -> Error {
    about(ErrorCode::WrongKind, name, "cannot remove keys: only cuckoo and counting filters can")
}

pub fn full(name: &[u8]) -> Error {
    about(ErrorCode::Full, name, "is full and does not grow: rebuild it with more capacity")
}

pub fn damaged(name: &[u8], cause: &str) -> Error {
    let problem = format_args!("is damaged ({cause}): rebuild, reset or drop it");
    about(ErrorCode::Damaged, name, problem)
}

pub fn awaits_chunks(name: &[u8]) -> Error {
    about(ErrorCode::Conflict, name, "lacks chunks of its dump: finish BF.LOADCHUNK, or drop it")
}

pub fn not_closed(name: &[u8]) -> Error {
    about(ErrorCode::NotClosed, name, "is in memory: close it first")
}

pub fn in_rebuild(name: &[u8]) -> Error {
    about(ErrorCode::Conflict, name, "is part of a rebuild: promote or drop the new filter first")
}

pub fn not_a_rebuild(name: &[u8]) -> Error {
    about(ErrorCode::Conflict, name, "is not the new filter of a rebuild")
}

pub fn still_loading(name: &[u8]) -> Error {
    about(
        ErrorCode::Conflict,
        name,
        "is still loading, so a copy would deny the keys that it lacks",
    )
}

pub fn copy_failed(cause: impl Display) -> Error {
    Error::new(ErrorCode::Storage, format!("the filter's file could not be copied: {cause}"))
}

pub fn writes_refused(cause: &str) -> Error {
    Error::new(ErrorCode::Storage, format!("writes are refused until the disk works: {cause}"))
}

pub fn snapshot_failed(cause: impl Display) -> Error {
    Error::new(ErrorCode::Storage, format!("the snapshot failed: {cause}"))
}

pub fn read_failed(cause: impl Display) -> Error {
    Error::new(ErrorCode::Storage, format!("the filter could not be read: {cause}"))
}

pub fn out_of_memory(bytes: u64, budget: &Budget) -> Error {
    let [needed, used, limit] = [bytes, budget.used(), budget.limit()].map(ByteSize);
    let message =
        format!("out of memory: {needed} more is needed, and {used} of {limit} is in use");
    Error::new(ErrorCode::OutOfMemory, message)
}

fn about(code: ErrorCode, name: &[u8], problem: impl Display) -> Error {
    Error::new(code, format!("filter {} {problem}", escape_name(name)))
}
