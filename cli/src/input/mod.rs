//! Reading keys from arguments, files and standard input.

pub mod exec;
pub mod key_file;
pub mod key_input;
pub mod key_source;
