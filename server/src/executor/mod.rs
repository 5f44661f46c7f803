//! Carries out requests. It never learns which protocol they came in.

mod audit;
mod auth;
mod batch;
mod deadline;
mod filter_ops;
mod forwarded;
mod group;
mod info;
mod keys;
mod listing;
mod mirrors;
mod names;
mod pacing;
mod redirects;
mod scripts;
mod shards;
mod shared;
mod snapshots;
mod stats;
mod transaction;
mod waiting;
mod which;
mod working_memory;

use std::sync::Arc;

use maybed_cluster::{Unavailable, Writing};
use maybed_engine::{Claim, Engine, Ticket};
use maybed_protocol::{Error, ExpiryConditions, Reply, Request, ScriptOp, Slots};
use tokio::time::Instant;

use self::deadline::Deadline;
pub use self::deadline::too_late;
pub use self::forwarded::carry_out_forwarded;
pub use self::pacing::run_blocking;
use self::redirects::Redirects;
use self::scripts::ScriptState;
pub use self::shared::Shared;
use crate::access::{Caller, is_write};
use crate::limits::BufferCharge;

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
    pub fn must_decode_singly(&self, request: &Request) -> bool {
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
            Request::Nothing => {
                self.pace(pacing::COMMAND_WORK).await;
                Ok(Reply::Done)
            }
            Request::Script(ScriptOp::Run(_)) if self.claim.is_none() => {
                Box::pin(self.script_as_transaction(request)).await
            }
            Request::Script(op) => Box::pin(self.script(op)).await,
            // Boxed, so that an idle connection does not carry the state of every other command.
            other => Box::pin(self.dispatch_within_budget(other)).await,
        };
        outcome.unwrap_or_else(Reply::Error)
    }

    /// Arms with much state are boxed, so that the others take a small allocation, which is quick.
    async fn dispatch(&mut self, request: &Request<'_>) -> Result<Reply, Error> {
        self.pace(pacing::work_of(request)).await;
        let done = |()| Reply::Done;
        match *request {
            Request::Batch(ref requests) => Ok(Box::pin(self.batch(requests)).await),
            Request::Auth { user, password } => {
                Box::pin(self.auth(user, password.0)).await.map(done)
            }
            Request::Transaction(ref requests) => Box::pin(self.transaction(requests)).await,
            Request::Keys(_) | Request::Nothing | Request::Script(_) => {
                Ok(Box::pin(self.reply_to(request)).await)
            }

            Request::Create { name, ref options, family } => {
                self.create(name, options, family).await.map(done)
            }
            Request::Drop { name } => {
                self.with_own_rebuild(name, |claim| claim.drop_filter(name)).await.map(done)
            }
            Request::DropExisting { names } => self.drop_existing(names).await.map(Reply::Number),
            Request::DropAll => Box::pin(self.drop_all()).await.map(done),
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
            Request::SetPosition { name, from, to } => {
                self.with_claim(&[name], |claim| claim.set_position(name, from, to)).await.map(done)
            }
            Request::SetLease { name, lease_ms } => {
                self.with_claim(&[name], |claim| claim.set_lease(name, lease_ms)).await.map(done)
            }
            Request::Mirror { name, op } => Box::pin(self.mirror(name, op)).await,
            Request::AcceptLoss => self.with_claim(&[], Claim::accept_loss).await.map(done),
            Request::Rebuild { live, next, ref options } => {
                Box::pin(self.rebuild(live, next, options)).await.map(done)
            }
            Request::Promote { next, force } => Box::pin(self.promote(next, force)).await.map(done),
            Request::Reset { name } => {
                self.with_own_rebuild(name, |c| c.reset(name)).await.map(done)
            }

            Request::FilterOp(ref request) => Box::pin(self.filter_op(request)).await,
            Request::Close { name } => Box::pin(self.close(name)).await.map(done),
            Request::Flush { name } => Box::pin(self.flush(name)).await.map(done),
            Request::FlushLater => {
                self.shared.maintenance.request_checkpoint();
                Ok(Reply::Done)
            }

            Request::Info { name, has_details } => self.info(name, has_details).await,
            Request::Ttl { name } => self.ttl(name).await,
            Request::List { prefix } => Ok(Box::pin(self.list(prefix)).await),
            Request::Which { prefix, keys, names_only } => {
                Box::pin(self.which(prefix, keys, names_only)).await
            }
            Request::Scan(ref scan) => Ok(Box::pin(self.scan(scan)).await),
            Request::CountFilters => Ok(Box::pin(self.count_filters()).await),
            Request::CountExisting { names } => self.count_existing(names).await,
            Request::Stats => Ok(Box::pin(self.stats()).await),
            Request::Nodes(op) => Box::pin(self.nodes(op)).await,
            Request::Shards(op) => Box::pin(self.shards(op)).await,
            Request::Topology { will_route } => self.topology(will_route),
        }
    }
}
