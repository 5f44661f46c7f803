//! The commands that run a server or look after one.

mod allocator;
pub mod inspect;
pub mod serve;
pub mod shell;
