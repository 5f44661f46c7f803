//! Reading and replacing the files that arguments name.

pub mod filter_file;
pub mod paths;
