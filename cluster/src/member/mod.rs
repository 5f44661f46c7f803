//! One node of a group: joining it, leading it, and serving callers and the other members.

mod accept;
mod admission;
mod announcing;
mod changes;
pub mod copy;
mod elections;
mod epoch;
mod formation;
mod forwarding;
mod handover;
mod leader_check;
mod leading;
mod mending;
mod moves;
mod network;
mod peers;
mod reachability;
mod reads;
mod removal;
mod shards;
mod status;
mod upkeep;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use maybed_engine::disk::Disk;
use maybed_engine::replica::Parts;
use maybed_engine::{
    Engine, EngineOptions, EngineSlot, Journal, StorageError, SyncObserver, TimeSource,
};
use maybed_filter::Budget;
use maybed_types::SyncMode;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, RaftMetrics, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

pub use self::admission::Served;
use self::announcing::Announced;
use self::elections::LastElection;
use self::epoch::Epoch;
pub use self::epoch::Writing;
pub use self::forwarding::{ForwardError, WriteHandler};
use self::leader_check::FastestVoters;
use self::network::Network;
use self::peers::Peers;
use self::reachability::Reachability;
use self::reads::Barriers;
use self::shards::{DISPLACED, Shards};
pub use self::shards::{ReadHandler, ShardError, Survey};
pub use self::status::{GroupStatus, MemberRole, MemberRow};
pub use crate::link::Change;
use crate::link::{Dialer, Handshaker};
use crate::replica::{Replica, StateMachine};
use crate::store::{RaftLog, State, Store};
use crate::threads::Threads;
use crate::types::Types;

/// Also the time within which a heartbeat must be answered to count.
const HEARTBEAT_MS: u64 = 200;
/// A follower first waits out the leader's lease, which is the longer of these.
const ELECTION_TIMEOUT_MS: [u64; 2] = [400, 600];
/// A request is held this long for a leader. The rest of 2 s is for the reply's way.
const HOLD_TIME: Duration = Duration::from_millis(1800);
/// While an election is under way, one that its caller does not repeat is held up to this long.
const ELECTION_HOLD_TIME: Duration = Duration::from_secs(10);
/// How often a held request looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The log is kept this far back for members that have fallen behind.
const KEPT_LOG_BYTES: u64 = 64 << 20;

type Raft = openraft::Raft<Types, StateMachine>;

/// This node's part in its group.
pub struct Member {
    address: String,
    announced: Announced,
    /// The addresses that it looks for a group at, sorted.
    peer_list: Vec<String>,
    reads_by_lease: bool,
    kept_log_bytes: u64,
    /// It came with a single node's filters.
    has_filters: bool,
    replica: Arc<Replica>,
    peers: Arc<Peers>,
    /// Set once it is in a group.
    raft: OnceLock<Raft>,
    handler: OnceLock<WriteHandler>,
    /// Set while it takes writes.
    epoch: watch::Sender<Option<Arc<Epoch>>>,
    barriers: Barriers,
    fastest_voters: FastestVoters,
    last_election: LastElection,
    /// When a request was last refused for want of a leader.
    gave_up_at: parking_lot::Mutex<Option<tokio::time::Instant>>,
    reachability: Reachability,
    shards: Shards,
    /// Held through a change of the members.
    changing: Mutex<()>,
    receiving_copy: Arc<Mutex<()>>,
    mending: Arc<Mutex<()>>,
    failure: watch::Sender<Option<String>>,
    stopped: CancellationToken,
}

/// How a member runs.
pub struct MemberOptions {
    /// The address by which the others reach it.
    pub address: String,
    /// The address for Redis Cluster's clients. Either all members of a group have one, or none.
    pub announced: Option<String>,
    /// The addresses of the founders, or of a group that exists. Its own is among them.
    pub peers: Vec<String>,
    /// Any node of the cluster that its group is to be part of, unless that is the first.
    pub join: Option<String>,
    /// How long a group that is founded empty, without `join`, waits for a cluster to claim its
    /// addresses before it serves.
    pub founding_hold: Duration,
    /// What nodes prove themselves with.
    pub password: Vec<u8>,
    /// How it reaches the others.
    pub dialer: Arc<dyn Dialer>,
    /// The largest message that it takes from another node.
    pub max_message_bytes: usize,
    /// Whether a leader may trust its lease instead of asking a majority before each read.
    pub reads_by_lease: bool,
    /// How far back the log is kept for others, if not the usual 64 MiB.
    pub kept_log_bytes: Option<u64>,
    /// The memory that its filters may use.
    pub budget: Budget,
    /// What its engine's clock reads.
    pub time: TimeSource,
    /// Where its blocking work runs.
    pub threads: Threads,
    /// Is told how long each sync of the log took.
    pub on_sync: Option<SyncObserver>,
}

/// Why a member cannot go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GroupError(String);

/// The group has no leader that this node can reach. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node cannot reach a majority of its group, or is still catching up")]
pub struct Unavailable;

