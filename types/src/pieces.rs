//! Reading a file that arrives in pieces.

use std::io::{self, Cursor, Read};

/// Reads the pieces that `next` gives as one stream, and holds one of them at a time.
///
/// `next` puts a piece in the empty vector that it is given. At the end, it leaves that empty.
pub fn read_pieces(next: impl FnMut(&mut Vec<u8>) -> io::Result<()>) -> impl Read {
    Pieces { piece: Cursor::default(), next }
}

struct Pieces<F> {
    piece: Cursor<Vec<u8>>,
    next: F,
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<()>> Read for Pieces<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece.set_position(0);
            self.piece.get_mut().clear();
            (self.next)(self.piece.get_mut())?;
        }
        self.piece.read(out)
    }
}
