//! Signals, processor cores and processes' memory.

pub mod interrupt;
pub mod process;
