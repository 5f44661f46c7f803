//! A server's life: start, accept connections, and stop with everything saved.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use maybed_cluster::{GroupError, Member};
use maybed_engine::{Engine, EngineOptions, Error, LocalDisk, StorageError};
use maybed_filter::Budget;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::access::Accounts;
use crate::compat::bloomd;
use crate::config::{Config, ConfigError};
use crate::credentials::{Credentials, quotas};
use crate::dialer::TcpDialer;
use crate::executor::Shared;
use crate::group::{self, Membership};
use crate::http;
use crate::listen::{Listeners, TcpPort, Tls, UnixSocket};
use crate::memory::resident_bytes;
use crate::metrics::Histogram;

const LISTEN_BACKLOG: i32 = 4096;
/// As that of Redis Cluster's second port.
const REDIS_CLUSTER_PORT_OFFSET: u16 = 10_000;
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
        /// The address, or the path of a Unix socket.
        address: String,
        /// Why not.
        cause: io::Error,
    },
    /// A thread could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// It cannot be a member of its group.
    #[error("this node cannot go on in its group: {0}")]
    Group(GroupError),
    /// The last snapshot failed.
    #[error("at shutdown, {0}; acknowledged writes are still in the log")]
    LastSnapshot(Error),
}

/// A server that has its data directory and its port, and is about to serve.
pub struct Server {
    shared: Arc<Shared>,
    listeners: Listeners,
    http_port: Option<TcpPort>,
    bloomd_watch: Option<bloomd::Watch>,
    dialer: Option<Arc<TcpDialer>>,
}

/// Compares a running server's resident memory with its budgets.
pub struct MemoryGauge(Arc<Shared>);

impl Server {
    /// Takes and recovers the data directory, and binds the port. It blocks meanwhile, and must be
    /// called within a multi-threaded runtime.
    pub fn start(config: Config) -> Result<Self, ServerError> {
        let storage = |cause| ServerError::Storage { directory: config.data_dir.clone(), cause };
        config.check()?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let accounts = Accounts::read(&config)?;
        let tls = Tls::load(&config)?.map(Arc::new);
        // The directory comes first: a second server with the same settings should hear of that.
        let disk = LocalDisk::lock(&config.data_dir, "maybed serve").map_err(storage)?;
        let port = bind(config.listen, LISTEN_BACKLOG)?;
        let redis_cluster_port = bind_redis_cluster(&config, port.address)?;
        let http_port = config.http.map(|address| bind(address, http::BACKLOG)).transpose()?;
        let unix_socket = config.unix_socket.as_deref().map(bind_unix).transpose()?;
        disk.name_holder(&format!("the server on {}", port.address));
        let budget = Budget::with_pauses(config.max_memory_bytes);
        let (disk, sync_times) = (Arc::new(disk), Arc::<Histogram>::default());
        let observed = sync_times.clone();
        let on_sync = Some(Box::new(move |took| observed.observe(took)) as _);
        let adopt = |engine: &Engine| bloomd::adopt(&config, &*disk, engine);
        let mut dialer = None;
        let redis_cluster_address = redis_cluster_port.as_ref().map(|port| port.address);
        let (engine, group) = if config.peers.is_empty() {
            let options = EngineOptions { on_sync, ..EngineOptions::new(budget, config.sync) };
            let engine = Arc::new(Engine::open(disk.clone(), options).map_err(storage)?);
            adopt(&engine).map_err(|cause| storage(cause.into()))?;
            (engine.into(), None)
        } else {
            let dialer = dialer.insert(Arc::new(TcpDialer::new(&config)?)).clone();
            let options = group::options(&config, dialer, redis_cluster_address, budget, on_sync)?;
            let group = Member::open(disk.clone(), options, adopt).map_err(storage)?;
            (group.slot().clone(), Some(group))
        };
        let bloomd_watch = bloomd::Watch::new(config.data_dir.clone(), disk);
        let bloomd_watch = bloomd_watch.map_err(|cause| storage(cause.into()))?;
        let mut shared = Shared::new(config, engine, sync_times);
        (shared.group, shared.listening) = (group, port.address);
        shared.access.replace(accounts);
        shared.engine.set_quotas(quotas(&shared.config, &shared.engine)?);
        Ok(Self {
            shared: Arc::new(shared),
            listeners: Listeners { port, redis_cluster_port, tls, unix_socket },
            http_port,
            bloomd_watch,
            dialer,
        })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.listeners.port.address
    }

    /// A handle for reloading its certificate and passwords while it runs.
    pub fn credentials(&self) -> Credentials {
        Credentials {
            shared: self.shared.clone(),
            tls: self.listeners.tls.clone(),
            dialer: self.dialer.clone(),
        }
    }

    /// A handle for watching its memory while it runs.
    pub fn memory_gauge(&self) -> MemoryGauge {
        MemoryGauge(self.shared.clone())
    }

