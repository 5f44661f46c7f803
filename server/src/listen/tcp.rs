//! A listening TCP port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};

/// Closes the connection of a caller whose machine has vanished, after two minutes of silence.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// Without this the kernel queues megabytes for a caller that does not read, outside the buffer
/// budget, and the server sees a slow reader make progress only at long intervals.
#[cfg(target_os = "linux")]
const MAX_KERNEL_UNSENT_BYTES: u32 = 256 << 10;

pub struct TcpPort {
    listener: TcpListener,
    /// With the port that the system chose, if it was asked for port 0.
    pub address: SocketAddr,
}

impl TcpPort {
    pub fn bind(address: SocketAddr, backlog: i32) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(backlog)?;
        let listener = TcpListener::from_std(socket.into())?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    pub async fn accept(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.listener.accept().await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_notsent_lowat(MAX_KERNEL_UNSENT_BYTES)?;
        Ok(stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn accepted_connections_are_kept_alive() {
        let port = TcpPort::bind(([127, 0, 0, 1], 0).into(), 1).unwrap();
        let _caller = TcpStream::connect(port.address).await.unwrap();
        let stream = port.accept().await.unwrap();
        assert!(SockRef::from(&stream).keepalive().unwrap());
        assert_eq!(SockRef::from(&stream).tcp_keepalive_time().unwrap(), Duration::from_secs(60));
    }
}
