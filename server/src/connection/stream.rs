//! What a connection runs over.

use std::os::fd::{AsFd, BorrowedFd};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;

/// Plain TCP keeps its own type. The rest are boxed, and share one copy of the request path.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {
    /// The socket, if its bytes are the stream's own.
    fn plain_socket(&self) -> Option<BorrowedFd<'_>>;
}

impl Stream for TcpStream {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}

impl Stream for UnixStream {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}

impl Stream for TlsStream<TcpStream> {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Stream for Box<dyn Stream> {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        (**self).plain_socket()
    }
}
