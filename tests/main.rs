//! Tests that drive the built binary. They make one program, so that it is linked once.

#![expect(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod harness;

mod access;
mod bad_input;
mod bench;
mod command_line;
mod crashes;
mod damage;
mod deploy;
mod expiry;
mod full_disk;
mod golden;
mod group;
mod group_monitoring;
mod kinds;
mod listeners;
mod memory;
mod mirrors;
mod missing_filters;
mod monitoring;
mod moving_in;
mod paging;
mod pipelines;
mod questions;
mod readme;
mod ready_for;
mod rebuild;
mod redis_clients;
mod redis_tools;
mod settings;
mod shards;
mod soak;
mod stress;
mod teams;
mod transcripts;
mod which;
