//! A mirror's copy of a filter, and the updates that a server sends to keep it fresh.
//!
//! The copy answers only while it holds a *lease*. The server acknowledges a write only once the
//! copy has applied it, or once the lease has run out. Sockets are the caller's business, and so
//! is the time, which lets a simulation run this code.

mod clock;
mod copy;
#[cfg(test)]
mod tests;
mod update;

pub use clock::steady_ns;
pub use copy::{CopyError, Reader, Writer};
pub use update::{Update, write_record};