    /// Serves until `stop` completes. Then it lets replies drain, and snapshots what has changed.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ServerError> {
        let Self { shared, listeners, http_port, bloomd_watch, .. } = self;
        let log_thread = spawn("log", &shared, |shared| {
            let log = shared.engine.get().log.clone();
            log.run()
        })?;
        let audit_thread = spawn("audit", &shared, |shared| shared.audit.run())?;
        let maintenance_threads = [
            spawn("sweeps", &shared, |shared| {
                shared.maintenance.run_sweeps(|| shared.restores.end_idle(&shared.engine.get()))
            })?,
            spawn("snapshots", &shared, |shared| shared.maintenance.run_checkpoints())?,
        ];
        let (stop_watch, watch_stopped) = mpsc::channel();
        let watch_thread = bloomd_watch
            .map(|watch| {
                let runtime = tokio::runtime::Handle::current();
                spawn("bloomd", &shared, move |shared| {
                    watch.run(&shared.engine, &watch_stopped, |names| match &shared.group {
                        Some(member) => runtime.block_on(group::unready(shared, member, names)),
                        None => bloomd::unready(&shared.engine.get(), names),
                    })
                })
            })
            .transpose()?;
        let (filters, limit) =
            (shared.engine.get().namespace.filter_count(), shared.connections.limit());
        tracing::info!("{filters} filters, and room for {limit} connections");

        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        // It outlives the last snapshot, so that health checks do not call a stopping server dead.
        let _http = http_port.map(|port| {
            let scheme = if listeners.tls.is_some() { "https" } else { "http" };
            tracing::info!("status page and metrics at {scheme}://{}/", port.address);
            let site = http::serve(port, listeners.tls.clone(), shared.clone(), stopping.clone());
            AbortOnDropHandle::new(tokio::spawn(site))
        });
        if let Some(path) = &shared.config.unix_socket {
            tracing::info!("Unix socket at {}", path.display());
        }
        if let Some(port) = &listeners.redis_cluster_port {
            tracing::info!("port for Redis Cluster's clients at {}", port.address);
        }
        let with_tls = if listeners.tls.is_some() { " with TLS" } else { "" };
        tracing::info!("listening on {}{with_tls}", listeners.port.address);
        let mut membership = Membership::begin(&shared);
        tokio::select! {
            // Other nodes still connect during the handover.
            () = async { stop.await; group::hand_over(&shared).await } => {}
            () = membership.failed() => {}
            () = listeners.serve(&shared, &tasks, &stopping) => {}
        }
        tracing::info!("stopping");
        stopping.cancel();
        tasks.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, tasks.wait()).await.is_err() {
            tracing::warn!("{} connections did not take their last replies", tasks.len());
        }
        let saved = tokio::task::block_in_place(|| {
            shared.maintenance.stop();
            drop(stop_watch);
            maintenance_threads.into_iter().chain(watch_thread).for_each(join);
            shared.engine.get().checkpoints.write_at_stop()
        });
        let left = membership.end().await.map_err(ServerError::Group);
        shared.engine.get().log.stop();
        shared.audit.stop();
        tokio::task::block_in_place(|| [log_thread, audit_thread].map(join));
        left?;
        // A member needs its group for a snapshot, and a whole group must be able to stop cleanly.
        if shared.group.is_some() { Ok(()) } else { saved.map_err(ServerError::LastSnapshot) }
    }
}

impl MemoryGauge {
    /// Resident memory less what filters and buffers are charged for. It is negative while they
    /// have pages that were never written.
    pub fn unexplained_bytes(&self) -> Option<i64> {
        let namespace = &self.0.engine.get().namespace;
        let charged =
            namespace.budget().used() + namespace.dropped_bytes() + self.0.buffers.used() as u64;
        Some(resident_bytes()?.cast_signed() - charged.cast_signed())
    }
}

fn bind(address: SocketAddr, backlog: i32) -> Result<TcpPort, ServerError> {
    TcpPort::bind(address, backlog)
        .map_err(|cause| ServerError::Listen { address: address.to_string(), cause })
}

/// Clients are told the port, so unless the settings name one, any will do.
fn bind_redis_cluster(config: &Config, main: SocketAddr) -> Result<Option<TcpPort>, ServerError> {
    if config.peers.is_empty() {
        return Ok(None);
    }
    if let Some(address) = config.redis_cluster_listen {
        return bind(address, LISTEN_BACKLOG).map(Some);
    }
    let on = |port| {
        let mut address = main;
        address.set_port(port);
        bind(address, LISTEN_BACKLOG)
    };
    let usual = main.port().checked_add(REDIS_CLUSTER_PORT_OFFSET).and_then(|port| on(port).ok());
    usual.map_or_else(|| on(0), Ok).map(Some)
}

fn bind_unix(path: &Path) -> Result<UnixSocket, ServerError> {
    UnixSocket::bind(path, LISTEN_BACKLOG)
        .map_err(|cause| ServerError::Listen { address: path.display().to_string(), cause })
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) + Send + 'static,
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
