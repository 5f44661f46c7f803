//! Carries out requests. It never learns which protocol they came in.

mod auth;
mod describe;
mod dumps;
mod keys;
mod names;
mod options;
mod stalls;
mod which;
mod whole;
mod working_memory;

use std::sync::Arc;

use maybed_protocol::{Error, ExpiryConditions, Reply, Request};
use tokio::sync::Semaphore;

pub use self::options::settings_from_options;
pub use self::stalls::off_runtime;
use crate::access::{Passwords, Role};
use crate::config::Config;
use crate::limits::{BufferBudget, BufferCharge, Connections};
use crate::metrics::Meters;
use crate::storage::log::Ticket;
use crate::store::{Claim, Store, Upkeep};

/// How many requests may read the disk or scan all filters at once. Each takes a thread.
pub const MAX_SLOW_REQUESTS: usize = 8;

/// What all connections have in common.
pub struct Shared {
    pub config: Config,
    pub store: Arc<Store>,
    pub upkeep: Upkeep,
    pub connections: Connections,
    pub buffers: BufferBudget,
    pub passwords: Passwords,
    pub meters: Meters,
    pub started_at_ms: u64,
    slow_requests: Semaphore,
    /// Snapshots queue here and not on `slow_requests`, where they would hold up page-ins.
    snapshot_requests: Semaphore,
    /// One at a time, as the store requires.
    algebra_requests: Semaphore,
    transfer_requests: Semaphore,
}

impl Shared {
    pub fn new(config: Config, store: Store) -> Self {
        let store = Arc::new(store);
        Self {
            upkeep: Upkeep::new(store.clone(), config.snapshot_interval, config.cold_interval),
            connections: Connections::new(&config),
            buffers: BufferBudget::new(&config),
            passwords: Passwords::default(),
            meters: Meters::new(config.slow_request),
            started_at_ms: store.clock.now_ms(),
            slow_requests: Semaphore::new(MAX_SLOW_REQUESTS),
            snapshot_requests: Semaphore::new(1),
            algebra_requests: Semaphore::new(1),
            transfer_requests: Semaphore::new(MAX_SLOW_REQUESTS / 2),
            config,
            store,
        }
    }

    pub fn uptime_seconds(&self) -> u64 {
        (self.store.clock.now_ms() - self.started_at_ms) / 1000
    }
}

/// One connection's executor.
pub struct Executor<'a> {
    shared: &'a Shared,
    role: Role,
    /// Held while a transaction runs.
    claim: Option<Box<Claim>>,
    /// What the reply to the present request must wait for.
    ticket: Ticket,
    /// Keys' worth of work since other connections last had a turn.
    work: usize,
    /// What the present request needs beyond its own size.
    working_memory: BufferCharge<'a>,
}

impl<'a> Executor<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            role: shared.passwords.initial_role(),
            claim: None,
            ticket: Ticket::default(),
            work: 0,
            working_memory: shared.buffers.charge(),
        }
    }

    /// The reply may be sent once the log honours the ticket.
    pub async fn execute(&mut self, request: &Request<'_>) -> (Reply, Ticket) {
        if !self.role.permits(request) {
            return (Reply::Error(self.role.refusal()), Ticket::default());
        }
        let reply = self.reply_to(request).await;
        self.working_memory.set(0);
        (reply, std::mem::take(&mut self.ticket))
    }

    async fn reply_to(&mut self, request: &Request<'_>) -> Reply {
        let outcome = match request {
            Request::Keys(request) => self.keys(request).await,
            // Boxed, so that an idle connection does not carry the state of every other command.
            other => Box::pin(self.manage_within_budget(other)).await,
        };
        outcome.unwrap_or_else(Reply::Error)
    }

    async fn manage(&mut self, request: &Request<'_>) -> Result<Reply, Error> {
        self.pace(stalls::COMMAND_WORK).await;
        let done = |()| Reply::Done;
        match *request {
            Request::Keys(ref request) => self.keys(request).await,
            Request::Checks { pairs, ref if_missing } => Ok(self.checks(pairs, if_missing).await),
            Request::Nothing => Ok(Reply::Done),
            Request::Auth { user, password } => self.auth(user, password.0).await.map(done),
            Request::Transaction(ref requests) => self.transaction(requests).await,

            Request::Create { name, ref options, family } => {
                self.create(name, options, family).await.map(done)
            }
            Request::Drop { name } => {
                self.with_claim(&[name], |claim| Ok(claim.drop_filter(name)?)).await.map(done)
            }
            Request::DropExisting { names } => self.drop_existing(names).await.map(Reply::Number),
            Request::DropAll => self.drop_all().await.map(done),
            Request::Clear { name } => {
                self.with_claim(&[name], |claim| Ok(claim.clear(name)?)).await.map(done)
            }
            Request::Rename { from, to, replace } => {
                let rename = |claim: &mut Claim| Ok(claim.rename(from, to, replace)?);
                self.with_claim(&[from, to], rename).await.map(done)
            }
            Request::Expire { name, expiry, conditions } => {
                self.expire(name, Some(expiry), conditions).await
            }
            Request::Persist { name } => {
                self.expire(name, None, ExpiryConditions { set: true, ..Default::default() }).await
            }
            Request::Ready { name } => {
                self.with_claim(&[name], |claim| Ok(claim.ready(name)?)).await.map(done)
            }
            Request::Unready { name } => {
                self.with_claim(&[name], |claim| Ok(claim.unready(name)?)).await.map(done)
            }
            Request::AcceptLoss => Ok(Reply::Done),
            Request::Rebuild { live, next, ref options } => {
                self.rebuild(live, next, options).await.map(done)
            }
            Request::Promote { next, .. } => {
                self.with_claim(&[next], |claim| claim.promote(next)).await.map(done)
            }
            Request::Reset { name } => self.with_claim(&[name], |c| c.reset(name)).await.map(done),

            Request::FilterOp(ref request) => self.whole(request).await,
            Request::Close { name } => self.close(name).await.map(done),
            Request::Flush { name } => self.flush(name).await.map(done),
            Request::FlushLater => {
                self.shared.upkeep.request_checkpoint();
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
            Request::Stats => Ok(self.stats()),
        }
    }

    async fn close(&mut self, name: &[u8]) -> Result<(), Error> {
        let (entry, _) = self.retry(|store, claim| store.find(name, claim.as_deref())).await?;
        self.snapshotting(|store| store.page_out(&[entry])).await
    }

    async fn flush(&mut self, name: Option<&[u8]>) -> Result<(), Error> {
        let Some(name) = name else { return self.snapshotting(Store::checkpoint).await };
        let (entry, _) = self.retry(|store, claim| store.find(name, claim.as_deref())).await?;
        self.snapshotting(|store| store.flush(&entry)).await
    }

    async fn snapshotting(
        &self,
        work: impl FnOnce(&Store) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.outside_transaction(&self.shared.snapshot_requests, |store| work(store)).await
    }
}
