//! The commands that make, describe and manage filters.

pub mod describe;
pub mod manage;
pub mod rebuild;
pub mod size;
