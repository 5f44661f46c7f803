//! The statistics against known figures, a simulated community, and input with nothing in it.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod community;
mod degenerate;
mod figures;
mod simulation;
