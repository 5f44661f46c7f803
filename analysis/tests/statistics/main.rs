//! The statistics against known figures, a simulated community, and input with nothing in it.
#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod community;
mod degenerate;
mod figures;
mod simulation;
