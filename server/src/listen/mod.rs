//! Accepting callers, over TCP with or without TLS and over a Unix socket.

mod tcp;
mod tls;
mod unix;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use maybed_cluster::Member;
use maybed_protocol::{Error, ErrorCode};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::tcp::TcpPort;
pub use self::tls::Tls;
pub use self::unix::UnixSocket;
use crate::connection::{self, Port, Stream};
use crate::executor::Shared;
use crate::limits::ConnectionPermit;

const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How many callers past the connection limit, at a time, are given a moment to show their protocol.
const MAX_WAITING_REJECTIONS: usize = 16;
/// How long such a caller's TLS handshake may take.
const REJECTION_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// Where callers of the three protocols arrive.
pub struct Listeners {
    pub port: TcpPort,
    /// Only a member of a group has one.
    pub redis_cluster_port: Option<TcpPort>,
    pub tls: Option<Arc<Tls>>,
    pub unix_socket: Option<UnixSocket>,
}

enum Accepted {
    Plain(TcpStream),
    Tls(TcpStream, Arc<Tls>),
    Unix(UnixStream),
}

impl Listeners {
    /// Serves callers on `tasks`. It never ends; dropping it closes the listeners.
    pub async fn serve(self, shared: &Arc<Shared>, tasks: &TaskTracker, stop: &CancellationToken) {
        let rejections = Arc::new(Semaphore::new(MAX_WAITING_REJECTIONS));
        loop {
            let (caller, port) = accept_with_retries(|| self.accept()).await;
            let needs_auth = shared.access.needs_password() || matches!(caller, Accepted::Tls(..));
            if let Some(permit) = shared.connections.admit(needs_auth).await {
                // A token of its own, since polling one takes its lock.
                let (shared, stop) = (shared.clone(), stop.child_token());
                match caller {
                    Accepted::Plain(stream) => tasks.spawn(async move {
                        connection::serve(stream, port, &shared, permit, &stop).await
                    }),
                    other => tasks.spawn(other.serve(port, shared, permit, stop)),
                };
                continue;
            }
            shared.meters.count_error(ErrorCode::Overloaded);
            let message =
                format!("too many connections: the limit is {}", shared.connections.limit());
            let error = Error::new(ErrorCode::Overloaded, message);
            match rejections.clone().try_acquire_owned() {
                Ok(slot) => {
                    let group = shared.group.clone();
                    tasks.spawn(async move {
                        caller.reject(error, true, group.as_ref()).await;
                        drop(slot);
                    });
                }
                Err(_) if matches!(caller, Accepted::Tls(..)) => {}
                Err(_) => caller.reject(error, false, None).await,
            }
        }
    }

    async fn accept(&self) -> io::Result<(Accepted, Port)> {
        let over_tcp = |stream| match &self.tls {
            Some(tls) => Accepted::Tls(stream, tls.clone()),
            None => Accepted::Plain(stream),
        };
        let redis_cluster =
            OptionFuture::from(self.redis_cluster_port.as_ref().map(TcpPort::accept));
        let unix = OptionFuture::from(self.unix_socket.as_ref().map(UnixSocket::accept));
        tokio::select! {
            stream = self.port.accept() => Ok((over_tcp(stream?), Port::Main)),
            Some(stream) = redis_cluster => Ok((over_tcp(stream?), Port::RedisCluster)),
            Some(stream) = unix => Ok((Accepted::Unix(stream?), Port::Main)),
        }
    }
}

/// Calls `accept` until it succeeds.
pub async fn accept_with_retries<T, F: Future<Output = io::Result<T>>>(
    accept: impl Fn() -> F,
) -> T {
    loop {
        match accept().await {
            Ok(caller) => return caller,
            Err(error) => tracing::warn!("could not accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_BACKOFF).await;
    }
}

impl Accepted {
    async fn serve(
        self,
        port: Port,
        shared: Arc<Shared>,
        permit: ConnectionPermit,
        stop: CancellationToken,
    ) {
        let stream = tokio::select! {
            stream = Box::pin(self.open()) => stream,
            () = permit.evicted() => return,
            () = stop.cancelled() => return,
        };
        match stream {
            Ok(stream) => connection::serve(stream, port, &shared, permit, &stop).await,
            Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
        }
    }

    async fn reject(self, error: Error, may_wait: bool, group: Option<&Arc<Member>>) {
        if let Ok(Ok(stream)) = timeout(REJECTION_HANDSHAKE_TIMEOUT, self.open()).await {
            connection::reject(stream, error, may_wait, group).await;
        }
    }

    async fn open(self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Plain(stream) => Ok(Box::new(stream)),
            Self::Unix(stream) => Ok(Box::new(stream)),
            Self::Tls(stream, tls) => {
                let mut first_byte = [TLS_HANDSHAKE];
                stream.peek(&mut first_byte).await?;
                if first_byte == [TLS_HANDSHAKE] {
                    return tls.accept(stream).await;
                }
                // To a client of bloomd, the bytes of a TLS alert would read as No.
                let error = Error::new(ErrorCode::Malformed, "this port speaks only TLS");
                connection::reject(stream, error.clone(), true, None).await;
                Err(io::Error::other(error))
            }
        }
    }
}
