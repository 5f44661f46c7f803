//! The commands that add, check and remove keys.

pub mod change;
pub mod check;
pub mod dedupe;
pub mod load;
