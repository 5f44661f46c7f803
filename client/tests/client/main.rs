//! The client against the real server, and against servers that misbehave.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod failover;
mod faults;
mod guard;
#[path = "../../examples/local_server/mod.rs"]
mod local_server;
mod mirrors;
mod mock;
mod served;
mod transfers;
