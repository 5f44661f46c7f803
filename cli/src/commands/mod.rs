//! The commands, with a folder for each group.

pub mod filters;
pub mod keys;
pub mod moving;
pub mod questions;
pub mod server;
