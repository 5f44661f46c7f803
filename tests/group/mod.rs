//! Groups of real processes.

mod commands;
mod failover;
mod founding;
pub mod harness;
mod members;
mod moving;
mod security;
