//! Carries out requests. It never learns which protocol they came in.

mod audited;
mod auth;
mod batch;
mod describe;
mod filter_ops;
mod forwarded;
mod group;
mod keys;
mod mirrors;
mod names;
mod redirects;
mod scripts;
mod shards;
mod waiting;
mod which;
mod working_memory;

use std::net::SocketAddr;
use std::sync::Arc;

use maybed_cluster::{Member, Unavailable, Writing};
use maybed_engine::{Claim, Engine, EngineSlot, Error as EngineError, Maintenance, Ticket};
use maybed_protocol::{Error, ExpiryConditions, Reply, Request, ScriptOp, Slots};
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use self::forwarded::carry_out_forwarded;
use self::redirects::Redirects;
use self::scripts::{ScriptState, Scripts};
use self::waiting::Deadline;
pub use self::waiting::{run_blocking, too_late};
use crate::access::{Access, Caller, is_write};
use crate::audit::Audit;
use crate::compat::redis_dump::Restores;
use crate::config::Config;
use crate::errors::from_engine;
use crate::limits::{BufferBudget, BufferCharge, Connections};
use crate::metrics::{Histogram, Meters};

/// How many requests may read the disk or scan all filters at once. Each takes a thread.
pub const MAX_SLOW_REQUESTS: usize = 8;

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
    run_id: u64,
    slow_requests: Arc<Semaphore>,
    /// Snapshots queue here and not on `slow_requests`, where they would hold up page-ins.
    snapshot_requests: Arc<Semaphore>,
    /// For dropping many filters at once.
    pub long_claims: Semaphore,
    /// The engine runs one at a time, and the others should not each take a thread meanwhile.
    algebra_requests: Semaphore,
    mirror_openings: Semaphore,
    transfer_requests: Semaphore,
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

/// What came of a request.
pub struct Executed {
    pub reply: Reply,
    /// The reply may be sent once the namespace has reached this.
    pub ticket: Ticket,
    /// When the caller must be told instead that the outcome is unknown.
    pub deadline: Option<Instant>,
}

impl Executed {
    /// A reply that waits for nothing.
    pub fn at_once(reply: Reply) -> Self {
        Self { reply, ticket: Ticket::default(), deadline: None }
    }
}

/// One connection's executor.
pub struct Executor<'a> {
    shared: &'a Shared,
    /// The engine of the present request. Only in a group does that ever change.
    engine: Arc<Engine>,
    /// In a group, the right to carry out the present write on this node.
    writing: Option<Writing>,
    /// In a group, whether the engine has been shown to be fresh since the input arrived.
    freshness: Option<Result<(), Unavailable>>,
    /// In a cluster, the slots that a request about all filters is to cover here.
    scope: Option<Slots>,
    redirects: Redirects,
    caller: Caller,
    /// Held while a transaction runs.
    claim: Option<Box<Claim>>,
    script_state: Option<Box<ScriptState>>,
    /// What the reply to the present request must wait for.
    ticket: Ticket,
    deadline: Deadline,
    /// Its connection can decode the rest of a batch again, which another node cannot.
    may_cut_batch: bool,
    /// Set if the last request was a batch, of which only this many commands were done.
    pub batch_cut_at: Option<usize>,
    /// Keys' worth of work since other connections last had a turn.
    work: usize,
    /// What the present request needs beyond its own size.
    working_memory: BufferCharge<'a>,
}

impl<'a> Executor<'a> {
    pub fn new(shared: &'a Shared, caller: Caller) -> Self {
        Self {
            shared,
            engine: shared.engine.get(),
            writing: None,
            freshness: None,
            scope: None,
            redirects: Redirects::default(),
            caller,
            claim: None,
            script_state: None,
            ticket: Ticket::default(),
            deadline: Deadline::default(),
            may_cut_batch: false,
            batch_cut_at: None,
            work: 0,
            working_memory: shared.buffers.charge(),
        }
    }

    /// Precedes the requests that one read delivered.
    #[inline]
    pub fn begin_turn(&mut self) {
        self.caller.refresh();
        self.resume_turn();
    }

    /// Follows a wait for other nodes. The caller's rights stay, since they have been looked at.
    #[inline]
    pub fn resume_turn(&mut self) {
        self.deadline.reset();
        self.freshness = None;
        self.redirects.begin_turn(self.shared);
    }

    /// The engine whose journal the last request's ticket is for.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Whether a batch's commands must be decoded again one by one, because some
    /// may be refused or redirected.
    #[inline]
    pub fn must_take_apart(&self, request: &Request) -> bool {
        !self.caller.permits(request)
            || self.redirects.concern(request)
            || self.engine.namespace.journal.outage().is_some() && is_write(request)
    }

    /// `caller_resends` says that the caller would repeat a write that it hears nothing of.
    pub async fn execute(&mut self, request: &Request<'_>, caller_resends: bool) -> Executed {
        if !self.caller.permits(request) {
            return Executed::at_once(Reply::Error(self.caller.refusal(request)));
        }
        (self.deadline.applies, self.may_cut_batch) = (caller_resends && is_write(request), true);
        let reply = match &self.shared.group {
            None => self.reply_to(request).await,
            Some(group) => Box::pin(self.reply_in_group(group, request)).await,
        };
        self.working_memory.set(0);
        self.script_state = None;
        let ticket = std::mem::take(&mut self.ticket);
        Executed {
            reply,
            ticket,
            deadline: self.deadline.finish_request(ticket != Ticket::default()),
        }
    }