impl Member {
    /// Opens a data directory, which blocks. If that is not a member's yet, `prepare` is first
    /// given it as a single node's. The log needs a thread: see [`maybed_engine::Log::run`].
    pub fn open(
        disk: Arc<dyn Disk>,
        options: MemberOptions,
        prepare: impl FnOnce(&Engine) -> io::Result<()>,
    ) -> Result<Arc<Self>, StorageError> {
        let MemberOptions { address, mut peers, budget, time, .. } = options;
        if State::is_displaced(&*disk)? {
            return Err(StorageError::Io(io::Error::other(DISPLACED)));
        }
        let state = match State::read(&*disk)? {
            Some(state) => state,
            None => {
                let single = EngineOptions::new(budget.clone(), SyncMode::Disk);
                let engine =
                    Engine::open(disk.clone(), EngineOptions { time: time.clone(), ..single })?;
                prepare(&engine)?;
                engine.log.flush(true)?;
                State::applicant(&*disk, &address, engine.log.end())?
            }
        };
        if state.address != address {
            return Err(StorageError::Io(io::Error::other(format!(
                "it belongs to the member at {}, and this node is {address}; a new member starts \
                 with an empty directory, never with a copy of another's",
                state.address
            ))));
        }
        let store = Arc::new(Store::open(disk.clone(), state, options.threads, options.on_sync)?);
        let replica =
            Replica::open(store.clone(), Parts { disk, log: store.log.clone(), budget, time })?;
        let namespace = &replica.slot.get().namespace;
        let handshaker =
            Handshaker::new(options.dialer, &options.password, options.max_message_bytes);
        peers.sort();
        Ok(Arc::new(Self {
            address,
            announced: Announced::new(options.announced),
            peer_list: peers,
            reads_by_lease: options.reads_by_lease,
            kept_log_bytes: options.kept_log_bytes.unwrap_or(KEPT_LOG_BYTES),
            has_filters: namespace.filter_count() > 0 || namespace.has_lost_names(),
            replica: Arc::new(replica),
            peers: Arc::new(Peers::new(handshaker, store)),
            raft: OnceLock::new(),
            handler: OnceLock::new(),
            epoch: watch::Sender::default(),
            barriers: Barriers::default(),
            fastest_voters: FastestVoters::default(),
            last_election: LastElection::default(),
            gave_up_at: None.into(),
            reachability: Reachability::default(),
            shards: Shards::new(options.join, options.founding_hold),
            changing: Mutex::default(),
            receiving_copy: Arc::default(),
            mending: Arc::default(),
            failure: watch::Sender::default(),
            stopped: CancellationToken::new(),
        }))
    }

    /// Its engine. Only [`Member::fresh_engine`] gives one whose No can be trusted.
    pub fn slot(&self) -> &EngineSlot {
        &self.replica.slot
    }

    /// Joins its group and takes part in it, until it is stopped or cannot go on. `handler` carries
    /// out the writes that are forwarded to it.
    pub async fn run(self: Arc<Self>, handler: WriteHandler) -> Result<(), GroupError> {
        self.handler.get_or_init(|| handler);
        let mut failure = self.failure.subscribe();
        let outcome = tokio::select! {
            biased;
            () = self.stopped.cancelled() => Ok(()),
            Ok(cause) = failure.wait_for(Option::is_some) => Err(cause.clone().unwrap_or_default()),
            cause = self.wait_for_displacement() => Err(cause),
            Err(error) = self.take_part() => Err(error.to_string()),
        };
        self.stopped.cancel();
        if let Some(epoch) = self.epoch.send_replace(None) {
            epoch.generation.journal.end_epoch();
        }
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
        self.peers.retain(|_| false);
        outcome.map_err(GroupError)
    }

    /// Changes the password for new links. Those that are open stay.
    pub fn set_password(&self, password: &[u8]) {
        self.peers.handshaker.set_password(password);
    }

    /// Makes [`Member::run`] return, and closes its links.
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    /// Returns only with an error.
    async fn take_part(self: &Arc<Self>) -> io::Result<()> {
        let store = &self.replica.store;
        if store.group().is_none() {
            self.find_group().await?;
        }
        self.hold_if_new().await;
        let network = Network { peers: self.peers.clone(), store: store.clone() };
        let (log, machine) = (RaftLog(store.clone()), StateMachine(self.replica.clone()));
        let raft =
            Raft::new(store.node, raft_config(self.reads_by_lease)?, network, log, machine).await;
        let raft = raft.map_err(io::Error::other)?;
        let raft = self.raft.get_or_init(|| raft);
        let fatal = async {
            let mut metrics = raft.server_metrics();
            while metrics.changed().await.is_ok() {}
            raft.is_initialized().await.map(drop).map_err(io::Error::other)
        };
        tokio::select! {
            biased;
            outcome = fatal => outcome.and(Err(io::Error::other("Raft has stopped"))),
            outcome = self.lead_when_elected(raft) => outcome,
            () = store.report_syncs() => Ok(()),
            () = self.run_upkeep(raft) => Ok(()),
            () = self.mend_filters() => Ok(()),
            () = self.watch_reachability() => Ok(()),
            () = self.run_shard_upkeep() => Ok(()),
            () = self.pace_elections(raft) => Ok(()),
            () = self.wait_for_removal() => Err(io::Error::other(
                "it has been removed from the group; delete its data directory",
            )),
            () = self.learn_announced() => Ok(()),
        }
    }

    /// Looks at Raft's present state. `None` before this node is in a group.
    fn with_metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> Option<T> {
        Some(look(&self.raft.get()?.metrics().borrow_watched()))
    }
}

fn raft_config(reads_by_lease: bool) -> io::Result<Arc<Config>> {
    let config = Config {
        cluster_name: "maybed".to_owned(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_TIMEOUT_MS[0],
        election_timeout_max: ELECTION_TIMEOUT_MS[1],
        enable_pre_vote: Some(true),
        // A restarted leader must be elected again, since its log may have lost its end.
        enable_leader_restore: Some(false),
        // A member that has lost entries stops by itself, and must not stop the leader with it.
        allow_log_reversion: Some(true),
        enable_local_lease_read: Some(reads_by_lease),
        broadcast_submitted_on_append: Some(true),
        // The upkeep decides how much of the log stays.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    Ok(Arc::new(config.validate().map_err(io::Error::other)?))
}
