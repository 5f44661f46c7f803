//! The operator's commands.

mod access;
mod backup;
mod exec;
mod filters;
mod flags;
mod key_files;
mod keys;
mod load;
mod moving;
mod nodes;
mod offline;
pub mod proxy;
mod typing;
