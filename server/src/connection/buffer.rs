//! A queue of bytes that holds next to no memory while its connection waits.
//!
//! A busy connection borrows a large buffer from its thread, and gives it back when it waits.

use std::cell::RefCell;
use std::io;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BufMut;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tokio::io::AsyncRead;

/// The most that one read takes in, which bounds the work of one turn.
pub const MAX_READ_BYTES: usize = 128 << 10;
/// The size and number of the buffers that a thread keeps for lending.
const SPARE_BYTES: usize = MAX_READ_BYTES;
const MAX_SPARES: usize = 4;
/// A buffer of this size is not worth giving back. It has room for the reply about a key or two.
const SMALL_BYTES: usize = 64;
/// Copying more than this to free memory would hold up the thread's other connections.
const MAX_COPY_BYTES: usize = 1 << 20;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.bytes.len() {
            self.bytes.clear();
            self.consumed = 0;
        }
    }

    /// The vector to append to. What it already holds must be left alone.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() < SPARE_BYTES {
            let spare = SPARES.with_borrow_mut(Vec::pop);
            self.move_to(spare.unwrap_or_else(|| Vec::with_capacity(SPARE_BYTES)));
        } else if self.consumed > 0 && self.consumed >= self.unread().len() {
            // Moving no more than was consumed keeps the total cost linear.
            self.bytes.drain(..self.consumed);
            self.consumed = 0;
        }
        &mut self.bytes
    }

    /// The same for a few bytes. If they are the only ones, no large buffer is borrowed for them.
    #[inline]
    pub fn small_tail(&mut self) -> &mut Vec<u8> {
        if self.bytes.is_empty() { &mut self.bytes } else { self.tail() }
    }

    /// Reads once, at most `max_bytes`. Zero bytes is the end of the stream.
    pub fn poll_fill(
        &mut self,
        stream: Pin<&mut impl AsyncRead>,
        max_bytes: usize,
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        tokio_util::io::poll_read_buf(stream, context, &mut self.room().limit(max_bytes))
    }

    /// Reads once, and keeps nothing.
    pub fn poll_discard(
        stream: Pin<&mut impl AsyncRead>,
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let mut buffer = Self::default();
        let read = buffer.poll_fill(stream, MAX_READ_BYTES, context);
        buffer.consume(buffer.unread().len());
        buffer.shrink();
        read
    }

    /// Reads once without asking the runtime, and arranges no wake-up. It takes in all that there
    /// is room for, so it is not for a buffer that [`Self::has_grown`].
    pub fn try_fill(&mut self, socket: BorrowedFd) -> Poll<io::Result<usize>> {
        match recv(socket, spare_capacity(self.room()), RecvFlags::DONTWAIT) {
            Ok((read, _)) => Poll::Ready(Ok(read)),
            Err(Errno::AGAIN | Errno::INTR) => Poll::Pending,
            Err(error) => Poll::Ready(Err(error.into())),
        }
    }

    pub fn has_grown(&self) -> bool {
        self.bytes.capacity() > SPARE_BYTES
    }

    /// Gives back the memory that the unread bytes do not need, if that is most of it.
    pub fn shrink(&mut self) {
        let (length, capacity) = (self.unread().len(), self.bytes.capacity());
        if capacity > SMALL_BYTES && length <= (capacity / 4).min(MAX_COPY_BYTES) {
            // From a power of two, doubling ends at the request limit and not just past it.
            let capacity = if length > SPARE_BYTES { length.next_power_of_two() } else { length };
            self.move_to(Vec::with_capacity(capacity));
        }
    }

    /// Moves the first `count` unread bytes to a buffer of their own. Only the others are copied.
    pub fn split_front(&mut self, count: usize) -> Self {
        let mut front = std::mem::take(self);
        self.tail().extend_from_slice(&front.unread()[count..]);
        front.bytes.truncate(front.consumed + count);
        front.bytes.shrink_to_fit();
        front
    }

    /// Grows only when full: doubling for the last bytes of a large request would copy all of it.
    fn room(&mut self) -> &mut Vec<u8> {
        let bytes = self.tail();
        bytes.reserve(1);
        bytes
    }

    fn move_to(&mut self, mut other: Vec<u8>) {
        other.extend_from_slice(self.unread());
        self.consumed = 0;
        let mut old = std::mem::replace(&mut self.bytes, other);
        if old.capacity() == SPARE_BYTES {
            old.clear();
            SPARES.with_borrow_mut(|spares| {
                if spares.len() < MAX_SPARES {
                    spares.push(old);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_request_that_just_fits_does_not_double_the_buffer() {
        let request = vec![0; 4 * SPARE_BYTES];
        let mut buffer = Buffer::default();
        let mut context = Context::from_waker(std::task::Waker::noop());
        for mut piece in request.chunks(1000) {
            while !piece.is_empty() {
                assert!(
                    buffer.poll_fill(Pin::new(&mut piece), SPARE_BYTES, &mut context).is_ready()
                );
            }
        }
        assert_eq!((buffer.unread().len(), buffer.held_bytes()), (request.len(), request.len()));
    }

    #[test]
    fn a_direct_read_appends_what_has_arrived_and_never_waits() {
        let (mut caller, socket) = UnixStream::pair().unwrap();
        let mut buffer = Buffer::default();
        let mut try_fill = || buffer.try_fill(socket.as_fd()).map(Result::unwrap);
        for piece in ["check f", " key\n"] {
            assert_eq!(try_fill(), Poll::Pending);
            caller.write_all(piece.as_bytes()).unwrap();
            assert_eq!(try_fill(), Poll::Ready(piece.len()));
        }
        drop(caller);
        assert_eq!(try_fill(), Poll::Ready(0));
        assert_eq!(buffer.unread(), b"check f key\n");
    }
}
