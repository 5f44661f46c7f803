//! The operator's commands.

mod access;
mod filters;
mod keys;
mod load;
mod moving;
mod offline;
