//! Taking over from other servers.

pub mod bloomd;
