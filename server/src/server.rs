//! A server's life: start, accept connections, and stop with everything saved.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use maybed_filter::Budget;
use maybed_protocol::{Error, ErrorCode};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Passwords;
use crate::clock::Clock;
use crate::config::{Config, ConfigError};
use crate::connection;
use crate::executor::Shared;
use crate::storage::StorageError;
use crate::storage::local_disk::LocalDisk;
use crate::store::Store;

const LISTEN_BACKLOG: i32 = 4096;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How many surplus callers at a time are given a moment to show their protocol.
const MAX_PATIENT_REFUSALS: usize = 16;
/// How long callers get to take their last replies when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a server could not start, or could not stop cleanly.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// The settings do not go together, or a file that they name cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The data directory cannot be used.
    #[error("data directory {}: {cause}", directory.display())]
    Storage {
        /// The directory.
        directory: PathBuf,
        /// What is wrong with it.
        cause: StorageError,
    },
    /// The address cannot be listened on.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// Why not.
        cause: io::Error,
    },
    /// A thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The last snapshot failed.
    #[error("at shutdown, {0}; acknowledged writes are still in the log")]
    LastSnapshot(Error),
}

/// A server that has its data directory and its port, and is about to serve.
pub struct Server {
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Takes and recovers the data directory, and binds the port. It blocks meanwhile, and must be
    /// called within a multi-threaded runtime.
    pub fn start(config: Config) -> Result<Self, ServerError> {
        let storage = |cause| ServerError::Storage { directory: config.data_dir.clone(), cause };
        let listen = |cause| ServerError::Listen { address: config.listen, cause };
        config.check()?;
        let passwords = Passwords::default();
        passwords.load(&config)?;
        // The directory comes first: a second server with the same settings should hear of that.
        let disk = LocalDisk::lock(&config.data_dir, "maybed serve").map_err(storage)?;
        let listener = bind(config.listen).map_err(listen)?;
        let address = listener.local_addr().map_err(listen)?;
        disk.name_holder(&format!("the server on {address}"));
        let budget = Budget::new(config.max_memory_bytes);
        let store =
            Store::recover(Arc::new(disk), budget, Clock::start(), config.sync).map_err(storage)?;
        let mut shared = Shared::new(config, store);
        shared.passwords = passwords;
        Ok(Self { shared: Arc::new(shared), listener, address })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes. Then it lets replies drain, and snapshots what has changed.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ServerError> {
        let Self { shared, listener, address } = self;
        let log_thread = spawn("log", &shared, |shared| shared.store.log.run())?;
        let upkeep_threads = [
            spawn("sweeps", &shared, |shared| shared.upkeep.run_sweeps())?,
            spawn("snapshots", &shared, |shared| shared.upkeep.run_checkpoints())?,
        ];
        let (filters, limit) = (shared.store.filter_count(), shared.connections.limit());
        tracing::info!("{filters} filters, and room for {limit} connections");
        tracing::info!("listening on {address}");

        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        tokio::select! {
            () = stop => {}
            () = accept(listener, &shared, &tasks, &stopping) => {}
        }
        tracing::info!("stopping");
        stopping.cancel();
        tasks.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, tasks.wait()).await.is_err() {
            tracing::warn!("{} connections did not take their last replies", tasks.len());
        }
        tokio::task::block_in_place(|| {
            shared.upkeep.stop();
            upkeep_threads.into_iter().for_each(join);
            let outcome = shared.store.checkpoint();
            shared.store.log.stop();
            join(log_thread);
            outcome.map_err(ServerError::LastSnapshot)
        })
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(LISTEN_BACKLOG)?;
    TcpListener::from_std(socket.into())
}

async fn accept(
    listener: TcpListener,
    shared: &Arc<Shared>,
    tasks: &TaskTracker,
    stopping: &CancellationToken,
) {
    let refusals = Arc::new(Semaphore::new(MAX_PATIENT_REFUSALS));
    loop {
        let stream = match listener.accept().await.and_then(|(stream, _)| tune(stream)) {
            Ok(stream) => stream,
            Err(error) => {
                tracing::warn!("could not accept a connection: {error}");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        if let Some(seat) = shared.connections.admit() {
            // A token of its own, since polling one takes its lock.
            let (shared, stopping) = (shared.clone(), stopping.child_token());
            tasks.spawn(async move { connection::serve(stream, &shared, seat, &stopping).await });
            continue;
        }
        let message = format!("too many connections: the limit is {}", shared.connections.limit());
        let error = Error::new(ErrorCode::Overloaded, message);
        match refusals.clone().try_acquire_owned() {
            Ok(permit) => drop(tasks.spawn(async move {
                connection::turn_away(stream, error, true).await;
                drop(permit);
            })),
            Err(_) => connection::turn_away(stream, error, false).await,
        }
    }
}

fn tune(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: fn(&Shared),
) -> Result<thread::JoinHandle<()>, ServerError> {
    let shared = shared.clone();
    let builder = thread::Builder::new().name(name.to_owned());
    builder.spawn(move || work(&shared)).map_err(ServerError::Thread)
}

fn join(thread: thread::JoinHandle<()>) {
    if let Err(panic) = thread.join() {
        std::panic::resume_unwind(panic);
    }
}
