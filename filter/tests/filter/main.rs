//! The filters' promises, through the public API. Every test is seeded.
#![allow(clippy::unwrap_used)]

mod accuracy;
mod adopted;
mod algebra;
mod cuckoo;
mod deniable;
mod every_kind;
mod file;
mod format1;
#[cfg(feature = "formats")]
mod formats;
mod golden;
mod growth;
mod limits;
mod mixed;
mod options;
mod recent;
mod removal;
mod replay;
mod sizing;
mod snapshots;
mod support;
mod window;
