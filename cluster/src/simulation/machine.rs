//! A disk, and the process that runs a member on it.
//!
//! Each process has a runtime of its own with a paused clock. So a kill ends all its tasks where
//! they stand, and a pause stops them while time goes on.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use maybed_engine::{Engine, LongReservation, SimulatedDisk, StorageError, TimeSource};
use maybed_filter::Budget;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::network::{Network, Port};
use super::requests;
use super::shards::requests::read_handler;
use crate::probe::Event;
use crate::store::State;
use crate::types::NodeId;
use crate::{GroupError, Member, MemberOptions, Threads};

/// How long each process runs before the network delivers what it has sent.
pub const TICK_MS: u64 = 10;
pub const FOUNDERS: usize = 3;
pub const PASSWORD: &[u8] = b"secret";
pub const MAX_MESSAGE_BYTES: usize = 2 << 20;
const BUDGET_BYTES: u64 = 1 << 30;

/// What all machines share.
#[derive(Clone)]
pub struct Surroundings {
    pub network: Arc<Mutex<Network>>,
    pub now_ms: Arc<AtomicU64>,
    pub kept_log_bytes: u64,
    pub reads_by_lease: bool,
}

pub struct Machine {
    pub number: usize,
    pub id: NodeId,
    /// The machines that it looks for its group on, and the one that this is to join through.
    pub peers: Range<usize>,
    pub join: Option<usize>,
    pub disk: SimulatedDisk,
    pub process: Option<Process>,
    /// Its process neither runs nor starts before this.
    pub stopped_until_ms: u64,
    /// Its log is not synced before this, unless the store does that itself.
    pub slow_until_ms: u64,
    /// Its disk has been told to fail, so its process may end.
    pub may_fail: bool,
}

pub struct Process {
    pub member: Arc<Member>,
    runtime: Runtime,
    running: JoinHandle<Result<(), GroupError>>,
    /// How far its clock has run.
    clock_ms: u64,
    squeeze: Option<Squeeze>,
}

/// Takes an engine's spare memory, as a budget that is just too small would.
struct Squeeze {
    engine: Arc<Engine>,
    until_ms: u64,
    _taken: LongReservation,
}

impl Machine {
    /// One with an empty disk.
    pub fn new(number: usize, id: NodeId) -> Self {
        let disk = SimulatedDisk::new(id);
        State::choose_id(&disk, id).unwrap();
        let (stopped_until_ms, slow_until_ms, may_fail) = Default::default();
        let (peers, join) = (0..FOUNDERS.max(number + 1), None);
        Self {
            number,
            id,
            peers,
            join,
            disk,
            process: None,
            stopped_until_ms,
            slow_until_ms,
            may_fail,
        }
    }

    pub fn start(&mut self, around: &Surroundings, now_ms: u64) -> Result<(), StorageError> {
        let options = MemberOptions {
            announced: None,
            address: self.number.to_string(),
            peers: self.peers.clone().map(|peer| peer.to_string()).collect(),
            join: self.join.map(|node| node.to_string()),
            founding_hold: std::time::Duration::ZERO,
            password: PASSWORD.to_vec(),
            dialer: Arc::new(Port(self.number, around.network.clone())),
            max_message_bytes: MAX_MESSAGE_BYTES,
            reads_by_lease: around.reads_by_lease,
            kept_log_bytes: Some(around.kept_log_bytes),
            budget: Budget::new(BUDGET_BYTES),
            time: TimeSource::Manual { steady_ms: around.now_ms.clone(), step_ms: Arc::default() },
            threads: Threads::One,
            on_sync: None,
        };
        let member = Member::open(Arc::new(self.disk.clone()), options, |_| Ok(()))?;
        member.serve_reads_with(read_handler(Arc::downgrade(&member)));
        let runtime = paused_runtime();
        let running = runtime.spawn(member.clone().run(requests::handler()));
        let (mut sockets, listener) = (around.network.lock().listen(self.number), member.clone());
        runtime.spawn(async move {
            while let Some(mut socket) = sockets.recv().await {
                let member = listener.clone();
                tokio::spawn(async move {
                    socket.read_u8().await?;
                    member.accept(socket).await
                });
            }
        });
        self.process = Some(Process { member, runtime, running, clock_ms: now_ms, squeeze: None });
        Ok(())
    }

    pub fn has_damage(&self) -> bool {
        let engine = self.process.as_ref().map(|process| process.member.slot().get());
        engine.is_some_and(|engine| !engine.is_retired() && !engine.damaged_filters().is_empty())
    }

    pub fn blames_sound_disk(&self) -> bool {
        let status = self.process.as_ref().map(|on| on.member.slot().get().checkpoints.status());
        !self.may_fail && status.is_some_and(|status| status.failures > 0)
    }

    pub fn kill(&mut self, cuts_power: bool) {
        // Nothing that the process does while it is torn down reaches the new disk.
        (self.disk, self.process, self.may_fail) = (self.disk.fork(), None, false);
        if cuts_power {
            self.disk.platter().cut_power();
        }
    }
}

impl Process {
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Member>) -> F,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task(self.member.clone()))
    }

    pub fn squeeze(&mut self, spare_bytes: u64, until_ms: u64) {
        self.squeeze = None;
        let engine = self.member.slot().get();
        let bytes = BUDGET_BYTES - engine.namespace.budget().used() - spare_bytes;
        let taken = engine.pager.reserve_long(b"", bytes, None).unwrap();
        self.squeeze = Some(Squeeze { engine, until_ms, _taken: taken });
    }

    /// Runs for one tick. Fails if the member has stopped.
    pub fn run(&mut self, now_ms: u64) -> Result<(), String> {
        let paused_ms = now_ms - std::mem::replace(&mut self.clock_ms, now_ms + TICK_MS);
        let page_outs = |squeeze: &Squeeze| squeeze.engine.pager.page_outs.load(Relaxed);
        let page_outs_before = self.squeeze.as_ref().map(page_outs);
        self.runtime.block_on(async {
            if paused_ms > 0 {
                tokio::time::advance(Duration::from_millis(paused_ms)).await;
            }
            tokio::time::sleep(Duration::from_millis(TICK_MS)).await;
        });
        if self.squeeze.as_ref().map(page_outs) > page_outs_before {
            Event::Eviction.note();
        }
        self.squeeze.take_if(|squeeze| now_ms >= squeeze.until_ms || squeeze.engine.is_retired());
        (&mut self.running).now_or_never().map_or(Ok(()), |outcome| Err(format!("{outcome:?}")))
    }
}

pub fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}
