//! The client against the real server, and against servers that misbehave.

#![allow(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod faults;
mod guard;
#[path = "../../examples/local_server/mod.rs"]
mod local_server;
mod mock;
mod served;
mod transfers;