    async fn reply_to(&mut self, request: &Request<'_>) -> Reply {
        let outcome = match request {
            Request::Keys(request) => self.keys(request).await,
            // Scripts come too often to build the state of every other command.
            Request::Script(ScriptOp::Run(_)) if self.claim.is_none() => {
                Box::pin(self.script_as_transaction(request)).await
            }
            Request::Script(op) => Box::pin(self.script(op)).await,
            // Boxed, so that an idle connection does not carry the state of every other command.
            other => Box::pin(self.manage_within_budget(other)).await,
        };
        outcome.unwrap_or_else(Reply::Error)
    }

    async fn manage(&mut self, request: &Request<'_>) -> Result<Reply, Error> {
        self.pace(waiting::COMMAND_WORK).await;
        let done = |()| Reply::Done;
        match *request {
            Request::Keys(ref request) => self.keys(request).await,
            Request::Batch(ref requests) => Ok(self.batch(requests).await),
            Request::Nothing => Ok(Reply::Done),
            Request::Auth { user, password } => self.auth(user, password.0).await.map(done),
            Request::Transaction(ref requests) => self.transaction(requests).await,
            Request::Script(_) => Ok(Box::pin(self.reply_to(request)).await),

            Request::Create { name, ref options, family } => {
                self.create(name, options, family).await.map(done)
            }
            Request::Drop { name } => {
                self.with_own_rebuild(name, |claim| claim.drop_filter(name)).await.map(done)
            }
            Request::DropExisting { names } => self.drop_existing(names).await.map(Reply::Number),
            Request::DropAll => self.drop_all().await.map(done),
            Request::Clear { name } => {
                self.with_claim(&[name], |claim| claim.clear(name)).await.map(done)
            }
            Request::Rename { from, to, replace } => self.rename(from, to, replace).await.map(done),
            Request::Expire { name, expiry, conditions } => {
                self.expire(name, Some(expiry), conditions).await
            }
            Request::Persist { name } => {
                self.expire(name, None, ExpiryConditions { set: true, ..Default::default() }).await
            }
            Request::Ready { name, limit } => self.ready(name, limit).await.map(done),
            Request::Unready { name } => {
                self.with_claim(&[name], |claim| claim.unready(name)).await.map(done)
            }
            Request::SetLease { name, lease_ms } => {
                self.with_claim(&[name], |claim| claim.set_lease(name, lease_ms)).await.map(done)
            }
            Request::Mirror { name, op } => self.mirror(name, op).await,
            Request::AcceptLoss => self.with_claim(&[], Claim::accept_loss).await.map(done),
            Request::Rebuild { live, next, ref options } => {
                self.rebuild(live, next, options).await.map(done)
            }
            Request::Promote { next, force } => self.promote(next, force).await.map(done),
            Request::Reset { name } => {
                self.with_own_rebuild(name, |c| c.reset(name)).await.map(done)
            }

            Request::FilterOp(ref request) => self.filter_op(request).await,
            Request::Close { name } => self.close(name).await.map(done),
            Request::Flush { name } => self.flush(name).await.map(done),
            Request::FlushLater => {
                self.shared.maintenance.request_checkpoint();
                Ok(Reply::Done)
            }

            Request::Info { name } => self.info(name).await,
            Request::Ttl { name } => self.ttl(name).await,
            Request::List { prefix } => Ok(self.list(prefix).await),
            Request::Which { prefix, keys, names_only } => {
                self.which(prefix, keys, names_only).await
            }
            Request::Scan(ref scan) => Ok(self.scan(scan).await),
            Request::CountFilters => Ok(self.count_filters().await),
            Request::CountExisting { names } => self.count_existing(names).await,
            Request::Stats => Ok(self.stats().await),
            Request::Nodes(op) => self.nodes(op).await,
            Request::Shards(op) => self.shards(op).await,
            Request::Topology { will_route } => self.topology(will_route),
        }
    }

    async fn close(&mut self, name: &[u8]) -> Result<(), Error> {
        let (entry, _) =
            self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await?;
        self.snapshot(|engine| engine.pager.page_out(&[entry])).await
    }

    async fn flush(&mut self, name: Option<&[u8]>) -> Result<(), Error> {
        let Some(name) = name else {
            if self.caller.sees_all() {
                return self.snapshot(|engine| engine.checkpoints.write()).await;
            }
            let own = self.with_filters(b"", |page| page).await;
            let flush = move |engine: &Engine| {
                own.iter().try_for_each(|(_, it)| engine.checkpoints.flush(it))
            };
            return self.snapshot(flush).await;
        };
        let (entry, _) =
            self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await?;
        self.snapshot(move |engine| engine.checkpoints.flush(&entry)).await
    }

    async fn snapshot(
        &self,
        work: impl FnOnce(&Engine) -> Result<(), EngineError> + Send + 'static,
    ) -> Result<(), Error> {
        self.require_no_transaction()?;
        let engine = self.engine.clone();
        let work = move || work(&engine).map_err(from_engine);
        waiting::spawn_blocking(&self.shared.snapshot_requests, work).await?
    }
}
