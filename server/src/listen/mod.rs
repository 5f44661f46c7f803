//! Accepting callers, over TCP with or without TLS and over a Unix socket.

mod tcp;
mod tls;
mod unix;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use maybed_protocol::{Error, ErrorCode};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::tcp::TcpPort;
pub use self::tls::Tls;
pub use self::unix::UnixSocket;
use crate::access::Role;
use crate::connection::{self, Seat, Stream};
use crate::executor::Shared;

const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How many surplus callers at a time are given a moment to show their protocol.
const MAX_PATIENT_REFUSALS: usize = 16;
/// How long a surplus caller's TLS handshake may take.
const REFUSAL_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// Where callers of the three protocols arrive.
pub struct Listeners {
    pub port: TcpPort,
    pub tls: Option<Arc<Tls>>,
    pub unix_socket: Option<UnixSocket>,
}

enum Caller {
    Plain(TcpStream),
    Tls(TcpStream, Arc<Tls>),
    Unix(UnixStream),
}

impl Listeners {
    /// Serves callers on `tasks`. It never ends; dropping it closes the listeners.
    pub async fn serve(self, shared: &Arc<Shared>, tasks: &TaskTracker, stop: &CancellationToken) {
        let refusals = Arc::new(Semaphore::new(MAX_PATIENT_REFUSALS));
        let needs_password = shared.passwords.initial_role() == Role::Stranger;
        loop {
            let caller = next_caller(|| self.accept()).await;
            let unproven = needs_password || matches!(caller, Caller::Tls(..));
            if let Some(seat) = shared.connections.admit(unproven).await {
                // A token of its own, since polling one takes its lock.
                let (shared, stop) = (shared.clone(), stop.child_token());
                match caller {
                    Caller::Plain(stream) => {
                        tasks.spawn(
                            async move { connection::serve(stream, &shared, seat, &stop).await },
                        )
                    }
                    other => tasks.spawn(other.serve(shared, seat, stop)),
                };
                continue;
            }
            shared.meters.count_error(ErrorCode::Overloaded);
            let message =
                format!("too many connections: the limit is {}", shared.connections.limit());
            let error = Error::new(ErrorCode::Overloaded, message);
            match refusals.clone().try_acquire_owned() {
                Ok(permit) => drop(tasks.spawn(async move {
                    caller.turn_away(error, true).await;
                    drop(permit);
                })),
                Err(_) if matches!(caller, Caller::Tls(..)) => {}
                Err(_) => caller.turn_away(error, false).await,
            }
        }
    }

    async fn accept(&self) -> io::Result<Caller> {
        let over_tcp = async {
            let stream = self.port.accept().await?;
            Ok(match &self.tls {
                Some(tls) => Caller::Tls(stream, tls.clone()),
                None => Caller::Plain(stream),
            })
        };
        let Some(socket) = &self.unix_socket else { return over_tcp.await };
        tokio::select! {
            caller = over_tcp => caller,
            stream = socket.accept() => stream.map(Caller::Unix),
        }
    }
}

/// Calls `accept` until it succeeds.
pub async fn next_caller<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(caller) => return caller,
            Err(error) => tracing::warn!("could not accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_BACKOFF).await;
    }
}

impl Caller {
    async fn serve(self, shared: Arc<Shared>, seat: Seat, stop: CancellationToken) {
        let stream = tokio::select! {
            stream = Box::pin(self.open()) => stream,
            () = seat.dismissal() => return,
            () = stop.cancelled() => return,
        };
        match stream {
            Ok(stream) => connection::serve(stream, &shared, seat, &stop).await,
            Err(error) => tracing::debug!("a TLS handshake failed: {error}"),
        }
    }

    async fn turn_away(self, error: Error, patient: bool) {
        if let Ok(Ok(stream)) = timeout(REFUSAL_HANDSHAKE_TIMEOUT, self.open()).await {
            connection::turn_away(stream, error, patient).await;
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
                connection::turn_away(stream, error.clone(), true).await;
                Err(io::Error::other(error))
            }
        }
    }
}
