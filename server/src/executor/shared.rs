//! The state of a server, which every connection borrows.

use std::net::SocketAddr;
use std::sync::Arc;

use maybed_cluster::Member;
use maybed_engine::{EngineSlot, Maintenance};
use tokio::sync::Semaphore;

use super::scripts::Scripts;
use crate::access::Access;
use crate::audit::Audit;
use crate::compat::redis_dump::Restores;
use crate::config::Config;
use crate::limits::{BufferBudget, Connections};
use crate::metrics::{Histogram, Meters};

/// How many requests may read the disk or scan all filters at once. Each takes a thread.
const MAX_SLOW_REQUESTS: usize = 8;

/// What all connections have in common.
pub struct Shared {
    pub config: Config,
    /// The main port, once it is bound.
    pub listening: SocketAddr,
    pub engine: EngineSlot,
    /// `None` on a single node.
    pub group: Option<Arc<Member>>,
    pub maintenance: Maintenance,
    pub restores: Restores,
    pub scripts: Scripts,
    pub connections: Connections,
    pub buffers: BufferBudget,
    pub access: Access,
    pub audit: Audit,
    pub meters: Meters,
    /// How long the syncs of the log took.
    pub sync_times: Arc<Histogram>,
    pub started_at_ms: u64,
    /// Tells this process from any other.
    pub(super) run_id: u64,
    pub slow_requests: Arc<Semaphore>,
    /// Snapshots queue here and not on `slow_requests`, where they would hold up page-ins.
    pub(super) snapshot_requests: Arc<Semaphore>,
    /// For dropping many filters at once.
    pub long_claims: Semaphore,
    /// The engine runs one at a time, and the others should not each take a thread meanwhile.
    pub(super) algebra_requests: Semaphore,
    pub(super) mirror_openings: Semaphore,
    pub(super) transfer_requests: Semaphore,
}

impl Shared {
    pub fn new(config: Config, engine: EngineSlot, sync_times: Arc<Histogram>) -> Self {
        Self {
            listening: config.listen,
            group: None,
            maintenance: Maintenance::new(
                engine.clone(),
                config.snapshot_interval,
                config.cold_interval,
            ),
            restores: Restores::default(),
            scripts: Scripts::default(),
            sync_times,
            connections: Connections::new(&config),
            buffers: BufferBudget::new(&config),
            access: Access::default(),
            audit: Audit::default(),
            meters: Meters::new(config.slow_request),
            started_at_ms: engine.get().namespace.clock.now_ms(),
            run_id: fastrand::u64(..),
            slow_requests: Semaphore::new(MAX_SLOW_REQUESTS).into(),
            snapshot_requests: Semaphore::new(1).into(),
            long_claims: Semaphore::new(1),
            algebra_requests: Semaphore::new(1),
            mirror_openings: Semaphore::new(1),
            transfer_requests: Semaphore::new(MAX_SLOW_REQUESTS / 2),
            config,
            engine,
        }
    }

    /// This node as a member, if its group is or is to be one of several.
    pub fn sharded_member(&self) -> Option<&Arc<Member>> {
        self.group.as_ref().filter(|member| !member.served_by(&self.engine.get()).is_everything())
    }

    pub fn uptime_seconds(&self) -> u64 {
        self.engine.get().namespace.clock.now_ms().saturating_sub(self.started_at_ms) / 1000
    }
}
