//! What a connection runs over.

use std::os::fd::{AsFd, BorrowedFd};

use maybed_protocol::HostPort;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;

use crate::access::Address;

/// Plain TCP keeps its own type. The rest are boxed, and share one copy of the request path.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {
    /// The socket, if its bytes are the stream's own.
    fn plain_socket(&self) -> Option<BorrowedFd<'_>>;

    /// The address that the caller has reached, as far as this end can tell.
    fn reached_at(&self) -> Option<HostPort> {
        None
    }

    /// The address that the caller is connected from.
    fn peer(&self) -> Address {
        Address::Unknown
    }
}

impl Stream for TcpStream {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn reached_at(&self) -> Option<HostPort> {
        let address = self.local_addr().ok()?;
        Some(HostPort { host: address.ip().to_canonical().to_string(), port: address.port() })
    }

    fn peer(&self) -> Address {
        self.peer_addr().map_or(Address::Unknown, Address::Network)
    }
}

impl Stream for UnixStream {
    fn peer(&self) -> Address {
        self.peer_cred().map_or(Address::Unknown, |peer| Address::UnixSocket { uid: peer.uid() })
    }

    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}

impl Stream for TlsStream<TcpStream> {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// The name that the caller asked for is the one that it checks the certificate against.
    fn reached_at(&self) -> Option<HostPort> {
        let (socket, session) = self.get_ref();
        let address = socket.reached_at()?;
        Some(HostPort { host: session.server_name().map_or(address.host, Into::into), ..address })
    }

    fn peer(&self) -> Address {
        self.get_ref().0.peer()
    }
}

impl Stream for Box<dyn Stream> {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        (**self).plain_socket()
    }

    fn reached_at(&self) -> Option<HostPort> {
        (**self).reached_at()
    }

    fn peer(&self) -> Address {
        (**self).peer()
    }
}
