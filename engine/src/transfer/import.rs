//! A filter's file that arrives in pieces, and where it is to go.

use crate::error::Error;
use crate::record::{Attributes, Durability};
use crate::storage::disk::File;

pub struct Import {
    pub destination: Destination,
    pub path: String,
    pub file: Box<dyn File>,
    pub received_bytes: u64,
    pub size_bytes: u64,
}

/// Where and how an imported filter is to appear.
#[derive(Clone)]
pub struct Destination {
    /// Its name, expiry and status.
    pub attributes: Attributes,
    /// When its writes are acknowledged.
    pub durability: Durability,
    /// Whether a filter that has the name is dropped. Otherwise that is an error.
    pub replace: bool,
    /// Whether that filter is dropped even for a ready one with under half as many keys.
    pub force: bool,
}

impl Import {
    pub fn write(&mut self, offset: u64, piece: &[u8]) -> Result<(), Error> {
        let (received, left) = (self.received_bytes, self.size_bytes - self.received_bytes);
        if offset != received || piece.len() as u64 > left {
            let cause = format!("the next piece starts at {received} and has up to {left} bytes");
            return Err(Error::BadPiece(cause));
        }
        self.received_bytes += piece.len() as u64;
        self.file.write_all(piece).map_err(Error::copy_failed)
    }
}
